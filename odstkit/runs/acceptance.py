"""Turn the outputs of a round's models into a class, a confidence, and whether the image is accepted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from odstkit.errors import some
from odstkit.metrics import log_odds_of, threshold95
from odstkit.models.standalone import ROUNDING, interpolate
from odstkit.progress import say
from odstkit.result import Accept
from odstkit.runs.run import Run
from odstkit.stages import Acceptance

LEAST_PROBABILITY = 1e-6
"""The floor of the predicted class's probability, which keeps it the likeliest class."""


def acceptance_of(run: Run, round: int, accept: Accept) -> Acceptance:
    """The thresholds for new images: the round's own, or lower ones for "recall". Warns if a class accepts nothing."""
    found = run.acceptance(round)
    if accept == "recall":
        scores = run.held_out(round, alone=True).known if found.by_folds else run.model_scores(round, "validation")
        cut = threshold95(torch.from_numpy(replace(scores, passed=None).top()[1]))
        return replace(found, cut=np.full(len(run.classes), cut))
    empty = [name for name, cut in zip(run.classes, found.cut, strict=True) if cut == np.inf]
    if empty:
        which = "any class" if len(empty) == len(run.classes) else f"the class {some(empty)}"
        why = "no score is known to be safe. The run's report says why, and what would help"
        if not run.rule.selects:
            why = f"{run.method} makes no selection, and so has no threshold"
        say(f"No image is accepted for {which}, because {why}. `--accept recall` accepts many, outliers too.")
    return found


class Decision(NamedTuple):
    label: Tensor
    score: Tensor
    probabilities: Tensor
    """(N, K). With a purity curve they allow for outliers, and so sum to less than 1."""
    accepted: Tensor


class Decide(nn.Module):
    """Makes a `Decision`. The main model gives the class, and under the purity rule the fold models give the score."""

    knots: Tensor
    levels: Tensor

    def __init__(self, acceptance: Acceptance, temperature: float, own_score: bool) -> None:
        """With `own_score`, the last column of every model's outputs is a user's OOD score."""
        super().__init__()
        self.classes, self.temperature, self.own_score = len(acceptance.cut), temperature, own_score
        self.cut = nn.Buffer(torch.tensor(acceptance.cut - ROUNDING))
        self.knots, self.levels = (nn.Buffer(torch.tensor(row, dtype=torch.float32)) for row in acceptance.curve)

    def forward(self, own: Tensor, folds: list[Tensor]) -> Decision:
        logits = (own[:, :-1] if self.own_score else own) / self.temperature
        label = logits[:, : self.classes].argmax(dim=1)
        probabilities = logits.softmax(dim=1)[:, : self.classes]
        if self.own_score:
            scores = [outputs[:, -1].double() for outputs in folds or [own]]
        else:
            scores = [log_odds_of(outputs, label) for outputs in folds or [logits]]
        score = torch.stack(scores).mean(dim=0)
        if len(self.knots):
            chance = interpolate(score.float(), self.knots, self.levels).clamp(min=LEAST_PROBABILITY)
            probabilities = _with_top(logits[:, : self.classes].softmax(dim=1), label[:, None], chance[:, None])
        return Decision(label, score, probabilities, score >= self.cut[label])


def _with_top(probabilities: Tensor, label: Tensor, chance: Tensor) -> Tensor:
    """Set the predicted class's probability to `chance`. Scale the others to stay below it, and the sum below 1."""
    top = probabilities.gather(1, label)
    scale = torch.minimum(chance / top, (1 - chance) / (1 - top).clamp(min=LEAST_PROBABILITY))
    return (probabilities * scale).scatter(1, label, chance)
