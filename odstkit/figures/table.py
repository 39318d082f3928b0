"""The paper's Table 1: methods side by side, over seeds."""

import math
from pathlib import Path

import pandas as pd

from odstkit.data.manifest import Published, parse
from odstkit.figures import plots
from odstkit.figures.galleries import gallery
from odstkit.figures.pages import cell, render, shown_columns, title_of
from odstkit.runs.run import Run
from odstkit.runs.tables import work_done

PUBLISHED = "published_"


def published_for(run: Run) -> Published | None:
    table = (run.task.origin or {}).get("manifest")
    return table and parse(table).published


def summarise(runs: dict[str, list[Run]]) -> pd.DataFrame:
    """A row a variant, with the mean and the sample standard deviation of each column, then any published figures."""
    rows, theirs = [], []
    for variant, seeds in runs.items():
        best = pd.DataFrame(
            [dict(run.metrics.iloc[run.best]) | work_done(run.path, run.rule.cross_fitted) for run in seeds]
        )
        best = best.drop(columns=["best", "rule"]).astype(float)
        spread = {
            name + end: getattr(best[name], how)() for name in best for end, how in (("", "mean"), ("_std", "std"))
        }
        rows.append({"method": variant, "seeds": len(seeds), "rule": seeds[0].rule.name} | spread)
        figures = found.figures.get(variant, {}) if (found := published_for(seeds[0])) else {}
        theirs.append({PUBLISHED + name: value / 100 for name, value in figures.items()})
    return pd.concat([pd.DataFrame(rows), pd.DataFrame(theirs)], axis=1)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`summarise`'s table as text. A paper's figures stand to the right of ours."""
    text = {"Method": list(table["method"])}
    for name in shown_columns(
        [name.removeprefix(PUBLISHED) for name in table if not name.endswith("_std") or f"{name}_std" in table]
    ):
        if name in table and table[name].notna().any():
            pairs = zip(table[name], table[f"{name}_std"], strict=True)
            fixed = name.startswith("total_")
            text[title_of(name)] = [
                " ± ".join(filter(None, (cell(name, mean), cell(name, math.nan if fixed else std))))
                for mean, std in pairs
            ]
        if PUBLISHED + name in table:
            text[f"{title_of(name)}, published"] = [cell(name, value) for value in table[PUBLISHED + name]]
    return pd.DataFrame(text)


def write_comparison(runs: dict[str, list[Run]], table: pd.DataFrame, path: Path) -> Path:
    first, text = [seeds[0] for seeds in runs.values()], readable(table)
    run, seeds = first[0], ", ".join(str(each.seed) for each in next(iter(runs.values())))
    selecting, with_rounds = [each for each in first if each.rule.selects], [each for each in first if each.rounds]
    threes = [selecting[start : start + 3] for start in range(0, len(selecting), 3)]
    return render(
        "compare.html",
        path,
        title=f"Methods compared on {run.info['task']}",
        subtitle=f"{run.task.description} {run.recipe.model}. Seeds {seeds}, on {run.info['device']['hardware']}.",
        header=list(text),
        rows=text.to_numpy().tolist(),
        rules=[(name, str(seeds[0].rule)) for name, seeds in runs.items()],
        published=published_for(run),
        seed=run.seed,
        curves=with_rounds and plots.curves(with_rounds, ("test_accuracy", "fpr95", "precision")),
        selections=[(gallery(some, columns=7), plots.class_bars(some)) for some in threes],
    )
