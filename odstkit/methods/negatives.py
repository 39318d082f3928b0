"""How students learn from known negatives: images that a person rejected, or that were given as outliers."""

import torch
from torch import Tensor

from odstkit.training import Stream, TrainingSet

NEGATIVES = Stream("negatives", ratio=1 / 16)
"""Known negatives get a share of every batch. Drawn at the pool's rate, they would hardly ever come up."""


def negatives_weight(data: TrainingSet) -> float:
    """The weight of the negatives' loss. Each counts as a labelled image, up to a tenth of the labelled set in all."""
    return min(0.1, len(data.excluded) / len(data.labelled))


def without_classes(probabilities: Tensor, excluded: Tensor) -> Tensor:
    """Targets in which no excluded class has more than 1/K. With every class excluded, they are uniform."""
    capped = torch.where(excluded, probabilities.clamp(max=1 / excluded.shape[1]), probabilities)
    allowed = (~excluded).sum(dim=1, keepdim=True)
    shared = capped + ~excluded * (1 - capped.sum(dim=1, keepdim=True)) / allowed.clamp(min=1)
    return torch.where(allowed > 0, shared, 1 / excluded.shape[1])
