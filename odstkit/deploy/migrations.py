"""What the records of exports in formats 1 and 2 lack."""

import csv
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from odstkit.data.identity import picture_key
from odstkit.data.shard import content_hash
from odstkit.deploy.photo import Photo
from odstkit.result import Result

TABLE, KEPT_TABLE = "selection.csv", "selection-format-1.csv"


def checksums_of_format_1(path: Path, present: dict[str, str]) -> dict[str, str]:
    """Format 1 has no checksums, so its files count as unedited. A copy of its table is kept, in case it was edited."""
    if TABLE in present and not (path / KEPT_TABLE).exists():
        shutil.copy2(path / TABLE, path / KEPT_TABLE)
    return {name: checksum for name, checksum in present.items() if "/" in name or name in (TABLE, "model.pt2")}


def may_be_of(record: dict[str, Any], result: Result) -> bool:
    """Formats 1 and 2 name no owner. This tells whether the export has the result's kind and one of its classes."""
    kind = "search" if record.get("method") == "search" else "run"
    return kind == result.kind and not set(record.get("classes", ())).isdisjoint(result.classes)


def photos_from_table(path: Path, names: list[str]) -> dict[str, Photo]:
    """Formats 1 and 2 record their images only in their table."""
    ids, found = {}, {}
    if names and (path / TABLE).is_file():
        with (path / TABLE).open(newline="", encoding="utf-8", errors="replace") as file:
            ids = {row.get("file"): row.get("id") for row in csv.DictReader(file)}
    for name in names:
        file_path, content = PurePosixPath(name), (path / name).read_bytes()
        picture = file_hash = content_hash(content)
        with suppress(OSError, ValueError):  # A person may have put anything there.
            picture = picture_key(content)
        found[name] = Photo(ids.get(name) or file_path.name, file_path.parent.name, file_hash, picture)
    return found
