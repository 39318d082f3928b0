"""MTCF (Yu et al., 2020): MixMatch on the pool images that a second head takes to be in-distribution."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.methods.consistency import inlier_scores
from odstkit.methods.mixmatch import MixMatch
from odstkit.stages import Scores
from odstkit.training import Batch, Model, Recipe, Relevance, Stream, TrainingSet

HISTORY = 10
"""How many rounds an image's in-distribution score is averaged over."""
BINS = 256


def otsu(values: np.ndarray) -> float:
    """Otsu's threshold: the lowest edge of 256 equal bins that parts the values best. Equal values all pass."""
    low, high = float(values.min()), float(values.max())
    if low == high:
        return low
    edges = np.linspace(low, high, BINS + 1)
    place = np.searchsorted(edges[1:-1], values, side="right")
    count, total = (np.bincount(place, weights, BINS).cumsum(dtype=np.float64) for weights in (None, values))
    below, above = count[:-1], count[-1] - count[:-1]
    gap = total[:-1] / np.maximum(below, 1) - (total[-1] - total[:-1]) / np.maximum(above, 1)
    return float(edges[1 + np.argmax(below * above * gap**2)])


class Mtcf(MixMatch):
    unvisited: Literal["keep", "zero"] = "keep"
    """What an image that a round did not draw records: its previous score, or 0 as in the authors' code."""
    warmup_passes: int | None = None
    """The warm-up's passes over all images, on top of `steps`. Without it, it takes `warmup_share` of the steps."""
    warmup_share: float = 0.25
    round_steps: int | None = None
    domain_ratio: int = 1
    labelled_share: float = 0.5
    """The labelled images' share of the domain batch. With 0, all images are drawn evenly, as the authors do."""
    distributable, needs_features = False, True
    rule = "Otsu's threshold on its in-distribution score"
    target: Tensor
    latest: Tensor
    history: Tensor
    updates: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.first_pool, count = len(data.labelled), len(data.labelled) + len(data.pool)
        drawn = len(data.pool) if self.labelled_share else count
        if self.warmup_passes is None:
            self.warmup_round_length = int(self.warmup_share * self.steps) // HISTORY
            self.warmup_steps = HISTORY * self.warmup_round_length
            self.steps -= self.warmup_steps
        else:
            per_step = self.domain_ratio * (1 - self.labelled_share) * recipe.batch_size
            self.warmup_round_length = math.ceil(drawn / per_step)
            self.warmup_steps = self.warmup_passes * self.warmup_round_length
        self.round_length = self.round_steps or max(1, self.warmup_round_length)
        self.head = nn.Linear(model.width, 1)
        share = self.labelled_share or self.first_pool / count
        nn.init.constant_(self.head.bias, math.log(share / (1 - share)))
        self.register_buffer("target", (torch.arange(count) < self.first_pool).float())
        self.register_buffer("latest", torch.zeros(count))
        self.register_buffer("history", torch.zeros(HISTORY, len(data.pool)))
        self.register_buffer("updates", torch.zeros((), dtype=torch.long))
        self.register_load_state_dict_post_hook(lambda module, _: module.update_streams())
        self._mixmatch = self.streams
        self.update_streams()

    @classmethod
    def state_bytes(cls, recipe: Recipe, classes: int) -> int:
        return 4 * (HISTORY + 2)

    def update_streams(self) -> None:
        """Point MixMatch at the images that pass, once the warm-up is over."""
        share, ratio = self.labelled_share, self.domain_ratio
        self.streams = {
            "domain": Stream("both", [self.view], ratio * (1 - share), without=range(self.first_pool if share else 0)),
            "domain_labelled": Stream("labelled", [self.view], ratio * share),
        }
        if int(self.updates) * self.warmup_round_length >= self.warmup_steps:
            passing = replace(self._mixmatch["pool"], rows=np.flatnonzero(self._relevance().selected))
            self.streams = {**self.streams, **self._mixmatch, "pool": passing}

    def param_groups(self) -> list[dict[str, Any]]:
        return [{"params": list(self.head.parameters())}]

    def inlier_score(self, model: Model, inputs: Tensor) -> Tensor:
        features, _ = model.both(inputs)
        with model.exact():
            return self.head(features)[:, 0]

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        parts = [part for name, part in batch.items() if name.startswith("domain")]
        with model.quiet() if step > 0 else nullcontext():
            logit = self.inlier_score(model, torch.cat([part.views[0] for part in parts]))
        index = torch.cat([part.index for part in parts])
        self.latest[index] = logit.detach().sigmoid()
        domain = {"domain": F.binary_cross_entropy_with_logits(logit, self.target[index])}
        return domain | (super().loss(model, batch, step) if step > 0 else {})

    def on_round(self, model: Model, data: TrainingSet, step: int) -> None:
        if step == 0:  # A short warm-up leaves most images with no score, or with an untrained head's.
            scores = inlier_scores(self.inlier_score, model, data.pool)
            self.latest[self.first_pool :] = torch.from_numpy(scores).sigmoid()
            self.history[:] = self.latest[self.first_pool :]
        self.history[int(self.updates) % HISTORY] = self.latest[self.first_pool :]
        self.updates += 1
        if self.updates >= HISTORY:
            self.target[self.first_pool :] = self.history.mean(dim=0)
        if self.unvisited == "zero":
            self.latest.zero_()
        self.update_streams()

    def _relevance(self) -> Relevance:
        score = self.target[self.first_pool :].cpu().numpy()
        return Relevance(score, score >= np.float64(otsu(score)))

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        return self._relevance()
