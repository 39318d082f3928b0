"""Cache files with checksums. A damaged one counts as missing, and is made again."""

import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from odstkit.errors import Damaged
from odstkit.storage.files import atomic, map_array, read_json, stamp, write_json

SEAL = "checksums.json"


def _checksum(path: Path) -> int:
    found = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            found = zlib.crc32(block, found)
    return found


def seal(folder: Path) -> None:
    """Record the checksums of the files in `folder`, for `is_sound` to check."""
    write_json(folder / SEAL, {file.name: [stamp(file), _checksum(file)] for file in folder.iterdir()})


def is_sound(folder: Path) -> bool:
    """Whether a sealed folder's files match their checksums. Only those with a new size or time are read."""
    try:
        sealed = read_json(folder / SEAL)
        touched = {name: known for name, (was, known) in sealed.items() if stamp(folder / name) != was}
        if any(_checksum(folder / name) != known for name, known in touched.items()):
            return False
    except (Damaged, FileNotFoundError):
        return False
    if touched:
        with suppress(OSError):  # The cache may be read-only.
            write_json(folder / SEAL, {name: [stamp(folder / name), known] for name, (_, known) in sealed.items()})
    return True


def cached_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return `folder`. If it is missing or damaged, `fill` writes its files first."""
    if folder.exists() and not is_sound(folder):
        shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        with atomic(folder) as draft:
            draft.mkdir()
            fill(draft)
            seal(draft)
    return folder


class HashColumn:
    """A uint64 for each row of a shard, computed on demand. A row counts as there only if its checksum matches.

    It is read through a memory map, and written through the file: a full disk would kill a process that wrote to a map.
    """

    def __init__(self, path: Path, length: int) -> None:
        self.values = _open(path, np.uint64, length, sparse=True)
        self.checksums = _open(path.with_name(f"checksums-{path.name}"), np.uint32, length, sparse=False)

    def missing(self, rows: np.ndarray) -> np.ndarray:
        """The rows among `rows` that were never written or are damaged, sorted and once each."""
        sound = self.checksums[rows] != 0
        written = rows[sound]
        sound[np.flatnonzero(sound)] = _row_checksums(self.values[written]) == self.checksums[written]
        return np.unique(rows[~sound])

    def write(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Save the values of `rows`, which must be sorted."""
        if len(rows):
            _write(self.values, rows, values)
            _write(self.checksums, rows, _row_checksums(values))


def _open(path: Path, dtype: type, length: int, sparse: bool) -> np.memmap:
    """Map the array at `path`. If it is missing or damaged, one of zeros is written first."""

    def mapped() -> np.memmap | None:
        with suppress(Damaged):
            found = map_array(path)
            if isinstance(found, np.memmap) and found.shape == (length,) and found.dtype == dtype:
                return found
        return None

    while (found := mapped()) is None:
        with FileLock(path.parent / ".lock"):
            if mapped() is None:
                with atomic(path) as draft:
                    if sparse:
                        np.lib.format.open_memmap(draft, "w+", dtype, (length,))
                    else:
                        np.save(draft, np.zeros(length, dtype))
    return found


def _row_checksums(values: np.ndarray) -> np.ndarray:
    """A checksum for each uint64. It is never zero, because zero marks a row that was never written."""
    low, high = values.view(np.uint32).reshape(-1, 2).T
    return np.maximum(1, (low + 3 * high) * np.uint32(2654435761) ^ np.uint32(0x9E3779B9))


def _write(array: np.memmap, rows: np.ndarray, values: np.ndarray) -> None:
    breaks = np.flatnonzero(np.diff(rows) != 1) + 1
    with Path(str(array.filename)).open("r+b") as file:
        for first, part in zip(rows[np.append(0, breaks)].tolist(), np.split(values, breaks), strict=True):
            file.seek(array.offset + first * array.itemsize)
            file.write(part.tobytes())
