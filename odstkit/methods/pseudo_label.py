"""Pseudo-Label (Lee, 2013): train on the model's own confident predictions."""

import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import Consistency, confident, pseudo_label_loss
from odstkit.stages import Scores
from odstkit.training import Batch, Model, Relevance, TrainingSet


class PseudoLabel(Consistency):
    weight: float = 0.3
    threshold: float = 0.95
    pool_views = 1
    rule = "a fixed threshold on its confidence"
    distributable = one_pass = True

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        known, pool = model.together(*batch["known"].views, *batch["pool"].views)
        own = pseudo_label_loss(pool.softmax(dim=1), pool, self.threshold).mean()
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": self.strength(step) * own}

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        return confident(pool, self.threshold)
