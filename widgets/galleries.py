"""Browse what runs selected, and flag mistakes."""

from collections.abc import Iterable, Sequence

import ipywidgets
import numpy as np

from odstkit import figures
from odstkit.api.commands import RunLike
from odstkit.figures.browse import (
    ORDERS,
    Order,
    Runs,
    as_list,
    class_images,
    class_number,
    exclusive_images,
    exported_images,
    panel_titles,
    run_names,
)
from odstkit.figures.galleries import HEADINGS, gallery_title
from odstkit.figures.sheets import contact_sheet, in_rows
from odstkit.figures.style import Figure
from odstkit.labels import Feedback
from odstkit.runs.run import Run

from .controls import ALL, Bound, dropdown, relabel, row_of, save_buttons, watch
from .pager import Pager

VIEWS = {
    "above": "Figure 1: all above the threshold",
    "only": "Figure 2: what only one selected",
    "counts": "Figure 8: counts by class",
    "selected": "All that each selected",
}


def _finished_rounds(runs: Sequence[Run]) -> list[int]:
    """Round 0 is on offer even before it exists: choosing it computes it."""
    rounds = {
        round for run in runs for round in range(run.rounds + 1) if (run.folder.round(round) / "selection.npz").exists()
    }
    return sorted(rounds | {0})


def _round_of(run: Run, round: int) -> int:
    """A run that has not come that far stays at its last round."""
    return max(number for number in _finished_rounds([run]) if number <= round)


class SelectionGallery(ipywidgets.VBox):
    """One class of what a run selects. `run`, `round`, `name`, `order`, `accepted` and `truth` can be read and set."""

    run, round, name, order, accepted, truth = (Bound() for _ in range(6))

    def __init__(
        self,
        runs: Runs,
        round: int | None = None,
        name: str | int | None = None,
        order: Order = "random",
        *,
        page_size: int = 60,
    ) -> None:
        """Without a `name`, it opens on the first class that has a selection."""
        first, *_ = found = as_list(runs)
        round = first.best if round is None else round
        filled = first.classes[np.argmax(first.select(round).counts > 0)]
        self.controls = {
            "run": dropdown("Method", list(zip(run_names(found), found, strict=True)), first),
            "round": dropdown("Round", _finished_rounds(found), round),
            "name": dropdown("Class", first.classes, filled if name is None else str(name)),
            "order": dropdown("Order", ORDERS, order),
            "accepted": ipywidgets.Checkbox(False, description="All above the threshold", indent=False),
            "truth": ipywidgets.Checkbox(first.task.truth is not None, description="Mark by the truth", indent=False),
        }
        self.controls["truth"].disabled = first.task.truth is None
        self.runs, self._pager = found, Pager(first, page_size, on_change=self._after_flag)
        self.grid = self._pager.grid
        super().__init__([row_of(self.controls.values()), self.grid, save_buttons(self.figure)])
        self._drawing = watch(self.controls.values(), self.grid, self._draw)

    def _after_flag(self) -> None:
        with self._drawing:
            self._show_counts()

    def _draw(self) -> None:
        run, round = self.run, _round_of(self.run, self.round)
        label = class_number(run, self.name)
        ranked = class_images(run, round, label, True) if self.accepted else exported_images(run, round, label)
        what = f"{'above the threshold' if self.accepted else 'selected or confirmed'} in round {round}"
        self._show_counts()
        self._pager.open(run, ranked, self.order, f"{what} of {run.path.name} on {run.task.name}", self.truth)

    def _show_counts(self) -> None:
        """Those of an export, unless all above the threshold are shown."""
        run, round = self.run, _round_of(self.run, self.round)
        found = run.select(round).accepted if self.accepted else run.curated(round).selection.counts
        counts = dict(zip(run.classes, found, strict=True))
        relabel(self.controls["name"], [(f"{name} ({counts.get(name, 0):,})", name) for name in self.runs[0].classes])

    @property
    def page(self) -> np.ndarray:
        """The pool rows on show."""
        return self.grid.rows

    @property
    def flagged(self) -> np.ndarray:
        """Every flagged pool row."""
        return Feedback.of(self.run.labels.history(), self.run.task).flagged

    def turn(self, number: int) -> None:
        self._pager.turn(number)

    def flag(self, rows: Iterable[int], flagged: bool = True) -> None:
        self._pager.flag(rows, flagged)

    def figure(self) -> Figure:
        """The page on show. `odstkit.figures.gallery` has every class."""
        name = run_names(self.runs)[self.runs.index(self.run)]
        title = gallery_title(HEADINGS["above" if self.accepted else "selected"], self.run, self.name, self.order)
        heading = f"{name}, round {_round_of(self.run, self.round)}: {self._pager.span} images"
        return contact_sheet([in_rows(self.grid.marked_tiles(), 12)], [heading], title=title)


