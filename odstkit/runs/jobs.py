"""Train a run in another process, which outlives the notebook that started it."""

import math
import time
from contextlib import suppress
from pathlib import Path

import psutil

from odstkit.compute.child import Child
from odstkit.compute.processes import record_of, recorded_process
from odstkit.methods import user_methods
from odstkit.runs.folder import Busy, RunFolder
from odstkit.storage.files import read_json, write_json


class Job(Child):
    """A run's training process. Its state is in the run folder, so a new Job there finds the same process."""

    def __init__(self, run: str | Path) -> None:
        self.folder = RunFolder(run)
        self.folder.info()
        self._record = self.folder.path / "job.json"
        super().__init__(self.folder.path / "job.log")

    def _process(self) -> psutil.Process | None:
        if self.process:
            self.process.poll()  # Reaps the child if it has ended.
        return recorded_process(self._record)

    @property
    def running(self) -> bool:
        """Whether any process is training the run, even one that was started by hand."""
        return self._process() is not None or self.folder.busy

    @property
    def unfinished(self) -> bool:
        """Whether training was started, and has not written its report yet."""
        return self.log.exists() and not any(line.startswith("Report: ") for line in self.log_lines()[-3:])

    @property
    def stopped(self) -> bool:
        """Whether the last training was ended by `stop`, and not by a crash. True if job.json does not say."""
        return not self._record.exists() or read_json(self._record).get("stopped", True)

    def train(self, rounds: int | None = None) -> None:
        """Start training, unless it is under way. More `rounds` extend the run."""
        if self.running:
            return
        arguments = ["resume", str(self.folder.path)]
        method = self.folder.info()["method"]
        if rounds is not None:
            arguments += ["--rounds", str(rounds)]
        if ":" in method:
            arguments += ["--method", user_methods.import_path(method)]
        process = psutil.Process(self.start(*arguments, outlives_us=True))
        write_json(self._record, record_of(process) | {"stopped": False})

    def stop(self) -> None:
        """Kill the process. Only the last few seconds of training are lost."""
        process = self._process()
        if process:
            write_json(self._record, read_json(self._record) | {"stopped": True})
            with suppress(psutil.NoSuchProcess):
                process.kill()
            while self._process():
                time.sleep(0.02)
        elif self.running:
            raise Busy(f"{self.folder.path} is being trained by a command that was not started here. Stop it there.")

    def wait(self, seconds: float = math.inf) -> None:
        end = time.monotonic() + seconds
        while self.running and time.monotonic() < end:
            time.sleep(0.2)
