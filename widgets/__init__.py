"""JupyterLab widgets: views on what a run saved, and the places where a person labels."""

from .auditor import Auditor
from .curator import Curator
from .explorer import ThresholdExplorer
from .galleries import ComparisonGallery, SelectionGallery
from .labeller import OodLabeller
from .monitor import TrainingMonitor
from .review import Review

__all__ = [
    "Auditor",
    "ComparisonGallery",
    "Curator",
    "OodLabeller",
    "Review",
    "SelectionGallery",
    "ThresholdExplorer",
    "TrainingMonitor",
]
