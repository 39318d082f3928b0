"""Static plots of saved results."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.stats import beta

from odstkit import metrics
from odstkit.figures.browse import Runs, as_list, class_number, panel_titles, rounds_of, run_names, score_name
from odstkit.figures.sheets import CELL, Sheet
from odstkit.figures.style import (
    BLUE,
    COLOURS,
    DASHES,
    GREY,
    HATCHED,
    MARKERS,
    ORANGE,
    RED,
    Figure,
    legend_below,
    log_scale,
    panels_of,
    styled,
)
from odstkit.figures.whatif import Outcome, WhatIf
from odstkit.methods.settings import method_title
from odstkit.runs.run import Run, RunLike
from odstkit.stages import checked_fit
from odstkit.stages.calibration import GRID, ece_curve
from odstkit.stages.purity import chance_at, top_of
from odstkit.storage.files import read_json

TITLES = {
    "validation_accuracy": "Validation accuracy",
    "test_accuracy": "Test accuracy",
    "ece": "ECE",
    "fpr95": "FPR95",
    "auroc": "AUROC",
    "detector_fpr95": "Detector's FPR95",
    "detector_auroc": "Detector's AUROC",
    "precision": "Selection precision",
    "recall": "Selection recall",
    "relevant_share": "Relevant share",
    "estimated_purity": "Purity that the rule assumes",
    "relevance_auroc": "Pool AUROC",
    "corruption_accuracy": "Corrupted accuracy",
    "generated_corruption_accuracy": "Accuracy on generated corruptions (not CIFAR-10-C)",
}
"""The titles of the columns of metrics.csv that hold shares, which are shown in percent."""
LINES = {"in-distribution threshold": "#9467bd", "OOD threshold": "#a0522d", "cut": RED}
"""The colour of each vertical line in a class's histogram. Each has its own dashes too."""


def _line_style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % 7], "linestyle": DASHES[number % 4]}


def _run_title(run: Run, round: int) -> str:
    return f"{method_title(run.method)}, round {round}" if run.rounds else method_title(run.method)


@styled
def curves(runs: Runs, columns: tuple[str, ...] = ("validation_accuracy", "test_accuracy", "fpr95")) -> Figure:
    """Plot columns of metrics.csv against the round. A column that is empty in every run is left out."""
    runs = as_list(runs)
    tables = [run.metrics for run in runs]
    known = [name for name in columns if any(table[name].notna().any() for table in tables)] or ["selected"]
    figure, panels = panels_of(len(known), title=f"Round by round on {runs[0].info['task']}")
    for axes, column in zip(panels, known, strict=True):
        scale, unit = (100, " (%)") if column.startswith(tuple(TITLES)) else (1, "")
        for number, (name, table) in enumerate(zip(run_names(runs), tables, strict=True)):
            values = table[column] * scale
            axes.plot(table["round"], values, color=COLOURS[number % 7], marker=MARKERS[number % 7], label=name)
        axes.set(title=TITLES.get(column, column.capitalize()) + unit, xlabel="Round")
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -0.02 * high), min(high, 100 + (100 - low) / 30) if unit else high)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_below(figure, min(4, len(runs)))
    return figure


@styled
def reliability(run: RunLike, round: int | None = None) -> Figure:
    """Accuracy against confidence, before and after calibration: on the test set if there is one."""
    run = Run.of(run)
    role = "test" if run.task.test else "validation"
    round = run.best if round is None else round
    scores, labels = run.score(round, role), torch.tensor(run.task.sets[role].labels)
    figure, panels = panels_of(2, 3.3, 3, f"{_run_title(run, round)}: before and after calibration", sharey=True)
    for axes, temperature in zip(panels, (1, scores.temperature), strict=True):
        logits = torch.tensor(scores.logits[:, : scores.classes]) / temperature
        count, confidence, right = (part.numpy() for part in metrics.reliability(logits, labels))
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
        hits = np.round(right * count)
        low, high = (beta.ppf(level, hits + 0.5, count - hits + 0.5) for level in (0.025, 0.975))
        axes.vlines(confidence, low, high, color=BLUE, alpha=0.25, linewidth=1)
        axes.scatter(confidence, right, 400 * count / count.sum(), color=BLUE, linewidths=0, clip_on=False)
        axes.set(title=f"T = {temperature:.2f}, ECE {metrics.ece(logits, labels):.1%}", xlim=(0, 1.04), ylim=(0, 1.06))
        axes.set_xlabel("Confidence")
    figure.supxlabel("A dot's area is the images in its bin. Its line is the accuracy's 95% interval.", fontsize=8)
    panels[0].set_ylabel(f"Accuracy on the {role} set")
    return figure


