"""The paper's Table 1: methods side by side, over seeds."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from odstkit.data.manifest import Published, parse
from odstkit.errors import unknown
from odstkit.figures import pages, plots
from odstkit.figures.galleries import gallery
from odstkit.figures.markup import latex_table, markdown_table
from odstkit.figures.pages import ABOUT_GENERATED, cell, column_groups, shown_columns, title_of
from odstkit.figures.sweeps import sweep, swept_number
from odstkit.methods.settings import short
from odstkit.progress import say
from odstkit.remedies import in_notebook
from odstkit.runs.comparison import answers_used
from odstkit.runs.run import Run, RunLike
from odstkit.runs.tables import ON_GENERATED, work_done
from odstkit.storage.files import atomic, relative_path, write_csv, write_text

PUBLISHED = "published_"
WHOLE = ("round", "selected", "steps", "images_seen", "total_steps", "total_images", "ood_labels", "reviewed")


def published_for(run: Run) -> Published | None:
    table = (run.task.origin or {}).get("manifest")
    return table and parse(table).published


def summarise(runs: dict[str, list[Run]]) -> pd.DataFrame:
    """One row for each variant: each column's mean and sample standard deviation, then any published figures."""
    rows, theirs = [], []
    for variant, seeds in runs.items():
        best = pd.DataFrame(
            [dict(run.metrics.iloc[run.best]) | work_done(run.path, run.rule.cross_fitted) for run in seeds]
        )
        best = best.drop(columns=["best", "rule"]).astype(float)
        spread = {
            name + end: getattr(best[name], how)() for name in best for end, how in (("", "mean"), ("_std", "std"))
        }
        origin = {"answers": max(map(answers_used, seeds)), "folder": relative_path(seeds[0].path, Path.cwd())}
        rows.append({"method": variant, "seeds": len(seeds), "rule": seeds[0].rule.name} | spread | origin)
        paper = published_for(seeds[0])
        figures = paper.figures.get(variant, {}) if paper else {}
        theirs.append({PUBLISHED + name: value / 100 for name, value in figures.items()})
    found = pd.concat([pd.DataFrame(rows), pd.DataFrame(theirs)], axis=1)
    first = next(iter(runs.values()))[0]
    paper = published_for(first)
    found.attrs = {"task": first.info["task"], "published": paper and paper.source}
    return found.astype({name: int for name in WHOLE if (found[name] % 1 == 0).all()})


def _title(variant: str, folder: str) -> str:
    """A row's title. A user's own method changes with each edit, so it gets its folder's version, such as v2."""
    method, *settings = variant.split(" ")
    version = re.findall(r"-(v\d+)$", folder) if ":" in method else []
    return " ".join([short(method), *version, *settings])


def _columns(table: pd.DataFrame) -> list[str]:
    return [name.removeprefix(PUBLISHED) for name in table if not name.endswith("_std") or f"{name}_std" in table]


def _check_columns(table: pd.DataFrame, columns: Sequence[str] | None) -> None:
    missing = [name for name in columns or () if name not in _columns(table)]
    if missing:
        raise unknown("column", missing[0], shown_columns(_columns(table)))


