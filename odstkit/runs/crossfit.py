"""Cross-fitting: split the pool into folds, and score each with a model that did not train on it.

A student scores its own selection too highly, which would make every estimate drift upward. With frozen features the
labelled and validation images are split as well, so that each of them also has a held-out score.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from odstkit.data.copies import copy_groups
from odstkit.data.images import Images, join
from odstkit.files import atomic
from odstkit.methods.student import Lesson
from odstkit.models.model import Model
from odstkit.runs.fitting import Fitter
from odstkit.runs.teaching import Teaching
from odstkit.stages import Scores
from odstkit.training.neighbours import Neighbours
from odstkit.training.rows import Data, Rows
from odstkit.training.scoring import logits_of, score_to_disk


class CrossFit:
    def __init__(self, fitter: Fitter, teaching: Callable[[int], Teaching]) -> None:
        self.fitter, self.teaching = fitter, teaching
        self.inputs, self.task, self.folder = fitter.inputs, fitter.inputs.task, fitter.folder
        self.folds, self.frozen = fitter.recipe.folds, fitter.recipe.kind == "frozen"

    @cached_property
    def known(self) -> Images:
        """The labelled images that get a held-out score."""
        return join([self.task.labelled, self.task.validation]) if self.frozen else self.task.validation

    @cached_property
    def known_fold(self) -> np.ndarray:
        """Even within each class, with copies of one photo together."""
        group = copy_groups(self.known) if self.frozen else np.arange(len(self.known))
        _, first, place = np.unique(group, return_index=True, return_inverse=True)
        return np.argsort(np.lexsort((self.known.hashes_at(first), self.known.labels[first])))[place] % self.folds

    def fold_of(self, images: Images, rows: np.ndarray) -> np.ndarray:
        """By content, so that exact copies share a fold."""
        return (images.hashes_at(rows) % np.uint64(self.folds)).astype(np.int64)

    def models(self, round: int) -> list[Model]:
        def lesson(fold: int) -> tuple[Data, Lesson | None]:
            pool = self.task.pool
            held = np.concatenate([rows[self.fold_of(pool, rows) == fold] for rows in pool.blocks()])
            labelled = self.known.subset(self.known_fold != fold) if self.frozen else self.task.labelled
            return replace(self.teaching(round), labelled=labelled).prepare(self.inputs, held)

        homes = [self.folder.round(round) / f"fold-{fold + 1}" for fold in range(self.folds)]
        return [self.fitter.model(home, round, n + 1, partial(lesson, n)) for n, home in enumerate(homes)]

    def score(self, round: int, role: str) -> Scores:
        """Uncalibrated, for the pool, for the OOD-validation set, or for the role "known"."""

        def make(path: Path) -> None:
            images = self.known if role == "known" else self.task.sets[role]
            rows = self.inputs.pool if role == "pool" else self.inputs.rows(images, f"{role} images")
            models, nearest = self.models(round), self._nearest(rows, role)

            def logits(index: np.ndarray) -> Tensor:
                fold = self.known_fold[index] if role == "known" else self.fold_of(images, index)
                found = torch.empty(len(index), models[0].head.out_features)
                for number, model in enumerate(models):
                    mine = index[fold == number]
                    if nearest is None:
                        found[fold == number] = logits_of(model, rows, mine)
                    else:
                        smooth = self._neighbours.smooth(rows[mine], torch.from_numpy(nearest[mine]))
                        found[fold == number] = model(model.prepare(smooth)).detach().cpu()
                return found

            score_to_disk(logits, len(rows), path, f"Scoring the {role} images")

        path = self.folder.stage(self.folder.round(round) / "cross-fitted" / f"{role}.npy", make)
        return Scores(np.load(path, mmap_mode="r"), len(self.task.classes))

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.inputs.pool, self.fitter.recipe.neighbours)

    def _nearest(self, rows: Rows, role: str) -> np.ndarray | None:
        """The same for every round, so found once."""

        def make(path: Path) -> None:
            blocks = np.array_split(np.arange(len(rows)), len(rows) // 50_000 + 1)
            found = [self._neighbours.of(rows[block], block if role == "pool" else None).cpu() for block in blocks]
            with atomic(path) as draft:
                np.save(draft, torch.cat(found).int().numpy())

        if not (self.frozen and self.fitter.recipe.neighbours):
            return None
        return np.load(self.folder.stage(self.folder.path / "neighbours" / f"{role}.npy", make))
