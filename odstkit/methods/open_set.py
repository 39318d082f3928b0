"""What OpenMatch, IOMatch and SSB share: a detector of outliers beside the classifier, and its one-vs-all losses.

A one-vs-all head tells each class from all else. `odds` are its log-odds (N, K), so o_k = sigmoid(odds[:, k]).
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.errors import OdstError
from odstkit.methods.consistency import inlier_scores
from odstkit.stages import Scores
from odstkit.training import Method, Model, Recipe, Relevance, Rows, TrainingSet


class OneVsAll(nn.Linear):
    """A head with two logits for each class, outside and inside. It gives their difference, the class's log-odds."""

    def __init__(self, width: int, classes: int, bias: bool = False) -> None:
        super().__init__(width, 2 * classes, bias)

    def forward(self, features: Tensor) -> Tensor:
        outside, inside = super().forward(features).chunk(2, dim=1)
        return inside - outside


def own_class_loss(odds: Tensor, labels: Tensor) -> Tensor:
    """The mean of -log o_y."""
    return F.softplus(-odds.gather(1, labels[:, None])).mean()


def other_class_losses(odds: Tensor, labels: Tensor) -> Tensor:
    """(N, K): -log(1 - o_k), and 0 for the image's own class."""
    return F.softplus(odds).scatter(1, labels[:, None], 0)


def one_vs_all_loss(odds: Tensor, labels: Tensor) -> Tensor:
    """The loss of the image's own class, plus that of the hardest wrong class."""
    return own_class_loss(odds, labels) + other_class_losses(odds, labels).amax(dim=1).mean()


def binary_entropy(odds: Tensor) -> Tensor:
    return (F.softplus(odds) - odds * odds.sigmoid()).mean()


def disagreement(first: Tensor, second: Tensor) -> Tensor:
    """The squared gap between two views' outputs, summed over both sides of every class."""
    return 2 * (first.sigmoid() - second.sigmoid()).square().sum(dim=1).mean()


class OpenSet(Method):
    """A method with a detector of outliers. That is `model.detector`, so it is averaged and saved with the model."""

    weight: float = 1.0
    """The weight of the classifier's term on the pool."""
    threshold: float = 0.95
    ratio: int = 1
    view: str = "weak"
    """The view of the labelled images."""
    strong_view: str = "randaugment"
    start_share: float = 0.2
    """The share of the steps before its last term begins."""
    needs_features = True
    rule = "its one-vs-all head for the predicted class"

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        # Validation accuracy alone might keep weights whose detector has learnt nothing yet.
        self.recipe = replace(recipe, keep_from=max(recipe.keep_from, min(1, self.start_share + 0.1)))

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe.steps is None:
            raise OdstError("OpenMatch, IOMatch and SSB time their stages as shares of `steps`. Give that a number.")

    @classmethod
    def add_heads(cls, model: Model, recipe: Recipe) -> None:
        """Give a new model its `detector`."""
        raise NotImplementedError

    def outputs(self, model: Model, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The classifier's logits, and the detector's outputs."""
        features, logits = model.both(inputs)
        with model.exact():
            return logits, model.get_submodule("detector")(features)

    def inlier_score(self, model: Model, inputs: Tensor) -> Tensor:
        """One log-odds an image: higher if it is of one of the classes."""
        logits, odds = self.outputs(model, inputs)
        return odds.gather(1, logits.argmax(dim=1, keepdim=True))[:, 0]

    def inlier_scores(self, model: Model, rows: Rows) -> np.ndarray:
        return inlier_scores(self.inlier_score, model, rows)

    def together(self, model: Model, *views: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Each view's logits, and each view's detector outputs, from one pass."""
        logits, detected = self.outputs(model, torch.cat(views))
        sizes = [len(view) for view in views]
        return logits.split(sizes), detected.split(sizes)

    def flipped(self, inputs: Tensor) -> Tensor:
        """Mirror half of the photos at random. On the plain view, that gives the authors' lightest augmentation."""
        if inputs.ndim == 2 or self.recipe.augment != "photos":
            return inputs
        return torch.where(torch.rand(len(inputs), 1, 1, 1, device=inputs.device) < 0.5, inputs.flip(3), inputs)

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        score = self.inlier_scores(model, data.pool)
        return Relevance(score, score > 0)
