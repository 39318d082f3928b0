"""What takes the cache's space, and trimming it of what can be rebuilt."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from odstkit.data.containers import Container
from odstkit.data.contents import file_of
from odstkit.data.readers.folders import Folder
from odstkit.data.shard import Shard
from odstkit.errors import Damaged, OdstError
from odstkit.storage.files import cache_root, read_json, stamp
from odstkit.storage.keyed import KeyedStore, forget_snapshots

Rebuilding = Literal["quick", "slow", "impossible"]
QUICK = {
    "base-models": "Shared base models",
    "indexes": "Neighbour indexes",
    "signs": "Indexes of regions",
    "duplicates": "Duplicate searches",
    "signatures": "Signatures for finding copies",
    "backbones": "Descriptions of encoders",
    "videos": "Lists of videos' frames",
    "captures": "Dates and sizes of photos",
    "pixels": "Packed pixels",
}
"""The cache folders that are quick to rebuild, by name. On disk a name is followed by a format number."""


@dataclass
class Item:
    what: str
    source: str
    rebuilding: Rebuilding
    path: Path
    needed: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    """In a keyed store, the keys of images whose originals are gone. Trimming leaves those."""

    @property
    def size(self) -> int:
        """The bytes that it takes on disk. A sparse file counts only what is allocated."""
        states = [file.stat() for file in self.path.rglob("*") if file.is_file()]
        return sum(min(each.st_size, 512 * getattr(each, "st_blocks", each.st_size)) for each in states)

    def trim(self) -> None:
        """Remove it, apart from its `needed` keys, unless another process is writing to it."""
        locked = self.path.parent if self.path.name.startswith(("shard-", ".draft-")) else self.path
        with suppress(Timeout), FileLock(locked / ".lock", timeout=0):
            if len(self.needed) and KeyedStore(self.path).keep_only(self.needed):
                return
            forget_snapshots()
            shutil.rmtree(self.path, ignore_errors=True)


class Survey:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._shards = [Shard(file.parent) for file in sorted(root.glob("packed-*/*/shard-*/shard.json"))]

    @cached_property
    def _present(self) -> dict[Path, np.ndarray]:
        """For each source, the content hashes of the files that are still as they were read."""
        found: dict[Path, list[np.ndarray]] = {}
        for shard in self._shards:
            container = Container.at(shard.meta["origin"]) if shard.intact else None
            if container:
                found.setdefault(container.path, []).append(_hashes(shard)[_unchanged(shard, container)])
        return {path: np.unique(np.concatenate(parts)) for path, parts in found.items()}

    @cached_property
    def _lost(self) -> list[tuple[Shard, np.ndarray]]:
        """The shards and rows of images with no packed pixels, whose originals are in no known source."""
        present = np.concatenate([np.empty(0, np.uint64), *self._present.values()])
        light = (shard for shard in self._shards if shard.intact and not shard.has_pixels)
        return [(shard, np.flatnonzero(~np.isin(_hashes(shard), present))) for shard in light]

    def _lost_keys(self, keys: Callable[[Shard, np.ndarray], np.ndarray]) -> np.ndarray:
        return np.unique(np.concatenate([np.empty(0, np.uint64), *(keys(*lost) for lost in self._lost)]))

    def items(self) -> Iterator[Item]:
        yield from map(self._shard, self._shards)
        for folder in sorted(path for path in self.root.glob("*-[0-9]*") if path.is_dir()):
            kind = folder.name.rpartition("-")[0]
            if kind in QUICK:
                yield Item(QUICK[kind], "", "quick", folder)
            elif kind == "thumbnails":
                yield Item("Thumbnails", "", "slow", folder, self._lost_keys(Shard.thumbnail_keys))
            elif kind in ("embeddings", "regions"):
                yield from (self._embeddings(kind.capitalize(), each) for each in sorted(folder.glob("[!.]*")))
            elif kind == "arrays":
                yield from map(_arrays, sorted(folder.glob("[!.]*")))
            elif kind == "packed":
                yield from (Item("Unfinished work", "", "quick", path) for path in folder.glob("*/.draft-*"))
                yield from (Item("Hashes of arrays", "", "quick", file.parent) for file in folder.glob("*/shard.json"))

    def _shard(self, shard: Shard) -> Item:
        if not shard.intact:
            return Item("Damaged", "", "quick", shard.path)
        what = "Packed pixels" if shard.has_pixels else "Lists of files"
        path = Path(shard.meta["origin"]["path"])
        if path.parent.parent == self.root / "arrays-1":
            return Item(what, "a dataset in the cache", "quick", shard.path)
        container = Container.at(shard.meta["origin"])
        if container is None:
            return Item(what, "a program's memory", "impossible", shard.path)
        whole = np.isin(_hashes(shard), self._present[path]).all() and not self._outgrown(shard, container)
        cost: Rebuilding = "quick" if shard.has_pixels else "slow"
        return Item(what, str(path), cost if whole else "impossible", shard.path)

    def _outgrown(self, shard: Shard, container: Container) -> bool:
        """Whether the folder has grown since release 0.1 read it. Such a run cannot pick out its images again."""
        if shard.path.parents[1].name != "packed-1" or not isinstance(container, Folder):
            return False
        siblings = [each for each in self._shards if each.path.parent == shard.path.parent and each.intact]
        with suppress(OdstError, OSError):
            return len(container.listing().entries) > sum(len(each) + len(each.meta["broken"]) for each in siblings)
        return True

    def _embeddings(self, what: str, folder: Path) -> Item:
        lost = self._lost_keys(Shard.decoded_keys)
        try:
            facts = read_json(folder / "encoder.json")
        except Damaged:
            return Item(what, "an unknown encoder", "impossible" if len(lost) else "slow", folder)
        source = f"{facts['model']} at {facts['image_size']}, {facts.get('view', 'centre')}, {facts['precision']}"
        return Item(what, source, "slow", folder, lost ^ np.uint64(facts["framing_key"]))


def _hashes(shard: Shard) -> np.ndarray:
    return shard.hashes(np.arange(len(shard)))


def _unchanged(shard: Shard, container: Container) -> np.ndarray:
    """A mask of the shard's rows whose files have the size and time that they were read with."""

    def stamp_of(path: Path) -> str | None:
        with suppress(OSError):
            return stamp(path)
        return None

    assert shard.table is not None
    stamps = np.array(shard.table["stamp"].to_pylist(), object)
    if not isinstance(container, Folder):
        return stamps == stamp_of(container.path)
    files = map(file_of, shard.names(np.arange(len(shard))))
    return stamps == np.array([stamp_of(container.path / name) for name in files], object)


def _arrays(folder: Path) -> Item:
    try:
        files = read_json(folder / "sources.json")
    except Damaged:
        return Item("Unpacked datasets", "an unknown source", "impossible", folder)
    source = str(Path(files[0]).parent) if files else ""
    whole = all(Path(file).exists() for file in files)
    return Item("Unpacked datasets", source, "quick" if whole else "impossible", folder)


def cache_usage(trim: bool = False, *, everything: bool = False) -> pd.DataFrame:
    """The cache's `what`, `source`, `rebuilding` and `bytes`, the largest first.

    `trim` first removes what is quick to rebuild, and with `everything` also what is slow, such as embeddings. What
    cannot be rebuilt, because its originals are gone or were only in memory, is never removed.
    """
    if trim:
        for item in list(Survey(cache_root()).items()):
            if item.rebuilding == "quick" or (everything and item.rebuilding == "slow"):
                item.trim()
    rows = [(item.what, item.source, item.rebuilding, item.size) for item in Survey(cache_root()).items()]
    table = pd.DataFrame(rows, columns=["what", "source", "rebuilding", "bytes"])
    table = table.groupby(["what", "source", "rebuilding"], as_index=False).sum()
    return table.sort_values("bytes", ascending=False, ignore_index=True)