def readable(table: pd.DataFrame, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """`summarise`'s table as text, without empty columns. A published figure stands right of the measured one."""
    text = {"Method": list(map(_title, table["method"], table.get("folder", [""] * len(table))))}
    for name in shown_columns(_columns(table)) if columns is None else columns:
        if name in table and table[name].notna().any():
            spread = table.get(f"{name}_std", [math.nan] * len(table))
            exact = name.startswith("total_") or (name == "round" and not any(std > 0 for std in spread))
            text[title_of(name)] = [
                " ± ".join(filter(None, (cell(name, mean), cell(name, math.nan if exact else std))))
                for mean, std in zip(table[name], spread, strict=True)
            ]
        if PUBLISHED + name in table:
            text[f"{title_of(name)}, published"] = [cell(name, value) for value in table[PUBLISHED + name]]
    if "answers" in table and table["answers"].any():
        text["Answers used"] = [f"{count:,}" for count in table["answers"]]
    return pd.DataFrame(text)


def summary(results: RunLike | pd.DataFrame, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """A run's rounds, or what `compare` gave, as text. Shares are in percent, and * marks the reported round."""
    table = results.reset_index() if isinstance(results, pd.DataFrame) else Run.of(results).metrics
    _check_columns(table, columns)
    if isinstance(results, pd.DataFrame):
        return readable(table, columns).set_index("Method")
    names = [f"{round} *" if best else str(round) for round, best in zip(table["round"], table["best"], strict=True)]
    text = readable(table.drop(columns="round").assign(method=names), columns)
    return text.set_index("Method").rename_axis("Round")


def _by_subject(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The table as text, in parts that are narrow enough for a page."""
    measures = table.drop(columns="answers")
    parts = {subject: readable(measures, names) for subject, names in column_groups(_columns(table)).items()}
    parts["People's answers"] = readable(table, [])
    return {subject: text for subject, text in parts.items() if text.shape[1] > 1}


def _captioned(table: pd.DataFrame, columns: Sequence[str] | None) -> list[tuple[pd.DataFrame, str]]:
    """One table of `columns`, or else one for each subject, each with a caption that says what its figures are."""
    table = table.reset_index()
    _check_columns(table, columns)
    seeds = table["seeds"].max()
    spread = f"Mean ± standard deviation over {seeds} seeds" if seeds > 1 else "One seed"
    parts = _by_subject(table) if columns is None else {"Methods compared": readable(table, columns)}
    found = []
    for subject, text in parts.items():
        where = f" ({table.attrs['task']})" if "task" in table.attrs else ""
        caption = f"{subject}{where}. {spread}, for each run's reported round. Shares are in percent."
        if any(title.endswith(", published") for title in text):
            source = table.attrs.get("published") or "the task's paper"
            caption += f" Published figures are from {source}, at its full size and budget, and were not measured here."
        if title_of(ON_GENERATED.column) in text:
            caption += f" {ABOUT_GENERATED}"
        found.append((text, caption))
    return found


def latex(table: pd.DataFrame, columns: Sequence[str] | None = None) -> str:
    """What `compare` gave, as LaTeX for the package booktabs: one table of `columns`, or else one for each subject."""
    return "\n".join(latex_table(*part) for part in _captioned(table, columns))


def markdown(table: pd.DataFrame, columns: Sequence[str] | None = None) -> str:
    """What `compare` gave, as Markdown: one table of `columns`, or else one for each subject."""
    return "\n".join(markdown_table(*part) for part in _captioned(table, columns))


def write_comparison(runs: dict[str, list[Run]], table: pd.DataFrame, folder: Path, name: str) -> Path:
    """Write the table in every format, under its own `name` and as the folder's latest. Returns the page's path."""
    texts = {
        "html": _page(runs, table, folder / f"{name}.png"),
        "tex": "% Needs \\usepackage{booktabs}\n" + latex(table),
        "md": markdown(table),
    }
    for stem in (name, "compare"):
        write_csv(folder / f"{stem}.csv", list(table), table.itertuples(index=False))
        for ending, text in texts.items():
            write_text(folder / f"{stem}.{ending}", text)
    return folder / f"{name}.html"


def _page(runs: dict[str, list[Run]], table: pd.DataFrame, figure: Path) -> str:
    """The comparison's page as HTML. A sweep of numbers is also drawn in the file `figure`."""
    swept = sweep(table) if swept_number(table) else None
    if swept:
        with atomic(figure) as draft:
            draft.write_bytes(swept.png())
        say(f"Figure: {figure}")
    first = [seeds[0] for seeds in runs.values()]
    run = first[0]
    seeds = ", ".join(str(each.seed) for each in next(iter(runs.values())))
    selecting = [each for each in first if each.rule.selects]
    with_rounds = [each for each in first if each.rounds]
    threes = [selecting[start : start + 3] for start in range(0, len(selecting), 3)]
    return pages.fill(
        "compare.html",
        title=f"Methods compared on {run.info['task']}",
        subtitle=f"{run.task.description} {run.recipe.model}. Seeds {seeds}, on {run.info['device']['hardware']}.",
        tables=[(name, list(text), text.to_numpy().tolist()) for name, text in _by_subject(table).items()],
        rules=[(_title(name, seeds[0].path.name), str(seeds[0].rule)) for name, seeds in runs.items()],
        answers=table["answers"].max(),
        published=published_for(run),
        about_generated=ON_GENERATED.column in table and ABOUT_GENERATED,
        seed=run.seed,
        sweep=swept,
        curves=with_rounds and plots.curves(with_rounds, ("test_accuracy", "fpr95", "precision")),
        selections=[(gallery(some), plots.class_bars(some)) for some in threes],
    )


def announce(page: Path) -> None:
    """Print the page's path or, in a notebook, show a link to it."""
    if not in_notebook():
        return say(f"Comparison: {page}, and beside it as .csv, .tex and .md")
    from IPython.display import Markdown, display

    display(Markdown(f"[Open the comparison's page]({quote(relative_path(page, Path.cwd()))})"))
