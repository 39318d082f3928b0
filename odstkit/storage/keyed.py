"""A cache of values by 64-bit key, in two files that are only ever added to. It keeps no file open.

`values.bin` has the values end to end, and `index.bin` an entry for each. A value counts as there only if its checksum
matches, so whatever a kill or a bad disk has damaged is made again. Of two values for one key, the later holds.
"""

import ctypes
import mmap
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock

from odstkit.storage.files import map_bytes, with_retries

ENTRY = np.dtype([("key", "<u8"), ("start", "<u8"), ("size", "<u4"), ("checksum", "<u4")])
LARGE = 500_000_000
"""A store of more bytes than this does not stay in memory once it has been read."""
AROUND = 2 << 20
"""Reading one byte may bring in so many."""


def _checksum(key: int, value: bytes | memoryview) -> int:
    return zlib.crc32(value, key & 0xFFFFFFFF)


class Snapshot:
    """A read-only view of a store's content at one moment."""

    def __init__(self, folder: Path) -> None:
        index, self.values = b"", memoryview(b"")
        with suppress(FileNotFoundError):
            index, self.values = (folder / "index.bin").read_bytes(), map_bytes(folder / "values.bin")
        entries = np.frombuffer(index, ENTRY, len(index) // ENTRY.itemsize)
        self._entries = np.append(np.zeros(1, ENTRY), entries[np.argsort(entries["key"], kind="stable")])
        self._keys = np.ascontiguousarray(self._entries["key"])

    def __len__(self) -> int:
        return len(self._keys) - 1

    def entries(self, keys: np.ndarray) -> np.ndarray:
        """Each key's index entry, without checking its value. An absent key's entry has the size 0."""
        found = self._entries[np.searchsorted(self._keys, keys, side="right") - 1]
        found["size"][found["key"] != keys] = 0
        return found

    def read(self, keys: np.ndarray) -> list[memoryview | None]:
        found: list[memoryview | None] = []
        for key, start, size, checksum in self.entries(keys).tolist():
            value = self.values[start : start + size]
            found.append(value if size and _checksum(key, value) == checksum else None)
        return found

    def has(self, keys: np.ndarray) -> np.ndarray:
        """A mask of the keys whose values are present and undamaged."""
        found: list[bool] = []
        for block in np.array_split(keys, len(keys) // 20_000 + 1):
            found += (value is not None for value in self.read(block))
            self.release(0, len(self.values))
        return np.array(found, bool)

    def release(self, start: int, end: int) -> None:
        """Let the system take back the memory around these bytes of a large store. They are read again if needed."""
        if sys.platform != "win32" and len(self.values) > LARGE:
            start, end = max(0, start // AROUND - 1) * AROUND, min(end + AROUND, len(self.values))
            address = np.frombuffer(self.values, np.uint8).ctypes.data + start
            ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


@lru_cache(8)
def _snapshot(folder: Path, _state: object) -> Snapshot:
    return Snapshot(folder)


def forget_snapshots() -> None:
    """Release the mapped files, since Windows can neither replace nor remove a file that is mapped."""
    _snapshot.cache_clear()


class KeyedStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def snapshot(self) -> Snapshot:
        """The store's present content. The index is read again only if the store has changed."""
        states = [file.stat() for file in sorted(self.folder.glob("*.bin"))]
        return _snapshot(self.folder, tuple((each.st_ino, each.st_size, each.st_mtime_ns) for each in states))

    def add(self, keys: np.ndarray, values: Sequence[bytes] | np.ndarray) -> None:
        """Append values, safely beside other processes. An array's rows are aligned to multiples of their size."""
        if not len(keys):
            return
        multiple = values[0].nbytes if isinstance(values, np.ndarray) else 1
        parts = [row.tobytes() for row in values] if isinstance(values, np.ndarray) else values
        entries = np.zeros(len(keys), ENTRY)
        entries["key"], entries["size"] = keys, list(map(len, parts))
        entries["checksum"] = list(map(_checksum, keys.tolist(), parts))
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            start = _append(self.folder / "values.bin", b"".join(parts), multiple)
            entries["start"] = start + np.cumsum(entries["size"]) - entries["size"]
            _append(self.folder / "index.bin", entries.tobytes(), ENTRY.itemsize)

    def keep_only(self, keys: np.ndarray) -> bool:
        """Rewrite the store with just these keys. If it has none of them, change nothing and return False."""
        keys = keys[self.snapshot().has(keys)]
        if not len(keys):
            return False
        with TemporaryDirectory(prefix=".draft-", dir=self.folder) as draft:
            for block in np.array_split(keys, len(keys) // 10_000 + 1):
                KeyedStore(Path(draft)).add(block, [bytes(value or b"") for value in self.snapshot().read(block)])
            forget_snapshots()
            with suppress(PermissionError):  # Windows cannot replace a mapped file. The store then stays whole.
                Path(draft, "values.bin").replace(self.folder / "values.bin")
                with_retries(lambda: Path(draft, "index.bin").replace(self.folder / "index.bin"))
        return True


def _append(path: Path, content: bytes, multiple: int) -> int:
    """Append at the next multiple of `multiple`, past anything half written, and return that offset."""
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % multiple))
        start = file.tell()
        file.write(content)
    return start
