"""Immutable state of a search: each class's head, scores and progress. It is rebuilt after every page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile

import numpy as np
import pandas as pd

from odstkit.curate.class_model import ClassModel, HeadData, History
from odstkit.curate.heads import BACKGROUND_WEIGHT
from odstkit.curate.pool import EmbeddedPool
from odstkit.curate.threads import map_in_threads
from odstkit.labels import Answer, Curated, Feedback, Label
from odstkit.stages import Selection

GUESSES, GUESS_WEIGHT = 5, 0.3
"""Until a class has an image, the best matches of its words stand in for some."""
AFTER_GROWTH = 20
"""After new photos have come, a class needs so many answers of its own before it is done again."""


@dataclass(frozen=True, eq=False)
class Seeds:
    """What the classes start from."""

    classes: tuple[str, ...]
    examples: Mapping[int, str]
    """Each example's class, by content hash."""
    pictures: Mapping[int, int]
    """Each example's picture key, by content hash."""
    vectors: np.ndarray
    """The examples' embeddings, in that order."""
    matches: Mapping[str, np.ndarray]
    """For a class that was described in words: pool rows, the best match first."""


class SearchState:
    def __init__(
        self, pool: EmbeddedPool, seeds: Seeds, history: Sequence[Answer], purity: float, grown_at: int = 0
    ) -> None:
        self.pool, self.seeds, self.classes = pool, seeds, seeds.classes
        self._purity = purity
        self._since_growth = Counter(answer.label.name for answer in history[grown_at:]) if grown_at else None
        self.feedback = self._feedback(history)
        taught = list(dropwhile(lambda answer: answer.label.drawn == "audit", reversed(history)))[::-1]
        self._training_feedback = self.feedback if len(taught) == len(history) else self._feedback(taught)
        """The answers without those of the latest audit, so that its selection stays the same."""

    def _feedback(self, history: Sequence[Answer]) -> Feedback:
        """The answers by pool row. A pool image that is an example counts as confirmed."""
        given = [
            Answer(
                Label(content, "", "imported", "relevant", name),
                frozenset([name]),
                picture=self.seeds.pictures[content],
            )
            for content, name in self.seeds.examples.items()
        ]
        return self.pool.by_hash.feedback([*given, *history], self.classes)

    @cached_property
    def class_models(self) -> list[ClassModel]:
        data = map_in_threads(self._head_data, self.classes)
        heads = map_in_threads(HeadData.fit, data)
        products, labels = self.pool.products(np.array([head.weight for head in heads])), self.feedback.confirmations[1]

        def model(label: int) -> ClassModel:
            name = self.classes[label]
            is_stale = self._since_growth is not None and self._since_growth[name] < AFTER_GROWTH
            return ClassModel(
                data[label],
                heads[label],
                products[label] + np.float32(heads[label].bias),
                answered_rows(self.feedback, name),
                int(np.sum(labels == label)),
                History(np.array([found for found, _ in self.answers_for(name)], bool), is_stale),
                self._purity,
            )

        return map_in_threads(model, range(len(self.classes)))

    def _head_data(self, name: str) -> HeadData:
        pool, examples, verdicts = self.pool, self.seeds.examples, self._training_feedback.verdicts
        rows = np.array([row for row, each in verdicts.items() if each.name or name in each.excluded], np.int64)
        rows = rows[pool.by_hash.is_first[rows] & pool.embedded[rows]]
        is_example = np.isin(pool.by_hash.hashes[rows], np.array(list(examples), np.uint64))
        rows = rows[~is_example]
        positive = [name in verdicts[row].names for row in rows.tolist()] + [each == name for each in examples.values()]
        answered, guesses = answered_rows(self._training_feedback, name), np.empty(0, np.int64)
        if not any(positive) and name in self.seeds.matches:
            guesses = self.seeds.matches[name][~np.isin(self.seeds.matches[name], answered)][:GUESSES]
        background = pool.background[~np.isin(pool.sample, np.append(answered, guesses))]
        sizes = [len(positive), len(guesses), len(background)]
        return HeadData(
            rows,
            np.concatenate([pool.take(rows), pool.scaled(self.seeds.vectors), pool.take(guesses), background]),
            np.append(np.array(positive, bool), np.repeat([True, False], sizes[1:])),
            np.repeat([1, GUESS_WEIGHT, BACKGROUND_WEIGHT], sizes),
            len(positive),
        )

    @cached_property
    def _labels_in_order(self) -> list[tuple[int, Label, int]]:
        """People's labels in order, without copies: each one's row, and how many images had been seen by then."""
        found, seen = [], set[int]()
        for row, (label, *_) in self.feedback.answers:
            if self.pool.by_hash.is_first[row] and label.hash not in self.seeds.examples:
                seen.add(row)
                found.append((row, label, len(seen)))
        return found

    @property
    def answered(self) -> int:
        """How many distinct images a person has looked at."""
        return self._labels_in_order[-1][2] if self._labels_in_order else 0

    def answers_for(self, name: str) -> list[tuple[bool, int]]:
        """For each image that was offered or confirmed as this class: whether it is one, and its turn among all."""
        verdicts, found = self.feedback.verdicts, dict[int, tuple[bool, int]]()
        for row, label, turn in self._labels_in_order:
            is_one = row in verdicts and name in verdicts[row].names
            if label.name == name or (is_one and label.answer == "relevant"):
                found.setdefault(row, (is_one, turn))
        return list(found.values())

    def log_odds(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each class's log-odds, as (classes, rows). They are NaN for an image that is not yet embedded."""
        found = np.array([model.log_odds(model.scores[rows]) for model in self.class_models])
        return np.where(self.pool.embedded[rows], found, np.nan)

    @cached_property
    def selection(self) -> Selection:
        """The confirmed images and those that are selected unseen, before the answers of an audit of those."""
        parts = []
        for label, (name, model) in enumerate(zip(self.classes, self.class_models, strict=True)):
            rows = model.unseen_selection(answered_rows(self._training_feedback, name))
            log_odds = self.log_odds(rows)
            likeliest = log_odds.argmax(axis=0) == label
            parts.append((rows[likeliest], np.full(likeliest.sum(), label), log_odds[label, likeliest]))
        index, labels, scores = map(np.concatenate, zip(*parts, strict=True))
        counts, no_threshold = np.bincount(labels, minlength=len(parts)), np.full(len(parts), -np.inf)
        unseen = Selection(
            index, labels, scores, len(self.pool), counts, no_threshold, no_threshold, np.full(len(parts), "purity")
        )
        return unseen.plus(*self._training_feedback.confirmations)

    @cached_property
    def curated(self) -> Selection:
        """The selection that an export holds."""
        return Curated.of(self.selection, self.feedback).selection

    def progress(self) -> pd.DataFrame:
        class_models, lefts = self.class_models, [model.left for model in self.class_models]
        columns = {
            "confirmed": [model.confirmed for model in class_models],
            "selected": self.curated.counts,
            "left": [left.count for left in lefts],
            "left_low": [left.low for left in lefts],
            "left_high": [left.high for left in lefts],
            "done": [model.done for model in class_models],
            "answers": [len(model.history.found) for model in class_models],
            "status": [model.status for model in class_models],
        }
        return pd.DataFrame(columns, pd.Index(self.classes, name="class"))


def answered_rows(feedback: Feedback, name: str) -> np.ndarray:
    """The pool rows that nobody need be asked about for this class."""
    rows = [row for row, each in feedback.verdicts.items() if each.name or name in each.barred or name in each.unsure]
    return np.array(rows, np.int64)
