"""One thing that a person said about one image."""

from typing import NamedTuple

DRAWS = ("random", "flag", "review", "audit", "imported")
"""How an image came before a person. Only "random" is independent of every model's score."""
ANSWERS = ("relevant", "ood", "unsure", "mistake", "withdrawn")


class Label(NamedTuple):
    hash: int
    """The image's content hash, so the label follows it through renaming, resizing and other runs."""
    id: str
    drawn: str
    answer: str
    name: str | None = None
    """The class of a relevant image, or the class that a mistake was shown as."""


class Answer(NamedTuple):
    """A label, and the circumstances that decide what it means."""

    label: Label
    sought: frozenset[str] | None = None
    """The classes that were being sought. None stands for those of whoever saves or reads the answer."""
    marked: bool = True
    """False for a tile that was left as it was, and saved with its page."""


def as_answer(given: Label | Answer) -> Answer:
    return given if isinstance(given, Answer) else Answer(Label(*given))
