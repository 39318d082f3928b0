"""A shard: some of a source's images, and what is known about each of them.

A shard is a folder in the cache that never changes once written. `shard.json` says where its equally sized uint8 pixels
lie: beside it, in a user's own array file, which is mapped in place, or nowhere, if they are decoded on demand.
`rows.arrow` has a row an image, unless they are only numbered.
"""

import hashlib
import math
import os
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odstkit.data.decode import LONG_NOTE, Framing
from odstkit.errors import Damaged
from odstkit.storage.cache import SEAL, cached_hashes, is_sound
from odstkit.storage.files import cache_root, digest, map_bytes, read_json, stamp, write_json

FORMAT = 4
"""The shards' format. Raise it when decoding changes. Runs go on reading the older shards that they name."""
PLAIN_DECODING = 3
"""Part of every embedding's key. Raise it too if the pixels change of an image that is decoded without a note."""
SCATTERED = 16
"""The mean gap between rows, in images, from which the system's read-ahead is mostly wasted."""


def content_hash(content: bytes | np.ndarray) -> int:
    """A 64-bit hash of a file's bytes or an array's pixels, before any resizing."""
    data = content if isinstance(content, bytes) else content.tobytes()
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def framing_key(geometry: object) -> int:
    return int(digest(PLAIN_DECODING, geometry)[:16], 16)


def ranges_key(ranges: object) -> int:
    return int(digest(ranges)[:16], 16) if ranges else 0


def as_text(name: str) -> str:
    """A file or class name as it is compared and shown: in NFC, and printable even if the disk's bytes are not."""
    return name if name.isascii() else unicodedata.normalize("NFC", name).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Shard:
    path: Path
    prefix: str = ""
    """The start of every id, which tells apart the files and sources that reuse names."""
    framing: Framing = field(default_factory=Framing)
    """How its images are framed, if it keeps no pixels."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.path, self.prefix, self.framing)

    @cached_property
    def meta(self) -> dict[str, Any]:
        return read_json(self.path / "shard.json")

    def __len__(self) -> int:
        return self.meta["shape"][0]

    @property
    def has_pixels(self) -> bool:
        return self.meta["pixels"] is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:] if self.has_pixels else (self.framing.size, self.framing.size, 3)

    @property
    def format(self) -> int:
        """The shard's format. Those before 4 do not record it, and all count as 3."""
        return self.meta.get("format", 3)

    @property
    def decoding(self) -> Framing:
        """The framing that decodes the originals, for a shard that keeps no pixels."""
        return replace(self.framing, ranges=self.meta.get("ranges", {}))

    def thumbnail_keys(self, rows: np.ndarray) -> np.ndarray:
        return self.hashes(rows) ^ np.uint64(ranges_key(self.meta.get("ranges")))

    @cached_property
    def _choices(self) -> np.ndarray | None:
        """For each row, a number for the choices that were made in decoding it. It is 0 where there were none."""
        notes = {note: rows for note, rows in self.meta.get("notes", {}).items() if note != LONG_NOTE}
        if self.format < 4 or not notes:
            return None
        found = np.zeros(len(self), np.uint64)
        for note, rows in notes.items():
            found[rows] ^= np.uint64(content_hash(note.encode()))
        return found

    def decoded_keys(self, rows: np.ndarray) -> np.ndarray:
        """A key for each whole picture: its content, and how that was decoded."""
        return self.hashes(rows) if self._choices is None else self.hashes(rows) ^ self._choices[rows]

    def pixel_keys(self, rows: np.ndarray) -> np.ndarray:
        """A key for each image's pixels: its content, and how that was decoded and framed."""
        if not self.has_pixels:
            how = self.framing.geometry
        elif "stamp" in self.meta:
            how = Framing(self.shape[0]).geometry
        else:  # An older shard does not say how it was framed, but its folder's name follows from that.
            how = self.meta.get("framing", self.path.parts[-3:-1])
        return self.decoded_keys(rows) ^ np.uint64(framing_key(how))

    @property
    def intact(self) -> bool:
        """Whether the shard is in the cache, undamaged, and not a view on a file that has changed since."""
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
    def pixels(self) -> np.ndarray:
        """All of the shard's pixels, as a read-only (N, H, W, 3) array."""
        content = map_bytes(self.path / self.meta["pixels"])
        stored = np.ndarray(self.meta["shape"], np.uint8, content, self.meta.get("offset", 0))
        return stored.transpose(self.meta.get("axes", (0, 1, 2, 3)))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Read the pixels of these rows. Scattered rows are prefetched together, which avoids wasted read-ahead."""
        size = self.pixels[0].nbytes
        scattered = np.ptp(rows) > SCATTERED * len(rows) and self.pixels.strides[0] == size
        if scattered and hasattr(os, "posix_fadvise"):
            with suppress(FileNotFoundError), (self.path / self.meta["pixels"]).open("rb", buffering=0) as file:
                for start in (self.meta.get("offset", 0) + size * rows.astype(np.int64)).tolist():
                    os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)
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

    def folders(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """For each row a place in a list of folders, and that list. A folder is an id up to its last slash."""
        if self.table is None:
            return np.zeros(len(rows), np.int64), [as_text(self.prefix)]
        names = self.table["name"].take(rows).combine_chunks()
        found = pc.replace_substring_regex(names, "(?s)^(.*/|)[^/]*$", r"\1").dictionary_encode()
        folders = (name.decode(errors="surrogateescape") for name in found.dictionary.to_pylist())
        return found.indices.to_numpy(), [as_text(self.prefix + folder) for folder in folders]

    def thumbnails(self, rows: np.ndarray) -> list[bytes | None]:
        """The thumbnails stored with the pixels. None where the pixels are the whole image, or are not kept."""
        return [None] * len(rows) if self.table is None else self.table["thumbnail"].take(rows).to_pylist()

    def hashes(self, rows: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return self.table["hash"].to_numpy()[rows]
        return cached_hashes(self.path / "hashes.bin", len(self), rows, lambda row: content_hash(self.pixels[row]))

    @property
    def knows_pictures(self) -> bool:
        """Whether it has picture keys: from format 4 on, and for a view on an array, whose hashes are of pixels."""
        return self.table is None or "picture" in self.table.column_names

    def pictures(self, rows: np.ndarray) -> np.ndarray:
        """The rows' picture keys, or their content hashes if the shard has no picture keys."""
        if self.table is None or not self.knows_pictures:
            return self.hashes(rows)
        return self.table["picture"].to_numpy()[rows]


def map_in_place(file: Path, shape: tuple[int, ...], offset: int = 0, axes: tuple[int, ...] = (0, 1, 2, 3)) -> Shard:
    """A shard on a file that already holds uint8 pixels. `axes` turns its `shape` into (N, H, W, 3)."""
    meta = {"pixels": str(file.absolute()), "stamp": stamp(file), "shape": shape, "offset": offset, "axes": axes}
    path = cache_root() / f"packed-{FORMAT}" / digest(meta)
    if not Shard(path).intact:
        write_json(path / "shard.json", meta)
    return Shard(path)
