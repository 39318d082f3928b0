"""Embedding a search's pool: here, or in another process while a person already answers. One does it at a time."""

import atexit
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from odstkit.compute.processes import give_way
from odstkit.curate.pool import SAMPLE, AnyEmbedder, HashIndex
from odstkit.data import Images

FIRST = 100
"""So many images are embedded before there is a first page."""


class Embedding:
    def __init__(self, folder: Path) -> None:
        self.folder, self.log = folder, folder / ".embedding.log"
        self._lock = FileLock(folder / ".embedding.lock", timeout=0.1)
        self._child: subprocess.Popen[bytes] | None = None

    def here(self, embedder: AnyEmbedder, images: Images, by_hash: HashIndex) -> None:
        """Embed all that is missing, the sample first, unless another process is at it."""
        with suppress(Timeout), self._lock:
            embedder.embed(images.subset(by_hash.distinct[:SAMPLE]), "pool's first images")
            embedder.embed(images, "pool")

    @property
    def under_way(self) -> bool:
        with suppress(Timeout), self._lock:
            return self._child is not None and self._child.poll() is None
        return True

    def elsewhere(self) -> None:
        """Start a process that ends with this one, unless one is at work, or the last one failed."""
        if self.under_way or self.error:
            return
        with self.log.open("wb") as log:
            command = [sys.executable, "-P", "-Xutf8", "-m", "odstkit", "grow", str(self.folder)]
            self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        atexit.register(self._child.kill)
        with suppress(psutil.Error):
            give_way(psutil.Process(self._child.pid))

    @property
    def error(self) -> str | None:
        """Why the process that was started here failed, if it did."""
        if self._child is None or not self._child.poll():
            return None
        lines = self.log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        failed = any(line.startswith(("Error: ", "Traceback ")) for line in lines)
        return lines[-1].removeprefix("Error: ") if failed else "It was stopped. Open the search again."
