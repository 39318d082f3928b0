"""The names that release 0.1 kept here. They live in `odstkit.labels`."""

from odstkit.labels import LabelStore
from odstkit.labels.answers import ANSWERS, DRAWS, Label

__all__ = ["ANSWERS", "DRAWS", "Label", "LabelStore"]
