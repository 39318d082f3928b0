"""Plain training on the labels alone."""

import torch.nn.functional as F
from torch import Tensor

from odstkit.models.model import Model
from odstkit.training.method import Method
from odstkit.training.streams import Batch, Stream


class Supervised(Method):
    streams = {"known": Stream("labelled")}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        return {"labelled": F.cross_entropy(model(batch["known"].strong), batch["known"].labels)}
