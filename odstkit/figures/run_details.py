"""The sections of a report that only a run has: its rounds, thresholds, calibration, data and settings."""

import numpy as np
from scipy.special import expit

from odstkit.data.corruptions import EXTRA
from odstkit.figures import plots
from odstkit.figures.methods import accepted_confidences, relevance_scores
from odstkit.figures.pages import ABOUT_GENERATED, cell, fill, shown_columns
from odstkit.figures.table import summary
from odstkit.runs import RunResult
from odstkit.runs.run import Run
from odstkit.runs.tables import ON_GENERATED, ON_OFFICIAL
from odstkit.storage.files import digest
from odstkit.version import __version__

END = "<!--/details-->"


def run_details(result: RunResult, for_owner: bool) -> str:
    """The sections as HTML, reused from the last report if unchanged. They name paths, so an export gets none."""
    if not for_owner:
        return ""
    run, path = result.run, result.path / "report.html"
    kept = {"official": ON_OFFICIAL, "generated": ON_GENERATED}
    corrupted = {source: each.accuracies(run.folder, run.best) for source, each in kept.items()}
    start = f"<!--details {digest(run.info, run.metrics.to_csv(), corrupted, __version__)}-->"
    page = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    saved, is_whole, _ = page.partition(start)[2].partition(END)
    return start + (saved if is_whole else _drawn(run, corrupted)) + END


def _drawn(run: Run, corrupted: dict[str, dict[str, list[float]]]) -> str:
    rounds = summary(run, [*shown_columns(list(run.metrics))[1:], "temperature"]).reset_index()
    curves = ("validation_accuracy", *(("test_accuracy", "fpr95") if run.task.test else ("selected",)))
    is_compared = run.rule.selects and not run.outline.self_training
    return fill(
        "run_details.html",
        run=run,
        scored=run.select(run.best).curve.size > 0,
        rounds=(list(rounds), rounds.to_numpy().tolist()),
        stops=None if run.rule.name == "own" else _stops_table(run, run.best),
        corrupted={source: [_corruption_row(*row) for row in found.items()] for source, found in corrupted.items()},
        about_generated=ABOUT_GENERATED,
        plots={
            "curves": plots.curves(run, curves) if run.rounds else plots.training(run),
            "bars": plots.class_bars(run) if run.rule.selects else None,
            "view": [relevance_scores(run), accepted_confidences(run)] if is_compared else [],
            "reliability": plots.reliability(run) if len(run.classes) > 1 else None,
        },
        sets=_sources(run),
        skipped=run.task.skipped,
        settings=[*run.info["recipe"].items(), *run.info["versions"].items()],
    )


def _corruption_row(name: str, accuracies: list[float]) -> list[str]:
    title = f"{name} (not in the mean)" if name in EXTRA else name
    return [title, *(cell("accuracy", each) for each in [*accuracies, sum(accuracies) / len(accuracies)])]


def _stops_table(run: Run, round: int) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the table that says what stopped each class's selection."""
    selection = run.select(round)
    confirmed = np.bincount(selection.label[np.isinf(selection.score)], minlength=len(run.classes))

    def level(score: float) -> str:
        if np.isinf(score):
            return "none reaches it" if score > 0 else ""
        return f"score {score:.2f}" if selection.curve.size else f"{expit(score):.4f}"

    threshold = "Purity threshold" if run.recipe.purity else "In-distribution threshold"
    columns = {
        "Class": run.classes,
        "Above the threshold": [f"{count:,}" for count in selection.accepted],
        "Quota": [f"{selection.quota:,}" if selection.quota else ""] * len(run.classes),
        "Confirmed by answers": [f"{count:,}" if confirmed.any() else "" for count in confirmed],
        "Selected in all": [f"{count:,}" for count in selection.counts],
        threshold: list(map(level, selection.in_threshold)),
        "OOD threshold": list(map(level, selection.ood_threshold)),
        "Stopped by": selection.stopped_by.tolist(),
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _sources(run: Run) -> list[tuple[str, str, str]]:
    """Each set, with its size and where it was read from."""
    origin = run.task.origin or {}
    paths = origin.get("sources", {})
    otherwise = f"the manifest {run.task.name}" if "manifest" in origin else "a program's memory"
    return [
        (role, f"{len(images):,}", paths.get(role.partition(":")[0]) or paths.get("labelled") or otherwise)
        for role, images in run.task.sets.items()
    ]
