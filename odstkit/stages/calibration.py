"""Step A: temperature scaling (Guo et al., 2017)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from odstkit.metrics import accuracy, ece

GRID = torch.linspace(-3, 1, 201, dtype=torch.float64).exp()
"""The temperatures that are tried."""


@dataclass(frozen=True)
class Calibration:
    temperature: float
    ece_before: float
    ece_after: float
    on_edge: bool
    """Whether ECE was lowest at an end of the grid, so that the temperature is a fallback."""


def uncalibrated() -> Calibration:
    """A temperature of 1, for a single class or a task with no held-out images."""
    return Calibration(1.0, 0.0, 0.0, False)


def ece_curve(logits: Tensor, labels: Tensor) -> Tensor:
    """The ECE at each temperature of GRID."""
    return torch.tensor([ece(logits / temperature, labels) for temperature in GRID], dtype=torch.float64)


def calibrate(logits: Tensor, labels: Tensor) -> Calibration:
    """The temperature with the lowest ECE on validation logits (N, K).

    With every image right, ECE falls all the way to T = 0, which would turn soft targets hard. So an optimum on the
    edge gives way to the temperature whose mean confidence is (right + 1) / (N + 2), or to 1 if none is.
    """
    if logits.shape[1] == 1:
        return uncalibrated()
    errors = ece_curve(logits, labels)
    on_edge = bool(errors[[0, -1]].min() <= errors.min() + 1e-9)
    temperature = GRID[errors.argmin()].item()
    if on_edge:
        wanted = (accuracy(logits, labels) * len(labels) + 1) / (len(labels) + 2)
        wider = torch.linspace(-3, 3, 301, dtype=torch.float64).exp()
        gaps = torch.stack([(logits / each).softmax(dim=1).amax(dim=1).mean() - wanted for each in wider])
        temperature = wider[1 + gaps[1:-1].abs().argmin()].item() if gaps[0] > 0 > gaps[-1] else 1.0
    return Calibration(temperature, ece(logits, labels), ece(logits / temperature, labels), on_edge)
