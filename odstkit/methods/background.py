"""ODST under the purity rule, which is ours: the pool is taught as one more class, the background.

Summing the background into the classes evenly gives back the form of Lemma 3.1, but a separate output ranks the pool
better, and works for a single class.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.student import NEGATIVES, Lesson, negatives_weight
from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.training.device import send
from odstkit.training.method import Method
from odstkit.training.rows import Data
from odstkit.training.streams import Batch, Stream


class Background(Method):
    """The base model without a lesson, and a student with one."""

    background = distributable = one_pass = True

    def __init__(self, model: Model, data: Data, recipe: Recipe, lesson: Lesson | None = None) -> None:
        super().__init__(model, data, recipe)
        self.lesson, self.excluded = lesson, data.excluded
        self.streams = {"labelled": Stream("labelled"), "rest": Stream("pool")}
        self.weights = {"labelled": 1.0, "rest": recipe.pool_weight}
        if lesson is not None:
            share = recipe.selected_share * (len(np.setdiff1d(lesson.chosen, data.withheld)) > 0)
            self.epoch_size += len(lesson.chosen)
            self.streams = {
                "labelled": Stream("labelled", ratio=1 - share),
                "selected": Stream("pool", ratio=share, rows=lesson.chosen),
                "rest": Stream("pool"),
                "negatives": NEGATIVES,
            }
            self.weights |= {"labelled": 1 - share, "selected": share, "negatives": negatives_weight(data)}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        terms = {}
        for (name, part), logits in zip(
            batch.items(), model.together(*(p.strong for p in batch.values())), strict=True
        ):
            if name == "negatives":  # Any output will do that is not excluded, and the background never is.
                excluded = F.pad(send(self.excluded[part.rows], logits.device), (0, 1))
                allowed = logits.log_softmax(dim=1).masked_fill(excluded, -torch.inf).logsumexp(dim=1)
                terms[name] = -self.weights[name] * allowed.mean()
                continue
            wanted = part.labels if name == "labelled" else torch.full_like(part.labels, self.classes)
            if name == "selected" and self.lesson is not None:
                wanted = send(
                    self.lesson.targets.scores.logits[part.rows, : self.classes].argmax(axis=1), logits.device
                )
            terms[name] = self.weights[name] * F.cross_entropy(logits, wanted)
        return terms
