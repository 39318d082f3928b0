"""FixMatch (Sohn et al., 2020): a confident prediction on a weak view is the label for a strong one."""

import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import confident, pseudo_label_loss
from odstkit.stages import Scores
from odstkit.training import Batch, Method, Model, Recipe, Relevance, Stream, TrainingSet


class FixMatch(Method):
    weight: float = 1.0
    threshold: float = 0.95
    ratio: int = 1
    view: str = "weak"
    """The view of the labelled images."""
    strong_view: str = "randaugment"
    rule = "a fixed threshold on its confidence"
    distributable = one_pass = True

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        pool = Stream("pool", ["weak", self.strong_view], self.ratio)
        self.streams = {"known": Stream("labelled", [self.view]), "pool": pool}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        known, weak, strong = model.together(*batch["known"].views, *batch["pool"].views)
        own = pseudo_label_loss(weak.softmax(dim=1), strong, self.threshold).mean()
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": self.weight * own}

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        return confident(pool, self.threshold)