class ComparisonGallery(ipywidgets.VBox):
    """Two runs, as in the paper's Figures 1, 2 and 8. `view`, `round`, `name` and `order` can be read and set.

    `view` is "above" (Figure 1), "only" (Figure 2), "counts" (Figure 8) or "selected".
    """

    view, round, name, order = (Bound() for _ in range(4))

    def __init__(
        self,
        first: RunLike,
        second: RunLike,
        round: int | None = None,
        *,
        view: str = "only",
        name: str | int | None = None,
        order: Order = "random",
        page_size: int = 30,
    ) -> None:
        self.runs = as_list([first, second])
        rounds, classes = _finished_rounds(self.runs), [("all", ALL), *((each, each) for each in self.runs[0].classes)]
        self.controls = {
            "view": dropdown("View", [(words, key) for key, words in VIEWS.items()], view),
            "round": dropdown("Round", rounds, rounds[-1] if round is None else round),
            "name": dropdown("Class", classes, ALL if name is None else str(name)),
            "order": dropdown("Order", ORDERS, order),
        }
        self._pagers = [Pager(run, page_size, named=True) for run in self.runs]
        self._bars = ipywidgets.Image(layout={"width": "760px", "max_width": "100%"})
        grids = [pager.grid for pager in self._pagers]
        super().__init__([row_of(self.controls.values()), *grids, self._bars, save_buttons(self.figure)])
        watch(self.controls.values(), grids[0], self._draw)

    @property
    def _label(self) -> int | None:
        return None if self.name is None else class_number(self.runs[0], self.name)

    def _draw(self) -> None:
        counts, names = self.view == "counts", run_names(self.runs)
        self._show_bars(False)  # So that an error is seen.
        if counts:
            self._bars.value = self.figure().png()
            return self._show_bars(True)
        for mine, (pager, run) in enumerate(zip(self._pagers, self.runs, strict=True)):
            round = min(self.round, run.rounds)
            if self.view == "only":
                ranked = exclusive_images(run, self.runs[1 - mine], self.round, self._label)
                what = f"that {names[mine]} selected in round {round} and {names[1 - mine]} did not"
            else:
                ranked = class_images(run, round, self._label, self.view == "above")
                did = "has above its threshold" if self.view == "above" else "selected"
                what = f"that {names[mine]} {did} in round {round}"
            pager.open(run, ranked, self.order, f"{what}, on {run.task.name}")

    def _show_bars(self, shown: bool) -> None:
        self._bars.layout.display, self.controls["order"].disabled = "" if shown else "none", shown
        for pager in self._pagers:
            pager.grid.layout.display = "none" if shown else ""

    @property
    def only(self) -> tuple[np.ndarray, np.ndarray]:
        """All the pool rows that only the first run selected, and those that only the second did."""
        (first, second), where = self.runs, (self.round, self._label)
        return exclusive_images(first, second, *where).rows, exclusive_images(second, first, *where).rows

    def figure(self) -> Figure:
        """What is on show."""
        if self.view == "counts":
            return figures.class_bars(self.runs, self.round, self.name)
        names = panel_titles(self.runs, [min(self.round, run.rounds) for run in self.runs])
        headings = [f"{name}: {pager.span} images" for name, pager in zip(names, self._pagers, strict=True)]
        panels = [in_rows(pager.grid.marked_tiles(), 10) for pager in self._pagers]
        return contact_sheet(
            panels, headings, title=gallery_title(HEADINGS[self.view], self.runs[0], self.name, self.order)
        )
