"""Train in another process, and watch."""

import threading
from collections.abc import Callable
from html import escape

import ipywidgets

from odstkit import figures
from odstkit.api import RunLike, as_run
from odstkit.errors import OdstError
from odstkit.figures.browse import method_title
from odstkit.figures.interactive import TrainingPlot
from odstkit.figures.plots import training_history
from odstkit.figures.style import Figure
from odstkit.jobs import Job
from odstkit.selftrain.evaluation import summary

from .controls import row_of

POLL_SECONDS = 1.0


class TrainingMonitor(ipywidgets.VBox):
    """The kernel stays free, and training outlives it: a new monitor on the same run finds the process again."""

    def __init__(self, run: RunLike) -> None:
        self.run = as_run(run)
        self.job = Job(self.run.path)
        self._plot, self._text = TrainingPlot(self.run.rounds), ipywidgets.HTML()
        self._start, self._stop = ipywidgets.Button(icon="play"), ipywidgets.Button(description="Stop", icon="stop")
        self._start.on_click(lambda _: self._attempt(self.start))
        self._stop.on_click(lambda _: self._attempt(self.stop))
        self._problem, self._drawing, self._closed = "", threading.Lock(), threading.Event()
        super().__init__([row_of([self._start, self._stop]), self._text, self._plot.figure])
        self.refresh()
        threading.Thread(target=self._poll, daemon=True).start()

    @property
    def state(self) -> str:
        """One of "running", "finished", "failed", "stopped" and "not started"."""
        if self.job.running:
            return "running"
        if self.run.finished:
            return "finished"
        return "failed" if self.job.error else "stopped" if self.job.log.exists() or self.history else "not started"

    @property
    def history(self) -> dict[int, list[dict[str, float]]]:
        """For each round, the logged steps so far."""
        return training_history(self.run)

    def start(self) -> None:
        """Start or resume. A finished run is left alone."""
        if not self.run.finished:
            self.job.start()
        self.refresh()

    def stop(self) -> None:
        self.job.stop()
        self.refresh()

    def wait(self) -> None:
        """Return when the process has ended. Raises its error if it failed."""
        self.job.wait()
        self.refresh()
        if self.state == "failed":
            raise OdstError(self.job.error)

    def refresh(self) -> None:
        with self._drawing:
            state, history = self.state, self.history
            self._start.description = "Start" if state == "not started" else "Resume"
            self._start.disabled, self._stop.disabled = state in ("running", "finished"), state != "running"
            step = f" Round {max(history)} is at step {history[max(history)][-1]['step']:,}." if history else ""
            lines = [f"{method_title(self.run)} is {state}." + ("" if state == "finished" else step)]
            lines += [summary(self.run.evaluate(round)) for round in range(len(self.run.metrics))]
            lines += [f"⚠ {problem}" for problem in (self._problem, state == "failed" and self.job.error) if problem]
            self._text.value = "<br>".join(map(escape, lines))
            self._plot.show(history)

    def figure(self) -> Figure:
        return figures.training(self.run)

    def close(self) -> None:
        """Stops watching. Training goes on."""
        if hasattr(self, "_closed"):
            self._closed.set()
        super().close()

    def _attempt(self, action: Callable[[], None], clear: bool = True) -> None:
        try:
            self._problem = "" if clear else self._problem
            action()
        except Exception as error:  # ipywidgets would hide it in a log.
            self._problem = str(error)
            self._text.value = escape(f"⚠ {error}")

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self._attempt(self.refresh, clear=False)
