"""Atomic writes, so that a killed process leaves no half-written file, and reads that report a damaged one."""

import csv
import hashlib
import json
import os
import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any, Generic, TypeVar
from uuid import uuid4

import numpy as np
import pyarrow as pa

from odstkit.errors import Damaged, OdstError

T = TypeVar("T")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "odstkit"
    return Path(os.environ.get("ODSTKIT_CACHE") or default).expanduser().absolute()


def with_retries(action: Callable[[], T]) -> T:
    """Retry on a PermissionError: Windows cannot replace a file that is being read, nor read one being replaced."""
    for pause in PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    return action()


def relative_path(path: Path, start: Path) -> str:
    """The path from `start`, with forward slashes on every system. On another Windows drive it is `path` itself."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return str(path)


def _move(draft: Path, path: Path) -> None:
    """Rename the draft. A folder that is already at `path` stays: another process has finished the same work."""
    try:
        if not (draft.is_dir() and path.is_dir()):
            draft.replace(path)
    except OSError:
        if not (draft.is_dir() and path.is_dir()):  # The other process may finish at the last moment.
            raise


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        if draft.is_dir():
            with suppress(OSError):
                path.rmdir()  # Windows does not replace even an empty folder.
        with_retries(lambda: _move(draft, path))
    finally:
        remove_drafts([draft])


def file_name(text: str) -> str:
    """Turn a user's text into one path component that is safe on any system."""
    name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]', "_", text).strip(" .").encode()[:120].decode(errors="ignore") or "_"
    return "_" + name if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE) else name


def numbered(stem: str, ending: str = "-{}") -> Iterator[str]:
    """The stem, and then the stem with the numbers from 2 up, for finding a name that is free."""
    return chain([stem], (stem + ending.format(number) for number in count(2)))


def remove_drafts(drafts: Iterable[Path]) -> None:
    """Delete temporary paths of `atomic`. The caller makes sure that no other process is writing them."""
    for draft in list(drafts):
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def size_text(size: float) -> str:
    if size >= 1e9:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e6:,.0f} MB" if size >= 1e6 else f"{size / 1e3:,.0f} kB"


def check_space(folder: Path, need: int, work: str, remedy: str = "choose another disk with ODSTKIT_CACHE") -> None:
    free = shutil.disk_usage(folder).free
    if need > free:
        raise OdstError(
            f"{work} needs about {size_text(need)} more on the disk of {folder}, which has {size_text(free)} free. "
            f"Make room, or {remedy}. What is done so far is kept."
        )


def digest(*parts: Any) -> str:
    """A short key for anything that JSON can express."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True, default=str).encode(), digest_size=10).hexdigest()


def stamp(path: Path | os.DirEntry[str]) -> str:
    """The file's size and modification time as text, which changes when the file does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


class FromFile(Generic[T]):
    """A cached property of an object with a `path`. It is computed again once `file` in that folder is rewritten."""

    def __init__(self, compute: Callable[[Any], T], file: str = "run.json") -> None:
        self.compute, self.file = compute, file
        self.name, self.__doc__ = compute.__name__, compute.__doc__

    def _version(self, owner: Any) -> tuple[int, int] | None:
        with suppress(OSError):
            status = (owner.path / self.file).stat()
            return status.st_ino, status.st_mtime_ns
        return None

    def __get__(self, owner: Any, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        version = self._version(owner)
        if self.name not in vars(owner) or vars(owner)[self.name][0] != version:
            vars(owner)[self.name] = version, self.compute(owner)
        return vars(owner)[self.name][1]

    def __set__(self, owner: Any, value: T) -> None:
        vars(owner)[self.name] = self._version(owner), value


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Damaged(path, "the file is missing") from None
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error):
        raise Damaged(path) from None


def read_json(path: Path) -> Any:
    with _reading(path):
        return json.loads(with_retries(path.read_bytes))


def map_array(path: Path) -> np.ndarray:
    """Map a `.npy` file that odstkit wrote, read-only."""
    with _reading(path):
        return np.load(path, mmap_mode="r")


def map_bytes(path: Path) -> memoryview:
    """Map a file read-only. Unlike Python's `mmap`, this does not keep the file open."""
    with pa.memory_map(str(path)) as file:
        return memoryview(file.read_buffer()).cast("B").toreadonly() if file.size() else memoryview(b"")


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic(path) as draft:
        np.save(draft, array)


def write_arrays(path: Path, arrays: dict[str, Any], *, compress: bool = False) -> None:
    with atomic(path) as draft:
        (np.savez_compressed if compress else np.savez)(draft, **arrays)


def read_arrays(path: Path) -> dict[str, Any]:
    """Read an `.npz` file that odstkit wrote, less the stray array that release 0.2 added under NumPy before 2.2."""
    with _reading(path), path.open("rb") as file:
        return {name: array for name, array in np.load(file).items() if name != "allow_pickle"}


def check_format(what: object, found: object, newest: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise OdstError(f"{what} has format {found!r}. It must be a whole number without quotes, such as {newest}.")
    if found > newest:
        raise OdstError(f"{what} has format {found!r}, and this odstkit reads up to {newest}. Upgrade odstkit.")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. None and NaN become empty cells, and text that looks like a formula gets an apostrophe."""

    def cell(value: object) -> object:
        if isinstance(value, str):
            return "'" + value if value.startswith(FORMULA_STARTS) else value
        if isinstance(value, float):
            return None if value != value else f"{value:.8g}"
        return value

    with atomic(path) as draft, draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, header))
        writer.writerows(map(cell, row) for row in rows)
