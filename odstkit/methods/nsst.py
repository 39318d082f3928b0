"""NSST: noisy-student self-training (Xie et al., 2020), as the ODST paper adapts it in its appendix B.4."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.supervised import PlainTraining
from odstkit.training import Batch, Method, Model, Recipe, Stream, TrainingSet, send


def without_classes(probabilities: Tensor, excluded: Tensor) -> Tensor:
    """Targets in which no excluded class has more than 1/K. With every class excluded, they are uniform."""
    capped = torch.where(excluded, probabilities.clamp(max=1 / excluded.shape[1]), probabilities)
    allowed = (~excluded).sum(dim=1, keepdim=True)
    shared = capped + ~excluded * (1 - capped.sum(dim=1, keepdim=True)) / allowed.clamp(min=1)
    return torch.where(allowed > 0, shared, 1 / excluded.shape[1])


class NoisyStudent(Method):
    """Learns the labels and the teacher's selection."""

    distributable = one_pass = True
    student_loss = staticmethod(F.cross_entropy)
    """The loss of one part of a batch. `Models` replaces it with the procedure's `student_loss`."""

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        assert data.targets is not None
        self.targets, self.one_hot = data.targets, np.eye(data.classes, dtype=np.float32)[data.labels]
        labelled, share = len(data.labelled), recipe.min_labelled_share  # Labelled images repeat to fill that share.
        repeats = max(1, math.ceil(share / (1 - share) * len(data.selected) / labelled - 1e-9))
        known = np.concatenate([np.tile(np.arange(labelled), repeats), labelled + data.selected])
        self.epoch_size = labelled + len(data.selected)
        self.streams = {"known": Stream("both", rows=known)}
        self.excluded = data.excluded
        # Each known negative counts as a labelled image, up to a tenth of the labelled set in all.
        self.negatives_weight = min(0.1, len(data.excluded) / labelled)
        if data.negatives:  # They get a share of every batch. Drawn at the pool's rate, they would hardly ever come up.
            self.streams["negatives"] = Stream("negatives", ratio=1 / 16)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        terms, outputs = {}, model.together(*(part.strong for part in batch.values()))
        for (name, part), logits in zip(batch.items(), outputs, strict=True):
            if name == "negatives":
                excluded = send(self.excluded[part.rows], logits.device)
                target = without_classes(logits.detach().float().softmax(dim=1), excluded)
                terms[name] = self.negatives_weight * self.student_loss(logits, target)
            else:
                target = send(self.targets_of(part.rows, self.streams[name].source), logits.device)
                terms[name] = self.student_loss(logits, target)
        return terms

    def targets_of(self, rows: np.ndarray, source: str) -> np.ndarray:
        """The one-hot targets of the labelled images among `rows`, which come first, and then the pool's soft ones."""
        first = len(self.one_hot) if source == "both" else 0
        return np.concatenate([self.one_hot[rows[rows < first]], self.targets[rows[rows >= first] - first]])


class Nsst(PlainTraining):
    student = NoisyStudent


class NsstPlus(Nsst):
    ood_threshold = True
