"""Writing files so that a kill loses nothing, and reading back the ones that carry a format version."""

import csv
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from odstkit.errors import OdstError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "odstkit"
    return Path(os.environ.get("ODSTKIT_CACHE") or default).expanduser().absolute()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a name beside `path` to write a file or folder at, and move it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        if not (draft.is_dir() and path.is_dir() and any(path.iterdir())):  # Else another process got there first.
            draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def digest(*parts: Any) -> str:
    """A short key for anything that JSON can express."""
    return hashlib.blake2b(json.dumps(parts, sort_keys=True, default=str).encode(), digest_size=10).hexdigest()


def stamp(path: Path | os.DirEntry[str]) -> str:
    """Changes when the file does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise OdstError(f"{path} is damaged ({error}). Restore it from a copy, or start in a new folder.") from None


def check_format(what: object, found: object, newest: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise OdstError(f"{what} has format {found!r}. It must be a whole number without quotes, such as {newest}.")
    if found > newest:
        raise OdstError(f"{what} has format {found!r}, and this odstkit reads up to {newest}. Upgrade odstkit.")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None and NaN become empty cells. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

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
