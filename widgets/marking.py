"""What the labeller, the review and the audit share: a page of images to mark, saved when it is confirmed."""

from collections.abc import Mapping

import ipywidgets
import numpy as np

from odstkit.data import Task
from odstkit.data.originals import tiles
from odstkit.errors import OdstError, unknown
from odstkit.figures.galleries import Tile, contact_sheet, in_rows
from odstkit.figures.style import Figure
from odstkit.labels import Answer, Label, LabelStore

from .grid import Choice, Command, Controls, Grid, Marks

CHOICES = (
    Choice("relevant", "r", "✓ Relevant", "✓"),
    Choice("ood", "o", "✗ Out-of-distribution", "✗"),
    Choice("unsure", "u", "? Unsure", "?"),
)


class Marking(ipywidgets.VBox):
    """`page` holds the pool rows on show, and `marks` what has been marked on it so far."""

    drawn: str
    click: str
    instruction: str

    def __init__(self, task: Task, store: LabelStore, page_size: int, single: bool) -> None:
        if not 1 <= page_size <= 1000:
            raise OdstError(f"A page holds from 1 to 1,000 images, not {page_size}.")
        self.task, self.store, self.page_size, self._single = task, store, page_size, single
        self.grid = Grid(task.pool, self._command, 56 if task.framing.size <= 64 else 96)
        self.progress = ipywidgets.IntProgress(layout={"width": "auto"})
        self._undo: list[tuple[int, np.ndarray, Marks]] = []
        super().__init__([self._reference(), self.grid, self.progress])
        self.refresh()

    def _reference(self) -> Grid:
        labelled, classes = self.task.labelled, self.task.classes
        each = max(1, 14 // len(classes))
        rows = np.concatenate([np.flatnonzero(labelled.labels == label)[:each] for label in range(len(classes))])
        names = [
            name if number > 9 or name == str(number) else f"{number} {name}" for number, name in enumerate(classes)
        ]
        grid = Grid(labelled, tile_size=72)
        examples = list(map(Tile, tiles(labelled, rows), (names[label] for label in labelled.labels[rows])))
        grid.show(rows, examples, Controls(), {}, "Labelled examples of each class, for reference.")
        return grid

    def _next_rows(self, count: int) -> np.ndarray:
        raise NotImplementedError

    def _suggestion(self, row: int) -> str | None:
        """The class that an unmarked image is confirmed as. With None, it is out-of-distribution."""
        return None

    def _progress(self) -> tuple[int, int, str]:
        """How many answers are saved, how many are wanted, and a sentence that says so."""
        raise NotImplementedError

    @property
    def page(self) -> np.ndarray:
        return self.grid.rows

    @property
    def marks(self) -> dict[int, Mapping[str, str]]:
        return self.grid.marked

    @property
    def error(self) -> str:
        return self.grid.error

    @property
    def single(self) -> bool:
        """One image at a time, saved with each answer."""
        return self._single

    @single.setter
    def single(self, single: bool) -> None:
        self._single = single
        self.refresh()

    def refresh(self) -> None:
        self._show(self._next_rows(1 if self.single else self.page_size), {})

    def _show(self, rows: np.ndarray, marks: Marks) -> None:
        single = self.single and len(rows) <= 1
        commands = [Command("undo", "z", "Undo"), Command("mode", "m", "Grid" if single else "One at a time")]
        commands = commands if single else [Command("confirm", "Enter", "Confirm page"), *commands]
        controls = Controls(commands, CHOICES, self.task.classes, self.click, "answer" if single else "confirm")
        done, wanted, words = self._progress()
        found = map(Tile, tiles(self.task.pool, rows), (self._suggestion(row) or "" for row in rows.tolist()))
        advice = "No images are left." if not len(rows) else "" if single else self.instruction
        self.grid.show(rows, list(found), controls, marks, f"{words} {advice}")
        self.progress.max, self.progress.value = max(1, wanted), done

    def confirm(self, marks: Marks | None = None) -> None:
        """Save the whole page and turn it. If saving fails, the page and its marks stay."""
        rows, marks = self.page, self.marks if marks is None else marks
        labels = []
        pool = self.task.pool
        for row, content, id in zip(rows.tolist(), pool.hashes_at(rows).tolist(), pool.ids_at(rows), strict=True):
            mark = marks.get(row) or {"answer": "relevant" if self._suggestion(row) else "ood"}
            name = mark.get("name", self._suggestion(row)) if mark["answer"] == "relevant" else None
            if name not in (None, *self.task.classes):
                raise unknown("class", str(name), self.task.classes)
            labels.append(Answer(Label(content, id, self.drawn, mark["answer"], name), marked=bool(marks.get(row))))
        if labels:
            self._undo.append((self.store.add(labels), rows, {} if self.single else marks))
        self.refresh()

    def undo(self) -> None:
        """Take back the last confirmed page, and show it again with its marks."""
        if self._undo:
            self.store.undo(self._undo[-1][0])
            self._show(*self._undo.pop()[1:])

    def figure(self) -> Figure:
        return contact_sheet([in_rows(self.grid.tiles, 16)])

    def _command(self, name: str, marks: Marks) -> None:
        if name == "confirm":
            self.confirm(marks)
        elif name == "undo":
            self.undo()
        elif name == "mode":
            self.single = not self.single
