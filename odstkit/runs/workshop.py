"""The earlier stages of a method that has several, saved in its run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odstkit.data.duplicates import close_pairs
from odstkit.errors import OdstError, some
from odstkit.files import map_array
from odstkit.methods import Procedure
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.stages import Scores
from odstkit.stages.scores import NOTHING
from odstkit.training.method import Method
from odstkit.training.rows import Data

if TYPE_CHECKING:
    from odstkit.runs.fitting import Fitter


@dataclass(frozen=True)
class Stages:
    """The run's side of `training.method.Workshop`."""

    fitter: Fitter

    def train(self, name: str, method: type[Method], recipe: Recipe, data: Data) -> Model:
        helper = replace(self.fitter, procedure=Procedure(method), recipe=recipe, stage=name)
        return helper.model(0, 0, lambda: (data, None))

    def score(self, name: str, model: Model) -> Scores:
        """Uncalibrated, for the pool."""
        fitter, path = self.fitter, self.fitter.folder.round(0) / name / "pool.npy"
        fitter.folder.stage(path, lambda _: fitter.write_scores(model, fitter.inputs.pool, path, "pool").finish())
        return Scores(map_array(path), len(fitter.inputs.task.classes))

    def near_test(self, distance: float) -> np.ndarray:
        """The pool rows within an L2 distance of a test image, on the 0..255 scale. No label is read."""
        task = self.fitter.inputs.task
        if task.test is None:
            return NOTHING
        return np.concatenate([pairs.row for pairs in close_pairs(task.pool, task.test, distance / 255)])

    def listed(self, path: str) -> np.ndarray:
        """The pool rows whose ids a file lists, one a line."""
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace").splitlines()
        wanted, pool = {line.strip() for line in lines} - {""}, self.fitter.inputs.task.pool
        rows = np.concatenate([rows[[id in wanted for id in pool.ids_at(rows)]] for rows in pool.blocks()])
        if not len(rows):
            raise OdstError(f"{path} lists none of the pool's ids, which look like {some(pool.ids_at(np.arange(1)))}.")
        return rows
