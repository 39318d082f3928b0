"""How pure a selection is and how many relevant images the pool holds, with 90% intervals, overall and by class."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from odstkit.stages.selection import Selection

FIGURES = ("purity", "relevant", "recall")
COLUMNS = ["class", "selected", *(figure + end for figure in FIGURES for end in ("", "_low", "_high"))]


@dataclass(frozen=True)
class Estimate:
    """A selection's estimated purity, and the pool's estimated number of relevant images.

    A figure is None where the data cannot tell. Each interval holds 90% of the time, if the estimate's assumption does.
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

    @property
    def by_class(self) -> pd.DataFrame:
        """A row a class: its selection's size and purity, its relevant images in the pool, and the share selected."""
        return pd.DataFrame(self.classes, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:], float))

    def measures(self) -> dict[str, Any]:
        """The estimate's columns of metrics.csv."""
        interval = {"purity_low": self.purity_low, "purity_high": self.purity_high, "too_weak": int(self.too_weak)}
        return {"estimated_relevant": self.relevant, "estimated_purity": self.purity} | interval

    def __str__(self) -> str:
        if self.relevant is None:
            return "There is no estimate of the pool or the selection." if self.warnings else ""
        text = f"By estimate, the pool holds {self.relevant:,.0f} relevant images ({self.low:,.0f} to {self.high:,.0f})"
        if self.purity is not None:
            text += f", and about {self.purity:.0%} of the selection is right"
        if self.purity_low is not None:
            text += f" ({self.purity_low:.0%} to {self.purity_high:.0%})"
        return text + "."

    def class_table(self) -> tuple[list[str], list[list[str]]]:
        """`by_class` as a header and rows of text."""

        def cell(row: dict[str, Any], figure: str) -> str:
            if row[figure] is None:
                return ""
            form = ",.0f" if figure == "relevant" else ".0%"
            return f"{row[figure]:{form}} ({row[figure + '_low']:{form}} to {row[figure + '_high']:{form}})"

        rows = [[row["class"], f"{row['selected']:,}", *(cell(row, name) for name in FIGURES)] for row in self.classes]
        return ["Class", "Selected", "Right", "In the pool", "Share found"], rows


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
