"""The steps of self-training that are pure functions on saved scores. Every score is a log-odds: higher is surer."""

from odstkit.stages.calibration import Calibration, calibrate
from odstkit.stages.scores import Scores
from odstkit.stages.selection import Ranking, Selection, quota, select
from odstkit.stages.targets import Targets, balance
from odstkit.stages.thresholds import in_thresholds, ood_labels_needed, ood_thresholds

__all__ = [
    "Calibration",
    "Ranking",
    "Scores",
    "Selection",
    "Targets",
    "balance",
    "calibrate",
    "in_thresholds",
    "ood_labels_needed",
    "ood_thresholds",
    "quota",
    "select",
]
