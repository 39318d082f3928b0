"""Tables from a run's saved results."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from odstkit.data.corruptions import EXTRA, SCORED, SEVERITIES
from odstkit.data.task import Copy, Task
from odstkit.runs.folder import RunFolder
from odstkit.stages import Selection
from odstkit.storage.files import read_json, write_csv


def metrics_table(folder: RunFolder, rows: list[dict[str, Any]], best: int) -> pd.DataFrame:
    rows = [{"round": row["round"], "best": int(row["round"] == best)} | row for row in rows]
    corrupted = [corrupted_accuracies(folder, row["round"]) for row in rows]
    if any(corrupted):
        for row, found in zip(rows, corrupted, strict=True):
            row["corruption_accuracy"] = float(np.mean([found.get(name, [math.nan] * SEVERITIES) for name in SCORED]))
    return pd.DataFrame([{name: math.nan if value is None else value for name, value in row.items()} for row in rows])


def corrupted_accuracies(folder: RunFolder, round: int) -> dict[str, list[float]]:
    """For each corruption measured so far, the accuracy at the severities 1 to 5."""
    paths = {name: folder.round(round) / "corruptions" / f"{name}.json" for name in (*SCORED, *EXTRA)}
    return {name: read_json(path) for name, path in paths.items() if path.exists()}


def work_done(folder: Path, with_folds: bool) -> dict[str, float]:
    """What all of a run's models took: optimiser steps, images seen, and seconds of training and scoring the pool.

    A shared base model counts in every run that uses it. Fold models that serve only the estimate do not count.
    """

    def read(name: str) -> list[Any]:
        paths = folder.glob(f"round-*/**/{name}")
        return [read_json(path) for path in paths if with_folds or not path.parent.name.startswith(("fold-", "cross-"))]

    logs = [(log["warmup_steps"], log["rows"][-1]) for log in read("training.json")]
    return {
        "total_steps": sum(warmup + last["step"] for warmup, last in logs),
        "total_images": sum(last["images"] for _, last in logs),
        "seconds": sum(entry["seconds"] for entry in [*(last for _, last in logs), *read("pool.json")]),
    }


def finite(values: np.ndarray) -> list[float | None]:
    """The values as a CSV column's cells, with None for each that is not finite."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def write_tables(folder: RunFolder, task: Task, metrics: pd.DataFrame, selection: Selection) -> None:
    """Write the CSV files at the top of the run's folder."""
    cells = metrics.astype(object).where(metrics.notna(), None)
    write_csv(folder.path / "metrics.csv", list(metrics.columns), cells.itertuples(index=False))
    names = (task.classes[label] for label in selection.label)
    rows = zip(task.pool.ids_at(selection.index), names, finite(selection.chance), finite(selection.score), strict=True)
    write_csv(folder.path / "selection.csv", ["id", "label", "confidence", "score"], rows)
    corrupted = [
        (round, name, severity, accuracy)
        for round in metrics["round"].tolist()
        for name, found in corrupted_accuracies(folder, round).items()
        for severity, accuracy in enumerate(found, 1)
    ]
    if corrupted:
        write_csv(folder.path / "corruptions.csv", ["round", "corruption", "severity", "accuracy"], corrupted)
    if task.left_out:
        write_csv(folder.path / "copies.csv", Copy._fields, task.left_out)
    if task.skipped:
        write_csv(folder.path / "skipped.csv", ["path", "reason"], task.skipped)
