"""Figures from saved results. Each is a matplotlib figure: it shows in a notebook, and `savefig` writes PNG or PDF."""

from odstkit.figures.galleries import comparison, gallery, samples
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

__all__ = [
    "class_bars",
    "comparison",
    "confidences",
    "curves",
    "gallery",
    "purity",
    "reliability",
    "samples",
    "temperatures",
    "thresholds",
    "training",
]
