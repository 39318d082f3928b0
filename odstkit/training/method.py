"""What the loop asks of a method. Only `streams` and `loss` must be written."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.training.rows import Data
from odstkit.training.streams import Batch, Stream


class Method(nn.Module):
    """A method keeps all of its state in its state dict, so that the loop's checkpoint resumes it exactly."""

    streams: Mapping[str, Stream]
    """Read at the start, on resuming, and after each `on_round`. A stream with nothing to draw is left out."""
    round_length: int = 0
    """Steps between calls of `on_round`; 0 for none."""
    warmup_steps: int = 0
    """Steps numbered 0 and below, before the schedule and the weight average start."""
    background: bool = False
    """Whether the model gets one more output, for images of no class."""

    def __init__(self, model: Model, data: Data, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.classes, self.epoch_size = recipe, data.classes, len(data.labelled)
        self.steps = 0
        """The length of training, which the loop fills in before the first step."""

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        """Named terms, which the loop sums and logs."""
        raise NotImplementedError

    def param_groups(self) -> list[dict[str, Any]]:
        """Further parameters for the loop's optimiser, each group with its own `lr` if it wants one."""
        return []

    def after_step(self, model: Model, step: int) -> None:
        """Runs after each optimiser step."""

    def on_round(self, model: Model, data: Data, step: int) -> None:
        """Periodic work, such as changing which pool rows a stream draws."""
