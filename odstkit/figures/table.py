"""The paper's Table 1: methods side by side, over seeds."""

from pathlib import Path

import pandas as pd

from odstkit.figures import plots
from odstkit.figures.galleries import gallery
from odstkit.figures.pages import cell, render, shown_columns, title_of
from odstkit.runs.run import Run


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
    return render(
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
