"""A shard: equally sized uint8 images, mapped from disk, and what is known about each of them.

A shard is a folder in the cache that never changes once written. `shard.json` says where the pixels lie: beside it,
or in a user's own array file, which is mapped in place. `rows.arrow` has a row an image, unless they are only numbered.
"""

import hashlib
import math
import mmap
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from odstkit.cache import SEAL, Column, is_sound
from odstkit.errors import Damaged
from odstkit.files import cache_root, digest, read_json, stamp, write_json

FORMAT = 2
"""Raise it when decoding changes. Runs go on reading the older shards that they name."""
SCATTERED = 16
"""The mean gap, in images, from which the system's reading ahead is mostly wasted."""


def content_hash(content: bytes | np.ndarray) -> int:
    """64 bits from a file's bytes or an array's pixels, before any resizing."""
    data = content if isinstance(content, bytes) else content.tobytes()
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def as_text(name: str) -> str:
    """A file or class name as it is compared and shown: in NFC, and printable even if the disk's bytes are not."""
    return name if name.isascii() else unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Shard:
    path: Path
    prefix: str = ""
    """Goes before every id, to tell apart the files and sources that reuse names."""

    @cached_property
    def meta(self) -> dict[str, Any]:
        return read_json(self.path / "shard.json")

    def __len__(self) -> int:
        return self.meta["shape"][0]

    @property
    def intact(self) -> bool:
        """Still in the cache, undamaged, and not a view on a file that has changed since."""
        try:
            if (self.path / SEAL).exists():
                return is_sound(self.path)
            pixels = self.path / self.meta["pixels"]
            if "stamp" in self.meta:
                return self.meta["stamp"] == stamp(pixels)
            return pixels.stat().st_size == math.prod(self.meta["shape"]) and self.table is not None
        except (Damaged, OSError, pa.ArrowException):
            return False

    @cached_property
    def _file(self) -> mmap.mmap:
        with (self.path / self.meta["pixels"]).open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @cached_property
    def pixels(self) -> np.ndarray:
        """(N, H, W, 3), read-only."""
        stored = np.ndarray(self.meta["shape"], np.uint8, self._file, self.meta.get("offset", 0))
        return stored.transpose(self.meta.get("axes", (0, 1, 2, 3)))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Scattered images are asked of the disk all at once. Else each would wait its turn, and bring in the hundred
        or so around it.
        """
        size = self.pixels[0].nbytes
        scattered = np.ptp(rows) > SCATTERED * len(rows) and self.pixels.strides[0] == size
        if scattered and hasattr(mmap, "MADV_WILLNEED"):
            for start in (self.meta.get("offset", 0) + size * rows.astype(np.int64)).tolist():
                self._file.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)
        return self.pixels[rows]

    @cached_property
    def table(self) -> pa.Table | None:
        if not (self.path / "rows.arrow").exists():
            return None
        with pa.memory_map(str(self.path / "rows.arrow")) as file:
            return pa.ipc.open_file(file).read_all()

    def names(self, rows: np.ndarray) -> list[str]:
        """What the source calls these images, exactly as it spells them."""
        if self.table is None:
            return [str(row) for row in rows]
        return [name.decode(errors="surrogateescape") for name in self.table["name"].take(rows).to_pylist()]

    def ids(self, rows: np.ndarray) -> list[str]:
        return [as_text(self.prefix + name) for name in self.names(rows)]

    def thumbnails(self, rows: np.ndarray) -> list[bytes | None]:
        """Small JPEGs in each photo's true shape. None where the packed pixels are the whole image."""
        return [None] * len(rows) if self.table is None else self.table["thumbnail"].take(rows).to_pylist()

    def hashes(self, rows: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return self.table["hash"].to_numpy()[rows]
        known = self.column("hashes", np.uint64)
        missing = known.missing(rows)
        known.write(missing, np.fromiter((content_hash(self.pixels[row]) for row in missing), np.uint64, len(missing)))
        return np.asarray(known.values[rows])

    def column(self, name: str, dtype: type, *width: int) -> Column:
        return Column(self.path / f"{name}.npy", dtype, (len(self), *width))


def map_in_place(file: Path, shape: tuple[int, ...], offset: int = 0, axes: tuple[int, ...] = (0, 1, 2, 3)) -> Shard:
    """A shard on a file that already holds uint8 pixels. `axes` turns its `shape` into (N, H, W, 3)."""
    meta = {"pixels": str(file.absolute()), "stamp": stamp(file), "shape": shape, "offset": offset, "axes": axes}
    path = cache_root() / f"packed-{FORMAT}" / digest(meta)
    if not Shard(path).intact:
        write_json(path / "shard.json", meta)
    return Shard(path)
