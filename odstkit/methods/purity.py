"""The purity rule, which is ours and not the paper's: its cut, and the models that rank the pool for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit import stages
from odstkit.methods.rules import Candidates, QuotaRule
from odstkit.stages import Acceptance, HeldOut, Selection, checked_fit
from odstkit.stages.acceptance import by_purity
from odstkit.stages.selection import OOD_THRESHOLD
from odstkit.training import Batch, Method, Model, Recipe, Stream, TrainingSet, send

MOST_FOR_NEGATIVES = 0.5
"""The largest weight that known negatives gain from counting as labelled images."""


class Background(Method):
    """A base model or a student that is taught the pool as one more class, the background.

    Summing the background into the classes evenly gives back the form of Lemma 3.1, but a separate output ranks the
    pool better, and works for a single class.
    """

    background = distributable = one_pass = True

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.targets, self.excluded = data.targets, data.excluded
        self.streams = {"labelled": Stream("labelled"), "rest": Stream("pool")}
        self.weights = {"labelled": 1.0, "rest": recipe.pool_weight}
        if data.targets is not None:
            share = recipe.selected_share if len(np.setdiff1d(data.selected, data.withheld)) else 0.0
            self.epoch_size += len(data.selected)
            self.streams = {
                "labelled": Stream("labelled", ratio=1 - share),
                "selected": Stream("pool", ratio=share, rows=data.selected),
                "rest": Stream("pool"),
                "negatives": Stream("negatives", ratio=1 / 4),
            }
            # A negative keeps the weight that it had in the pool, and counts as a labelled image on top.
            count = len(data.excluded)
            negatives = recipe.pool_weight * min(1, count / len(data.pool))
            negatives += min(MOST_FOR_NEGATIVES, count / len(data.labelled))
            self.weights |= {"labelled": 1 - share, "selected": share, "negatives": negatives}

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        terms, outputs = {}, model.together(*(part.strong for part in batch.values()))
        for (name, part), logits in zip(batch.items(), outputs, strict=True):
            if name == "negatives":  # Any output will do that is not excluded, and the background never is.
                excluded = F.pad(send(self.excluded[part.rows], logits.device), (0, 1))
                allowed = logits.log_softmax(dim=1).masked_fill(excluded, -torch.inf).logsumexp(dim=1)
                terms[name] = -self.weights[name] * allowed.mean()
                continue
            wanted = part.labels if name == "labelled" else torch.full_like(part.labels, self.classes)
            if name == "selected" and self.targets is not None:
                wanted = send(self.targets.labels(part.rows), logits.device)
            terms[name] = self.weights[name] * F.cross_entropy(logits, wanted)
        return terms


class PurityRule(QuotaRule):
    """Selects as much as it can, while the share `purity` of that is expected to be right."""

    name = "purity"

    def __str__(self) -> str:
        return f"odstkit's purity rule, target {self.recipe.purity:g}"

    def select(self, found: Candidates) -> Selection:
        """Cut where the unanswered images meet the purity by themselves, so confirmed ones never lower the bar."""
        assert self.recipe.purity is not None
        pool, outside = found.pool, self.ood_threshold(found)
        cut = found.curves.cut(self.recipe.purity) if found.curves else math.inf
        selection = stages.select(pool, np.full(pool.classes, cut), outside, quota=len(pool) + 1, barred=found.barred)
        reasons = np.where(selection.stopped_by == OOD_THRESHOLD, OOD_THRESHOLD, "purity target")
        return replace(selection, stopped_by=reasons, quota=0)

    def acceptance(self, selection: Selection, scores: Callable[[bool], HeldOut], names: Sequence[str]) -> Acceptance:
        assert self.recipe.purity is not None
        held = scores(False)
        curves = checked_fit(held, names).curves
        if curves is None:
            return Acceptance(np.full(len(names), np.inf), by_folds=True)
        found = by_purity(curves, held, scores(True), self.recipe.purity)
        return replace(found, cut=np.maximum(found.cut, selection.ood_threshold))

    def reported(self, rows: list[dict[str, Any]], validation_images: int) -> int:
        """The last round that improved on the round which would have been reported before it."""
        return max(row["round"] for row in rows if row["improves"])