@styled
def temperatures(run: RunLike, round: int = 0) -> Figure:
    """The validation ECE at each temperature, from which calibration (step A) chooses."""
    run = Run.of(run)
    scores = run.score(round, "validation")
    errors = ece_curve(torch.tensor(scores.logits[:, : scores.classes]), torch.tensor(run.task.validation.labels))
    figure, [axes] = panels_of(1, 4.6, title=f"{_run_title(run, round)}: the search for a temperature")
    axes.plot(GRID, 100 * errors, color=BLUE)
    how = "chosen" if run.task.held_out else "nothing is held out, so it stays"
    axes.axvline(scores.temperature, color=GREY, linestyle="--", label=f"{how}: T = {scores.temperature:.2f}")
    log_scale(axes, "x")
    axes.set(xlabel="Temperature", ylabel="Validation ECE (%)")
    axes.legend()
    return figure


def _bars(axes: Axes, classes: tuple[str, ...], accepted: np.ndarray, relevant: np.ndarray | None) -> None:
    places, width = np.arange(len(classes)), 0.8 if relevant is None else 0.4
    axes.bar(places - 0.4 + width / 2, accepted, width, color=BLUE, label="all accepted")
    if relevant is not None:
        axes.bar(places + 0.2, relevant, width, label="known to be relevant", **HATCHED)
    axes.set_ylim(0.7, max(10, 1.5 * accepted.max(), axes.get_ylim()[1]))
    log_scale(axes)
    rotation = 90 if sum(map(len, classes)) > 30 else 0
    axes.set_xticks(places, [name[:20] for name in classes], rotation=rotation, fontsize=9 if len(classes) < 30 else 5)


def _accepted_relevant(run: Run, round: int) -> np.ndarray | None:
    """For each class, how many images above its threshold are truly relevant. None if the pool has no truth."""
    truth, selection, classes = run.task.truth, run.select(round), len(run.classes)
    if truth is None:
        return None
    if run.rule.name == "own":
        return np.bincount(selection.label[truth[selection.index] >= 0], minlength=classes)
    blocks = run.score(round).blocks(run.feedback(round).barred_under(run.score(round)))
    found = (label[(score >= selection.threshold[label]) & (truth[rows] >= 0)] for rows, label, score in blocks)
    return np.sum([np.bincount(label, minlength=classes) for label in found], axis=0)


@styled
def class_bars(runs: Runs, round: int | None = None, name: str | int | None = None) -> Figure:
    """Figure 8: for each class, all images above the threshold, and those of them known to be of the task's classes."""
    runs = as_list(runs)
    first = 0 if name is None else class_number(runs[0], name)
    shown = slice(first, None if name is None else first + 1)
    classes = runs[0].classes[shown]
    which = "by class" if name is None else f"class {name}"
    heading = f"Images above the threshold on {runs[0].info['task']}, {which}"
    figure, panels = panels_of(len(runs), max(3.6, min(9, 0.3 * len(classes))), 3, heading, sharey=True)
    rounds = rounds_of(runs, round)
    for axes, run, number, title in zip(panels, runs, rounds, panel_titles(runs, rounds), strict=True):
        relevant = _accepted_relevant(run, number)
        _bars(axes, classes, run.select(number).accepted[shown], None if relevant is None else relevant[shown])
        axes.set_title(title)
    figure.name_after(panel_titles(runs, rounds))
    panels[0].set_ylabel("Images above the threshold")
    legend_below(figure, 2)
    return figure


@styled
def outcome_figure(what_if: WhatIf, outcome: Outcome, label: int, sheet: Sheet | None = None) -> Figure:
    """A class's score histograms beside each class's accepted images (Figure 8), above an optional `sheet`."""
    run = what_if.run
    below = CELL * sheet.size[1] * 1.2 if sheet else 0
    ood = "with" if outcome.use_ood else "without"
    settings = f"alpha {outcome.alpha:g}, quota {outcome.quota:,}, {ood} the OOD threshold"
    figure = Figure(9, 3.4 + below, f"{_run_title(run, what_if.round)}, class {run.classes[label]}: {settings}")
    grid = figure.add_gridspec(2, 2, width_ratios=(3, 2), height_ratios=(2.6, below or 0.001))
    left, right = figure.add_subplot(grid[0, 0]), figure.add_subplot(grid[0, 1])
    if sheet:
        sheet.draw(figure.add_subplot(grid[1, :]))
    edges, counts = what_if.histograms(label)
    pool, *others = counts
    left.stairs(counts[pool], edges, label=pool, fill=True, color="#cccccc")
    for name, colour, dashes in zip(others, COLOURS, DASHES, strict=False):
        left.stairs(counts[name], edges, label=name, linestyle=dashes, color=colour, linewidth=1.4)
    for (name, colour), level, dashes in zip(LINES.items(), what_if.levels(outcome, label), DASHES, strict=False):
        if np.isfinite(level):
            left.axvline(level, color=colour, linestyle=dashes, linewidth=1.6, label=name)
    log_scale(left)
    left.set(xlabel=f"{score_name(run)} for the class {run.classes[label]}", ylabel="Images", ylim=(0.7, None))
    _bars(right, run.classes, outcome.accepted, outcome.accepted_relevant)
    right.set_ylabel("Images above the threshold")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def thresholds(run: RunLike, round: int = 0, name: str | int | None = None) -> Figure:
    """One class's scores on validation images, known outliers and the pool, with both thresholds."""
    run = Run.of(run)
    what_if = WhatIf(run, round)
    outcome = what_if.at(run.recipe.alpha, run.select(round).quota, run.uses_outliers)
    return outcome_figure(what_if, outcome, 0 if name is None else class_number(run, name))


