"""Other processes: handing the terminal over to one, and recognising one again from a record."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from odstkit.errors import Damaged
from odstkit.storage.files import read_json


def become(command: Sequence[str]) -> NoReturn:
    """Hand the terminal over to another program. On Windows, `execv` would leave it running in the background."""
    sys.stdout.flush()
    if sys.platform != "win32":
        os.execv(command[0], list(command))
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C reaches that program too, and is for it to answer.
    sys.exit(subprocess.call(command))


def record_of(process: psutil.Process) -> dict[str, Any]:
    """The system reuses a process's number, so its starting time is recorded too."""
    return {"pid": process.pid, "created": process.create_time()}


def recorded_process(file: Path) -> psutil.Process | None:
    """The process whose record is in a JSON file, if it is still running."""
    with suppress(Damaged, psutil.Error):
        saved = read_json(file)
        process = psutil.Process(saved["pid"])
        if abs(process.create_time() - saved["created"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
