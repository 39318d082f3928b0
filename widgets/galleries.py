"""Browse what a run or a search selected, and mark it."""

from collections.abc import Iterable, Sequence

import ipywidgets
import numpy as np

from odstkit import figures
from odstkit.api.results import RunLike
from odstkit.errors import OdstError
from odstkit.figures.browse import (
    ORDERS,
    Order,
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
from odstkit.result import Result, ResultLike
from odstkit.runs import RunResult

from .controls import ALL, Bound, dropdown, relabel, row_of, save_buttons, watch
from .marks import NO
from .pager import Pager

VIEWS = {
    "above": "Figure 1: all above the threshold",
    "only": "Figure 2: what only one selected",
    "counts": "Figure 8: counts by class",
    "selected": "All that each selected",
}


def _rounds(results: Sequence[Result]) -> list[int]:
    return sorted({round for result in results for round in result.rounds})


def _names(results: Sequence[Result]) -> list[str]:
    """Names that tell the results apart."""
    runs = [result.run for result in results if isinstance(result, RunResult)]
    return run_names(runs) if len(runs) == len(results) else [result.path.name for result in results]


class SelectionGallery(ipywidgets.VBox):
    """One class of what a run or a search has selected.

    `run`, `round`, `name`, `order`, `accepted` and `truth` can be read and set.
    """

    run, round, name, order, accepted, truth = (Bound() for _ in range(6))

    def __init__(
        self,
        runs: ResultLike | Sequence[ResultLike],
        round: int | None = None,
        name: str | int | None = None,
        order: Order = "random",
        *,
        page_size: int = 60,
    ) -> None:
        """Without a `name`, it opens on the first class that has a selection."""
        results = [Result.of(each) for each in (runs if isinstance(runs, list | tuple) else [runs])]
        if not results:
            raise OdstError("There is nothing to show. Give at least one run or search.")
        first = results[0] if round is None else results[0].result(round)
        self.runs, self._names = [result.engine for result in results], _names(results)
        filled = first.classes[np.argmax(first.selection.counts > 0)]
        self.controls = {
            "run": dropdown("Method", list(zip(self._names, self.runs, strict=True)), self.runs[0]),
            "round": dropdown("Round", _rounds(results) or [0], first.round),
            "name": dropdown("Class", first.classes, filled if name is None else str(name)),
            "order": dropdown("Order", ORDERS, order),
            "accepted": ipywidgets.Checkbox(False, description="All above the threshold", indent=False),
            "truth": ipywidgets.Checkbox(first.truth is not None, description="Mark by the truth", indent=False),
        }
        is_useful = {"run": len(results) > 1, "round": first.rounds, "accepted": first.rounds}
        is_useful["truth"] = first.truth is not None
        self._classes, self._pager = first.classes, Pager(first, page_size, on_change=self._after_mark)
        self.grid = self._pager.grid
        shown = [control for key, control in self.controls.items() if is_useful.get(key, True)]
        super().__init__([row_of(shown), self.grid, save_buttons(self.figure)])
        self._drawing = watch(self.controls.values(), self.grid, self._draw)

    def _result(self) -> Result:
        """The chosen result as it is now. A run that has not come as far as the chosen round stays at its last."""
        result = self.run.result()
        return result.result(max(each for each in result.rounds if each <= self.round)) if result.rounds else result

    def _after_mark(self) -> None:
        with self._drawing:
            self._show_counts(self._result())

    def _draw(self) -> None:
        result = self._result()
        label = class_number(result, self.name)
        if self.accepted and isinstance(result, RunResult):
            ranked, what = class_images(result.run, result.round, label, True), "above the threshold"
        else:
            ranked, what = exported_images(result, label), "selected or confirmed"
        where = f"round {result.round} of {result.path.name} on {result.name}" if result.rounds else result.name
        self._show_counts(result)
        self._pager.open(result, ranked, self.order, f"of {self.name}, {what} in {where}", self.truth)

    def _show_counts(self, result: Result) -> None:
        """Put each class's count beside its name: that of an export, unless all above the threshold are shown."""
        found = result.selection.accepted if self.accepted else result.curated.selection.counts
        counts = dict(zip(result.classes, found, strict=True))
        relabel(self.controls["name"], [(f"{name} ({counts.get(name, 0):,})", name) for name in self._classes])

    @property
    def page(self) -> np.ndarray:
        """The pool rows on show."""
        return self.grid.rows

    @property
    def flagged(self) -> np.ndarray:
        """Every flagged pool row."""
        return self._result().answers.flagged

    def turn(self, number: int) -> None:
        self._pager.turn(number)

    def flag(self, rows: Iterable[int], flagged: bool = True) -> None:
        """Mark these pool rows as not of the class shown, or take their marks off."""
        self._pager.mark(dict.fromkeys(map(int, rows), {"answer": NO.answer} if flagged else None))

    def figure(self) -> Figure:
        """The page on show. `odstkit.figures.gallery` has every class."""
        result, name = self._pager.result, self._names[self.runs.index(self.run)]
        title = gallery_title(HEADINGS["above" if self.accepted else "selected"], result.name, self.name, self.order)
        heading = f"{name}{f', round {result.round}' if result.rounds else ''}: {self._pager.span} images"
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
        results = [run.result() for run in self.runs]
        rounds, classes = _rounds(results), [("all", ALL), *((each, each) for each in self.runs[0].classes)]
        self.controls = {
            "view": dropdown("View", [(words, key) for key, words in VIEWS.items()], view),
            "round": dropdown("Round", rounds, rounds[-1] if round is None else round),
            "name": dropdown("Class", classes, ALL if name is None else str(name)),
            "order": dropdown("Order", ORDERS, order),
        }
        self._pagers = [Pager(result, page_size, named=True) for result in results]
        self._bars = ipywidgets.Image(layout={"width": "760px", "max_width": "100%"})
        grids = [pager.grid for pager in self._pagers]
        super().__init__([row_of(self.controls.values()), *grids, self._bars, save_buttons(self.figure)])
        watch(self.controls.values(), grids[0], self._draw)

    @property
    def _label(self) -> int | None:
        return None if self.name is None else class_number(self.runs[0], self.name)

    def _draw(self) -> None:
        counts, names = self.view == "counts", run_names(self.runs)
        self._show_bars(False)  # An error is shown in a grid, which must be visible.
        if counts:
            self._bars.value = self.figure().png()
            self._show_bars(True)
            return
        for mine, (pager, run) in enumerate(zip(self._pagers, self.runs, strict=True)):
            round = min(self.round, run.rounds)
            if self.view == "only":
                ranked = exclusive_images(run, self.runs[1 - mine], self.round, self._label)
                what = f"that {names[mine]} selected in round {round} and {names[1 - mine]} did not"
            else:
                ranked = class_images(run, round, self._label, self.view == "above")
                did = "has above its threshold" if self.view == "above" else "selected"
                what = f"that {names[mine]} {did} in round {round}"
            pager.open(run.result(round), ranked, self.order, f"{what}, on {run.task.name}")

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
        if self.view == "counts":
            return figures.class_bars(self.runs, self.round, self.name)
        names = panel_titles(self.runs, [min(self.round, run.rounds) for run in self.runs])
        headings = [f"{name}: {pager.span} images" for name, pager in zip(names, self._pagers, strict=True)]
        panels = [in_rows(pager.grid.marked_tiles(), 10) for pager in self._pagers]
        return contact_sheet(
            panels, headings, title=gallery_title(HEADINGS[self.view], self.runs[0].task.name, self.name, self.order)
        )
