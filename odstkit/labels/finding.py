"""Which of the stores in a `labels/` folder belongs to a project."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from odstkit.errors import OdstError
from odstkit.files import digest, file_name
from odstkit.labels.project import Project
from odstkit.labels.store import LabelStore, Summary


def usual_path(folder: Path, name: str) -> Path:
    return folder / f"{file_name(name)}.sqlite"


def stores_in(folders: Sequence[Path], first: str = "") -> Iterator[tuple[Path, Summary]]:
    """Folder by folder, with the stores whose names start with `first` in front.

    One of those that cannot be read is an error. Any other is taken to be some other project's trouble.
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
    """The project's store in one of `folders`, or else the place in the first of them where it will be made."""
    for path, found in stores_in(folders, file_name(project.name)):
        named = path == usual_path(path.parent, project.name)
        unclaimed = named and not found.claimed and (not found.classes or project.resembles(found.classes))
        if unclaimed or project.key in found.keys or project.owns(found.classes):
            return path
    path = usual_path(folders[0], project.name)
    return path.with_stem(f"{path.stem}-{digest(project.kept_examples())[:8]}") if path.exists() else path


def near_misses(project: Project, folders: Sequence[Path]) -> list[tuple[Path, int]]:
    """Stores that are not the project's, but share a class name or an image with it, and how many answers they hold."""
    own = find_store(project, folders)
    return [
        (path, found.answers)
        for path, found in stores_in(folders)
        if path != own and found.answers and (project.resembles(found.classes) or not found.claimed)
    ]
