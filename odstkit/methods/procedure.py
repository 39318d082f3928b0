"""A procedure says how a whole run goes: which models it trains, and how it selects. Each part can be overridden."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.methods.open_set import OpenSet
from odstkit.methods.purity import PurityRule
from odstkit.methods.rules import Candidates, OwnRule, QuotaRule
from odstkit.stages import Selection
from odstkit.stages.targets import soft_targets
from odstkit.training import Model, Recipe
from odstkit.training.augment import augment
from odstkit.training.method import Method, declared_settings

PARTS = ("select", "ood_score", "targets", "student_loss", "augment", "network")


class Outline(NamedTuple):
    """What run.json records of a procedure, so that its run can be read without a user's code."""

    self_training: bool = False
    student: bool = False
    ood_threshold: bool = False
    sees_outliers: bool = True
    replaced: Sequence[str] = ()
    """The parts that a user's subclass overrides."""
    detects: bool = False
    """Whether the procedure's method trains a detector of outliers."""


class Procedure:
    """Trains one model with the method `base`. A subclass's annotated class attributes are its settings."""

    base: type[Method]
    student: type[Method] | None = None
    """The method of each later round's model, or None for a procedure without rounds."""
    with_background: type[Method] | None = None
    """The method that takes the place of both `base` and `student` if there is a single class."""
    ood_threshold: bool = False
    """Whether it is a + method, which also sets a threshold on known outliers."""
    sees_outliers: bool = True
    """Whether its models learn that most of the pool is of no class."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        for name in declared_settings(type(self), Procedure).keys() & recipe.options.keys():
            setattr(self, name, recipe.options[name])

    @classmethod
    def settings(cls) -> dict[str, tuple[Any, Any]]:
        """The type and the default of each setting of its base method, and of its own."""
        owners = ((cls.base, cls.base.settings()), (cls, declared_settings(cls, Procedure)))
        return {name: (hint, getattr(owner, name)) for owner, hints in owners for name, hint in hints.items()}

    @classmethod
    def outline(cls) -> Outline:
        replaced = [part for part in PARTS if getattr(cls, part) is not getattr(Procedure, part)]
        facts = issubclass(cls, SelfTraining), cls.student is not None, cls.ood_threshold, cls.sees_outliers
        return Outline(*facts, replaced, issubclass(cls.base, OpenSet))

    def with_heads(self, model: Model) -> Model:
        """Add to a new model any further heads that the method trains."""
        if issubclass(self.base, OpenSet):
            self.base.add_heads(model, self.recipe)
        return model

    def select(self, candidates: Candidates) -> Selection | np.ndarray:
        """Step C. Gives a Selection, pool rows, or a mask of the pool. People's answers are applied afterwards."""
        rule = standard_rule(self.recipe) if isinstance(self, SelfTraining) else OwnRule(self.recipe)
        return rule.select(candidates)

    def ood_score(self, logits: Tensor, features: Tensor) -> Tensor:
        """One number an image, higher for a relevant one. Unless it is overridden, calibrated log-odds are used."""
        raise NotImplementedError

    def targets(self, probabilities: np.ndarray, selected: np.ndarray) -> np.ndarray:
        """Step D, for a batch of pool images: from the teacher's probabilities (N, K) to the student's targets."""
        return soft_targets(probabilities, selected, self.recipe.teacher_weight)

    def student_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of one part of a student's batch. Both arguments are (N, K)."""
        return F.cross_entropy(logits, targets)

    def augment(self, images: Tensor, view: str, random: np.random.Generator) -> Tensor:
        """One view of uint8 images (N, H, W, 3), or of a frozen backbone's features (N, width), on their device."""
        return augment(images, view, self.recipe.augment, random)

    def network(self, shape: tuple[int, ...], outputs: int) -> nn.Module | None:
        """A new module from normalised inputs (N, *shape) to logits or to features. None takes the recipe's model."""
        return None


class SelfTraining(Procedure):
    """The base of the ODST paper's six procedures, which share base models and select by quota or by purity."""


def standard_rule(recipe: Recipe) -> QuotaRule:
    return PurityRule(recipe) if recipe.purity else QuotaRule(recipe)
