"""Immutable state of a search: each class's head, scores and progress. It is rebuilt after every page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from odstkit.curate.answer_log import YES, AnswerLog, ClassAnswers
from odstkit.curate.class_model import ClassModel
from odstkit.curate.event_answers import by_event, for_learning, within_limit
from odstkit.curate.pool import EmbeddedPool
from odstkit.curate.progress import ClassProgress
from odstkit.curate.scope import Scope
from odstkit.curate.scorer import Scorer, pool_scores
from odstkit.curate.seeds import Seeds
from odstkit.curate.stretch import DROUGHT, STRETCH, in_random_order
from odstkit.curate.threads import map_in_threads
from odstkit.labels import Answer, Feedback
from odstkit.labels.answers import WITH_EVENT
from odstkit.stages import Selection

CLASSES_A_PAGE = 5
"""A page offers at most so many classes, so that only so many heads have to be fitted again after it."""
REFIT_GROWTH, REFIT_OFFSET = 1.5, 100
"""With more classes, one that has no new answers of its own learns from the others' when they have grown so much."""
AFTER_GROWTH = 20
"""After new photos have come, a class needs so many answers of its own before it is done again."""


class SearchState:
    def __init__(
        self,
        pool: EmbeddedPool,
        seeds: Seeds,
        history: Sequence[Answer],
        purity: float,
        grown_at: int = 0,
        earlier: SearchState | None = None,
        scope: Scope | None = None,
    ) -> None:
        """What an `earlier` state computed is taken over where it would come out the same, which changes no result.

        Without a `scope`, it is that state's, or else one without bursts and without a limit.
        """
        self.pool, self.seeds, self.classes, self.purity = pool, seeds, seeds.classes, purity
        recent = (each.label.name for each in history[grown_at:] if each.label.drawn != WITH_EVENT)
        self._since_growth = Counter(recent) if grown_at else None
        if earlier and (earlier.pool is not pool or earlier.seeds is not seeds or scope not in (None, earlier.scope)):
            earlier = None
        self.scope: Scope = scope or (earlier.scope if earlier else Scope(pool.by_hash))
        answers = [*seeds.as_answers, *history]
        earlier_log = earlier.log if earlier else None
        self.log: AnswerLog = AnswerLog(pool.by_hash, self.classes, seeds.examples, answers, earlier_log)
        self._models: dict[tuple[int, int], ClassModel] = {}
        """By class, and by the number of the log's entries that the model is fitted on."""
        self._stretches: dict[tuple[int, int, int], np.ndarray] = {}
        """By those two, and by size."""
        if earlier:
            self._models = {key: each for key, each in earlier._models.items() if key[1] <= self.log.shared}
            self._stretches = {key: each for key, each in earlier._stretches.items() if key[1] <= self.log.shared}

    @cached_property
    def feedback(self) -> Feedback:
        """The answers by pool row. A pool image that is an example counts as confirmed."""
        return Feedback(self.log.entries, self.classes)

    @cached_property
    def class_answers(self) -> list[ClassAnswers]:
        return [within_limit(self._answers(label), self.scope) for label in range(len(self.classes))]

    def _answers(self, label: int, end: int | None = None) -> ClassAnswers:
        """What the first `end` entries of the log say about a class, by event."""
        own = self.seeds.shows[:, label]
        return by_event(self.log.about(label, end), self.scope, self.pool, self.example_rows, self.seeds.vectors[own])

    @cached_property
    def class_models(self) -> list[ClassModel]:
        """They are fitted together with the models that fix the stretches, so that the pool is read once."""
        wanted = [(label, self._fitted_until(label)) for label in range(len(self.classes))]
        stretches = [key for label in range(len(self.classes)) if (key := self._stretch_key(label, DROUGHT))]
        self._fit(wanted, stretches)
        self._models = {key: self._models[key] for key in wanted}
        self._stretches = {key: self._stretches[key] for key in stretches}
        map_in_threads(lambda model: model.curve, self._models.values())  # Every page needs them, so start all at once.
        return list(self._models.values())

    @cached_property
    def class_progress(self) -> list[ClassProgress]:
        found = []
        for label, (name, model) in enumerate(zip(self.classes, self.class_models, strict=True)):
            stale = self._since_growth is not None and self._since_growth[name] < AFTER_GROWTH
            stretch = self.stretch(label, DROUGHT)
            found.append(ClassProgress(self.log, label, model, self.class_answers[label], stretch, stale))
        return found

    def stretch(self, label: int, drought: int = 0) -> np.ndarray | None:
        """The class's next stretch in its random order, or None if a find lies fewer than `drought` answers back."""
        key = self._stretch_key(label, drought)
        if key is None:
            return None
        self._fit([], [key])
        return self._stretches[key]

    def _stretch_key(self, label: int, drought: int) -> tuple[int, int, int] | None:
        answers = self.class_answers[label]
        if answers.since_last_find < drought:
            return None
        end = int(answers.own_entries[answers.found].max(initial=self._example_entries - 1)) + 1
        return label, end, STRETCH * (1 + answers.since_last_find // STRETCH)

    def _fitted_until(self, label: int) -> int:
        """How many of the log's entries a class's model is fitted on. That follows from the log alone."""
        end = len(self.log)
        if len(self.classes) > CLASSES_A_PAGE:
            phase = label / len(self.classes)  # The classes take turns.
            steps = np.floor(np.log1p(end / REFIT_OFFSET) / np.log(REFIT_GROWTH) - phase) + phase
            checkpoint = int(REFIT_OFFSET * (REFIT_GROWTH**steps - 1))
            end = max(checkpoint, self._example_entries, _after_last(self.log.own[:, label]))
        return _after_last(self.log.changes[:end, label])

    @cached_property
    def example_rows(self) -> np.ndarray:
        """The first copy of each example that is in the pool."""
        return self.pool.by_hash.rows_of(np.array(list(self.seeds.examples), np.uint64))

    @cached_property
    def _example_entries(self) -> int:
        return len(self.pool.by_hash.feedback(self.seeds.as_answers, self.classes).answers)

    def _fit(self, models: list[tuple[int, int]], stretches: list[tuple[int, int, int]]) -> None:
        """Compute those of the models and stretches that are missing."""
        stretches = [key for key in stretches if key not in self._stretches]
        keys = [key for key in dict.fromkeys([*models, *(key[:2] for key in stretches)]) if key not in self._models]
        fitted = dict(self._models)
        if keys:
            answers = [self._answers(*key) for key in keys]

            def fit(place: int) -> Scorer:
                name = self.classes[keys[place][0]]
                return Scorer.fit(
                    self.pool, for_learning(answers[place], self.scope), self.seeds, self.example_rows, name
                )

            scorers = map_in_threads(fit, range(len(keys)))
            scores = pool_scores(self.pool, scorers)
            for place, key in enumerate(keys):
                counted = within_limit(answers[place], self.scope)
                fitted[key] = ClassModel(self.pool, counted, scorers[place], scores[place], self.scope)
        self._models |= {key: fitted[key] for key in models}
        for label, end, size in stretches:
            rows = fitted[label, end].highest(size, untouched=True)
            self._stretches[label, end, size] = in_random_order(rows, self.pool.by_hash.hashes[rows], end)

    @property
    def answered(self) -> int:
        """How many distinct images a person has looked at."""
        return int(self.log.images_seen[-1]) if len(self.log) else 0

    def finds_at(self, label: int) -> np.ndarray:
        """How many images had been looked at when each of a class's finds was made."""
        answers = self.class_answers[label]
        return self.log.images_seen[answers.own_entries[answers.found]]

    def log_odds(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each class's log-odds, as (classes, rows). They are NaN for an image that is not yet embedded."""
        found = np.array([model.log_odds(model.scores[rows]) for model in self.class_models])
        return np.where(self.pool.embedded[rows], found, np.nan)

    def boxes(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Where each row shows the class of that number, as `Result.boxes` gives it."""
        found = np.full((len(rows), 4), np.nan)
        for label in np.unique(labels[labels >= 0]).tolist():
            places, answers = np.flatnonzero(labels == label), self.class_answers[label]
            confirmed = set(answers.rows[answers.status == YES].tolist())
            given = [answers.boxes.get(row) if row in confirmed else None for row in rows[places].tolist()]
            found[places] = self.class_models[label].scorer.boxes(rows[places], given)
        return found

    @cached_property
    def selection(self) -> Selection:
        """The confirmed images, whose score is infinite, and those that are selected unseen."""
        parts, confirmed = [], []
        for label, (model, answers) in enumerate(zip(self.class_models, self.class_answers, strict=True)):
            rows = model.unseen_selection(answers.rows, self.purity)
            log_odds = self.log_odds(rows) if len(rows) else np.empty((len(self.classes), 0))
            likeliest = log_odds.argmax(axis=0) == label
            parts.append((rows[likeliest], np.full(likeliest.sum(), label), log_odds[label, likeliest]))
            confirmed.append(answers.rows[answers.status == YES])
        index, labels, scores = map(np.concatenate, zip(*parts, strict=True))
        counts, no_threshold = np.bincount(labels, minlength=len(parts)), np.full(len(parts), -np.inf)
        unseen = Selection(
            index, labels, scores, len(self.pool), counts, no_threshold, no_threshold, np.full(len(parts), "purity")
        )
        return unseen.plus(np.concatenate(confirmed), np.repeat(np.arange(len(parts)), list(map(len, confirmed))))

    def events_by_class(self, selection: Selection) -> list[int]:
        """How many events each class's selected images belong to."""
        return [self.scope.count(selection.index[selection.label == label]) for label in range(len(self.classes))]

    def progress(self) -> pd.DataFrame:
        """Where the forecast cannot be trusted, `left` is NaN, and its range is all that is possible."""
        classes = self.class_progress
        columns = {
            "confirmed": [each.confirmed for each in classes],
            "selected": self.selection.counts,
            "left": [each.left.middle if each.left else np.nan for each in classes],
            "left_low": [each.left.low if each.left else 0 for each in classes],
            "left_high": [each.left.high if each.left else each.unanswered_count for each in classes],
            "done": [each.done for each in classes],
            "answers": [len(each.answers.found) for each in classes],
            "status": [each.status for each in classes],
            "since_last_find": [each.answers.since_last_find for each in classes],
            "stretch": [each.bound.unseen if each.bound else np.nan for each in classes],
            "stretch_at_most": [each.bound.at_most if each.bound else np.nan for each in classes],
            "doubts": [len(each.to_ask_again) for each in classes],
            "confirmed_events": [len(each.answers.confirmed_leads) for each in classes],
            "selected_events": self.events_by_class(self.selection),
        }
        return pd.DataFrame(columns, pd.Index(self.classes, name="class"))


def _after_last(mask: np.ndarray) -> int:
    """The place after the last true value, or 0."""
    return int(np.flatnonzero(mask).max(initial=-1)) + 1
