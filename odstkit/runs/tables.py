"""Tables from a run's saved results."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odstkit.data.corruptions import EXTRA, GENERATED, SCORED, SEVERITIES, source_of
from odstkit.data.task import Copy, Task
from odstkit.runs.folder import RunFolder
from odstkit.stages import Selection
from odstkit.storage.files import read_json, write_csv


class Corrupted(NamedTuple):
    """Where a run keeps its accuracies on official or on generated corruptions, so that the two are never mixed."""

    name: str
    """The name of their folder in each round, and of their CSV file."""
    column: str

    def file(self, folder: RunFolder, round: int, kind: str) -> Path:
        return folder.round(round) / self.name / f"{kind}.json"

    def accuracies(self, folder: RunFolder, round: int) -> dict[str, list[float]]:
        """For each corruption measured so far, the accuracy at the severities 1 to 5."""
        paths = {kind: self.file(folder, round, kind) for kind in (*SCORED, *EXTRA)}
        return {kind: read_json(path) for kind, path in paths.items() if path.exists()}


ON_OFFICIAL = Corrupted("corruptions", "corruption_accuracy")
ON_GENERATED = Corrupted("generated-corruptions", "generated_corruption_accuracy")
CORRUPTED = (ON_OFFICIAL, ON_GENERATED)


def corrupted_for(task: Task) -> Corrupted:
    return ON_GENERATED if source_of(task) == GENERATED else ON_OFFICIAL


def metrics_table(folder: RunFolder, rows: list[dict[str, Any]], best: int) -> pd.DataFrame:
    rows = [{"round": row["round"], "best": int(row["round"] == best)} | row for row in rows]
    for corrupted in CORRUPTED:
        by_round = [corrupted.accuracies(folder, row["round"]) for row in rows]
        if any(by_round):
            for row, found in zip(rows, by_round, strict=True):
                row[corrupted.column] = float(np.mean([found.get(kind, [math.nan] * SEVERITIES) for kind in SCORED]))
    return pd.DataFrame([{name: math.nan if value is None else value for name, value in row.items()} for row in rows])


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
    for corrupted in CORRUPTED:
        measured = [
            (round, kind, severity, accuracy)
            for round in metrics["round"].tolist()
            for kind, found in corrupted.accuracies(folder, round).items()
            for severity, accuracy in enumerate(found, 1)
        ]
        if measured:
            write_csv(folder.path / f"{corrupted.name}.csv", ["round", "corruption", "severity", "accuracy"], measured)
    if task.left_out:
        write_csv(folder.path / "copies.csv", Copy._fields, task.left_out)
    if task.skipped:
        write_csv(folder.path / "skipped.csv", ["path", "reason"], task.skipped)
