"""What the loop asks of a method. Only `streams` and `loss` must be written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, get_type_hints

import numpy as np
from torch import Tensor, nn

from odstkit.models.model import Model
from odstkit.recipe import Recipe
from odstkit.stages import Scores
from odstkit.training.rows import TrainingSet
from odstkit.training.streams import Batch, Stream


class Relevance(NamedTuple):
    """A method's own judgement of the pool. Each array has an entry for each pool image."""

    score: np.ndarray
    """A higher score means a more relevant image."""
    selected: np.ndarray
    label: np.ndarray | None = None
    """Each image's class. If it is not given, the model's prediction is used."""


class Helpers(Protocol):
    """Trains and scores the helper models of a method with several stages. A run saves each under its name."""

    def train(self, name: str, method: type[Method], recipe: Recipe, data: TrainingSet) -> Model: ...
    def score(self, name: str, model: Model) -> Scores: ...
    def near_test(self, distance: float) -> np.ndarray: ...
    def listed(self, path: str) -> np.ndarray: ...


def declared_settings(subclass: type, base: type) -> dict[str, Any]:
    """The type of each class attribute that has an annotation and a default, and that `base` does not declare."""
    hints, ours = get_type_hints(subclass), get_type_hints(base)
    return {name: hints[name] for name in hints if hasattr(subclass, name) and name not in ours}


class Method(nn.Module):
    """One model's batches and loss. All of its state belongs in its state dict, so that it resumes exactly.

    A subclass's class attributes that have an annotation and a default are its settings.
    """

    streams: Mapping[str, Stream]
    """The batches of each step. They are read at the start, on resuming, and after each `on_round`.

    A stream with nothing to draw is left out.
    """
    round_length: int = 0
    """The steps between calls of `on_round`, or 0 for no calls."""
    warmup_steps: int = 0
    """How many steps, numbered 0 and below, come before the schedule and the weight average start."""
    warmup_round_length: int = 0
    background: bool = False
    """Whether the model gets one more output, for images of no class."""
    distributable: bool = False
    """True if the loss is a mean over images and nothing is remembered about them, so ranks can share a batch."""
    one_pass: bool = False
    """True if `loss` calls the model once, so that the call can be compiled."""
    needs_features: bool = False
    """True if it trains heads on the network's features, so that a module which gives only logits will not do."""
    on_features: Mapping[str, Any] = {}
    """The recipe's defaults for this method on a frozen backbone."""
    rule: str = "the method's own rule"
    """What `relevance` selects by, in words."""

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__()
        vars(self).update(recipe.options)
        self.recipe, self.classes, self.epoch_size = recipe, data.classes, len(data.labelled)
        self.steps = recipe.steps or 0
        """The length of training after any warm-up. The loop fills it in if a schedule's epochs decide it."""

    @classmethod
    def settings(cls) -> dict[str, Any]:
        """The type of each of its settings."""
        return declared_settings(cls, Method)

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        """Raise OdstError, with the reason, for a recipe that the method cannot run with."""

    @classmethod
    def state_bytes(cls, recipe: Recipe, classes: int) -> int:
        """The bytes that the method keeps for each pool image, for the estimate of a run's disk."""
        return 0

    def prepare(self, helpers: Helpers, data: TrainingSet) -> None:
        """Train any helper models, before this model trains."""

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        """The step's loss as named terms of one number each, which the loop sums and logs, or as a single tensor."""
        raise NotImplementedError

    def param_groups(self) -> list[dict[str, Any]]:
        """Further parameters for the loop's optimiser, each group with its own `lr` if it wants one."""
        return []

    def after_step(self, model: Model, step: int) -> None:
        """Runs after each optimiser step."""

    def on_round(self, model: Model, data: TrainingSet, step: int) -> None:
        """Periodic work, such as changing which pool rows a stream draws."""

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance | None:
        """What the trained method takes to be relevant, or None if it uses the whole pool alike.

        `model` is in eval mode, and `pool` holds its uncalibrated scores.
        """
        return None
