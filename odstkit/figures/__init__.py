"""Figures from saved results. Each is a matplotlib figure: it shows in a notebook, and `savefig` writes PNG or PDF."""

from odstkit.figures.galleries import comparison, gallery, samples
from odstkit.figures.methods import accepted_confidences, class_weights, features, relevance_scores
from odstkit.figures.pairs import duplicate_distances, duplicate_pairs
from odstkit.figures.plots import (
    class_bars,
    confidences,
    curves,
    purity,
    reliability,
    temperatures,
    thresholds,
    training,
)
from odstkit.figures.sweeps import sweep
from odstkit.figures.table import latex, markdown, summary

__all__ = [
    "accepted_confidences",
    "class_bars",
    "class_weights",
    "comparison",
    "confidences",
    "curves",
    "duplicate_distances",
    "duplicate_pairs",
    "features",
    "gallery",
    "latex",
    "markdown",
    "purity",
    "relevance_scores",
    "reliability",
    "samples",
    "summary",
    "sweep",
    "temperatures",
    "thresholds",
    "training",
]
