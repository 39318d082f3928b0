"""Train in another process, and watch."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets
import traitlets

from odstkit import figures
from odstkit.api.results import RunLike, as_run
from odstkit.errors import OdstError
from odstkit.figures.interactive import TrainingPlot
from odstkit.figures.plots import training_history
from odstkit.figures.style import Figure
from odstkit.methods.settings import method_title
from odstkit.remedies import as_python
from odstkit.runs.jobs import Job
from odstkit.runs.run import Run
from odstkit.selftrain.evaluation import summary

from .plot import Plot
from .views import View, explain, source

POLL_SECONDS = 1.0
LOG_LINES = 5


class WaitInterrupted(KeyboardInterrupt):
    """An interrupt that a notebook shows as one line, with no traceback."""

    def _render_traceback_(self) -> list[str]:
        return ["Stopped waiting. The monitor shows whether training goes on. Run this cell again when it has ended."]


class Panel(View):
    """The monitor's buttons and text."""

    _esm = source("connection.js", "monitor.js")

    state, text, error, handled = (traitlets.Unicode().tag(sync=True) for _ in range(4))
    waiting = traitlets.Bool().tag(sync=True)
    polls = traitlets.Int().tag(sync=True)
    """How often the browser has asked for news. It does when none come, since Colab drops what a thread sends."""


class TrainingMonitor(ipywidgets.VBox):
    """Trains a run in a process that outlives the kernel. A new monitor on the same run finds that process again."""

    def __init__(self, run: RunLike, *, start: bool = False) -> None:
        """`start` starts the run, unless its last process was stopped, failed or died. Then Resume goes on with it."""
        self.run = as_run(run)
        self.job = Job(self.run.path)
        self._curves, self._plot, self._panel = TrainingPlot(self.run.rounds), Plot(), Panel()
        self._panel.on_msg(self._receive)
        self._problem = ""
        self._drawing, self._closed = threading.Lock(), threading.Event()
        super().__init__([self._panel, self._plot])
        if start and not self.job.unfinished:
            self.start()
        self.refresh()
        threading.Thread(target=self._poll, daemon=True).start()

    @property
    def state(self) -> str:
        """One of "running", "finished", "failed", "died", "stopped" and "not started".

        A run is "not started" until a monitor starts it, even if some of its steps were computed in another way.
        """
        if self.job.running:
            return "running"
        if self.run.finished:
            return "finished"
        if self.job.error:
            return "failed"
        if self.job.unfinished and not self.job.stopped:
            return "died"
        return "stopped" if self.job.log.exists() else "not started"

    @property
    def history(self) -> dict[int, list[dict[str, float]]]:
        """For each round, the logged steps so far."""
        return training_history(self.run)

    def start(self) -> None:
        """Start or resume. A finished run is left alone."""
        if not self.run.finished:
            self.job.train()
        self.refresh()

    def stop(self) -> None:
        self.job.stop()
        self.refresh()

    def wait(self) -> None:
        """Return when the process has ended. Raises an error if it failed or died."""
        try:
            self._panel.waiting = True
            while self.job.running:
                self._send_news()
                self.job.wait(POLL_SECONDS)
        except KeyboardInterrupt:
            raise WaitInterrupted from None
        finally:
            self._panel.waiting = False
        self._send_news()
        trouble = self._trouble(self.state)
        if trouble:
            raise OdstError(trouble)

    def result(self) -> Run:
        """Wait, and give the finished run. Raises an error if it is not finished, so that Run All ends here."""
        self.wait()
        if not self.run.finished:
            raise OdstError(f"{self._headline(self.state)} Press its button in the monitor, and run this cell again.")
        return self.run

    def _headline(self, state: str) -> str:
        verb = "has" if state in ("failed", "died") else "is"
        return f"On {self.run.info['task']}, {method_title(self.run.method)} {verb} {state}."

    def _trouble(self, state: str) -> str:
        """Why training ended, if it failed or died."""
        if state == "died":
            end = "\n".join(self.job.log_lines()[-LOG_LINES:]) or "(nothing)"
            return (
                "The training process died: it was killed, perhaps for lack of memory. Resume goes on from its last "
                f"checkpoint. Its log ends with:\n{end}"
            )
        return (self.job.error or "") if state == "failed" else ""

    def refresh(self) -> None:
        with self._drawing:
            state, history = self.state, self.history
            step = f" Round {max(history)} is at step {history[max(history)][-1]['step']:,}." if history else ""
            lines = [self._headline(state) + ("" if state == "finished" else step)]
            lines += [summary(self.run.evaluate(round)) for round in range(len(self.run.metrics))]
            with self._panel.hold_sync():
                self._panel.state, self._panel.text = state, "\n".join(lines)
                self._panel.error = self._problem or as_python(self._trouble(state))
            self._curves.show(history)
            self._plot.show(self._curves.figure)

    def figure(self) -> Figure:
        return figures.training(self.run)

    def close(self) -> None:
        """Stop watching. Training goes on."""
        if hasattr(self, "_closed"):
            self._closed.set()
        super().close()

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message["command"] == "poll":
            self._panel.polls += 1
        else:
            self._problem = ""
            self._problem = self._attempt(self.stop if message["command"] == "stop" else self.start)
            self._panel.handled = message["token"]
        self._send_news()

    def _send_news(self) -> None:
        """Refresh, and send the state from the kernel's main thread, even if the polling thread has sent the same."""
        self._attempt(self.refresh)
        self._panel.send_state(["state", "text", "error", "polls"])
        self._plot.send_state("figure")

    def _attempt(self, action: Callable[[], None]) -> str:
        """Do `action`. Show and return its error, if any, since ipywidgets would hide that in a log."""
        try:
            action()
        except Exception as error:
            self._panel.error = explain(error)
            return self._panel.error
        return ""

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self._attempt(self.refresh)
