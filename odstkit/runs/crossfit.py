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

from odstkit.data.copies import copy_groups
from odstkit.data.images import Images, join
from odstkit.files import atomic, map_array
from odstkit.models.model import Model
from odstkit.runs.fitting import Fitter, Material
from odstkit.runs.teaching import Teaching
from odstkit.stages import Scores
from odstkit.stages.scores import compact
from odstkit.training.neighbours import Neighbours
from odstkit.training.rows import Rows
from odstkit.training.scoring import ScoreFile, logits_of
from odstkit.training.team import Team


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
        group = copy_groups(self.known, self.task.copies) if self.frozen else np.arange(len(self.known))
        _, first, place = np.unique(group, return_index=True, return_inverse=True)
        return np.argsort(np.lexsort((self.known.hashes_at(first), self.known.labels[first])))[place] % self.folds

    def fold_of(self, images: Images, rows: np.ndarray) -> np.ndarray:
        """By content, so that exact copies share a fold."""
        return (images.hashes_at(rows) % np.uint64(self.folds)).astype(np.int64)

    def material(self, round: int, fold: int) -> Material:
        """Folds count from 1 in a model's name, and from 0 in `fold_of`."""
        pool = self.task.pool
        held = np.concatenate([rows[self.fold_of(pool, rows) == fold - 1] for rows in pool.blocks()])
        labelled = self.known.subset(self.known_fold != fold - 1) if self.frozen else self.task.labelled
        return replace(self.teaching(round), labelled=labelled).prepare(self.inputs, held)

    def models(self, round: int) -> list[Model]:
        return [
            self.fitter.model(round, fold, partial(self.material, round, fold)) for fold in range(1, self.folds + 1)
        ]

    def score(self, round: int, role: str) -> Scores:
        """Uncalibrated, for the pool, for the OOD-validation set, or for the role "known"."""

        def make(_: Path) -> None:
            self.models(round)
            with self.fitter.summon("share_crossfit_scoring", round, role) as team:
                file = self.write_scores(round, role, team)
            file.finish()

        return Scores(map_array(self.folder.stage(self._path(round, role), make)), len(self.task.classes))

    def _path(self, round: int, role: str) -> Path:
        return self.folder.round(round) / "cross-fitted" / f"{role}.npy"

    def write_scores(self, round: int, role: str, team: Team) -> ScoreFile:
        images = self.known if role == "known" else self.task.sets[role]
        rows = self.inputs.pool if role == "pool" else self.inputs.rows(images, f"{role} images")
        models, nearest = self.models(round), self._nearest(rows, role)

        def logits(index: np.ndarray) -> np.ndarray:
            fold = self.known_fold[index] if role == "known" else self.fold_of(images, index)
            found = torch.empty(len(index), models[0].head.out_features)
            for number, model in enumerate(models):
                mine = index[fold == number]
                if nearest is None:
                    found[fold == number] = logits_of(model, rows, mine)
                else:
                    smooth = self._neighbours.smooth(rows[mine], torch.from_numpy(nearest[mine]))
                    found[fold == number] = model(model.prepare(smooth)).detach().cpu()
            return compact(found.numpy(), len(self.task.classes)) if role == "pool" else found.numpy()

        file = ScoreFile(self._path(round, role), len(rows), rows.device)
        file.write(logits, f"Scoring the {role} images", team)
        return file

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
        return np.array(map_array(self.folder.stage(self.folder.path / "neighbours" / f"{role}.npy", make)))
