"""UASD (Chen et al., 2020): distil each image's past predictions, if they are as sure as validation images'."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.methods.consistency import Consistency
from odstkit.stages import Scores
from odstkit.training import Batch, Model, Recipe, Relevance, TrainingSet, send
from odstkit.training.augment import augment, to_inputs


class Averages(nn.Module):
    """Each image's mean prediction, over all of its visits or the last `window`. Zero before the first."""

    total: Tensor
    visits: Tensor

    def __init__(self, count: int, classes: int, window: int | None) -> None:
        super().__init__()
        self.window = window
        self.register_buffer("total", torch.zeros(count, window or 1, classes))
        self.register_buffer("visits", torch.zeros(count, dtype=torch.long))

    def forward(self, index: Tensor | slice = slice(None)) -> Tensor:
        return self.total[index].sum(dim=1) / self.visits[index].clamp(1, self.window)[:, None]

    def add(self, index: Tensor, probabilities: Tensor) -> None:
        earlier = (index[:, None] == index).tril(-1).sum(dim=1)  # A batch may hold an image twice.
        slot = (self.visits[index] + earlier) % (self.window or 1)
        self.total.index_put_((index, slot), probabilities.detach(), accumulate=not self.window)
        self.visits.index_add_(0, index, torch.ones_like(index))


class Uasd(Consistency):
    window: int | None = None
    start_share: float = 0.2
    pool_views = 1
    rule = "its mean past confidence, against that of the validation images"
    threshold: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.round_length = math.ceil(len(data.pool) / (self.ratio * recipe.batch_size))
        self.pool = Averages(len(data.pool), data.classes, self.window)
        self.validation = Averages(len(data.validation), data.classes, self.window)
        self.register_buffer("threshold", torch.tensor(0.9))

    @classmethod
    def state_bytes(cls, recipe: Recipe, classes: int) -> int:
        return 4 * classes * (recipe.options["window"] or 1) + 8

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        known, pool = model.together(*batch["known"].views, *batch["pool"].views)
        target = self.pool(batch["pool"].index)
        chosen = target.amax(dim=1) >= self.threshold
        own = (chosen * F.cross_entropy(pool, target, reduction="none")).sum() / chosen.sum().clamp(min=1)
        self.pool.add(batch["pool"].index, pool.softmax(dim=1))
        strength = self.strength(step) * (step >= self.start_share * self.steps)
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": strength * own}

    @torch.no_grad()
    def on_round(self, model: Model, data: TrainingSet, step: int) -> None:
        random = np.random.default_rng(step)
        order = random.permutation(len(data.validation))  # A batch of one class would mislead batch norm.
        for rows in np.array_split(order, math.ceil(len(order) / (2 * self.recipe.batch_size))):
            stored = augment(data.validation[rows], self.view, self.recipe.augment, random)
            with model.quiet(), data.device.autocast():
                found = model(to_inputs(stored, self.view, model, self.recipe))
            self.validation.add(send(rows, found.device), found.softmax(dim=1))
        self.threshold.copy_(self.validation().amax(dim=1).mean())

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        score, label = (part.cpu().numpy() for part in self.pool().max(dim=1))
        return Relevance(score, score >= float(self.threshold), label)
