"""The steps of self-training that are pure functions on saved scores. Every score is a log-odds: higher is surer."""

from odstkit.stages.acceptance import Acceptance
from odstkit.stages.calibration import Calibration, calibrate, uncalibrated
from odstkit.stages.diagnostics import PurityFit, checked_fit
from odstkit.stages.estimate import Estimate
from odstkit.stages.evidence import HeldOut, Judged
from odstkit.stages.purity import Curves
from odstkit.stages.scores import NOTHING, PoolScores, Scores
from odstkit.stages.selection import Ranking, Selection, cut_for_counts, quota, select, select_rows
from odstkit.stages.targets import Targets, balance
from odstkit.stages.thresholds import in_thresholds, ood_labels_needed, ood_thresholds
