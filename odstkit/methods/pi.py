"""The Pi-model (Laine and Aila, 2017): two views of an image should get the same prediction."""

import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import Consistency, guess, squared_error
from odstkit.training import Batch, Model


class Pi(Consistency):
    weight: float = 20.0
    distributable = True

    def target(self, model: Model, known: Tensor, pool: Tensor) -> Tensor:
        return guess(model, known, pool)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        [inputs], (first, second) = batch["known"].views, batch["pool"].views
        known, pool = model.together(inputs, second)
        gap = squared_error(self.target(model, inputs, first), pool).mean()
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": self.strength(step) * gap}
