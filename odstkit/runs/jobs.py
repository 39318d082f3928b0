"""Train a run in another process, which outlives the notebook that started it."""

import math
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from odstkit.compute.processes import give_way, record_of, recorded_process, start_detached
from odstkit.methods import user_methods
from odstkit.runs.folder import Busy, RunFolder
from odstkit.storage.files import read_json, write_json


class Job:
    """All of its state is in the run folder, so a new Job on the same folder finds the same process."""

    def __init__(self, run: str | Path) -> None:
        self.folder = RunFolder(run)
        self.folder.info()
        self.log, self._record = self.folder.path / "job.log", self.folder.path / "job.json"
        self._child: subprocess.Popen[bytes] | None = None

    def _process(self) -> psutil.Process | None:
        if self._child:
            self._child.poll()  # Lets the system forget a child that has ended.
        return recorded_process(self._record)

    @property
    def running(self) -> bool:
        """Whether any process is training the run, even one that was started by hand."""
        return self._process() is not None or self.folder.busy

    def log_lines(self) -> list[str]:
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        return [line for line in text.splitlines() if line.strip()]

    @property
    def error(self) -> str | None:
        """Why the last attempt failed, if it did."""
        lines = self.log_lines()
        failed = any(line.startswith(("Error: ", "Traceback ")) for line in lines)
        return lines[-1].removeprefix("Error: ") if failed else None

    @property
    def unfinished(self) -> bool:
        """Whether there was an attempt, and it has not come as far as its report."""
        return self.log.exists() and not any(line.startswith("Report: ") for line in self.log_lines()[-3:])

    @property
    def stopped(self) -> bool:
        """Whether `stop` ended the last attempt. Release 0.1 did not record that, so there it is taken for granted."""
        return not self._record.exists() or read_json(self._record).get("stopped", True)

    def start(self, rounds: int | None = None) -> None:
        """More `rounds` extend the run."""
        if self.running:
            return
        command = [sys.executable, "-P", "-Xutf8", "-m", "odstkit", "resume", str(self.folder.path)]
        command += [] if rounds is None else ["--rounds", str(rounds)]
        if ":" in (method := self.folder.info()["method"]):
            command += ["--method", user_methods.import_path(method)]
        with self.log.open("wb") as log:
            self._child = start_detached(command, log)
        process = psutil.Process(self._child.pid)
        write_json(self._record, record_of(process) | {"stopped": False})
        give_way(process)

    def stop(self) -> None:
        """Kill the process. Only the last few seconds of training are lost."""
        if process := self._process():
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
