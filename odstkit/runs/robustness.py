"""Each round's accuracy on corrupted test images. It is a stage of its own, so the files may arrive after the run."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from odstkit.data import corruptions
from odstkit.files import read_json, write_json
from odstkit.metrics import accuracy
from odstkit.progress import progress
from odstkit.training.scoring import logits_of

if TYPE_CHECKING:
    from odstkit.runs.run import Run


def _folder(run: Run, round: int) -> Path:
    return run.folder.round(round) / "corruptions"


def saved(run: Run, round: int) -> dict[str, list[float]]:
    """For each corruption measured so far, the accuracy at the severities 1 to 5."""
    paths = {name: _folder(run, round) / f"{name}.json" for name in (*corruptions.SCORED, *corruptions.EXTRA)}
    return {name: read_json(path) for name, path in paths.items() if path.exists()}


def mean_accuracy(found: dict[str, list[float]]) -> float:
    """Over the 15 scored corruptions and their severities. Unknown unless all of them are there."""
    return float(np.mean([found.get(name, [math.nan] * corruptions.SEVERITIES) for name in corruptions.SCORED]))


def missing(run: Run, round: int) -> dict[str, Path]:
    done = saved(run, round)
    return {name: path for name, path in corruptions.files_of(run.task).items() if name not in done}


def measure(run: Run, round: int) -> None:
    if not (todo := missing(run, round)):
        return
    model = run.train(round)
    with run.folder.locked(), progress("Scoring corrupted images", len(todo), "corruptions") as bar:
        for name, path in todo.items():
            found = []
            for images in corruptions.read_severities(run.task, path):
                logits = logits_of(model, run.fitter.inputs.rows(images, f"{name} images"))
                found.append(accuracy(logits[:, : len(run.classes)], torch.tensor(images.labels)))
            write_json(_folder(run, round) / f"{name}.json", found)
            bar.update()
