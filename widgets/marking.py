"""What the labeller, the review, the audit and a search share: a page of images, saved when it is confirmed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ipywidgets
import numpy as np

from odstkit.data.originals import picture, tiles
from odstkit.figures.sheets import Tile, contact_sheet, in_rows
from odstkit.figures.style import Figure
from odstkit.labels import Answer, Feedback, LabelStore, Shown
from odstkit.labels.subject import Subject
from odstkit.remedies import on_page

from .drafts import Draft
from .grid import UNDO, Command, Controls, Grid, Page, Placing, check_page_size, placing_for
from .marks import YES, Mark, Marks, Rule, answers_for, names_in


def next_step(in_notebook: str) -> str:
    """The sentence that says how to put the answers to use: in a notebook, or on the page without code."""
    return "Press “Learn from the answers” above." if on_page() else in_notebook


class SavedPage(NamedTuple):
    """What undo needs to take a page back, and to show it as it was."""

    action: int
    answered: int
    rows: np.ndarray
    marks: Marks
    history: list[Any]


class Marking(ipywidgets.VBox):
    """Pages of images to mark. `page` holds the pool rows on show, and `marks` what has been marked on it so far.

    A subclass sets the attributes below, and defines `_next_rows`, `_progress` and, if it shows classes, `_proposal`.
    """

    drawn: str
    """How its images came up, which is stored with each answer."""
    rule: Rule
    title: str
    goal_reached: str
    """What to do next, once there are as many answers as are wanted."""
    instruction, when_empty = "", "No images are left."
    more_commands: Sequence[Command] = ()

    def __init__(self, task: Subject, store: LabelStore, page_size: int, single: bool = False) -> None:
        check_page_size(page_size)
        self.task, self.store, self.page_size, self._single = task, store, page_size, single
        self.grid = Grid(task.pool, self._command, 56 if task.framing.size <= 64 else 96)
        self.progress = ipywidgets.IntProgress(layout={"width": "auto"})
        self._saved: list[SavedPage] = []
        self._draft = Draft(store.path, self.drawn, task)
        self.reference = Grid(task.labelled, tile_size=72)
        super().__init__([self.reference, self.progress, self.grid])
        self._show_examples()
        self.refresh()
        self.grid.observe(self._save_draft, "marks")

    def _next_rows(self, count: int) -> np.ndarray:
        """The pool rows of the next page."""
        raise NotImplementedError

    def _progress(self) -> tuple[int, int, str]:
        """How many answers are saved, how many are wanted, and a sentence that says so."""
        raise NotImplementedError

    def _proposal(self, row: int) -> str | None:
        """The class that an image is shown as, if any."""
        return None

    def _likeliest(self, row: int) -> str | None:
        """The class that is filled in when an image is marked as relevant."""
        return self._proposal(row) or (self.task.classes[0] if len(self.task.classes) == 1 else None)

    def _caption(self, row: int) -> str:
        return self._proposal(row) or ""

    def _annotated(self, rows: np.ndarray, found: list[Tile]) -> list[Tile]:
        """The tiles with what else they show, such as the places of the classes that they are shown as."""
        return found

    def _labels(self, rows: np.ndarray) -> np.ndarray:
        """The numbers of the classes that these rows are shown as."""
        return np.array([self.task.classes.index(str(self._proposal(row))) for row in rows.tolist()], np.int64)

    def _placing(self, found: Sequence[Tile]) -> Placing:
        return placing_for(found)

    def _save(self, answers: list[Answer]) -> int:
        """Save a page's answers, and return the store's number for that action."""
        return self.store.add(answers)

    def _out_of_date(self) -> str:
        """A warning if something newer has taken the place of what the page is about."""
        return ""

    @property
    def subject(self) -> str:
        """What the page is about."""
        return f"{self.title} on {self.task.name}"

    @property
    def page(self) -> np.ndarray:
        return self.grid.rows

    @property
    def marks(self) -> dict[int, Mark]:
        return {row: mark for row, mark in self.grid.marked.items() if row in self.page}

    @property
    def error(self) -> str:
        return self.grid.error

    @property
    def single(self) -> bool:
        """Whether images come one at a time, each saved as it is marked."""
        return self._single

    @single.setter
    def single(self, single: bool) -> None:
        self._single = single
        self.refresh()

    def refresh(self) -> None:
        """Show the next page, and keep the marks that are not saved yet."""
        self._show(self._next_rows(1 if self.single else self.page_size), self.grid.marked)

    def confirm(self, marks: Marks | None = None) -> None:
        """Answer the whole page and turn it. If saving fails, the page and its marks stay.

        In a review or an audit, this call confirms the unmarked images as shown, while Enter leaves them unanswered.
        """
        self._submit(self.marks if marks is None else marks, self.rule.unmarked or YES.answer)

    def undo(self) -> None:
        """Take back the last confirmed page, and show it again with its marks."""
        if not self._saved:
            self.grid.notice = "Nothing is left to undo. Undo reaches back to when this widget was opened."
            return
        self.store.undo(self._saved[-1].action)
        _, count, rows, marks, self.grid.history = self._saved.pop()
        what = "The last answer is" if count == 1 else f"The last page's {count:,} answers are"
        self._show(rows, marks, f"Undone. {what} no longer saved, until you confirm again.")

    def figure(self) -> Figure:
        return contact_sheet([in_rows(self.grid.marked_tiles(), 16)], title=self.subject)

    def _command(self, name: str, marks: Marks) -> None:
        if name == "confirm":
            self._enter({row: mark for row, mark in marks.items() if mark})
        elif name == "undo":
            self.undo()
        elif name == "mode":
            self.single = not self.single

    def _enter(self, marks: dict[int, Mark]) -> None:
        """Save the page that a person confirmed, or say what it still lacks."""
        here = {row: mark for row, mark in marks.items() if row in self.page}
        unnamed = [row for row, mark in here.items() if mark["answer"] == YES.answer and not names_in(mark)]
        if not all(map(self._likeliest, unnamed)):
            self.grid.notice = "Which class? Give one to each ✓, by its key or its name. Nothing is saved yet."
        elif len(self.page) and not here and not self.rule.unmarked:
            self.grid.notice = "Nothing is marked, so nothing is saved. If all are right, press “Rest ✓” first."
        else:
            self._submit(marks, self.rule.unmarked)

    def _submit(self, marks: Marks, unmarked: str | None) -> None:
        """Save the page's marks, with the answer `unmarked` for its other images, and turn it."""
        rows, answers, left = self.page, [], 0
        for row, image in zip(rows.tolist(), Shown.of(self.task.pool, rows), strict=True):
            mark = marks.get(row) or {"answer": unmarked}
            if not mark["answer"]:
                left += 1
                continue
            if mark["answer"] == YES.answer and not names_in(mark):
                mark = {**mark, "name": self._likeliest(row)}
            marked = bool(marks.get(row)) or row in self._asked_again
            answers += answers_for(mark, image, self.drawn, self._proposal(row), self.task.classes, marked)
        if answers:
            before = self.grid.marked if self.single else {**self.grid.marked, **marks}
            self._saved.append(SavedPage(self._save(answers), len(rows) - left, rows, before, self.grid.history))
            self.grid.history = []
        self.grid.marks = {str(row): mark for row, mark in self.grid.marked.items() if row not in rows}
        following = self._next_rows(1 if self.single else self.page_size)
        self._show(following, self.grid.marked, f"Unmarked, and so not saved: {left:,}." if left else "")

    def _show(self, rows: np.ndarray, marks: Marks, notice: str = "", cursor: int | None = None) -> None:
        """Put these rows on the screen. `marks` are all that are not yet saved, on this page or not."""
        restored = self._draft.take(rows.tolist())
        self.grid.history = [*self.grid.history, *({str(row): None} for row in restored)]
        self._asked_again = self._answered(rows) if self.rule.decides else set()
        single = self.single and len(rows) <= 1
        pictures = [picture(self.task.pool, row)[0] for row in rows.tolist()] if single else tiles(self.task.pool, rows)
        found = self._annotated(rows, list(map(Tile, pictures, map(self._caption, rows.tolist()))))

        done, wanted, words = self._progress()
        status = f"{self.subject}. {words} {self.instruction if len(rows) else self.when_empty}"
        if restored:
            notice = f"Marks that were not yet confirmed are back: {len(restored):,}."
        elif done >= wanted and not notice:
            notice = f"✓ {self.goal_reached}"
        notes = [notice, self._out_of_date()]
        elsewhere = sum(bool(mark) and row not in rows for row, mark in marks.items())
        if elsewhere and not single:
            notes.append(f"Marks on other pages, not saved yet: {elsewhere:,}. They come back with their images.")
        proposals = list(map(self._likeliest, rows.tolist()))
        page = Page(rows, found, {**restored, **marks}, status, proposals, self._placing(found), cursor)
        self.grid.show(page, self._controls(single, found), " ".join(filter(None, notes)))
        self.progress.bar_style = "success" if done >= wanted else ""
        self.progress.max, self.progress.value = max(1, wanted), done

    def _controls(self, single: bool, found: Sequence[Tile]) -> Controls:
        if single:
            return Controls.of(self.rule, self.task.classes, [UNDO, Command("mode", "m", "Grid")], "answer")
        confirm, mode = Command("confirm", "Enter", "Confirm page"), Command("mode", "m", "One at a time")
        return Controls.of(self.rule, self.task.classes, [confirm, UNDO, *self.more_commands, mode], "confirm")

    def _answered(self, rows: np.ndarray) -> set[int]:
        """The rows that already have an answer about the class that they are shown as."""
        verdicts = Feedback.about_rows(self.store, self.task.pool, rows, self.task.classes).verdicts
        about = {row: {*said.names, *said.barred, *said.unsure} for row, said in verdicts.items()}
        return {row for row, names in about.items() if self._proposal(row) in names}

    def _show_examples(self) -> None:
        self.reference.show(self._examples(), Controls())

    def _examples(self) -> Page:
        """A few of each class's labelled images: the last, which in a search are the latest."""
        labelled, classes = self.task.labelled, self.task.classes
        each = max(1, 14 // len(classes))
        rows = np.concatenate([np.flatnonzero(labelled.labels == label)[-each:] for label in range(len(classes))])
        examples = list(map(Tile, tiles(labelled, rows), (classes[label] for label in labelled.labels[rows])))
        self.reference.images = labelled
        keys = ", ".join(f"{number} for {name}" for number, name in enumerate(classes[:10]))
        heading = ("Labelled examples. " if len(rows) else "") + (f"The keys are {keys}." if len(classes) > 1 else "")
        return Page(rows, examples, {}, heading)

    def _save_draft(self, _change: object) -> None:
        try:
            self._draft.save(self.grid.marked)
        except OSError as error:
            self.grid.error = f"These marks will not outlast the kernel until the page is confirmed: {error}"
