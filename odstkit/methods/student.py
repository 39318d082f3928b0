"""Step E, Eq. 3: learn from the labels and the teacher's selection, and, if out-distribution aware, from the rest."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.stages import Targets
from odstkit.training.device import send
from odstkit.training.method import Method
from odstkit.training.rows import Data
from odstkit.training.streams import Batch, Stream

NEGATIVES = Stream("negatives", ratio=1 / 16)
"""Known negatives have a share of every batch. Drawn at the pool's rate, they would hardly ever come up."""


def negatives_weight(data: Data) -> float:
    """Each counts as much as a labelled image, until together they weigh a tenth of the labelled set."""
    return min(0.1, len(data.excluded) / len(data.labelled))


def without_classes(probabilities: Tensor, excluded: Tensor) -> Tensor:
    """No excluded class keeps more than 1/K, and the others share the surplus. With all excluded, that is uniform."""
    capped = torch.where(excluded, probabilities.clamp(max=1 / excluded.shape[1]), probabilities)
    allowed = (~excluded).sum(dim=1, keepdim=True)
    shared = capped + ~excluded * (1 - capped.sum(dim=1, keepdim=True)) / allowed.clamp(min=1)
    return torch.where(allowed > 0, shared, 1 / excluded.shape[1])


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
        self.excluded, self.negatives_weight = data.excluded, negatives_weight(data)
        if data.negatives:
            self.streams["negatives"] = NEGATIVES

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        terms = {}
        for (name, part), logits in zip(
            batch.items(), model.together(*(p.strong for p in batch.values())), strict=True
        ):
            if name == "negatives":
                excluded = send(self.excluded[part.rows], logits.device)
                target = without_classes(logits.detach().float().softmax(dim=1), excluded)
                terms[name] = self.negatives_weight * F.cross_entropy(logits, target)
            else:
                target = send(self.wanted(part.rows, self.streams[name].source), logits.device)
                terms[name] = F.cross_entropy(logits, target)
        return terms

    def wanted(self, rows: np.ndarray, source: str) -> np.ndarray:
        first = len(self.one_hot) if source == "both" else 0
        return np.concatenate([self.one_hot[rows[rows < first]], self.targets[rows[rows >= first] - first]])


class AwareStudent(NoisyStudent):
    """ODST (Augustin and Hein): a second half to each batch, drawn from the pool outside the selection."""

    def __init__(self, model: Model, data: Data, recipe: Recipe, lesson: Lesson) -> None:
        super().__init__(model, data, recipe, lesson)
        self.streams = {**self.streams, "rest": Stream("pool", without=lesson.chosen)}
