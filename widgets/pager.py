"""A grid that pages through ranked images, and takes marks."""

from collections.abc import Callable

import numpy as np

from odstkit.figures.browse import Order, RankedImages
from odstkit.figures.galleries import ranked_tiles, with_boxes
from odstkit.labels import Feedback, Shown
from odstkit.result import Result

from .grid import UNDO, Command, Controls, Grid, Page, check_page_size, placing_for
from .marks import GALLERY, NO, Marks, answers_for, mark_of

COMMANDS = (Command("previous", "p", "‹ Previous"), Command("next", "n", "Next ›"), UNDO)


class Pager:
    """The pages of a gallery. A mark is saved at once, and a "no" is saved as a flag."""

    def __init__(
        self, result: Result, page_size: int, named: bool = False, on_change: Callable[[], None] = lambda: None
    ) -> None:
        check_page_size(page_size)
        self.page_size, self.named, self.number, self._on_change = page_size, named, 0, on_change
        self._saved: list[tuple[Result, int, str]] = []
        """What undo can take back: the result whose store was written, the action's number, and its description."""
        self.grid = Grid(result.pool, self._command, 64 if result.framing.size <= 64 else 112)
        self.grid.next_page = self._next_page

    def open(self, result: Result, ranked: RankedImages, order: Order, what: str, by_truth: bool = True) -> None:
        """Show the first page of these images. `what` describes them in the heading."""
        self.result, self.ranked, self.order, self.what, self.by_truth = result, ranked, order, what, by_truth
        self.grid.images = result.pool
        self.turn(0)

    def turn(self, number: int, notice: str = "") -> None:
        self.number = max(0, min(number, (len(self.ranked) - 1) // self.page_size))
        controls = Controls.of(GALLERY, self.result.classes, COMMANDS, "mark")
        self.grid.show(self._page(self.number), controls, notice)

    @property
    def span(self) -> str:
        return self._span(self.number)

    def _span(self, number: int) -> str:
        start, count = number * self.page_size, len(self.ranked)
        return f"{start + 1:,} to {min(start + self.page_size, count):,} of {count:,}" if count else "No"

    def _page(self, number: int) -> Page:
        result, page = self.result, self.ranked.page(number * self.page_size, self.page_size, self.order)
        names = [result.classes[label] for label in page.label]
        answers = Feedback.about_rows(result.labels, result.pool, page.rows, result.classes)
        marked_here = answers.only("flag").verdicts
        marks = {
            row: mark_of(answers.verdicts[row], name, result.classes)
            for row, name in zip(page.rows.tolist(), names, strict=True)
            if row in marked_here and row in answers.verdicts
        }
        found = ranked_tiles(result, result.labels, page, self.named, self.by_truth)
        unseen = answers.only_with_event(page.rows, page.label)
        found = [
            tile._replace(caption=tile.caption.replace("confirmed", "with its event")) if with_event else tile
            for tile, with_event in zip(found, unseen, strict=True)
        ]
        found = with_boxes(found, result, page.rows, page.label, answers)
        for (row, label), box in answers.boxes.items():  # The tile's own box would not show a click.
            mark = marks.get(row)
            if mark and box.is_click and mark.get("name") == result.classes[label]:
                marks[row] = {**mark, "box": list(box)}
        status = f"{self._span(number)} images {self.what}."
        if any(tile.wrong and row not in marks for row, tile in zip(page.rows.tolist(), found, strict=True)):
            status += " A dashed frame is a known mistake."
        return Page(page.rows, found, marks, status, names, placing_for(found))

    def _next_page(self) -> Page | None:
        return self._page(self.number + 1) if (self.number + 1) * self.page_size < len(self.ranked) else None

    def mark(self, marks: Marks) -> None:
        """Save these marks. None takes back what was said about that image in a gallery."""
        rows, classes = np.array(list(marks), np.int64), self.result.classes
        listed = np.isin(self.ranked.rows, rows)
        labels = dict(zip(self.ranked.rows[listed].tolist(), self.ranked.label[listed].tolist(), strict=True))
        answers = []
        for (row, mark), image in zip(marks.items(), Shown.of(self.result.pool, rows), strict=True):
            shown_as = classes[labels[row]] if row in labels else None
            if mark is None:
                answers.append(image.answer("flag", "withdrawn"))
            elif mark["answer"] == NO.answer:
                answers.append(image.answer("flag", "mistake", shown_as))
            else:
                answers += answers_for(mark, image, "flag", shown_as, classes)
        which = answers[0].label.id if len(rows) == 1 else f"{len(rows):,} images"
        what = f"{'marking' if any(marks.values()) else 'unmarking'} {which}"
        self._saved.append((self.result, self.result.labels.add(answers), what))
        self._on_change()
        self.turn(self.number)

    def undo(self) -> None:
        if not self._saved:
            return self.turn(self.number, "Nothing is left to undo. To take an earlier mark off, give it again.")
        result, action, what = self._saved[-1]
        result.labels.undo(action)
        self._saved.pop()
        self._on_change()
        self.turn(self.number, f"Undone: {what}.")

    def _command(self, name: str, marks: Marks) -> None:
        if name == "mark":
            self.mark(marks)
        elif name == "undo":
            self.undo()
        else:
            self.turn(self.number + (1 if name == "next" else -1))
