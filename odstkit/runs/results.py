"""A round's figures, and the tables at the top of a run folder."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from odstkit import metrics
from odstkit.data.task import OOD_TEST, Copy
from odstkit.files import read_json, write_csv
from odstkit.runs import robustness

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
        "validation_accuracy": math.nan if run.recipe.learn_validation else classifier("validation")[0],
        **dict(zip(("test_accuracy", "ece"), classifier("test"), strict=True)),
        "temperature": run.calibrate(round).temperature,
        **{kind: mean(kind) for kind in ("fpr95", "auroc")},
        **each,
        "selected": len(selection) if run.rule.selects else math.nan,
        **metrics.selection_quality(selection.index, selection.label, task.truth if run.rule.selects else None),
        "relevance_auroc": _relevance_auroc(run),
        "estimated_relevant": estimate.relevant,
        "estimated_purity": estimate.purity,
        "purity_low": estimate.purity_low,
        "purity_high": estimate.purity_high,
        "too_weak": int(estimate.too_weak),
        "rule": run.rule.name,
        "ood_labels": len(said.ood),
        "reviewed": len(said.seen),
        "steps": trained["step"],
        "images_seen": trained["images"],
    }
    return {name: None if value != value else value for name, value in row.items()}


def _relevance_auroc(run: Run) -> float:
    """How well a compared method's own score ranks relevant pool images above outliers, with no cut."""
    view, truth = run.relevance(), run.task.truth
    if view is None or truth is None or not (np.any(truth >= 0) and np.any(truth == metrics.OUTLIER)):
        return math.nan
    return metrics.auroc(*(torch.from_numpy(view.score[side]) for side in (truth >= 0, truth == metrics.OUTLIER)))


def cost(run: Run) -> dict[str, float]:
    """What all of a run's models took: optimiser steps, images seen, and seconds of training and scoring the pool.

    A shared base model counts in every run that uses it. Heads that serve only the report's estimate do not count.
    """

    def read(name: str) -> list[Any]:
        paths = run.path.glob(f"round-*/**/{name}")
        return [
            read_json(path)
            for path in paths
            if run.rule.cross_fitted or not path.parent.name.startswith(("fold-", "cross-"))
        ]

    logs = [(log["warmup_steps"], log["rows"][-1]) for log in read("training.json")]
    return {
        "total_steps": sum(warmup + last["step"] for warmup, last in logs),
        "total_images": sum(last["images"] for _, last in logs),
        "seconds": sum(entry["seconds"] for entry in [*(last for _, last in logs), *read("pool.json")]),
    }


def write_tables(run: Run) -> None:
    table = run.metrics
    cells = table.astype(object).where(table.notna(), None)
    write_csv(run.path / "metrics.csv", list(table.columns), cells.itertuples(index=False))
    selection = run.select(run.best)
    names = (run.classes[label] for label in selection.label)
    rows = zip(run.task.pool.ids_at(selection.index), names, selection.confidence.tolist(), strict=True)
    write_csv(run.path / "selection.csv", ["id", "label", "confidence"], rows)
    corrupted = [
        (round, name, severity, accuracy)
        for round in table["round"].tolist()
        for name, found in robustness.saved(run, round).items()
        for severity, accuracy in enumerate(found, 1)
    ]
    if corrupted:
        write_csv(run.path / "corruptions.csv", ["round", "corruption", "severity", "accuracy"], corrupted)
    if run.task.left_out:
        write_csv(run.path / "copies.csv", Copy._fields, run.task.left_out)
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
    if row["purity_low"] is not None:
        parts[-1] += f" ({row['purity_low']:.0%} to {row['purity_high']:.0%})"
    selects = "" if row["selected"] is None else f"selects {row['selected']:,}; "
    return f"Round {row['round']}: {selects}" + ", ".join(parts)
