"""The purity rule, which is ours and not the paper's: its cut, and the models that rank the pool for it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit import stages
from odstkit.errors import some
from odstkit.methods.negatives import NEGATIVES, negatives_weight
from odstkit.methods.rules import Candidates, QuotaRule, latest_as_accurate
from odstkit.progress import say
from odstkit.stages import Scores, Selection
from odstkit.stages.purity import PurityCurve, longest_as_pure, pool_cut
from odstkit.stages.selection import OOD_THRESHOLD, cut_for_counts
from odstkit.training import Batch, Method, Model, Recipe, Stream, TrainingSet, send

ACCEPTED_SLACK = 0.05
"""How much less pure than the selection, by estimate, the pool images that a round's model accepts may be."""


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
                "negatives": NEGATIVES,
            }
            self.weights |= {"labelled": 1 - share, "selected": share, "negatives": negatives_weight(data)}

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
                wanted = send(self.targets.scores.logits[part.rows].argmax(axis=1), logits.device)
            terms[name] = self.weights[name] * F.cross_entropy(logits, wanted)
        return terms


class PurityRule(QuotaRule):
    """Selects as much as it can, while the share `purity` of that is expected to be right."""

    name = "purity"

    def __str__(self) -> str:
        return f"odstkit's purity rule, target {self.recipe.purity:g}"

    def select(self, found: Candidates) -> Selection:
        """The cut is placed as if nothing were reviewed, so reviews add to the purity and never lower the bar."""
        assert self.recipe.purity is not None
        pool, outside = found.pool, self.ood_threshold(found)
        cut = math.inf if found.curve is None else pool_cut(pool, found.curve, self.recipe.purity)
        selection = stages.select(pool, np.full(pool.classes, cut), outside, quota=len(pool) + 1, barred=found.barred)
        reasons = np.where(selection.stopped_by == OOD_THRESHOLD, OOD_THRESHOLD, "purity target")
        return replace(selection, stopped_by=reasons, quota=0)

    def accepts_from(
        self, selection: Selection, pool: Scores, own: Scores, curve: PurityCurve | None, names: Sequence[str]
    ) -> np.ndarray:
        """The cut is on the fold models' scores. The round's model gets one that as many pool images pass, or fewer
        where it ranks them so much worse that they would be less pure. That judgement is rough, so half always pass.
        """
        if curve is None:
            return np.full(pool.classes, np.inf)
        selected = stages.select(pool, selection.cut, quota=len(pool) + 1)
        accepted = stages.select(own, cut_for_counts(own, selected.counts), quota=len(pool) + 1)
        label, score = pool.top(accepted.index)
        chance, counts = curve.at(score) * (label == accepted.label), selected.counts
        for each in np.flatnonzero(counts):
            wanted = curve.at(selected.score[selected.label == each]).mean() - ACCEPTED_SLACK
            counts[each] = longest_as_pure(chance[accepted.label == each], wanted)
        half = (selected.counts + 1) // 2
        if poor := [name for name, short in zip(names, counts < half, strict=True) if short]:
            say(
                f"Warning: this round's model ranks the pool worse than the selection does for {some(poor)}, so "
                "what `predict` accepts may be less pure. Look it over, or label more images."
            )
        return cut_for_counts(own, np.maximum(counts, half))

    def reported(self, rows: list[dict[str, Any]], validation_images: int) -> int:
        """The last round whose validation accuracy is within two standard errors of the best.

        Rounds are passed over that are too weak, or whose selection has collapsed to a tenth of an earlier one's.
        """
        usable, largest = [], 0
        for row in rows:
            if not row.get("too_weak") and row["selected"] >= largest / 10:
                usable.append(row)
            if row.get("purity_low") is not None:
                largest = max(largest, row["selected"])
        return latest_as_accurate(usable or rows, validation_images)
