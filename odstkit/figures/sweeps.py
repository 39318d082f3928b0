"""The figure of a sweep: each method's measures against the setting that was varied."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from odstkit.errors import OdstError, unknown
from odstkit.figures.plots import TITLES
from odstkit.figures.style import COLOURS, DASHES, MARKERS, Figure, log_scale, panels_of, styled
from odstkit.methods.settings import short

SHARE = "relevant_share"


def _settings(variant: str) -> dict[str, str]:
    return {key: value for key, _, value in (pair.partition("=") for pair in variant.split(" ")[1:])}


def swept_number(table: pd.DataFrame) -> str | None:
    """The first swept setting that has several values, all of them numbers. None if there is no such setting."""
    settings = pd.DataFrame([_settings(variant) for variant in table["method"]])
    for key in settings:
        with suppress(ValueError):
            if settings[key].dropna().astype(float).nunique() > 1:
                return str(key)
    return None


def _lines(table: pd.DataFrame, key: str) -> dict[str, pd.DataFrame]:
    """Group the rows by method and other settings. Each group is sorted by `key`'s value, which is its column x."""
    names, values = [], []
    for variant in table["method"]:
        others = _settings(variant)
        values.append(float(others.pop(key, math.nan)))
        names.append(" ".join([short(variant.split(" ")[0]), *map("=".join, others.items())]))
    groups = table.assign(x=values, line=names).groupby("line", sort=False)
    return {str(name): rows.sort_values("x") for name, rows in groups}


@styled
def sweep(results: pd.DataFrame, columns: Sequence[str] = ("test_accuracy", "precision", "fpr95")) -> Figure:
    """Plot `compare`'s table against the swept number, with the standard deviation over seeds as error bars.

    A method that the setting does not apply to is a level line, and one with a detector of outliers shows that
    detector's FPR95. A column that is empty for every method is left out.
    """
    table = results.reset_index()
    key = swept_number(table)
    if key is None:
        raise OdstError("This comparison varies no number. Give compare a sweep, such as {'lr': [0.01, 0.1]}.")
    if "detector_fpr95" in table:
        for name in {"fpr95", "fpr95_std"} & set(table):
            table[name] = table[f"detector_{name}"].where(table["detector_fpr95"].notna(), table[name])
    missing = [column for column in columns if column not in table]
    if missing:
        raise unknown("column", missing[0], [name for name in table if f"{name}_std" in table])
    known = [column for column in columns if table[column].notna().any()] or ["seconds"]
    lines = _lines(table, key)
    stretch = 100 if key == SHARE else 1
    places = sorted({stretch * x for rows in lines.values() for x in rows["x"].dropna()})
    figure, panels = panels_of(len(known), 3.3, 3.3)
    for axes, column in zip(panels, known, strict=True):
        scale, unit = (100, " (%)") if column.startswith(tuple(TITLES)) else (1, "")
        for number, (name, rows) in enumerate(lines.items()):
            style: dict[str, Any] = {"color": COLOURS[number % 7], "linestyle": DASHES[number // 7 % 4], "label": name}
            mean, spread = scale * rows[column], scale * rows[f"{column}_std"].fillna(0)
            if rows["x"].isna().all():
                axes.plot([places[0], places[-1]], [mean.iloc[0]] * 2, **style)
            else:
                style |= {"marker": MARKERS[number % 7], "markersize": 4.5, "elinewidth": 0.7, "capsize": 2}
                axes.errorbar(stretch * rows["x"], mean, spread, **style)
        if places[0] > 0 and places[-1] >= 10 * places[0]:
            log_scale(axes, "x")
        axes.set_xticks(places)
        axes.minorticks_off()
        axes.set_ylim(top=min(axes.get_ylim()[1], 102) if unit else None)
        axes.set_xlabel("Relevant share of the pool (%)" if key == SHARE else key)
        axes.xaxis.set_inverted(key == SHARE)
        better = "; lower is better" if "fpr95" in column else ""
        axes.set_title(TITLES.get(column, column.capitalize()) + unit + better)
    handles = dict(zip(*reversed(panels[0].get_legend_handles_labels()), strict=True))
    across = min(len(lines), max(1, 36 * len(known) // (5 + max(map(len, lines)))))
    figure.legend([handles[name] for name in lines], list(lines), loc="outside lower center", ncols=across)
    return figure
