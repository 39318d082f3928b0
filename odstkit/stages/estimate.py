"""The estimates that steer a run's rounds, and the one range of purity that a person may be shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from odstkit.stages.evidence import HeldOut
from odstkit.stages.selection import Selection

FIGURES = ("purity", "relevant", "recall")
COLUMNS = ["class", "selected", *(figure + end for figure in FIGURES for end in ("", "_low", "_high"))]
TESTED, FEWEST_CONFIRMED = 40, 24
"""How many of the best-scoring drawn images test the estimate, and how many of them must be right."""
MARGIN = 5
"""The points that a shown range gains at each end, since the curve is only roughly logistic and answers are few."""


@dataclass(frozen=True, repr=False)
class Estimate:
    """A selection's estimated purity, and the pool's estimated number of relevant images.

    The figures steer the rounds and serve to compare methods. They are no claim: outliers that look like a class make
    them too high, intervals and all. So its text gives only `proposed_purity`. A figure is None where nothing can tell.
    """

    relevant: float | None = None
    low: float | None = None
    high: float | None = None
    """`low` and `high` are the interval of `relevant`."""
    purity: float | None = None
    warnings: list[str] = field(default_factory=list)
    purity_low: float | None = None
    purity_high: float | None = None
    too_weak: bool = False
    """The model cannot support an estimate. The first warning says why."""
    classes: list[dict[str, Any]] = field(default_factory=list)
    proposed_purity: list[float] | None = None
    """A range for the purity of the selected images that nobody confirmed. It is None until answers bear it out."""

    @property
    def by_class(self) -> pd.DataFrame:
        """A row a class: its selection's size and purity, its relevant images in the pool, and the share selected."""
        return pd.DataFrame(self.classes, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:], float))

    def measures(self) -> dict[str, Any]:
        """The estimate's columns of metrics.csv."""
        interval = {"purity_low": self.purity_low, "purity_high": self.purity_high, "too_weak": int(self.too_weak)}
        return {"estimated_relevant": self.relevant, "estimated_purity": self.purity} | interval

    def __repr__(self) -> str:
        if self.proposed_purity is None:
            return "How many of the proposed images are right is not known, since look-alike outliers pass unnoticed."
        low, high = self.proposed_purity
        return f"By estimate, {low:.0%} to {high:.0%} of the proposed images are right."


def shown_range(purity: np.ndarray, held: HeldOut) -> list[float] | None:
    """A range from these draws of the proposed images' purity, or None unless answers bear it out.

    Only answers about images that the kit drew show look-alike outliers. So the range begins under the share that is
    right among the best-scoring of those. A review's images lie at the cut, below the proposed ones, which makes that
    share a cautious figure that needs no curve.
    """
    rows, right, drawn = held.answered
    best = np.argsort(-held.pool.top(rows[drawn])[1], kind="stable")[:TESTED]
    confirmed = int(right[drawn][best].sum())
    if confirmed < FEWEST_CONFIRMED:
        return None
    low, high = np.quantile(100 * purity, [0.05, 0.95]).round(6)
    low = min(low, 100 * confirmed / TESTED)
    return [max(0, math.floor(low) - MARGIN) / 100, min(100, math.ceil(high) + MARGIN) / 100]


def summarise(
    selection: Selection, names: Sequence[str], counts: Sequence[np.ndarray], right: Sequence[np.ndarray]
) -> Estimate:
    """An estimate from draws of the relevant and the rightly selected images, for all classes and then for each."""
    sizes = [len(selection), *selection.counts.tolist()]
    whole, *each = (_figures(*parts) for parts in zip(sizes, counts, right, strict=True))
    return Estimate(
        relevant=whole["relevant"],
        low=whole["relevant_low"],
        high=whole["relevant_high"],
        purity=whole["purity"],
        purity_low=whole["purity_low"],
        purity_high=whole["purity_high"],
        classes=[{"class": name} | row for name, row in zip(names, each, strict=True)],
    )


def _figures(selected: int, count: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    count = np.maximum(count, right)
    draws = {"purity": right / selected if selected else None, "relevant": count, "recall": right / count.clip(min=1)}
    row: dict[str, Any] = {"selected": selected}
    for figure, values in draws.items():
        for end, level in (("", 0.5), ("_low", 0.05), ("_high", 0.95)):
            row[figure + end] = None if values is None else float(np.quantile(values, level))
    if selected:  # Look-alikes give the purity a long lower tail, so its median would claim too much.
        row["purity"] = float(np.clip(right.mean() / selected, row["purity_low"], row["purity_high"]))
    return row
