"""Training on the labels alone."""

import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.procedure import SelfTraining
from odstkit.training import Batch, Method, Model, Recipe, Stream, TrainingSet


class Plain(Method):
    """The ODST paper's baseline, and NSST's base model."""

    distributable = one_pass = True
    streams = {"known": Stream("labelled")}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        return {"labelled": F.cross_entropy(model(batch["known"].views[0]), batch["known"].labels)}


class PlainTraining(SelfTraining):
    base = Plain
    sees_outliers = False


class Supervised(Plain):
    """The control for the semi-supervised methods: their steps and their view, without the pool."""

    view: str = "noisy"

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.streams = {"known": Stream("labelled", [self.view])}