@styled
def confidences(runs: Runs, round: int | None = None) -> Figure:
    """How confident each run's model is on the test set, or the validation set, and on each set of outliers.

    The axis is log-odds, since calibrated confidences crowd at 100%. What passes the vertical line is a set's FPR95.
    """
    runs = as_list(runs)
    figure, panels = panels_of(len(runs), 3.8, 3.1, "Confidence on relevant images and on outliers", sharey=True)
    rounds = rounds_of(runs, round)
    for axes, run, shown, name in zip(panels, runs, rounds, panel_titles(runs, rounds), strict=True):
        roles = ["test" if run.task.test else "validation", *(role for role in run.task.sets if role.startswith("ood"))]
        scores = [run.score(shown, role).top()[1] for role in roles]
        for number, (role, score) in enumerate(zip(roles, scores, strict=True)):
            label = role.replace("ood_", "OOD ").replace(":", ": ")
            shares = np.linspace(0, 1, 201)
            axes.plot(np.quantile(score, shares), 100 * (1 - shares), label=label, **_line_style(number))
        axes.axvline(np.quantile(scores[0], 0.05), color=GREY, linewidth=1, label=f"keeps 95% of {roles[0]}")
        axes.set(title=name, xlabel=score_name(run))
    panels[0].set_ylabel("Share of the set above it (%)")
    legend_below(figure, min(5, 2 * len(runs) + 1))
    return figure


def training_history(run: Run) -> dict[int, list[dict[str, float]]]:
    """The rows that each round's training has logged so far."""
    paths = {round: run.folder.round(round) / "training.json" for round in range(run.rounds + 1)}
    return {round: read_json(path)["rows"] for round, path in paths.items() if path.exists()}


@styled
def training(run: RunLike) -> Figure:
    """Each model's loss and validation accuracy against the step."""
    run = Run.of(run)
    figure, panels = panels_of(2, 3.8, 2.8, f"Training of {method_title(run.method)} on {run.info['task']}")
    first = "base" if run.rounds else method_title(run.method)
    measures = [("loss", "Loss", ""), ("validation_accuracy", "Validation accuracy", ".")]
    for axes, (column, title, marker) in zip(panels, measures, strict=True):
        for round, rows in training_history(run).items():
            points = [(row["step"], row[column]) for row in rows if column in row]
            label = f"student {round}" if round else first
            axes.plot(*zip(*points, strict=True), label=label, marker=marker, **_line_style(round))
        axes.set(title=title, xlabel="Step")
    if panels[0].lines:
        panels[0].legend()
    return figure


@styled
def purity(run: RunLike, round: int | None = None) -> Figure:
    """For studying the rule: the purity that it assumes of the best n pool images, beside the true one if known."""
    run = Run.of(run)
    number = (run.best if round is None else round) if run.rule.cross_fitted else 0
    figure, [axes] = panels_of(1, 4.8, 3, f"{_run_title(run, number)}: the purity that the rule assumes")
    held = run.held_out(number)
    curves = None if run.estimate(number).relevant is None else checked_fit(held, run.classes).curves
    if curves:
        rows, label, score = top_of(held.pool, max(100, int(2 * curves.right)))
        taken = np.arange(1, len(rows) + 1)
        axes.plot(taken, 100 * np.cumsum(chance_at(curves.curve, score)) / taken, color=BLUE, label="assumed")
        if run.task.truth is not None and not np.any(run.task.truth[rows] == metrics.UNKNOWN):
            axes.plot(taken, 100 * np.cumsum(run.task.truth[rows] == label) / taken, "--", color=ORANGE, label="true")
        if run.recipe.purity:
            axes.axhline(100 * run.recipe.purity, color=GREY, linestyle=":", label="target")
        axes.legend()
    figure.supxlabel("This is no measurement: look-alike outliers can make it far too high.", fontsize=8)
    axes.set(xlabel="Pool images taken, most confident first", ylabel="Purity (%)", ylim=(0, 102))
    return figure
