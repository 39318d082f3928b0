"""A run's report.html."""

import re
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.corruptions import EXTRA, dataset_of
from odstkit.deploy.growth import added_summary
from odstkit.figures import plots
from odstkit.figures.browse import exported_images, method_title
from odstkit.figures.galleries import ranked_tiles
from odstkit.figures.methods import accepted_confidences, relevance_scores
from odstkit.figures.pages import cell, fill, render, shown_columns
from odstkit.figures.table import summary
from odstkit.labels.audit import latest_audit
from odstkit.runs.notices import about_first_look, notices
from odstkit.runs.run import Run
from odstkit.runs.tables import corrupted_accuracies, work_done
from odstkit.selftrain.evaluation import by_truth
from odstkit.stages.purity import confidence_at
from odstkit.storage.files import digest, write_text
from odstkit.version import __version__

MOST_TILES = 1500
LAYOUT = 2
"""Raise it when the parts that `update_report` replaces change their place."""


def stops_table(run: Run, round: int) -> tuple[list[str], list[list[str]]]:
    selection = run.select(round)
    confirmed = np.bincount(selection.label[np.isinf(selection.score)], minlength=len(run.classes))

    def level(score: float) -> str:
        if np.isinf(score):
            return "none reaches it" if score > 0 else ""
        return f"{confidence_at(selection.curve, np.array(score)):.4f}"

    columns = {
        "Class": run.classes,
        "Above the threshold": [f"{count:,}" for count in selection.accepted],
        "Quota": [f"{selection.quota:,}" if selection.quota else ""] * len(run.classes),
        "Confirmed by answers": [f"{count:,}" if confirmed.any() else "" for count in confirmed],
        "Selected in all": [f"{count:,}" for count in selection.counts],
        "Purity threshold" if run.recipe.purity else "In-distribution threshold": list(
            map(level, selection.in_threshold)
        ),
        "OOD threshold": list(map(level, selection.ood_threshold)),
        "Stopped by": selection.stopped_by.tolist(),
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _notes(run: Run) -> list[str]:
    feedback, notes = run.feedback(run.best), []
    whose = "simulated answers, taken from the dataset's truth" if feedback.simulated else "saved answers"
    if first_look := about_first_look(run):
        notes.append(first_look)
    if len(feedback.ood):
        notes.append(f"The OOD threshold comes from {len(feedback.ood):,} {whose}.")
    if len(feedback.seen):
        confirmed = len(feedback.confirmed[0])
        notes.append(f"The selection follows {len(feedback.seen):,} {whose}; {confirmed:,} images were confirmed.")
    if (name := dataset_of(run.task)) and not corrupted_accuracies(run.folder, run.best):
        notes.append(
            f"Corruptions were not measured. To add them, run `odstkit download {name}`, and then this run again."
        )
    if run.recipe.learn_validation:
        notes.append("The validation images were trained on, so the temperature and the ECE mean little.")
    if edges := [str(round) for round in run.metrics["round"] if run.calibrate(round).on_edge]:
        notes.append(
            f"In round {', '.join(edges)}, ECE was lowest at the edge of the grid, so the temperature is a fallback."
        )
    return notes


def _after_audit(warning: str) -> str:
    """A warning without its advice to audit."""
    sentences = re.split(r"(?<=\.) ", warning)
    kept = [sentence for sentence in sentences if "audit" not in sentence.lower()]
    return warning if kept == sentences else " ".join([*kept, "Go by the audit above."])


def _sources(run: Run) -> list[tuple[str, str, str]]:
    """Each set, with its size and where it was read from."""
    origin = run.task.origin or {}
    paths, otherwise = (
        origin.get("sources", {}),
        f"the manifest {run.task.name}" if "manifest" in origin else "a program's memory",
    )
    return [
        (role, f"{len(images):,}", paths.get(role.partition(":")[0]) or paths.get("labelled") or otherwise)
        for role, images in run.task.sets.items()
    ]


def _of_photos(run: Run) -> bool:
    return run.task.pool.thumbnails(np.arange(1))[0] is not None


def _following_answers(run: Run) -> dict[str, Any]:
    """The parts of the report that people's answers change."""
    best, audit, curated = run.best, latest_audit(run), run.curated()
    galleries, each = [], max(3, min(20 if _of_photos(run) else 30, MOST_TILES // len(run.classes)))
    for label, name in enumerate(run.classes if run.rule.selects else ()):
        ranked = exported_images(run, best, label)
        page = ranked.page(0, each, "random")
        tiles = zip(run.task.pool.ids_at(page.rows), ranked_tiles(run, page), strict=True)
        galleries.append((name, int(curated.selection.counts[label]), list(tiles)))
    is_current = audit and audit.round == best
    audited = [list(row.values()) for row in audit.records()] if audit else []
    return {
        "curated": curated,
        "notices": notices(run),
        "galleries": galleries,
        "audit": audit and audit.summary_for(best),
        "added": added_summary(run),
        "warnings": [_after_audit(warning) if is_current else warning for warning in run.estimate().warnings],
        "audit_rows": [[*row[:4], *(cell("purity", share) for share in row[4:])] for row in audited],
    }


def _state(run: Run) -> str:
    """A digest of all that the report shows, apart from people's answers."""
    corrupted = corrupted_accuracies(run.folder, run.best)
    return digest(run.info, run.metrics.to_csv(), run.finished, corrupted, __version__, LAYOUT)


def update_report(run: Run) -> Path:
    """Like `write_report`, but if only answers have changed it replaces just their parts, and draws no plot."""
    path = run.path / "report.html"
    page = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if f"<!--rounds {_state(run)}-->" not in page or not page.rstrip().endswith("</html>"):
        return write_report(run)
    values = _following_answers(run)
    for name in ("answers", "galleries"):
        before, start, rest = page.partition(f"<!--{name}-->")
        if start:
            page = before + start + fill(f"{name}.html", **values) + rest[rest.index(f"<!--/{name}-->") :]
    write_text(path, page)
    return path


def write_report(run: Run) -> Path:
    table, best, estimate = run.metrics, run.best, run.estimate()
    own, compared = run.rule.name == "own", not run.outline.self_training
    corrupted = corrupted_accuracies(run.folder, best)
    rounds = summary(run, [*shown_columns(list(table))[1:], "temperature"]).reset_index()
    device, sets = run.info["device"], _sources(run)
    pool = next(source for role, _, source in sets if role == "pool")
    about = run.task.description or f"The pool is from {pool}."
    when = f"Begun on {run.info['began']}" if "began" in run.info else f"Report of {date.today()}"
    curves = (
        "validation_accuracy",
        *(("test_accuracy", "fpr95") if run.task.test else ("selected", "estimated_purity")),
    )
    steps = int(work_done(run.path, False)["total_steps"] if compared else table["steps"].iloc[0])
    whose = " for the base model" if run.rounds else ""
    return render(
        "report.html",
        run.path / "report.html",
        title=f"{method_title(run)} on {run.info['task']}",
        subtitle=f"{about} {when}: {run.recipe.model}, {steps:,} steps{whose}, "
        f"seed {run.seed}, on {device['hardware']} in {device['precision']}.",
        run=run,
        state=_state(run),
        tile=96 if _of_photos(run) else 60,
        selected=len(run.select(best)),
        estimate=estimate,
        calibrated=run.select(best).curve.size > 0,
        notes=_notes(run),
        rounds=(list(rounds), rounds.to_numpy().tolist()),
        truth=by_truth(run.evaluate(best)),
        stops=None if own else stops_table(run, best),
        corrupted=[
            [
                f"{name} (not in the mean)" if name in EXTRA else name,
                *(cell("accuracy", each) for each in [*found, sum(found) / len(found)]),
            ]
            for name, found in corrupted.items()
        ],
        **_following_answers(run),
        plots={
            "curves": plots.curves(run, curves) if run.rounds else plots.training(run),
            "bars": plots.class_bars(run) if run.rule.selects else None,
            "purity": None if estimate.relevant is None else plots.purity(run),
            "view": [relevance_scores(run), accepted_confidences(run)] if compared and run.rule.selects else [],
            "reliability": plots.reliability(run) if len(run.classes) > 1 else None,
        },
        sets=sets,
        skipped=run.task.skipped,
        settings=[*run.info["recipe"].items(), *run.info["versions"].items()],
    )
