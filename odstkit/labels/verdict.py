"""Combine all answers about one picture into one verdict, which every widget, round, report and export uses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from odstkit.labels.answers import WITH_EVENT, Answer

Names = frozenset[str]


@dataclass(frozen=True)
class Verdict:
    names: tuple[str, ...] = ()
    """The classes that the picture is confirmed as, the latest last."""
    one_of: Names = frozenset()
    """The classes that were sought when the picture was called relevant, if nobody has said which it is."""
    rejected: Names = frozenset()
    """The classes that the picture was rejected for."""
    flagged: Names = frozenset()
    """The classes that were sought when it was flagged as a mistake. No score may select it for any of them."""
    mistaken_for: Names = frozenset()
    """The classes that it was shown as when it was flagged."""
    unsure: Names = frozenset()
    """The classes about which somebody was unsure."""

    @property
    def name(self) -> str | None:
        """The class that a run learns it as."""
        return self.names[-1] if self.names else None

    @property
    def barred(self) -> Names:
        """The classes that it may not be selected or exported as."""
        return self.rejected | self.flagged

    @property
    def excluded(self) -> Names:
        """The classes that it is known not to be."""
        return self.rejected | self.mistaken_for


def verdict(history: Sequence[Answer], classes: Collection[str]) -> Verdict:
    """The verdict that a picture's answers, oldest first, give about `classes`."""
    now = frozenset(classes)
    return _combine(counting(history, now), now)


def counting(history: Sequence[Answer], classes: Names) -> list[Answer]:
    """The answers about a picture that still count, oldest first.

    A marked answer replaces an earlier one to the same question. An unmarked tile counts only where it contradicts no
    marked answer.
    """
    kept: list[Answer] = []
    for answer in history:
        if answer.label.answer in ("withdrawn", "unsure"):
            kept = [each for each in kept if not _takes_back(answer, each, classes)]
        if answer.label.answer != "withdrawn":
            kept = [each for each in kept if not _replaces(answer, each)] + [answer]
    if all(answer.marked for answer in kept) or len(kept) == 1:
        return kept
    marked = _combine([answer for answer in kept if answer.marked], classes)
    return [answer for answer in kept if answer.marked or not _contradicts(answer, marked, classes)]


def _about(answer: Answer, classes: Names) -> Names:
    return classes if answer.about is None else answer.about & classes


def _takes_back(later: Answer, earlier: Answer, classes: Names) -> bool:
    overlap = _about(later, classes) & _about(earlier, classes)
    return earlier.label.drawn in (later.label.drawn, WITH_EVENT) and (bool(overlap) or not classes)


def _replaces(later: Answer, earlier: Answer) -> bool:
    same_question = (later.label.drawn, later.about) == (earlier.label.drawn, earlier.about)
    return same_question and (later.marked or not earlier.marked)


def _contradicts(answer: Answer, known: Verdict, classes: Names) -> bool:
    name = answer.label.name
    if answer.label.answer == "relevant":
        return name in known.barred | known.unsure or (bool(known.names) and name not in known.names)
    return bool(_about(answer, classes) & {*known.names, *known.one_of, *known.unsure})


def _combine(answers: Sequence[Answer], classes: Names) -> Verdict:
    """Merge answers into a verdict. Where two disagree about a class, the later one holds."""
    found = Verdict()
    for answer in answers:
        said, name, about = answer.label.answer, answer.label.name, _about(answer, classes)
        if said == "relevant" and name is None and len(answer.about or classes) == 1:
            [name] = answer.about or classes
        others = tuple(each for each in found.names if each not in about)
        if said == "relevant" and name in classes:
            names = (*(each for each in others if each != name), str(name))
            found = Verdict(names, rejected=(found.excluded | about) - set(names))
        elif said == "relevant" and name is None:
            if others == found.names:
                found = replace(found, one_of=about, rejected=found.rejected - about, unsure=frozenset())
        elif said in ("ood", "relevant"):  # Here, a relevant picture is of a class that is not sought.
            found = replace(found, names=others, one_of=found.one_of - about, rejected=found.rejected | about)
        elif said == "mistake":
            only_class = about if len(about) == 1 else None
            found = _flagged(found, about, about & {name} if name else only_class)
        elif said == "unsure":
            found = replace(found, unsure=found.unsure | about)
    return found


def _flagged(found: Verdict, about: Names, shown_as: Names | None) -> Verdict:
    """Apply a flag, which takes back the class that the picture was shown as, or all if that is not known."""
    names = tuple(name for name in found.names if name not in (about if shown_as is None else shown_as))
    if names:
        return replace(found, names=names, rejected=found.rejected | (shown_as or frozenset()))
    mistaken_for = found.mistaken_for | (shown_as or frozenset())
    return replace(found, names=(), flagged=found.flagged | about, mistaken_for=mistaken_for)
