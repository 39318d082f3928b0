"""An odstkit command in another process, which prints to a log file."""

import atexit
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from odstkit.compute.processes import give_way, start_detached


class Child:
    def __init__(self, log: Path) -> None:
        self.log = log
        self.process: subprocess.Popen[bytes] | None = None
        """The process that this object started last."""

    def start(self, *arguments: str, outlives_us: bool) -> int:
        """Start the command at a low priority, and return its process number."""
        command = [sys.executable, "-P", "-Xutf8", "-m", "odstkit", *arguments]
        with self.log.open("wb") as log:
            if outlives_us:
                self.process = start_detached(command, log)
            else:
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                atexit.register(self.process.kill)
        with suppress(psutil.Error):
            give_way(psutil.Process(self.process.pid))
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def log_lines(self) -> list[str]:
        text = self.log.read_text(encoding="utf-8", errors="replace") if self.log.exists() else ""
        return [line for line in text.splitlines() if line.strip()]

    @property
    def error(self) -> str | None:
        """The message with which the command in the log failed, if it did."""
        lines = self.log_lines()
        failed = any(line.startswith(("Error: ", "Traceback ")) for line in lines)
        return lines[-1].removeprefix("Error: ") if failed else None
