"""IOMatch (Li, Qi, Shi and Gao, 2023): all outliers are one more class, with targets from two heads together."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.methods.open_set import OneVsAll, OpenSet, one_vs_all_loss
from odstkit.training import Batch, Model, Recipe, Stream, TrainingSet

PROJECTION = 128
ALIGNED_BATCHES = 128


def open_targets(closed: Tensor, odds: Tensor) -> Tensor:
    """The open head's targets (N, K + 1): q_k = p_k o_k, and what those leave of 1 as the chance of an outlier."""
    return torch.cat([closed * odds.sigmoid(), (closed * (-odds).sigmoid()).sum(dim=1, keepdim=True)], dim=1)


class Heads(nn.Module):
    """From features to the K log-odds of the one-vs-all head, and after them the K + 1 logits of the open head."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION))
        self.one_vs_all, self.open = OneVsAll(PROJECTION, classes), nn.Linear(PROJECTION, classes + 1)

    def forward(self, features: Tensor) -> Tensor:
        projected = self.project(features)
        return torch.cat([self.one_vs_all(projected), self.open(projected)], dim=1)


class IoMatch(OpenSet):
    open_threshold: float = 0.5
    start_share: float = 0.1
    """The share of the steps before the open head learns."""
    align: bool = False
    """Divide each class's probability by its recent mean, as the authors do on CIFAR-100."""
    rule = "a chance of under a half, by its two heads together, of being an outlier"
    recent: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        pool = Stream("pool", ["weak", self.strong_view], self.ratio)
        self.streams = {"known": Stream("labelled", [self.view]), "pool": pool}
        self.register_buffer("recent", torch.zeros(ALIGNED_BATCHES, data.classes))

    @classmethod
    def add_heads(cls, model: Model, recipe: Recipe) -> None:
        model.detector = Heads(model.width, model.head.out_features)

    def inlier_score(self, model: Model, inputs: Tensor) -> Tensor:
        """The log-odds that an image is of any class, (1 - S) / S. Training counts it as an inlier from 0 on."""
        logits, detected = self.outputs(model, inputs)
        closed, odds = logits.log_softmax(dim=1), detected[:, : self.classes]
        return (closed + F.logsigmoid(odds)).logsumexp(dim=1) - (closed + F.logsigmoid(-odds)).logsumexp(dim=1)

    def aligned(self, closed: Tensor, step: int) -> Tensor:
        self.recent[step % ALIGNED_BATCHES] = closed.mean(dim=0)
        return F.normalize(closed / self.recent.sum(dim=0).clamp(min=1e-12), p=1)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        (known, weak, strong), detected = self.together(model, *batch["known"].views, *batch["pool"].views)
        labels, odds = batch["known"].labels, [each[:, : self.classes] for each in detected]
        closed = weak.detach().softmax(dim=1)
        closed = self.aligned(closed, step) if self.align else closed
        target = open_targets(closed, odds[1].detach())
        inlier = (closed.amax(dim=1) >= self.threshold) & (target[:, -1] < 0.5)
        sure = (target.amax(dim=1) >= self.open_threshold) & (step > self.start_share * self.steps)
        return {
            "labelled": F.cross_entropy(known, labels),
            "one_vs_all": one_vs_all_loss(odds[0], labels),
            "pool": self.weight * (inlier * F.cross_entropy(strong, closed, reduction="none")).mean(),
            "open": (sure * F.cross_entropy(detected[2][:, self.classes :], target, reduction="none")).mean(),
        }
