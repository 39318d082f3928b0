"""Which new images a run's model accepts as one of its classes."""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import torch

from odstkit.errors import OdstError, some, unknown
from odstkit.metrics import threshold95
from odstkit.progress import say
from odstkit.runs.run import Run

Accept = Literal["selection", "recall"]
ROUNDING = 1e-4
"""An image's score differs by about this much from one batch to another."""


def thresholds(run: Run, accept: Accept) -> np.ndarray:
    """For each class, the log-odds from which the reported model accepts an image. Infinity accepts none."""
    if accept not in get_args(Accept):
        raise unknown("way to accept", accept, get_args(Accept))
    found = _as_selected(run) if accept == "selection" else None
    if found is None:
        scores = torch.from_numpy(replace(run.score(run.best, "validation"), passed=None).top()[1])
        found = np.full(len(run.classes), threshold95(scores))
    return found - ROUNDING


def _as_selected(run: Run) -> np.ndarray | None:
    lenient = "So `accepted` keeps 95% of the validation images, and may keep many outliers too."
    if not run.rule.selects:
        say(f"{run.method} makes no selection to be as strict as. {lenient}")
        return None
    try:
        found = run.accepts_from(run.best)
    except (OdstError, OSError) as error:  # Only a run of format 1 still needs its pool for this.
        say(f"Warning: the selection's strictness cannot be worked out. {error} {lenient}")
        return None
    if empty := [name for name, threshold in zip(run.classes, found, strict=True) if threshold == np.inf]:
        which = "any class" if len(empty) == len(found) else f"the class {some(empty)}"
        say(
            f"No image is accepted for {which}, because the run selected none. Its report says why, and what would "
            "help. `--accept recall` is far more lenient."
        )
    return found
