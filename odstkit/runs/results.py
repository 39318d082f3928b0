"""A round's figures, and the two tables at the top of a run folder."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from odstkit import metrics
from odstkit.data.task import OOD_TEST
from odstkit.files import read_json, write_csv

if TYPE_CHECKING:
    from odstkit.runs.run import Run


def measure(run: Run, round: int) -> dict[str, Any]:
    """A row of metrics.csv, with None for what cannot be known. The test set and the pool's truth serve only this."""
    task, classes, selection = run.task, len(run.classes), run.select(round)

    def classifier(role: str) -> tuple[float, float]:
        if role not in task.sets or classes == 1:
            return math.nan, math.nan
        logits, labels = run.score(round, role).calibrated()[:, :classes], torch.tensor(task.sets[role].labels)
        return metrics.accuracy(logits, labels), metrics.ece(logits, labels)

    def confidence(role: str) -> torch.Tensor:
        return torch.from_numpy(run.score(round, role).top()[1])

    each = {
        f"{measure.__name__}_{name}": measure(confidence("test"), confidence(OOD_TEST + name))
        if task.test
        else math.nan
        for measure in (metrics.fpr95, metrics.auroc)
        for name in task.ood_tests
    }

    def mean(kind: str) -> float:
        return float(np.mean([each[f"{kind}_{name}"] for name in task.ood_tests] or math.nan))

    estimate, said = run.estimate(round), run.feedback(round)
    trained = read_json(run.folder.round(round) / "training.json")["rows"][-1]
    row = {
        "round": round,
        "validation_accuracy": classifier("validation")[0],
        **dict(zip(("test_accuracy", "ece"), classifier("test"), strict=True)),
        "temperature": run.calibrate(round).temperature,
        **{kind: mean(kind) for kind in ("fpr95", "auroc")},
        **each,
        "selected": len(selection),
        **metrics.selection_quality(selection.index, selection.label, task.truth),
        "estimated_relevant": estimate.relevant,
        "estimated_purity": estimate.purity,
        "rule": "purity" if run.recipe.purity else "quota",
        "ood_labels": len(said.ood),
        "reviewed": len(said.seen),
        "steps": trained["step"],
        "images_seen": trained["images"],
    }
    return {name: None if value != value else value for name, value in row.items()}


def write_tables(run: Run) -> None:
    table = run.metrics
    cells = table.astype(object).where(table.notna(), None)
    write_csv(run.path / "metrics.csv", list(table.columns), cells.itertuples(index=False))
    selection = run.select(run.best)
    names = (run.classes[label] for label in selection.label)
    rows = zip(run.task.pool.ids_at(selection.index), names, selection.confidence.tolist(), strict=True)
    write_csv(run.path / "selection.csv", ["id", "label", "confidence"], rows)
    if run.task.skipped:
        write_csv(run.path / "skipped.csv", ["path", "reason"], run.task.skipped)


def summary(row: dict[str, Any]) -> str:
    shares = {
        "validation accuracy": row["validation_accuracy"],
        "test accuracy": row["test_accuracy"],
        "FPR95": row["fpr95"],
        "precision": row["precision"],
        "recall": row["recall"],
        "estimated purity": row["estimated_purity"],
    }
    parts = [f"{name} {share:.1%}" for name, share in shares.items() if share is not None]
    return f"Round {row['round']}: selects {row['selected']:,}; " + ", ".join(parts)
