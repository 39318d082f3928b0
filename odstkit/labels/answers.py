"""One thing that a person said about one picture."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from odstkit.data import Images

DRAWS = ("random", "flag", "review", "audit", "imported")
"""How an image came before a person. Only "random" is independent of every model's score."""
ANSWERS = ("relevant", "ood", "unsure", "mistake", "withdrawn")


class Label(NamedTuple):
    hash: int
    """The hash of the file that was shown."""
    id: str
    drawn: str
    answer: str
    name: str | None = None
    """The class of a relevant image, or the class that any other was shown as."""


class Answer(NamedTuple):
    """A label, and the classes that it speaks of. It says nothing of any other class."""

    label: Label
    about: frozenset[str] | None = None
    """The picture is not of these classes, apart from the one that a relevant label names.

    When it is saved, None becomes that one class, or else all that are sought.
    """
    marked: bool = True
    """False for a tile that was left as it was, and saved with its page."""
    picture: int | None = None
    """The key of its pixels, by which the answer finds the picture in a file with other tags."""

    @property
    def key(self) -> int:
        return self.picture or self.label.hash


class Shown(NamedTuple):
    """An image as a person saw it. An answer about it holds even if its file has been replaced since."""

    id: str
    hash: int
    picture: int

    @classmethod
    def of(cls, images: Images, rows: np.ndarray) -> list["Shown"]:
        return list(map(cls, images.ids_at(rows), images.hashes_at(rows).tolist(), images.pictures_at(rows).tolist()))

    def answer(self, drawn: str, answer: str, name: str | None = None, marked: bool = True) -> Answer:
        """An answer about all classes, unless it confirms one."""
        return Answer(Label(self.hash, self.id, drawn, answer, name), None, marked, self.picture)

    def confirmed(self, drawn: str, names: Iterable[str], proposal: str | None, marked: bool = True) -> list[Answer]:
        """It is of each of these classes. If it was proposed as another, it is not of that one."""
        names = list(names)
        corrected = {proposal} - {None, *names}
        return [
            self.answer(drawn, "relevant", name, marked)._replace(about=frozenset({name, *map(str, corrected)}))
            for name in names
        ]
