"""Eq. 1: fit the labels, and stay undecided on the pool (Hendrycks et al., 2019)."""

import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.procedure import SelfTraining
from odstkit.methods.purity import Background
from odstkit.training import Batch, Method, Model, Stream


class OutlierExposure(Method):
    distributable = one_pass = True
    streams = {"known": Stream("labelled"), "pool": Stream("pool")}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        known, pool = model.together(batch["known"].strong, batch["pool"].strong)
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": -pool.log_softmax(dim=1).mean()}


class Oe(SelfTraining):
    base = OutlierExposure
    with_background = Background
