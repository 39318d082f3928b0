"""Cross-fitting: split the pool into folds, and score each with a model that did not train on it.

A student scores its own selection too highly, which would make every estimate drift upward. With frozen features, or
with no validation set, the labelled images are split as well, so that each of them also has a held-out score.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from odstkit.data import Images, Task
from odstkit.data.copies import copy_groups
from odstkit.data.events import Timeline
from odstkit.data.groups import follows_events, split_groups
from odstkit.recipe import CROSS_FITTING, SECOND_LOOK, Recipe


class Folds:
    """The fold of each image, counted from 1. The paper's rule cross-fits only frozen heads, for its estimate."""

    def __init__(self, task: Task, recipe: Recipe, by_events: bool = True) -> None:
        """With `by_events`, a burst or a stretch of video lies in one fold."""
        self.by_events = by_events and follows_events(task.copies)
        self._events: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.task, self.frozen = task, recipe.kind == "frozen"
        self.splits_labels = self.frozen or not task.held_out
        usual = CROSS_FITTING["frozen"] | (SECOND_LOOK if recipe.second_look else {})
        self.recipe = recipe if recipe.purity else replace(recipe, neighbours=0, **usual)

    @cached_property
    def known(self) -> Images:
        """The labelled images that get a held-out score."""
        return self.task.known if self.splits_labels else self.task.validation

    @cached_property
    def _of_known(self) -> np.ndarray:
        """The fold of each known image. Each class is split evenly, and copies and events stay together."""
        groups = split_groups if self.by_events else copy_groups
        group = groups(self.known, self.task.copies) if self.splits_labels else np.arange(len(self.known))
        _, first, place = np.unique(group, return_index=True, return_inverse=True)
        order = np.lexsort((self.known.hashes_at(first), self.known.labels[first]))
        return 1 + np.argsort(order)[place] % self.recipe.folds

    def of(self, role: str, rows: np.ndarray) -> np.ndarray:
        """The fold of some rows of a set. It goes by content, except in "known", so that exact copies share a fold."""
        if role == "known":
            return self._of_known[rows]
        folds = self._of_hashes(self.task.sets[role].hashes_at(rows))
        if role not in self._events:
            self._events[role] = self._of_events(self.task.sets[role])
        timed, their_folds = self._events[role]
        if len(timed):
            places = np.searchsorted(timed, rows).clip(max=len(timed) - 1)
            folds = np.where(timed[places] == rows, their_folds[places], folds)
        return folds

    def _of_hashes(self, hashes: np.ndarray) -> np.ndarray:
        return 1 + (hashes % np.uint64(self.recipe.folds)).astype(np.int64)

    def _of_events(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """The rows that go by their events, in order, and their folds. None do if events would leave a fold empty."""
        nothing = np.empty(0, np.int64), np.empty(0, np.int64)
        if not self.by_events:
            return nothing
        timeline = Timeline(images, by_folder=False)
        folds, order = self._of_hashes(timeline.event_hashes()), np.argsort(timeline.rows)
        others = np.setdiff1d(np.arange(min(len(images), len(folds) + 1000)), timeline.rows)
        if len(np.union1d(folds, self._of_hashes(images.hashes_at(others)))) < self.recipe.folds:
            return nothing
        return timeline.rows[order], folds[order]

    def pool_rows(self, fold: int) -> np.ndarray:
        return np.concatenate([rows[self.of("pool", rows) == fold] for rows in self.task.pool.blocks()])

    def labelled(self, fold: int) -> Images:
        """The labelled images that a fold's model may learn."""
        return self.known.subset(self._of_known != fold) if self.splits_labels else self.task.labelled
