"""Step E, Eq. 3: learn from the labels and the teacher's selection, and, if out-distribution aware, from the rest."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.stages import Targets
from odstkit.training.device import send
from odstkit.training.method import Method
from odstkit.training.rows import Data
from odstkit.training.streams import Batch, Stream


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a teacher hands to its student. Every array holds pool rows."""

    targets: Targets
    chosen: np.ndarray
    """The selection, with its repeats."""
    rejected: np.ndarray
    """Images that a person called outliers."""


class NoisyStudent(Method):
    """NSST: Xie et al. (2020), as the ODST paper adapts it in its appendix B.4."""

    distributable = one_pass = True

    def __init__(self, model: Model, data: Data, recipe: Recipe, lesson: Lesson) -> None:
        super().__init__(model, data, recipe)
        self.targets, self.one_hot = lesson.targets, np.eye(data.classes, dtype=np.float32)[data.labels]
        known = np.concatenate([np.arange(len(data.labelled)), len(data.labelled) + lesson.chosen])
        self.epoch_size = len(known)
        self.streams = {"known": Stream("both", rows=known)}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        logits = model.together(*(part.strong for part in batch.values()))
        targets = (self.wanted(part.rows, self.streams[name].source) for name, part in batch.items())
        pairs = zip(batch, logits, targets, strict=True)
        return {name: F.cross_entropy(found, send(wanted, found.device)) for name, found, wanted in pairs}

    def wanted(self, rows: np.ndarray, source: str) -> np.ndarray:
        first = len(self.one_hot) if source == "both" else 0
        return np.concatenate([self.one_hot[rows[rows < first]], self.targets[rows[rows >= first] - first]])


class AwareStudent(NoisyStudent):
    """ODST (Augustin and Hein): a second half to each batch, drawn from the pool outside the selection."""

    def __init__(self, model: Model, data: Data, recipe: Recipe, lesson: Lesson) -> None:
        super().__init__(model, data, recipe, lesson)
        self.streams, self.rejected = {**self.streams, "rest": Stream("pool", without=lesson.chosen)}, lesson.rejected

    def wanted(self, rows: np.ndarray, source: str) -> np.ndarray:
        targets = super().wanted(rows, source)
        if source == "pool":
            targets[np.isin(rows, self.rejected)] = 1 / self.classes
        return targets
