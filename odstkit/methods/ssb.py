"""SSB (Fan, Kukleva, Dai and Schiele, 2023): FixMatch on the whole pool, and a detector that is kept apart from it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.methods.consistency import pseudo_label_loss
from odstkit.methods.open_set import (
    OneVsAll,
    OpenSet,
    binary_entropy,
    disagreement,
    other_class_losses,
    own_class_loss,
)
from odstkit.training import Batch, Model, Recipe, Stream, TrainingSet


def hidden_layers(width: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())


class DeepHead(nn.Linear):
    """A classifier head with hidden layers, which the detector does not share. It replaces the linear head."""

    def __init__(self, hidden: nn.Module, width: int, classes: int) -> None:
        super().__init__(width, classes)
        self.hidden = hidden

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(self.hidden(features))


def pseudo_negative_loss(weak: Tensor, strong: Tensor, threshold: float) -> Tensor:
    """-log(1 - o_k) of the strong view, summed over the classes that the weak view all but rules out."""
    return ((weak.detach().sigmoid() <= threshold) * F.softplus(strong)).sum(dim=1).mean()


class Ssb(OpenSet):
    entropy_weight: float = 0.1
    consistency_weight: float = 0.5
    negative_threshold: float = 0.01
    head_width: int = 1024
    start_share: float = 0.5
    """The share of the steps before the detector learns."""
    detecting: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.round_length = int(self.start_share * self.steps)
        self.register_buffer("detecting", torch.tensor(not self.round_length))
        self.register_load_state_dict_post_hook(lambda module, _: module.update_streams())
        self.update_streams()

    @classmethod
    def add_heads(cls, model: Model, recipe: Recipe) -> None:
        width, hidden, classes = model.width, recipe.options["head_width"], model.head.out_features
        model.head = DeepHead(hidden_layers(width, hidden), hidden, classes)
        model.detector = nn.Sequential(hidden_layers(width, hidden), OneVsAll(hidden, classes, bias=True))

    def update_streams(self) -> None:
        further = [self.strong_view] * 2 if self.detecting else []
        self.streams = {
            "known": Stream("labelled", ["plain", self.view, *further]),
            "pool": Stream("pool", ["weak", self.strong_view], self.ratio),
            "detector": Stream("pool", ["plain", "weak", self.strong_view], self.ratio * bool(further)),
        }

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        (plain, augmented, *strong), labels = batch["known"].views, batch["known"].labels.repeat(2)
        views = [torch.cat([self.flipped(plain), augmented]), *batch["pool"].views]
        if "detector" not in batch:
            return self.classifier_terms(model.together(*views), labels)
        plain, *others = batch["detector"].views
        logits, odds = self.together(model, *views, torch.cat(strong), self.flipped(plain), *others)
        negatives = other_class_losses(torch.cat([odds[0], odds[3]]), labels.repeat(2)).mean()
        return self.classifier_terms(logits, labels) | {
            "one_vs_all": own_class_loss(odds[0], labels) + negatives,
            "entropy": self.entropy_weight * binary_entropy(torch.cat(odds[4:6])),
            "consistency": self.consistency_weight * disagreement(*odds[4:6]),
            "negatives": pseudo_negative_loss(odds[5], odds[6], self.negative_threshold),
        }

    def classifier_terms(self, logits: tuple[Tensor, ...], labels: Tensor) -> dict[str, Tensor]:
        known, weak, strong = logits[:3]
        pool = pseudo_label_loss(weak.softmax(dim=1), strong, self.threshold).mean()
        return {"labelled": F.cross_entropy(known, labels), "pool": self.weight * pool}

    def on_round(self, model: Model, data: TrainingSet, step: int) -> None:
        self.detecting.fill_(True)
        self.update_streams()
