"""A grid that pages through ranked images, and takes flags."""

from collections.abc import Callable, Iterable

import numpy as np

from odstkit.figures.browse import Order, RankedImages
from odstkit.figures.galleries import ranked_tiles
from odstkit.figures.sheets import Tile
from odstkit.labels import Feedback, Shown
from odstkit.result import Result

from .grid import Choice, Command, Controls, Grid, Marks, check_page_size

BROWSING = Controls(
    commands=(Command("previous", "p", "‹ Previous"), Command("next", "n", "Next ›"), Command("undo", "z", "Undo")),
    choices=(Choice("mistake", "f", "⚑ Flag a mistake", "⚑"),),
    click="mistake",
    saving="mark",
)


class Pager:
    """A click flags an image, and another takes the flag back."""

    def __init__(
        self, result: Result, page_size: int, named: bool = False, on_change: Callable[[], None] = lambda: None
    ) -> None:
        check_page_size(page_size)
        self.page_size, self.named, self.number, self._on_change = page_size, named, 0, on_change
        self._flags: list[tuple[Result, int, str]] = []
        """For undo: the result whose store was written, the action, and what it was."""
        self.grid = Grid(result.pool, self._command, 64 if result.framing.size <= 64 else 112)
        self.grid.next_page = self._next_page

    def open(self, result: Result, ranked: RankedImages, order: Order, what: str, by_truth: bool = True) -> None:
        self.result, self.ranked, self.order, self.what, self.by_truth = result, ranked, order, what, by_truth
        self.grid.images = result.pool
        self.turn(0)

    def turn(self, number: int, notice: str = "") -> None:
        self.number = max(0, min(number, (len(self.ranked) - 1) // self.page_size))
        rows, found, marks, status = self._page(self.number)
        self.grid.show(rows, found, BROWSING, marks, status, notice)

    @property
    def span(self) -> str:
        return self._span(self.number)

    def _span(self, number: int) -> str:
        start, count = number * self.page_size, len(self.ranked)
        return f"{start + 1:,} to {min(start + self.page_size, count):,} of {count:,}" if count else "No"

    def _page(self, number: int) -> tuple[np.ndarray, list[Tile], Marks, str]:
        page = self.ranked.page(number * self.page_size, self.page_size, self.order)
        answers = Feedback.about_rows(self.result.labels, self.result.pool, page.rows, self.result.classes)
        marks = {row: {"answer": "mistake"} for row in answers.flagged.tolist()}
        status = f"{self._span(number)} images {self.what}. ✗ is a known mistake, and ⚑ a flag."
        return page.rows, ranked_tiles(self.result, self.result.labels, page, self.named, self.by_truth), marks, status

    def _next_page(self) -> tuple[np.ndarray, list[Tile], Marks, str] | None:
        return self._page(self.number + 1) if (self.number + 1) * self.page_size < len(self.ranked) else None

    def flag(self, rows: Iterable[int], flagged: bool = True) -> None:
        index, pool = np.array(list(rows), np.int64), self.result.pool
        listed = np.isin(self.ranked.rows, index)
        shown = dict(zip(self.ranked.rows[listed].tolist(), self.ranked.label[listed].tolist(), strict=True))
        labels = []
        for row, image in zip(index.tolist(), Shown.of(pool, index), strict=True):
            shown_as = self.result.classes[shown[row]] if flagged and row in shown else None
            labels.append(image.answer("flag", "mistake" if flagged else "withdrawn", shown_as))
        which = labels[0].label.id if len(labels) == 1 else f"{len(labels):,} images"
        what = f"{'flagging' if flagged else 'unflagging'} {which}"
        self._flags.append((self.result, self.result.labels.add(labels), what))
        self._on_change()
        self.turn(self.number)

    def undo(self) -> None:
        if not self._flags:
            return self.turn(self.number, "Nothing is left to undo. To take an earlier flag back, click its image.")
        result, action, what = self._flags[-1]
        result.labels.undo(action)
        self._flags.pop()
        self._on_change()
        self.turn(self.number, f"Undone: {what}.")

    def _command(self, name: str, marks: Marks) -> None:
        if name == "mark":
            self.flag(marks, any(marks.values()))
        elif name == "undo":
            self.undo()
        else:
            self.turn(self.number + (1 if name == "next" else -1))
