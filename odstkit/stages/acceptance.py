"""Which new images a round's models accept."""

from dataclasses import dataclass, field

import numpy as np

from odstkit.stages.purity import NO_CURVE, confidence_at


@dataclass(frozen=True, eq=False)
class Acceptance:
    cut: np.ndarray
    """For each class, the score from which an image is accepted. Infinity accepts none."""
    by_folds: bool = False
    """Whether that score is the mean of the fold models', and not the round's own model's."""
    curve: np.ndarray = field(default_factory=lambda: NO_CURVE)
    """The chance that an image is right, by that score."""

    @property
    def confidence(self) -> np.ndarray:
        """The cut as a confidence, which is 1 where nothing is accepted."""
        return confidence_at(self.curve, self.cut)
