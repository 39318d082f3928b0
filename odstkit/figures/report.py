"""The HTML pages: single files that open with no network, no scripts and no kernel."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from scipy.special import expit

from odstkit.figures import plots
from odstkit.figures.browse import class_shelf
from odstkit.figures.galleries import gallery, shelf_tiles
from odstkit.figures.style import data_url
from odstkit.files import write_text
from odstkit.runs.audit import finished_audit
from odstkit.runs.run import Run

COUNTS = {"selected": "Selected"}
MOST_TILES = 1500


def _render(template: str, path: Path, **values: Any) -> Path:
    pages = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
    pages.filters["data_url"] = data_url
    write_text(path, pages.get_template(template).render({"tile": 60} | values))
    return path


def title_of(column: str) -> str:
    kind, _, name = column.partition("_")
    return (plots.TITLES | COUNTS).get(column) or (f"FPR95 {name}" if kind == "fpr95" else column.capitalize())


def cell(column: str, value: float) -> str:
    if pd.isna(value):
        return ""
    return f"{value:,.0f}" if column in COUNTS else f"{value:.2f}" if column == "temperature" else f"{100 * value:.1f}"


def shown_columns(columns: list[str]) -> list[str]:
    each = [name for name in columns if name.startswith("fpr95_")]
    classifier = ["validation_accuracy", "test_accuracy", "ece", "fpr95", *each * (len(each) > 1), "auroc"]
    return [*classifier, "selected", "precision", "recall", "estimated_purity"]


def stops_table(run: Run, round: int) -> tuple[list[str], list[list[str]]]:
    selection = run.select(round)

    def level(score: float) -> str:
        return "none reaches it" if score == np.inf else "" if score == -np.inf else f"{expit(score):.4f}"

    columns = {
        "Class": run.classes,
        "Selected": [f"{count:,}" for count in selection.counts],
        "Quota": [f"{selection.quota:,}" * bool(selection.quota)] * len(run.classes),
        "Above the threshold": [f"{count:,}" for count in selection.accepted],
        "Purity threshold" if run.recipe.purity else "In-distribution threshold": list(
            map(level, selection.in_threshold)
        ),
        "OOD threshold": list(map(level, selection.ood_threshold)),
        "Stopped by": selection.stopped_by.tolist(),
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _notes(run: Run) -> list[str]:
    said, notes = run.feedback(run.best), []
    whose = "simulated labels, taken from the dataset's truth" if said.simulated else "people's labels"
    if len(said.ood):
        notes.append(f"The OOD threshold comes from {len(said.ood):,} {whose}.")
    if len(said.seen):
        notes.append(
            f"The selection follows {len(said.seen):,} {whose}; {len(said.confirmed[0]):,} images were confirmed."
        )
    if edges := [str(round) for round in run.metrics["round"] if run.calibrate(round).on_edge]:
        notes.append(
            f"In round {', '.join(edges)}, ECE was lowest at the edge of the grid, so the temperature is a fallback."
        )
    return notes


def write_report(run: Run) -> Path:
    table, best, audit = run.metrics, run.best, finished_audit(run)
    columns = [*shown_columns(list(table)), "temperature"]
    rows = [
        [f"{row['round']}{' *' * row['best']}", *(cell(name, row[name]) for name in columns)]
        for row in table.to_dict("records")
    ]
    photos = run.task.pool.gather(np.arange(1), lambda shard, rows: shard.thumbnails(rows))[0] is not None
    galleries, each = [], max(3, min(20 if photos else 30, MOST_TILES // len(run.classes)))
    for label, name in enumerate(run.classes):
        shelf = class_shelf(run, best, label)
        page = shelf.page(0, each, "random")
        galleries.append(
            (name, len(shelf), list(zip(run.task.pool.ids_at(page.rows), shelf_tiles(run, page), strict=True)))
        )
    audited = [list(row.values()) for row in audit.records()] if audit else []
    device, steps = run.info["device"], int(table["steps"].iloc[0])
    return _render(
        "report.html",
        run.path / "report.html",
        title=f"{run.method.upper()} on {run.info['task']}",
        subtitle=f"{run.task.description} {run.recipe.model}, {steps:,} steps for the base model, seed {run.seed}, "
        f"on {device['hardware']} in {device['precision']}.",
        run=run,
        tile=96 if photos else 60,
        selected=len(run.select(best)),
        estimate=run.estimate(),
        notes=_notes(run),
        audit=audit,
        audit_rows=[[*row[:4], *(cell("purity", share) for share in row[4:])] for row in audited],
        rounds=(["Round", *map(title_of, columns)], rows),
        stops=stops_table(run, best),
        galleries=galleries,
        plots={
            "curves": plots.curves(run),
            "bars": plots.class_bars(run),
            "purity": plots.purity(run),
            "reliability": plots.reliability(run) if len(run.classes) > 1 else None,
        },
        sets=[(role, f"{len(images):,}") for role, images in run.task.sets.items()],
        skipped=run.task.skipped,
        settings=[*run.info["recipe"].items(), *run.info["versions"].items()],
    )


def summarise(runs: dict[str, list[Run]]) -> pd.DataFrame:
    """The paper's Table 1: a row a method, with the mean and the sample standard deviation of each column."""
    rows = []
    for method, seeds in runs.items():
        best = pd.DataFrame([run.metrics.iloc[run.best] for run in seeds]).drop(columns=["best", "rule"]).astype(float)
        spread = {
            f"{name}{end}": value
            for name in best
            for end, value in (("", best[name].mean()), ("_std", best[name].std()))
        }
        rows.append({"method": method, "seeds": len(seeds), "rule": seeds[0].metrics["rule"].iloc[0]} | spread)
    return pd.DataFrame(rows)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`summarise`'s table as text."""
    names = shown_columns([name for name in table if f"{name}_std" in table])
    text = {"Method": table["method"]}
    for name in (name for name in names if table[name].notna().any()):
        pairs = zip(table[name], table[f"{name}_std"], strict=True)
        text[title_of(name)] = [" ± ".join(filter(None, (cell(name, mean), cell(name, std)))) for mean, std in pairs]
    return pd.DataFrame(text)


def write_comparison(runs: dict[str, list[Run]], table: pd.DataFrame, path: Path) -> Path:
    first, text = [seeds[0] for seeds in runs.values()], readable(table)
    run, seeds = first[0], ", ".join(str(each.seed) for each in next(iter(runs.values())))
    return _render(
        "compare.html",
        path,
        title=f"Methods compared on {run.info['task']}",
        subtitle=f"{run.task.description} {run.recipe.model}, selecting by {run.rule}. Seeds {seeds}, on "
        f"{run.info['device']['hardware']}.",
        header=list(text),
        rows=text.to_numpy().tolist(),
        seed=run.seed,
        curves=plots.curves(first, ("test_accuracy", "fpr95", "precision")),
        galleries=[gallery(first[start : start + 2]) for start in range(0, len(first), 2)],
    )
