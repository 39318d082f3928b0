"""JupyterLab widgets: views on what a run saved, and the places where a person labels."""

from .explorer import ThresholdExplorer
from .galleries import ComparisonGallery, SelectionGallery
from .labeller import OodLabeller
from .monitor import TrainingMonitor
from .review import Auditor, Review

__all__ = [
    "Auditor",
    "ComparisonGallery",
    "OodLabeller",
    "Review",
    "SelectionGallery",
    "ThresholdExplorer",
    "TrainingMonitor",
]
