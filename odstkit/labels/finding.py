"""Which of the stores in a `labels/` folder belongs to a project."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from odstkit.data.readers.columns import split_source
from odstkit.errors import OdstError
from odstkit.labels.project import Project
from odstkit.labels.store import LabelStore, Summary
from odstkit.storage.files import file_name, numbered

OF_A_SEARCH = "search"
"""The key of a store that a search made. Another project uses such a store only when it is told to."""


def usual_path(folder: Path, name: str) -> Path:
    return folder / f"{file_name(name)}.sqlite"


def new_path(folder: Path, name: str) -> Path:
    usual = usual_path(folder, name)
    paths = map(usual.with_stem, numbered(usual.stem))
    return next(path for path in paths if not path.exists())


def stores_in(folders: Sequence[Path], first: str = "") -> Iterator[tuple[Path, Summary]]:
    """Yield each store's path and summary, folder by folder, starting with those whose names begin with `first`.

    An unreadable store with such a name is an error. Any other is skipped, since it belongs to another project.
    """
    for folder in dict.fromkeys(folders):
        paths = sorted(folder.glob("[!.]*.sqlite"), key=lambda path: len(path.name))
        likely = [path for path in paths if first and path.stem.startswith(first)]
        yield from ((path, LabelStore(path).summary()) for path in likely)
        for path in paths:
            with suppress(OdstError):
                if path not in likely:
                    yield path, LabelStore(path).summary()


def find_store(project: Project, folders: Sequence[Path]) -> Path:
    """The store that has recorded the project's source, or else the place in the first folder where it will be made."""
    stores = list(stores_in(folders, file_name(project.name)))
    for path, found in stores:
        if project.key in found.keys or any(project.source in places for places in found.sources):
            return path
    for path, found in stores:
        if _has_moved(project, found) or (path == usual_path(path.parent, project.name) and not found.claimed):
            return path
    return new_path(folders[0], project.name)


def _has_moved(project: Project, store: Summary) -> bool:
    """Whether none of the store's sources is left where it was, and the project has most of their labelled images."""
    still_there = any(split_source(place)[0].exists() for places in store.sources for place in places)
    if still_there or OF_A_SEARCH in store.keys:
        return False
    remembered = {content for each in store.classes.values() for content in each.examples}
    return 2 * len(remembered & project.examples.keys()) > min(len(remembered), len(project.examples))


def with_same_names(project: Project, folders: Sequence[Path]) -> list[tuple[Path, int]]:
    """The stores that have answers and a class of the same name as one of the project's, and how many answers."""
    return [
        (path, found.answers)
        for path, found in stores_in(folders)
        if found.answers and any(each.name in project.classes for each in found.classes.values())
    ]
