"""Cache files with checksums. A damaged one counts as missing, and is made again."""

import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from odstkit.errors import Damaged
from odstkit.storage.files import atomic, read_json, stamp, write_json

SEAL = "checksums.json"
HASH_ENTRY = np.dtype([("hash", "<u8"), ("checksum", "<u4")])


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


@contextmanager
def sole_maker(path: Path) -> Iterator[None]:
    """A block in which no other process makes the cache's entry at `path`. One that dies in it lets the next in."""
    with ExitStack() as stack:
        with suppress(OSError):  # The cache may be read-only.
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
        yield


def cached_folder(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Return `folder`. If it is missing or damaged, `fill` writes its files first, while other processes wait."""
    if not is_sound(folder):
        with sole_maker(folder):
            if not is_sound(folder):
                shutil.rmtree(folder, ignore_errors=True)
                with atomic(folder) as draft:
                    draft.mkdir()
                    fill(draft)
                    seal(draft)
    return folder


def cached_hashes(path: Path, length: int, rows: np.ndarray, compute: Callable[[int], int]) -> np.ndarray:
    """The hashes of some of `length` rows. Those that the file at `path` lacks or has damaged are computed and saved.

    The file is read through a memory map, but never written through one, since a full disk would kill the process.
    """
    size = length * HASH_ENTRY.itemsize
    if not path.exists() or path.stat().st_size < size:
        with sole_maker(path), path.open("ab") as file:  # Appending spares what another process has saved meanwhile.
            file.write(bytes(max(0, size - file.tell())))
    stored = np.memmap(path, HASH_ENTRY, "r", shape=length)
    missing = np.unique(rows[stored["checksum"][rows] != _hash_checksums(stored["hash"][rows])])
    if len(missing):
        with path.open("r+b") as file:
            for adjacent in np.split(missing, np.flatnonzero(np.diff(missing) != 1) + 1):
                entries = np.empty(len(adjacent), HASH_ENTRY)
                entries["hash"] = np.fromiter(map(compute, adjacent), np.uint64)
                entries["checksum"] = _hash_checksums(entries["hash"])
                file.seek(int(adjacent[0]) * HASH_ENTRY.itemsize)
                file.write(entries.tobytes())
    return np.asarray(stored["hash"][rows])


def _hash_checksums(hashes: np.ndarray) -> np.ndarray:
    """A checksum for each hash. That of 0 is not 0, so an entry that was never written does not match."""
    return (hashes ^ (hashes >> np.uint64(32))).astype(np.uint32) ^ np.uint32(0x9E3779B9)
