"""Train a run in another process, which outlives the notebook that started it."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from odstkit.errors import Damaged
from odstkit.files import read_json, write_json
from odstkit.methods import user_methods
from odstkit.runs.folder import Busy, RunFolder


class Job:
    """All of its state is in the run folder, so a new Job on the same folder finds the same process."""

    def __init__(self, run: str | Path) -> None:
        self.folder = RunFolder(run)
        self.folder.info()
        self.log = self.folder.path / "job.log"
        self._child: subprocess.Popen[bytes] | None = None

    def _process(self) -> psutil.Process | None:
        if self._child:
            self._child.poll()  # Lets the system forget a child that has ended.
        with suppress(Damaged, psutil.Error):
            saved = read_json(self.folder.path / "job.json")
            process = psutil.Process(saved["pid"])
            if abs(process.create_time() - saved["created"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    @property
    def running(self) -> bool:
        """Whether any process is training the run, even one that was started by hand."""
        try:
            if self._process() is None:
                with self.folder.locked(wait=0.1):  # Outwaits another monitor that is asking too.
                    return False
        except Busy:
            pass
        return True

    @property
    def error(self) -> str | None:
        """Why the last attempt failed, if it did."""
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines() if self.log.exists() else []
        failed = any(line.startswith(("Error: ", "Traceback ")) for line in lines)
        return lines[-1].removeprefix("Error: ") if failed else None

    def start(self) -> None:
        if self.running:
            return
        command = [sys.executable, "-P", "-m", "odstkit", "resume", str(self.folder.path)]
        if ":" in (method := self.folder.info()["method"]):
            command += ["--method", user_methods.import_path(method)]
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        process = psutil.Process(self._child.pid)
        write_json(self.folder.path / "job.json", {"pid": process.pid, "created": process.create_time()})
        process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", max(10, process.nice())))  # Widgets come first.

    def stop(self) -> None:
        """Kill the process. Only the last few seconds of training are lost."""
        if process := self._process():
            with suppress(psutil.NoSuchProcess):
                process.kill()
            while self._process():
                time.sleep(0.02)
        elif self.running:
            raise Busy(f"{self.folder.path} is being trained by a command that was not started here. Stop it there.")

    def wait(self) -> None:
        while self.running:
            time.sleep(0.2)
