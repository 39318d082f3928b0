"""Embedding a search's pool: here, or in another process while a person already answers. One does it at a time."""

from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from odstkit.compute.child import Child
from odstkit.curate.pool import SAMPLE, AnyEmbedder, HashIndex
from odstkit.data import Images

FIRST = 100
"""So many images are embedded before there is a first page."""


class Embedding:
    def __init__(self, folder: Path) -> None:
        self.folder, self._child = folder, Child(folder / ".embedding.log")
        self._lock = FileLock(folder / ".embedding.lock", timeout=0.1)

    def here(self, embedder: AnyEmbedder, images: Images, by_hash: HashIndex) -> None:
        """Embed all that is missing, the sample first, unless another process is at it."""
        with suppress(Timeout), self._lock:
            embedder.embed(images.subset(by_hash.distinct[:SAMPLE]), "pool's first images")
            embedder.embed(images, "pool")

    @property
    def under_way(self) -> bool:
        with suppress(Timeout), self._lock:
            return self._child.running
        return True

    def elsewhere(self) -> None:
        """Start a process that ends with this one, unless one is at work, or the last one failed."""
        if not self.under_way and not self.error:
            self._child.start("grow", str(self.folder), outlives_us=False)

    @property
    def error(self) -> str | None:
        """Why the process that was started here failed, if it did."""
        if self._child.process is None or not self._child.process.poll():
            return None
        return self._child.error or "It was stopped. Open the search again."
