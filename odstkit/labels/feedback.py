"""What people have said about a pool's images: the verdicts, by pool row and class number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from odstkit.data import Images
from odstkit.labels.answers import WITH_EVENT, Answer, Label
from odstkit.labels.boxes import Box
from odstkit.labels.migrations import upgraded_round_answers
from odstkit.labels.store import LabelStore
from odstkit.labels.subject import Subject
from odstkit.labels.verdict import Verdict, verdict
from odstkit.metrics import OUTLIER, UNKNOWN
from odstkit.stages import Judged, Ranking, Scores
from odstkit.storage.files import cache_root, read_json, write_json

DRAWN_BY_THE_KIT = ("random", "review", "audit")
"""The draws that go by chance or by score. A flagged or imported image may have been picked for its answer."""


@dataclass(frozen=True)
class Feedback:
    answers: tuple[tuple[int, Answer], ...]
    """Pool rows with their answers, oldest first."""
    classes: tuple[str, ...]
    simulated: bool = False
    sets_threshold: bool = False
    """Whether the outliers among the random draws serve as an OOD-validation set, and so stay out of training."""

    @classmethod
    def of(cls, history: Sequence[Answer], task: Subject) -> Feedback:
        """The answers that concern the task's pool."""
        return cls.on(task.pool, history, task.classes)

    @classmethod
    def on(
        cls, images: Images, answers: Sequence[Answer], classes: tuple[str, ...], rows: np.ndarray | None = None
    ) -> Feedback:
        """Match answers to these images, or only to some `rows`. Every copy of a picture gets its answers."""
        if rows is None:
            rows = images.find(np.array([key for each in answers for key in (each.label.hash, each.key)], np.uint64))
        by_key: dict[int, set[int]] = {}
        for keys in (images.hashes_at(rows), images.pictures_at(rows)):
            for row, key in zip(rows.tolist(), keys.tolist(), strict=True):
                by_key.setdefault(key, set()).add(row)
        found = ((each, by_key.get(each.label.hash, set()) | by_key.get(each.key, set())) for each in answers)
        return cls(tuple((row, each) for each, matches in found for row in sorted(matches)), classes)

    @classmethod
    def about_rows(cls, store: LabelStore, images: Images, rows: np.ndarray, classes: tuple[str, ...]) -> Feedback:
        """Read only the answers about some `rows`. The cost does not grow with the number of other images."""
        history = store.history([*images.hashes_at(rows).tolist(), *images.pictures_at(rows).tolist()])
        return cls.on(images, history, classes, rows)

    @classmethod
    def simulate(cls, rows: np.ndarray, drawn: str, task: Subject) -> Feedback:
        """Simulated answers about these rows, taken from the dataset's true labels."""
        assert task.truth is not None
        answers = []
        for row, content, image in zip(rows.tolist(), task.pool.hashes_at(rows), task.pool.ids_at(rows), strict=True):
            true = task.truth[row]
            answer = {OUTLIER: "ood", UNKNOWN: "unsure"}.get(true, "relevant")
            name = task.classes[true] if true >= 0 else None
            answers.append((row, Answer(Label(int(content), image, drawn, answer, name))))
        return cls(tuple(answers), task.classes, simulated=True)

    def __add__(self, later: Feedback) -> Feedback:
        simulated, sets_threshold = self.simulated or later.simulated, self.sets_threshold or later.sets_threshold
        return Feedback(self.answers + later.answers, self.classes, simulated, sets_threshold)

    def only(self, drawn: str) -> Feedback:
        return replace(self, answers=tuple(pair for pair in self.answers if pair[1].label.drawn == drawn))

    def without(self, drawn: str) -> Feedback:
        return replace(self, answers=tuple(pair for pair in self.answers if pair[1].label.drawn != drawn))

    def __len__(self) -> int:
        """How many images have a verdict."""
        return len(self.verdicts)

    @cached_property
    def verdicts(self) -> dict[int, Verdict]:
        """The verdict of each row whose answers say anything about these classes."""
        histories: dict[int, list[Answer]] = {}
        for row, answer in self.answers:
            histories.setdefault(row, []).append(answer)
        found = {row: verdict(histories[row], self.classes) for row in sorted(histories)}
        return {row: each for row, each in found.items() if each != Verdict()}

    def _where(self, test: Callable[[Verdict], object]) -> np.ndarray:
        return np.array([row for row, each in self.verdicts.items() if test(each)], np.int64)

    @property
    def seen(self) -> np.ndarray:
        """Rows with any verdict, apart from those of the OOD-validation set."""
        return np.setdiff1d(self._where(lambda each: True), self.ood)

    @property
    def settled(self) -> np.ndarray:
        """Rows that nobody need be asked about again."""
        every = len(self.classes)
        return self._where(lambda each: each.name or (len(each.barred | each.unsure) == every and not each.one_of))

    @property
    def confirmed(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a person confirmed, and for each the class that a run learns it as.

        A frame that is confirmed only with its event may lack the subject, and is left out.
        """
        rows, labels = self.confirmations
        seen = ~self.only_with_event(rows, labels)
        return _last_of_each(rows[seen], labels[seen])

    @property
    def confirmed_as(self) -> tuple[np.ndarray, np.ndarray]:
        """Like `confirmed`, but with the frames that are confirmed only with their events."""
        return _last_of_each(*self.confirmations)

    def only_with_event(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A mask of the rows that only an answer for their whole burst or clip confirms as these class numbers."""
        pairs = zip(rows.tolist(), labels.tolist(), strict=True)
        return np.array([(row, self.classes[label]) in self._only_with_event for row, label in pairs], bool)

    @cached_property
    def _only_with_event(self) -> set[tuple[int, str | None]]:
        copies = {(row, each.label.name) for row, each in self.answers if each.label.drawn == WITH_EVENT}
        if not copies:
            return copies
        every, own = (
            {(row, name) for row, each in feedback.verdicts.items() for name in each.names}
            for feedback in (self, self.without(WITH_EVENT))
        )
        return (copies & every) - own

    @property
    def confirmations(self) -> tuple[np.ndarray, np.ndarray]:
        """Like `confirmed_as`, but a picture of several classes comes once for each."""
        pairs = [(row, self.classes.index(name)) for row, each in self.verdicts.items() for name in each.names]
        rows, labels = np.array(pairs, np.int64).reshape(-1, 2).T
        return rows, labels

    @cached_property
    def boxes(self) -> dict[tuple[int, int], Box]:
        """The boxes and clicks of the confirmations that hold, by row and class number."""
        latest = {(row, each.label.name): each.box for row, each in self.answers if each.label.answer == "relevant"}
        return {
            (row, self.classes.index(str(name))): box
            for (row, name), box in latest.items()
            if box and name in self.verdicts.get(row, Verdict()).names
        }

    def boxes_at(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The `boxes` of these rows and class numbers as (rows, 4), with NaN where a person gave none."""
        pairs = zip(np.asarray(rows).tolist(), np.asarray(labels).tolist(), strict=True)
        return np.array([self.boxes.get(pair, (np.nan,) * 4) for pair in pairs], float).reshape(-1, 4)

    @property
    def unnamed(self) -> np.ndarray:
        """Rows that were called relevant, but not yet given a class."""
        return self._where(lambda each: each.one_of and not each.unsure)

    @cached_property
    def _outliers(self) -> np.ndarray:
        return self._where(lambda each: len(each.rejected) == len(self.classes))

    @property
    def random_outliers(self) -> np.ndarray:
        """Outliers that were drawn at random, and so are a fair sample of the pool's."""
        return np.intersect1d(self._outliers, [row for row, _ in self.only("random").answers]).astype(np.int64)

    @property
    def ood(self) -> np.ndarray:
        """The OOD-validation set, if these answers give one."""
        return self.random_outliers if self.sets_threshold else np.empty(0, np.int64)

    @property
    def rejected(self) -> np.ndarray:
        """Rows that are of none of the classes, and not in the OOD-validation set."""
        return np.setdiff1d(self._outliers, self.ood)

    @property
    def flagged(self) -> np.ndarray:
        """Rows that were wrongly selected, though they may be of another of the task's classes."""
        return self._where(lambda each: each.flagged)

    @property
    def barred(self) -> np.ndarray:
        """Rows that no model's score may select for any class, because a person has decided them."""
        return self._where(lambda each: each.name or len(each.barred) == len(self.classes))

    def barred_under(self, scores: Scores) -> np.ndarray:
        """The `barred` rows, and those that are barred from just the class that `scores` predicts for them."""
        rows = self._where(lambda each: each.barred)
        return np.union1d(self.barred, rows[self.overrules(rows, scores.top(rows)[0])])

    def ranking(self, scores: Scores) -> Ranking:
        """The pool in order of score, without the rows that are barred."""
        cache_root().mkdir(parents=True, exist_ok=True)
        return Ranking.of(scores, self.barred_under(scores), cache_root())

    def overrules(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """A mask of the rows whose given label is ruled out by people's answers."""
        wrong = np.zeros(len(rows), bool)
        for place in np.flatnonzero(np.isin(rows, list(self.verdicts))):
            found, name = self.verdicts[rows[place]], self.classes[labels[place]]
            wrong[place] = name in found.barred or (bool(found.names) and name not in found.names)
        return wrong

    def judged(self, scores: Scores) -> Judged:
        """The rows whose answers say whether the class that `scores` predicts is right.

        An image that was only called relevant counts as right, or a random draw would give nothing but wrong ones.
        """
        rows = self._where(lambda each: each.name or each.one_of or each.barred)
        labels = scores.top(rows)[0]
        wrong = self.overrules(rows, labels)
        known = wrong | np.isin(rows, self._where(lambda each: each.name or (each.one_of and not each.unsure)))
        drawn = np.isin(rows, [row for row, answer in self.answers if answer.label.drawn in DRAWN_BY_THE_KIT])
        if self.simulated:  # A simulated OOD-validation set passes over the relevant images.
            drawn &= ~np.isin(rows, self.ood)
        return Judged(rows[known], ~wrong[known], drawn[known])

    @property
    def negatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Unconfirmed rows that are known not to be some classes, and a mask (rows, classes) of which."""
        rows = np.setdiff1d(self._where(lambda each: each.excluded and not each.name), self.ood)
        excluded = [[name in self.verdicts[row].excluded for name in self.classes] for row in rows]
        return rows, np.array(excluded, bool).reshape(len(rows), len(self.classes))

    def differences(self, other: Feedback, boxes: bool = False) -> int:
        """How many images have a different verdict in `other` or, with `boxes`, a different box."""
        moved = {row for (row, _), _ in self.boxes.items() ^ other.boxes.items()} if boxes else set()
        return len(moved | {row for row, _ in self.verdicts.items() ^ other.verdicts.items()})

    def save(self, path: Path) -> None:
        sets = list(dict.fromkeys(answer.about for _, answer in self.answers))
        labels = [
            [row, f"{label.hash:016x}", *label[1:], sets.index(about), marked, box]
            for row, (label, about, marked, _, box) in self.answers
        ]
        sought = [None if about is None else sorted(about) for about in sets]
        facts = {"simulated": self.simulated, "sets_threshold": self.sets_threshold, "sought": sought}
        write_json(path, facts | {"columns": ["row", *Label._fields, "sought", "marked", "box"], "labels": labels})

    @classmethod
    def load(cls, path: Path, classes: tuple[str, ...]) -> Feedback:
        saved = upgraded_round_answers(read_json(path))
        sets = [None if names is None else frozenset(names) for names in saved["sought"]]
        answers = tuple(
            (row, Answer(Label(int(content, 16), *fields), sets[sought], marked, None, box and Box(*box)))
            for row, content, *fields, sought, marked, box in saved["labels"]
        )
        return cls(answers, classes, saved["simulated"], saved["sets_threshold"])


def _last_of_each(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of the sorted `rows` once, with the last of its labels."""
    last = np.diff(rows, append=-1) != 0
    return rows[last], labels[last]
