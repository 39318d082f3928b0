"""The types for a person's answer about one image."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from odstkit.data import Images
from odstkit.labels.boxes import Box

WITH_EVENT = "event"
"""The draw of an answer that a frame got as a part of its burst or clip. Nobody need have seen that frame."""
DRAWS = ("random", "flag", "review", "audit", "imported", WITH_EVENT)
"""The ways in which an image comes before a person. Only "random" is independent of every model's score."""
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
    """A label, and the classes that it is about. It says nothing of any other class."""

    label: Label
    about: frozenset[str] | None = None
    """The classes that the picture is not of, apart from the one that a relevant label names.

    Saving replaces None by that one class, or else by all classes that are sought.
    """
    marked: bool = True
    """False for a tile that the person left unmarked, and that was saved with its page."""
    picture: int | None = None
    """The key of the image's pixels, which still finds the image after its file's tags have changed."""
    box: Box | None = None
    """Where in the picture the confirmed class is. A store gives a confirmation without one the box that it had."""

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
        """Make an answer about this image. It is about all classes, unless it confirms one."""
        return Answer(Label(self.hash, self.id, drawn, answer, name), None, marked, self.picture)

    def confirmed(
        self,
        drawn: str,
        names: Iterable[str],
        proposal: str | None,
        marked: bool = True,
        boxes: Mapping[str, Box] | None = None,
    ) -> list[Answer]:
        """Answers that confirm the image as each of `names`, and reject a `proposal` that is not among them.

        `boxes` has the places of some of those classes.
        """
        names = list(names)
        corrected = {proposal} - {None, *names}
        return [
            self.answer(drawn, "relevant", name, marked)._replace(
                about=frozenset({name, *map(str, corrected)}), box=(boxes or {}).get(name)
            )
            for name in names
        ]
