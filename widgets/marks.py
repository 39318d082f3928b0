"""The one way to mark: the marks and their keys, what each screen saves for an unmarked tile, and the saved answers.

On every screen a click says yes, a right click says no, and the same again takes the mark off.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from odstkit.errors import unknown
from odstkit.labels import Answer, Box, Shown
from odstkit.labels.verdict import Verdict

Mark = Mapping[str, Any]
"""An "answer" of a `Choice`, perhaps a class "name", and perhaps a list of further classes under "also".

A yes may have a "box": the place that a person gave for the class "name", as the four numbers of a `Box`.
"""
Marks = Mapping[int, Mark | None]
"""Marks by pool row."""


@dataclass(frozen=True)
class Choice:
    """A mark that a tile can have. Each letter of `keys` gives it, and its button shows the first."""

    answer: str
    keys: str
    label: str
    symbol: str


YES = Choice("relevant", "r", "✓ Yes", "✓")
NO = Choice("no", "xf", "✗ No", "✗ not")
NONE = Choice("ood", "o", "✗ No class", "✗ none")
UNSURE = Choice("unsure", "u", "? Unsure", "?")


@dataclass(frozen=True)
class Rule:
    """What a kind of page asks, and what it does with a tile that has no mark."""

    unmarked: str | None
    """The answer that an unmarked tile is saved as, or None if nothing is saved for it."""
    unmarked_words: str
    shows_class: bool = True
    """Whether each image is shown as one class. If not, the question is whether it is of any."""
    decides: bool = False
    """Whether an unmarked tile overrides the answer that its image had when the page was shown."""

    def choices(self, classes: Sequence[str]) -> tuple[Choice, ...]:
        """The marks on offer: yes, no, then the others. Where "no" and "none" mean the same, they are one."""
        keys = NO.keys + NONE.keys
        if not self.shows_class:
            return YES, replace(NONE, keys=keys), UNSURE
        return (YES, NO, NONE, UNSURE) if len(classes) > 1 else (YES, replace(NO, keys=keys), UNSURE)

    def legend(self, single: bool = False) -> list[tuple[str, str]]:
        """The line above the tiles, as pairs of what a person does and what is then saved."""
        yes, no = ("the class shown", "not that class") if self.shows_class else ("one of the classes", "none of them")
        unmarked = "not saved" if single else self.unmarked_words
        return [("Click", f"✓ {yes}"), ("Right-click", f"✗ {no}"), ("Unmarked", unmarked)]


RANDOM = Rule(NONE.answer, "saved as ✗", shows_class=False)
"""For random draws, nearly all of which are outliers."""
SEARCH = Rule(NO.answer, "saved as ✗", decides=True)
"""For a search's candidates, which stay out of the result unless they are marked."""
CHECK = Rule(None, "not saved, and asked again")
"""For a review and an audit, where neither answer is safe to assume."""
CONFIRMED = Rule(YES.answer, "stays confirmed")
"""For images that are confirmed already. Saving that again moves them to the end of the queue."""
GALLERY = Rule(None, "unchanged. Marks are saved at once")


def names_in(mark: Mark) -> list[str]:
    """The classes that a mark names."""
    return [name for name in (mark.get("name"), *mark.get("also", ())) if name]


def place_in(mark: Mark) -> Box | None:
    """The box or the click that a person gave with a mark."""
    return Box(*mark["box"]) if mark.get("box") else None


def mark_of(said: Verdict, shown_as: str, classes: Sequence[str]) -> Mark | None:
    """The mark that shows what is said about an image."""
    if len(said.rejected) == len(classes) > 1:
        return {"answer": NONE.answer}
    if said.names:
        return {"answer": YES.answer, "name": said.names[0], "also": said.names[1:]}
    if shown_as in said.barred:
        return {"answer": NO.answer, "name": shown_as}
    return {"answer": UNSURE.answer} if said.unsure else None


def answers_for(
    mark: Mark, image: Shown, drawn: str, shown_as: str | None, classes: Sequence[str], marked: bool = True
) -> list[Answer]:
    """The answers to save for a mark on an image. A mark that names no class is about the one it was shown as."""
    names = names_in(mark) or names_in({"name": shown_as})
    strangers = [name for name in names if name not in classes]
    if strangers:
        raise unknown("class", strangers[0], classes)
    if mark["answer"] == YES.answer and names:
        box = place_in(mark)
        return image.confirmed(drawn, names, shown_as, marked, {names[0]: box} if box else None)
    if mark["answer"] == NO.answer:
        about = frozenset(names) or None
        return [image.answer(drawn, "ood", names[0] if names else None, marked)._replace(about=about)]
    return [image.answer(drawn, mark["answer"], shown_as, marked)]
