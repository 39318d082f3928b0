"""The interface of a reader: a listing of the images in a file or folder, and each one's content."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from odstkit.storage.files import cache_root

MAX_FILE_BYTES = 1 << 30
Content = bytes | np.ndarray | Exception
"""An encoded file, an array of pixels, or the error that came of reading it."""


class Undecodable(ValueError):
    """The content itself is at fault, so reading it again would not help."""


class Skipped(NamedTuple):
    path: str
    reason: str


def skipped_note(skipped: Sequence[Skipped], where: str = "") -> str:
    """A sentence that counts the skipped files and names the first."""
    return f"Files skipped{where}: {len(skipped):,}, such as {skipped[0].path} ({skipped[0].reason})."


class Entry(NamedTuple):
    name: str
    stamp: str
    """A text that changes when the image does."""
    label: str | None = None


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    """The images. An image of several classes has one entry for each, in a row."""
    skipped: list[Skipped] = field(default_factory=list)
    classes: Sequence[str] | None = None
    """The source's own order of classes, if it has one."""
    notes: list[str] = field(default_factory=list)
    splits: list[tuple[str, str]] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    """The source's folders, empty ones too. Each ends with a slash."""


@dataclass
class Container:
    """Anything that holds images. A reader says what is in it, and fetches the content when asked."""

    path: Path
    lasting: ClassVar[bool] = True
    """Whether it can be read again from its path alone."""
    readers: ClassVar[dict[str, type["Container"]]] = {}

    def __init_subclass__(cls) -> None:
        cls.readers[cls.__name__] = cls

    @property
    def origin(self) -> dict[str, str]:
        """The reader and path that a shard records, from which `at` opens the container again."""
        return {"reader": type(self).__name__, "path": str(self.path.absolute())}

    @classmethod
    def at(cls, origin: dict[str, str] | None) -> "Container | None":
        """The container that a shard was read from, or None if its images were in a program's memory."""
        if origin is None or Path(origin["path"]).is_relative_to(cache_root()):
            return None
        reader = cls.readers[origin["reader"]]
        return reader(Path(origin["path"])) if reader.lasting else None

    def listing(self) -> Listing:
        raise NotImplementedError

    def tiffs(self, entries: list[Entry]) -> list[Entry]:
        """The entries that are TIFF files."""
        return [entry for entry in entries if entry.name[-5:].lower().endswith((".tif", ".tiff"))]

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        """The content of each name. The names come in the order of the listing."""
        raise NotImplementedError
