"""Browse what runs selected, and flag mistakes."""

from collections.abc import Iterable, Sequence

import ipywidgets
import numpy as np

from odstkit import figures
from odstkit.api import RunLike, as_run
from odstkit.errors import OdstError
from odstkit.figures.browse import (
    ORDERS,
    Order,
    RankedImages,
    answers_about,
    class_images,
    class_number,
    exclusive_images,
    run_names,
)
from odstkit.figures.galleries import contact_sheet, in_rows, ranked_tiles
from odstkit.figures.style import Figure
from odstkit.labels import Feedback, Label
from odstkit.runs.run import Run

from .controls import Bound, dropdown, row_of, watch
from .grid import Choice, Command, Controls, Grid, Marks

BROWSING = Controls(
    commands=(Command("previous", "p", "‹ Previous"), Command("next", "n", "Next ›")),
    choices=(Choice("mistake", "f", "⚑ Flag a mistake", "⚑"),),
    click="mistake",
    saving="mark",
)


class Pager:
    """A grid that pages through ranked images. A click flags an image, and another takes the flag back."""

    def __init__(self, run: Run, page_size: int, named: bool = False) -> None:
        if not 1 <= page_size <= 1000:
            raise OdstError(f"A page holds from 1 to 1,000 images, not {page_size}.")
        self.page_size, self.named, self.number = page_size, named, 0
        self.grid = Grid(run.task.pool, self._command, 64 if run.task.framing.size <= 64 else 112)

    def open(self, run: Run, ranked: RankedImages, order: Order, what: str, by_truth: bool = True) -> None:
        self.run, self.ranked, self.order, self.what, self.by_truth = run, ranked, order, what, by_truth
        self.grid.images = run.task.pool
        self.turn(0)

    def turn(self, number: int) -> None:
        self.number = max(0, min(number, (len(self.ranked) - 1) // self.page_size))
        start = self.number * self.page_size
        page = self.ranked.page(start, self.page_size, self.order)
        marks = {row: {"answer": "mistake"} for row in answers_about(self.run, page.rows).flagged.tolist()}
        span = f"{start + 1:,} to {start + len(page):,} of {len(self.ranked):,}" if len(page) else "No"
        found = ranked_tiles(self.run, page, self.named, self.by_truth)
        self.grid.show(
            page.rows, found, BROWSING, marks, f"{span} images {self.what}. ✗ is a known mistake, and ⚑ a flag."
        )

    def flag(self, rows: Iterable[int], flagged: bool = True) -> None:
        index, pool = np.array(list(rows), np.int64), self.run.task.pool
        listed = np.isin(self.ranked.rows, index)
        shown = dict(zip(self.ranked.rows[listed].tolist(), self.ranked.label[listed].tolist(), strict=True))
        labels = []
        for row, content, id in zip(index.tolist(), pool.hashes_at(index).tolist(), pool.ids_at(index), strict=True):
            shown_as = self.run.classes[shown[row]] if flagged and row in shown else None
            labels.append(Label(content, id, "flag", "mistake" if flagged else "withdrawn", shown_as))
        self.run.labels.add(labels)
        self.turn(self.number)

    def _command(self, name: str, marks: Marks) -> None:
        if name == "mark":
            self.flag(marks, any(marks.values()))
        else:
            self.turn(self.number + (1 if name == "next" else -1))


def _finished_rounds(runs: Sequence[Run]) -> list[int]:
    """Round 0 is on offer even before it exists: choosing it computes it."""
    rounds = {
        round for run in runs for round in range(run.rounds + 1) if (run.folder.round(round) / "selection.npz").exists()
    }
    return sorted(rounds | {0})


class SelectionGallery(ipywidgets.VBox):
    """One class of what a run selects. `run`, `round`, `name`, `order`, `accepted` and `truth` can be read and set."""

    run, round, name, order, accepted, truth = (Bound() for _ in range(6))

    def __init__(
        self,
        runs: RunLike | Sequence[RunLike],
        round: int | None = None,
        name: str | None = None,
        order: Order = "random",
        *,
        page_size: int = 60,
    ) -> None:
        found = [as_run(run) for run in ([runs] if isinstance(runs, RunLike) else runs)]
        first = found[0]
        round = first.best if round is None else round
        first.select(round)
        self.controls = {
            "run": dropdown("Method", list(zip(run_names(found), found, strict=True)), first),
            "round": dropdown("Round", _finished_rounds(found), round),
            "name": dropdown("Class", first.classes, first.classes[0] if name is None else name),
            "order": dropdown("Order", ORDERS, order),
            "accepted": ipywidgets.Checkbox(False, description="All above the threshold", indent=False),
            "truth": ipywidgets.Checkbox(first.task.truth is not None, description="Mark by the truth", indent=False),
        }
        self.controls["truth"].disabled = first.task.truth is None
        self.runs, self._pager = found, Pager(first, page_size)
        self.grid = self._pager.grid
        super().__init__([row_of(self.controls.values()), self.grid])
        watch(self.controls.values(), self.grid, self._draw)

    def _draw(self) -> None:
        round = max(number for number in _finished_rounds([self.run]) if number <= self.round)
        ranked = class_images(self.run, round, class_number(self.run, self.name), self.accepted)
        what = f"{'above the threshold' if self.accepted else 'selected'} in round {round}"
        self._pager.open(self.run, ranked, self.order, what, self.truth)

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
        """Every class and run, in the present round and order."""
        return figures.gallery(self.runs, self.round, self.order, accepted=self.accepted)

    def page_figure(self) -> Figure:
        return contact_sheet([in_rows(self.grid.tiles, 12)])


class ComparisonGallery(ipywidgets.VBox):
    """Figure 2: what one run selected and the other did not. `round`, `name` and `order` can be read and set."""

    round, name, order = (Bound() for _ in range(3))

    def __init__(self, first: RunLike, second: RunLike, round: int | None = None, *, page_size: int = 30) -> None:
        self.runs = [as_run(first), as_run(second)]
        rounds = _finished_rounds(self.runs)
        self.controls = {
            "round": dropdown("Round", rounds, rounds[-1] if round is None else round),
            "name": dropdown("Class", [("all", None), *((name, name) for name in self.runs[0].classes)], None),
            "order": dropdown("Order", ORDERS, "random"),
        }
        self._pagers = [Pager(run, page_size, named=True) for run in self.runs]
        super().__init__([row_of(self.controls.values()), *(pager.grid for pager in self._pagers)])
        watch(self.controls.values(), self._pagers[0].grid, self._draw)

    def _draw(self) -> None:
        names = run_names(self.runs)
        for mine, pager in enumerate(self._pagers):
            run, other = self.runs[mine], self.runs[1 - mine]
            ranked = exclusive_images(
                run, other, self.round, None if self.name is None else class_number(run, self.name)
            )
            pager.open(run, ranked, self.order, f"that {names[mine]} selected and {names[1 - mine]} did not")

    @property
    def only(self) -> tuple[np.ndarray, np.ndarray]:
        """All the pool rows that only the first run selected, and those that only the second did."""
        return self._pagers[0].ranked.rows, self._pagers[1].ranked.rows

    def figure(self) -> Figure:
        return figures.comparison(self.runs[0], self.runs[1])
