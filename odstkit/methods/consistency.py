"""What the semi-supervised methods share. Labelled and pool images always go through batch norm together."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from torch import Tensor

from odstkit.progress import progress
from odstkit.stages import Scores
from odstkit.training import Method, Model, Recipe, Relevance, Rows, Stream, TrainingSet, batches


def ramp(step: int, length: float) -> float:
    """The sigmoid ramp-up of Laine and Aila: from near 0 at the start to 1 after `length` steps."""
    return math.exp(-5 * (1 - min(step / length, 1)) ** 2) if length else 1.0


def squared_error(target: Tensor, logits: Tensor) -> Tensor:
    """For each image, the mean over classes of the squared gap between two distributions."""
    return (logits.softmax(dim=1) - target.detach()).square().mean(dim=1)


def pseudo_label_loss(target: Tensor, logits: Tensor, threshold: float) -> Tensor:
    """For each image, the cross-entropy to its target's likeliest class, or 0 if that is under `threshold`."""
    confidence, label = target.detach().max(dim=1)
    return (confidence >= threshold) * F.cross_entropy(logits, label, reduction="none")


@torch.no_grad()
def guess(model: Model, known: Tensor, *pool: Tensor) -> Tensor:
    """Probabilities for pool inputs, from a pass beside the labelled ones that leaves batch norm's statistics alone."""
    with model.quiet():
        return torch.cat(model.together(known, *pool)[1:]).softmax(dim=1)


@torch.no_grad()
def inlier_scores(score: Callable[[Model, Tensor], Tensor], model: Model, rows: Rows) -> np.ndarray:
    """A detector's score for all rows, unaugmented and in eval mode."""
    found, done = torch.empty(len(rows), device=rows.device.name), 0
    with model.evaluating(), rows.device.autocast(), progress("Detecting outliers", len(rows), "images") as bar:
        for inputs in batches(model, rows):
            found[done : done + len(inputs)] = score(model, inputs)
            done += len(inputs)
            bar.update(len(inputs))
    return found.cpu().numpy()


def confident(pool: Scores, threshold: float) -> Relevance:
    """Take the pool images whose confidence reaches `threshold` to be relevant."""
    confidence = np.concatenate([expit(score).astype(np.float32) for _, _, score in pool.blocks()])
    return Relevance(confidence, confidence >= threshold)


class Consistency(Method):
    """A labelled batch, and `ratio` times as many pool images, whose term grows to `weight` over `ramp_share`."""

    weight: float = 1.0
    ramp_share: float = 0.4
    ratio: int = 1
    view: str = "noisy"
    pool_views = 2

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        pool = Stream("pool", [self.view] * self.pool_views, self.ratio)
        self.streams = {"known": Stream("labelled", [self.view]), "pool": pool}

    def strength(self, step: int) -> float:
        return self.weight * ramp(step, self.ramp_share * self.steps)
