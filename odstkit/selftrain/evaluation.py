"""A round's measures. The test set and the pool's truth are used only here, and choose nothing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from odstkit import metrics
from odstkit.data import corruptions
from odstkit.data.task import OOD_TEST, Task
from odstkit.labels import Feedback
from odstkit.methods.open_set import OpenSet
from odstkit.stages import Scores, Selection
from odstkit.training import Inputs, Method, Model, Recipe, Relevance, logits_of


def metrics_row(round: int, *parts: dict[str, Any]) -> dict[str, Any]:
    """A row of metrics.csv, with None for what cannot be known."""
    row = {name: value for part in parts for name, value in part.items()}
    return {"round": round} | {name: None if value != value else value for name, value in row.items()}  # NaN != NaN.


def classifier_measures(task: Task, score: Callable[[str], Scores], recipe: Recipe) -> dict[str, float]:
    """Accuracy, calibration and OOD detection, or NaN where unknown. `score` gives a set's calibrated scores."""

    def on(role: str, measure: Callable[[torch.Tensor, torch.Tensor], float]) -> float:
        if role not in task.sets or len(task.classes) == 1:
            return math.nan
        return measure(score(role).calibrated()[:, : len(task.classes)], torch.tensor(task.sets[role].labels))

    def detection(name: str, measure: Callable[[torch.Tensor, torch.Tensor], float]) -> float:
        roles = ("test", OOD_TEST + name)
        return measure(*(torch.from_numpy(score(role).top()[1]) for role in roles)) if task.test else math.nan

    unseen = task.held_out and not recipe.learn_validation
    kinds = {"fpr95": metrics.fpr95, "auroc": metrics.auroc}
    each = {f"{kind}_{name}": detection(name, kinds[kind]) for kind in kinds for name in task.ood_tests}
    return {
        "validation_accuracy": on("validation", metrics.accuracy) if unseen else math.nan,
        "test_accuracy": on("test", metrics.accuracy),
        "ece": on("test", metrics.ece),
        "temperature": score("validation").temperature,
        **{kind: float(np.mean([each[f"{kind}_{name}"] for name in task.ood_tests] or math.nan)) for kind in kinds},
        **each,
    }


def detector_measures(method: Method, model: Model, inputs: Inputs) -> dict[str, float]:
    """FPR95 and AUROC by the method's own detector, in place of its classifier's confidence."""
    task = inputs.task
    if not (isinstance(method, OpenSet) and task.test and task.ood_tests):
        return {}
    roles = ["test", *(OOD_TEST + name for name in task.ood_tests)]
    inliers, *outliers = (torch.from_numpy(method.inlier_scores(model, inputs.rows_of(role))) for role in roles)
    kinds = {"detector_fpr95": metrics.fpr95, "detector_auroc": metrics.auroc}
    return {name: float(np.mean([measure(inliers, each) for each in outliers])) for name, measure in kinds.items()}


def selection_measures(
    selection: Selection | None, view: Relevance | None, truth: np.ndarray | None
) -> dict[str, float]:
    """The selection's size and quality, and how well a compared method's own score ranks the relevant images."""
    found = dict.fromkeys(("selected", "precision", "recall", "relevant_share", "relevance_auroc"), math.nan)
    if selection is not None:
        found |= {"selected": len(selection)} | metrics.selection_quality(selection.index, selection.label, truth)
    if view and truth is not None:
        relevant, outliers = view.score[truth >= 0], view.score[truth == metrics.OUTLIER]
        if len(relevant) and len(outliers):
            found["relevance_auroc"] = metrics.auroc(torch.from_numpy(relevant), torch.from_numpy(outliers))
    return found


def provenance(rule: str, answers: Feedback, log: dict[str, Any]) -> dict[str, Any]:
    """The columns that say what went into a round: its rule, its answers, and its training from `log`."""
    trained = {"steps": log["rows"][-1]["step"], "images_seen": log["rows"][-1]["images"]}
    return {"rule": rule, "ood_labels": len(answers.ood), "reviewed": len(answers.seen)} | trained


def corrupted_accuracies(model: Model, inputs: Inputs, kind: str) -> list[float]:
    """The model's accuracy on one corruption's test images, at the severities 1 to 5."""
    images, severities = corruptions.read(inputs.task, kind)
    logits = logits_of(model, inputs.rows(images, f"{kind} images"))[:, : len(inputs.task.classes)]
    labels = torch.tensor(images.labels)
    masks = (torch.from_numpy(severities == severity + 1) for severity in range(corruptions.SEVERITIES))
    return [metrics.accuracy(logits[mask], labels[mask]) for mask in masks]


def summary(row: dict[str, Any]) -> str:
    """One line about a row of metrics.csv."""
    names = ("validation_accuracy", "test_accuracy", "fpr95", "precision", "recall")
    parts = [
        f"{name.replace('_', ' ').replace('fpr', 'FPR')} {row[name]:.1%}" for name in names if row[name] is not None
    ]
    selects = "" if row["selected"] is None else f"selects {row['selected']:,}"
    return f"Round {row['round']}: " + ("; ".join(filter(None, [selects, ", ".join(parts)])) or "done")


def by_truth(row: dict[str, Any]) -> str:
    """A sentence on how good a round's selection really is, or nothing if the pool's truth cannot tell."""
    if row["precision"] is None or row["recall"] is None:
        return ""
    return (
        f"By the dataset's truth, which the run never saw, {row['precision']:.1%} of the selection is right, and it "
        f"holds {row['recall']:.1%} of the pool's relevant images."
    )
