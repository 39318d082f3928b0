"""Whose an export is, and where it goes. Its record names its owner only by digests, which tell nothing of the disk."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from odstkit.deploy import migrations
from odstkit.deploy.export_folder import RECORD, read_record
from odstkit.errors import OdstError
from odstkit.result import Result
from odstkit.storage.files import cache_root, digest, file_name, numbered, relative_path


def owner_marks(result: Result, out: Path) -> dict[str, list[str]]:
    """Digests by which an export in `out` knows its result and its project again.

    Each is known by its place, and by its place as seen from `out`, so that either may move, or both together.
    """

    def places(path: Path) -> list[str]:
        return [digest(str(path.resolve())), digest(relative_path(path.resolve(), out.resolve()))]

    store = result.labels.path
    identity = [result.labels.summary().id] if store.exists() else []
    return {"result": places(result.path), "project": places(store) + identity}


def _belongs_to(result: Result, out: Path, record: dict[str, Any], part: str) -> bool:
    """Whether the export in `out` is of the same "result", or of the same "project"."""
    if "owner" not in record:
        return part == "project" or migrations.may_be_of(record, result)
    return not set(record["owner"][part]).isdisjoint(owner_marks(result, out)[part])


def default_place(result: Result) -> Path:
    """The result's folder under exports/. It has a number if the usual name belongs to another."""
    first, *rest = map(file_name, result.export_name)
    places = (Path("exports", name, *rest).absolute() for name in numbered(first))
    return next(place for place in places if _is_free(place, result))


def _is_free(place: Path, result: Result) -> bool:
    if (place.parent / RECORD).exists() and place.parent.name != "exports":
        return False
    if (place / RECORD).exists():
        return _belongs_to(result, place, read_record(place), "result")
    return not place.is_file() and not any(place.glob("[!.]*"))


def check_place(result: Result, out: Path) -> None:
    """Refuse a folder in which the export could overwrite something, or be lost. It may lie inside a source."""
    inside = [source for source in (*result.sources(), result.path) if source.resolve().is_relative_to(out.resolve())]
    if inside:
        raise OdstError(f"{out} holds {inside[0]}, which the {result.kind} needs. Choose another folder with --out.")
    if out.resolve().is_relative_to(cache_root().resolve()):
        raise OdstError(f"{out} is in the cache, which may be emptied. Choose another folder with --out.")
    around = [parent for parent in out.parents if _is_export(parent)]
    if around:
        raise OdstError(f"{out} is inside the export {around[0]}. Choose another folder with --out.")
    record = read_record(out)
    if record and not any(_belongs_to(result, out, record, part) for part in ("result", "project")):
        raise OdstError(f"{out} holds the export of another project. Choose another folder with --out.")


def _is_export(folder: Path) -> bool:
    with suppress(OdstError, OSError):
        return bool(read_record(folder))
    return False
