"""OpenMatch (Saito, Kim and Saenko, 2021): FixMatch on the pool images that one-vs-all heads take for inliers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import pseudo_label_loss
from odstkit.methods.open_set import OneVsAll, OpenSet, binary_entropy, disagreement, one_vs_all_loss
from odstkit.training import Batch, Model, Recipe, Stream, TrainingSet

ROUNDS = 5


class OpenMatch(OpenSet):
    threshold: float = 0.0
    entropy_weight: float = 0.1
    consistency_weight: float = 0.5
    start_share: float = 0.2
    """The share of the steps before the first scan for inliers, and so before FixMatch's term."""
    round_steps: int | None = None
    """The steps from one scan for inliers to the next. By default they are a fifth of all steps."""
    inliers: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.round_length = self.round_steps or max(1, self.steps // ROUNDS)
        self.register_buffer("inliers", torch.zeros(len(data.pool), dtype=torch.bool))
        self.register_load_state_dict_post_hook(lambda module, _: module.update_streams())
        self.update_streams()

    @classmethod
    def add_heads(cls, model: Model, recipe: Recipe) -> None:
        model.detector = OneVsAll(model.width, model.head.out_features)

    @classmethod
    def state_bytes(cls, recipe: Recipe, classes: int) -> int:
        return 1

    def update_streams(self) -> None:
        """Point FixMatch at the inliers. While there are none, the loop leaves their stream out."""
        rows = self.inliers.nonzero()[:, 0].cpu().numpy()
        self.streams = {
            "known": Stream("labelled", ["plain", self.view]),
            "pool": Stream("pool", ["weak", "weak"], self.ratio),
            "inliers": Stream("pool", ["weak", self.strong_view], self.ratio, rows),
        }

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        (plain, augmented), labels = batch["known"].views, batch["known"].labels.repeat(2)
        known = torch.cat([self.flipped(plain), augmented])
        inliers = batch["inliers"].views if "inliers" in batch else []
        logits, odds = self.together(model, known, torch.cat(batch["pool"].views), *inliers)
        terms = {
            "labelled": F.cross_entropy(logits[0], labels),
            "one_vs_all": one_vs_all_loss(odds[0], labels),
            "entropy": self.entropy_weight * binary_entropy(odds[1]),
            "consistency": self.consistency_weight * disagreement(*odds[1].chunk(2)),
        }
        if inliers:
            terms["pool"] = self.weight * pseudo_label_loss(logits[2].softmax(dim=1), logits[3], self.threshold).mean()
        return terms

    def on_round(self, model: Model, data: TrainingSet, step: int) -> None:
        if self.start_share * self.steps <= step < self.steps:
            self.inliers.copy_(torch.from_numpy(self.inlier_scores(model, data.pool) > 0))
            self.update_streams()
