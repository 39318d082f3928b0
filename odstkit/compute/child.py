"""An odstkit command in another process, which prints to a log file."""

import atexit
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

DETACHED = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0) | getattr(subprocess, "CREATE_NO_WINDOW", 0)
"""The flags with which Windows starts a process that neither an interrupt nor the end of this one reaches."""


class Child:
    def __init__(self, log: Path) -> None:
        self.log = log
        self.process: subprocess.Popen[bytes] | None = None
        """The process that this object started last."""

    def start(self, *arguments: str, outlives_us: bool) -> int:
        """Start the command at a low priority, so that widgets come first, and return its process number."""
        command = [sys.executable, "-P", "-Xutf8", "-m", "odstkit", *arguments]
        flags = DETACHED if outlives_us else 0
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=outlives_us,
                creationflags=flags,
            )
        if not outlives_us:
            atexit.register(self.process.kill)
        with suppress(psutil.Error):
            child = psutil.Process(self.process.pid)
            child.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", max(10, child.nice())))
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
