"""Whose an export is, and where it goes. Its record names its owner only by digests, which tell nothing of the disk."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from odstkit.deploy.export_folder import RECORD, read_record
from odstkit.errors import OdstError
from odstkit.labels import LabelStore
from odstkit.storage.files import cache_root, digest, file_name, numbered, relative_path


@dataclass(frozen=True)
class Owner:
    """A run or a search."""

    kind: str
    path: Path
    names: tuple[str, ...]
    """Its usual folder under exports/."""
    classes: tuple[str, ...]
    labels: LabelStore

    def marks(self, out: Path) -> dict[str, list[str]]:
        """It is known by its place, and by its place as seen from `out`, so that either may move, or both together."""

        def places(path: Path) -> list[str]:
            return [digest(str(path.resolve())), digest(relative_path(path.resolve(), out.resolve()))]

        store = self.labels.path
        identity = [self.labels.summary().id] if store.exists() else []
        return {"result": places(self.path), "project": places(store) + identity}

    def is_in(self, out: Path, record: dict[str, Any], part: str) -> bool:
        """Whether the `record` in `out` is of this "result", or of this "project"."""
        if "owner" not in record:  # Formats 1 and 2.
            same_kind = (record.get("method") == "search") == (self.kind == "search")
            return part == "project" or (same_kind and not set(record.get("classes", ())).isdisjoint(self.classes))
        return not set(record["owner"][part]).isdisjoint(self.marks(out)[part])


def default_place(owner: Owner) -> Path:
    """The owner's folder under exports/. It has a number if the usual name belongs to another."""
    first, *rest = map(file_name, owner.names)
    places = (Path("exports", name, *rest).absolute() for name in numbered(first))
    return next(place for place in places if _is_free(place, owner))


def _is_free(place: Path, owner: Owner) -> bool:
    if (place.parent / RECORD).exists() and place.parent.name != "exports":
        return False
    if (place / RECORD).exists():
        return owner.is_in(place, read_record(place), "result")
    return not place.is_file() and not any(place.glob("[!.]*"))


def check_place(owner: Owner, out: Path, needs: Iterable[Path]) -> None:
    """An export may lie inside a source, whose reader then passes over it. The reverse could overwrite the source."""
    inside = [source for source in needs if source.resolve().is_relative_to(out.resolve())]
    if inside:
        raise OdstError(f"{out} holds {inside[0]}, which the {owner.kind} needs. Choose another folder with --out.")
    if out.resolve().is_relative_to(cache_root().resolve()):
        raise OdstError(f"{out} is in the cache, which may be emptied. Choose another folder with --out.")
    around = [parent for parent in out.parents if _is_export(parent)]
    if around:
        raise OdstError(f"{out} is inside the export {around[0]}. Choose another folder with --out.")
    record = read_record(out)
    if record and not (owner.is_in(out, record, "result") or owner.is_in(out, record, "project")):
        raise OdstError(f"{out} holds the export of another project. Choose another folder with --out.")


def _is_export(folder: Path) -> bool:
    with suppress(OdstError, OSError):
        return bool(read_record(folder))
    return False
