"""From all the answers about one image to one verdict. Every widget, round, report and export goes by it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from odstkit.labels.answers import Answer

Names = frozenset[str]


@dataclass(frozen=True)
class Verdict:
    name: str | None = None
    """The class that the image is confirmed as."""
    one_of: Names = frozenset()
    """It was called relevant while these classes were sought, and nobody has said which it is."""
    rejected: Names = frozenset()
    """It is none of these."""
    flagged: Names = frozenset()
    """It was flagged as a mistake while these were sought, so no score may select it for any of them."""
    mistaken_for: Names = frozenset()
    """The classes that it was shown as when it was flagged."""
    unsure: Names = frozenset()
    """Somebody could not tell whether it is one of these."""

    @property
    def barred(self) -> Names:
        """The classes that it may not be selected or exported as."""
        return self.rejected | self.flagged

    @property
    def excluded(self) -> Names:
        """The classes that it is known not to be."""
        return self.rejected | self.mistaken_for


def verdict(history: Sequence[Answer], classes: Collection[str]) -> Verdict:
    """What an image's answers, oldest first, say to somebody who now seeks `classes`."""
    now = frozenset(classes)
    found = _combine(counting(history, now), now)
    name, *sets = vars(found).values()
    return Verdict(name if name in now else None, *(names & now for names in sets))


def counting(history: Sequence[Answer], classes: Names) -> list[Answer]:
    """Those of an image's answers that count, oldest first.

    A marked answer replaces an earlier one to the same question. An unmarked tile counts only where it contradicts no
    marked answer.
    """
    standing: list[Answer] = []
    for answer in history:
        if answer.label.answer in ("withdrawn", "unsure"):
            standing = [each for each in standing if each.label.drawn != answer.label.drawn]
        if answer.label.answer != "withdrawn":
            standing = [each for each in standing if not _replaces(answer, each)] + [answer]
    if all(answer.marked for answer in standing) or len(standing) == 1:
        return standing
    marked = _combine([answer for answer in standing if answer.marked], classes)
    return [answer for answer in standing if answer.marked or not _contradicts(answer, marked, classes)]


def _replaces(later: Answer, earlier: Answer) -> bool:
    same_question = (later.label.drawn, later.sought) == (earlier.label.drawn, earlier.sought)
    return same_question and (later.marked or not earlier.marked)


def _contradicts(answer: Answer, known: Verdict, classes: Names) -> bool:
    name, sought = answer.label.name, answer.sought or classes
    if answer.label.answer == "relevant":
        return name in known.barred | known.unsure or known.name not in (None, name)
    return known.name in sought or bool(sought & (known.one_of | known.unsure))


def _combine(answers: Sequence[Answer], classes: Names) -> Verdict:
    """Exclusions add up, and where two answers disagree the later one holds."""
    found = Verdict()
    for label, asked, _ in answers:
        sought = asked or classes
        name = label.name or (next(iter(sought)) if len(sought) == 1 else None)
        if label.answer == "relevant" and name:
            found = Verdict(name, rejected=(found.rejected | sought) - {name})
        elif label.answer == "relevant" and found.name not in sought:
            found = replace(found, name=None, one_of=sought, rejected=found.rejected - sought, unsure=frozenset())
        elif label.answer == "ood":
            kept = None if found.name in sought else found.name
            found = replace(found, name=kept, one_of=found.one_of - sought, rejected=found.rejected | sought)
        elif label.answer == "mistake" and (found.name is None or name in (None, found.name)):
            found = replace(
                found,
                name=None,
                flagged=found.flagged | sought,
                mistaken_for=found.mistaken_for | ({name} if name else set()),
            )
        elif label.answer == "unsure":
            found = replace(found, unsure=found.unsure | sought)
    return found
