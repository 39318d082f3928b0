"""A list of phases, laid out over the steps of one model's training."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from odstkit.recipe import Phase

WARM_SHARE = 0.2
"""The share of a one-cycle phase in which the learning rate rises."""


class Schedule:
    def __init__(self, phases: Sequence[Phase], steps: int | None, steps_an_epoch: float) -> None:
        """With `steps`, the phases keep their proportions and take that many in all."""
        epochs = list(accumulate(phase.epochs for phase in phases))
        self.phases = phases
        self.steps = steps or max(1, round(epochs[-1] * steps_an_epoch))
        self.ends = [round(self.steps * end / epochs[-1]) for end in epochs]

    def at(self, step: int) -> tuple[Phase, float]:
        """The phase of a step, counted from 1, and the factor on the learning rate there."""
        if step <= 0:  # A method's warm-up comes before the schedule, at the full rate.
            return self.phases[0], self.phases[0].scale
        number = bisect_left(self.ends, step)
        phase, start = self.phases[number], self.ends[number - 1] if number else 0
        done = (step - 1 - start) / (self.ends[number] - start)
        if phase.shape == "constant":
            return phase, phase.scale
        if phase.shape == "short-cosine":  # FixMatch's schedule.
            return phase, phase.scale * math.cos(7 * math.pi * done / 16)
        if phase.shape == "inverse":  # CAFA's schedule.
            return phase, phase.scale * (1 + 10 * min(1, done / 0.2)) ** -0.75
        if phase.shape == "one-cycle":
            if done < WARM_SHARE:
                return phase, phase.scale * (0.04 + 0.96 * done / WARM_SHARE)
            done = (done - WARM_SHARE) / (1 - WARM_SHARE)
        return phase, phase.scale * (1 + math.cos(math.pi * done)) / 2
