"""A search's folder. Its search.json says what is sought, where and with which encoder. The answers lie in labels/."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from odstkit.curate.classes import Classes
from odstkit.curate.scope import Limit
from odstkit.curate.settings import Settings
from odstkit.data.readers.columns import split_source
from odstkit.errors import Damaged, OdstError
from odstkit.labels import Project
from odstkit.labels.link import LINK, LinkedLabels
from odstkit.recipe import without_int8
from odstkit.runs.portable import follow_move
from odstkit.storage.files import check_format, read_json, relative_path, write_json

FORMAT = 2
"""Format 1 saw the centre of each photo, and no events. Its other missing fields have defaults. Its merged parts share
a name."""
RECORD = "search.json"


@dataclass(frozen=True)
class Place:
    """A path, both absolute and relative to the search's folder, so that the two can move apart or together."""

    absolute: str
    relative: str

    @classmethod
    def of(cls, path: str | Path, folder: Path) -> Place:
        absolute = Path(path).expanduser().absolute()
        return cls(str(absolute), relative_path(absolute, folder))

    def candidates(self, folder: Path) -> list[Path]:
        """Where the path may be, likeliest first. One that moved with the folder comes first if it kept its name."""
        old, along = Path(self.absolute), Path(os.path.normpath(folder / self.relative))
        return [along, old] if along.name == old.name else [old, along]


@dataclass(frozen=True)
class Record:
    """The content of search.json."""

    name: str
    settings: Settings = field(default_factory=Settings)
    backbone: str = ""
    """The encoder's version."""
    device: dict[str, str] | None = None
    """Where the pool was embedded, and in what precision. Timing the choice again could cost all the embeddings."""
    classes: Classes = field(default_factory=Classes)
    pool: Place | None = None
    """Where the pool is. None for images from a program's memory, or those of a run's manifest."""
    run: Place | None = None
    """The run that the search started from."""
    state: tuple[int, ...] = ()
    """How many images the pool had when it was last read, and a number that changes when they do."""
    grown_at: int = 0
    """How many answers there were when new photos last came, or when a limit that had answers was changed."""
    limit: Limit = field(default_factory=Limit)
    limited_at: int = 0
    """How many answers there were when the limit was set."""

    def with_limit(self, limit: Limit, answers: int) -> Record:
        """The record under another limit. Images that the last one kept from the pages count as new photos."""
        if limit == self.limit:
            return self
        grown_at = answers if self.limit and answers > self.limited_at else self.grown_at
        return replace(self, limit=limit, limited_at=answers, grown_at=grown_at)


RECORDS = TypeAdapter(Record)


class Unwritable(OdstError):
    """The search's disk is full or read-only."""


def is_search(folder: object) -> bool:
    return isinstance(folder, str | Path) and (Path(folder).expanduser() / RECORD).is_file()


class SearchFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        follow_move(self.path)

    def record(self) -> Record:
        if not is_search(self.path):
            inside = "".join(f" Did you mean {path.parent}?" for path in sorted(self.path.glob(f"*/{RECORD}"))[:1])
            raise OdstError(f"{self.path} is not a search: it has no {RECORD}.{inside or ' Check the path.'}")
        saved = read_json(self.path / RECORD)
        try:
            check_format(self.path, saved.pop("format"), FORMAT)
            settings = {"field_of_view": "centre", "event_gap": 0} | without_int8(saved.get("settings", {}))
            return RECORDS.validate_python(saved | {"settings": settings})
        except (AttributeError, KeyError, TypeError, ValidationError):
            raise Damaged(self.path / RECORD) from None

    def sources(self) -> list[Path]:
        """Where its pool may lie."""
        place = self.record().pool
        return [split_source(path)[0] for path in place.candidates(self.path)] if place else []

    def edit(self, change: Callable[[Record], Record], first: Record | None = None) -> Record:
        """Apply `change` to the present record, whoever wrote that. `first` stands in if there is none yet."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / ".lock"):
                before = self.record() if is_search(self.path) or first is None else None
                after = change(before or first)  # type: ignore[arg-type]
                if after != before:
                    write_json(self.path / RECORD, {"format": FORMAT} | asdict(after))
        except OSError as error:
            raise Unwritable(
                f"Cannot save {self.path} ({error.strerror}). Make room, or copy it to another disk."
            ) from None
        return after

    def check_free(self) -> None:
        """Raise an error if the folder holds anything but a search, or the remains of a start that was killed."""
        names = {path.name for path in self.path.glob("[!.]*")}
        ours = names <= {LINK, "examples", "pool.npz", "words"} and LINK in names
        if self.path.is_file() or (names and RECORD not in names and not ours):
            raise OdstError(f"{self.path} holds something that is not a search. Choose a new folder with --out.")


class SearchLabels(LinkedLabels):
    """The search's store, under the classes that the search has now."""

    def __init__(self, folder: SearchFolder, first: Record | None = None) -> None:
        """`first` is the record of a search that is not yet saved."""
        super().__init__(folder.path)
        self._search_record = (lambda: first) if first else folder.record

    @property
    def project(self) -> Project:
        record = self._search_record()
        return record.classes.project(record.name)
