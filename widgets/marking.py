"""What the labeller, the review, the audit and a search share: a page of images, saved when it is confirmed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ipywidgets
import numpy as np

from odstkit.data.originals import picture, tiles
from odstkit.errors import unknown
from odstkit.figures.sheets import Tile, contact_sheet, in_rows
from odstkit.figures.style import Figure
from odstkit.labels import Answer, LabelStore, Shown
from odstkit.labels.subject import Subject
from odstkit.remedies import on_page

from .drafts import Draft, names_in
from .grid import Choice, Command, Controls, Grid, Mark, Marks, check_page_size

CHOICES = (
    Choice("relevant", "r", "✓ Relevant", "✓"),
    Choice("ood", "o", "✗ Out-of-distribution", "✗"),
    Choice("unsure", "u", "? Unsure", "?"),
)


def next_step(in_notebook: str) -> str:
    """How the answers are put to use."""
    return "Press “Learn from the answers” above." if on_page() else in_notebook


class SavedPage(NamedTuple):
    """What undo needs to take a page back, and to show it as it was."""

    action: int
    rows: np.ndarray
    marks: Marks
    history: list[Any]


class Marking(ipywidgets.VBox):
    """`page` holds the pool rows on show, and `marks` what has been marked on it so far."""

    drawn: str
    click: str
    instruction: str
    title: str
    goal_reached: str
    """What to do next, once there are as many answers as are wanted."""
    choices: Sequence[Choice] = CHOICES
    more_commands: Sequence[Command] = ()

    def __init__(self, task: Subject, store: LabelStore, page_size: int, single: bool) -> None:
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

    def _save_draft(self, _change: object) -> None:
        try:
            self._draft.save(self.grid.marked)
        except OSError as error:
            self.grid.error = f"These marks will not outlast the kernel until the page is confirmed: {error}"

    def _show_examples(self) -> None:
        labelled, classes = self.task.labelled, self.task.classes
        each = max(1, 14 // len(classes))
        rows = np.concatenate([np.flatnonzero(labelled.labels == label)[:each] for label in range(len(classes))])
        examples = list(map(Tile, tiles(labelled, rows), (classes[label] for label in labelled.labels[rows])))
        self.reference.images = labelled
        keys = ", ".join(f"{number} for {name}" for number, name in enumerate(classes[:10]))
        heading = ("Labelled examples. " if len(rows) else "") + (f"The keys are {keys}." if len(classes) > 1 else "")
        self.reference.show(rows, examples, Controls(), {}, heading)

    def _next_rows(self, count: int) -> np.ndarray:
        raise NotImplementedError

    def _proposal(self, row: int) -> str | None:
        """The class that an image is shown as, if any."""
        return None

    def _likeliest(self, row: int) -> str | None:
        """The class that is filled in when an image is marked as relevant."""
        return self._proposal(row) or (self.task.classes[0] if len(self.task.classes) == 1 else None)

    def _unmarked(self, row: int) -> Mark:
        """What an image is saved as if it has no mark."""
        return {"answer": "relevant" if self._proposal(row) else "ood"}

    def _caption(self, row: int) -> str:
        return self._proposal(row) or ""

    def _answers(self, row: int, shown: Shown, given: Mark | None) -> list[Answer]:
        mark, proposal, marked = given or self._unmarked(row), self._proposal(row), bool(given)
        strangers = [name for name in names_in(mark) if name not in self.task.classes]
        if strangers:
            raise unknown("class", strangers[0], self.task.classes)
        names = names_in(mark) or names_in({"name": self._likeliest(row)})
        if mark["answer"] == "relevant" and names:
            return shown.confirmed(self.drawn, names, proposal, marked)
        if mark["answer"] == "no":
            return [shown.answer(self.drawn, "ood", names[0], marked)._replace(about=frozenset(names))]
        return [shown.answer(self.drawn, mark["answer"], proposal, marked)]

    def _save(self, answers: list[Answer]) -> int:
        return self.store.add(answers)

    @property
    def subject(self) -> str:
        """What the page is about."""
        return f"{self.title} on {self.task.name}"

    def _out_of_date(self) -> str:
        return ""

    def _progress(self) -> tuple[int, int, str]:
        """How many answers are saved, how many are wanted, and a sentence that says so."""
        raise NotImplementedError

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
        """One image at a time, saved with each answer."""
        return self._single

    @single.setter
    def single(self, single: bool) -> None:
        self._single = single
        self.refresh()

    def refresh(self) -> None:
        rows = self._next_rows(1 if self.single else self.page_size)
        self._show(rows, self.grid.marked)

    def _show(self, rows: np.ndarray, marks: Marks, notice: str = "") -> None:
        """`marks` are all that are not yet saved, on this page or not."""
        restored = self._draft.take(rows.tolist())
        self.grid.history = [*self.grid.history, *({str(row): None} for row in restored)]
        single = self.single and len(rows) <= 1
        commands = [Command("undo", "z", "Undo"), Command("mode", "m", "Grid" if single else "One at a time")]
        commands = commands if single else [Command("confirm", "Enter", "Confirm page"), *self.more_commands, *commands]
        controls = Controls(commands, self.choices, self.task.classes, self.click, "answer" if single else "confirm")
        done, wanted, words = self._progress()
        pool = self.task.pool
        pictures = [picture(pool, row)[0] for row in rows.tolist()] if single else tiles(pool, rows)
        found = list(map(Tile, pictures, map(self._caption, rows.tolist())))
        advice = "No images are left." if not len(rows) else "" if single else self.instruction
        if restored:
            notice = f"Marks that were not yet confirmed are back: {len(restored):,}."
        elsewhere = sum(bool(mark) and row not in rows for row, mark in marks.items())
        notes = [notice, f"✓ {self.goal_reached}" if done >= wanted and not notice else "", self._out_of_date()]
        if elsewhere and not single:
            notes.append(
                f"Marks on other pages that are not saved yet: {elsewhere:,}. They come back with their images."
            )
        status, proposals = f"{self.subject}. {words} {advice}", list(map(self._likeliest, rows.tolist()))
        self.grid.show(rows, found, controls, {**restored, **marks}, status, " ".join(filter(None, notes)), proposals)
        self.progress.bar_style = "success" if done >= wanted else ""
        self.progress.max, self.progress.value = max(1, wanted), done

    def confirm(self, marks: Marks | None = None) -> None:
        """Save the whole page and turn it. If saving fails, the page and its marks stay."""
        rows, marks = self.page, self.marks if marks is None else marks
        pairs = zip(rows.tolist(), Shown.of(self.task.pool, rows), strict=True)
        labels = [answer for row, shown in pairs for answer in self._answers(row, shown, marks.get(row))]
        if labels:
            before = self.grid.marked if self.single else {**self.grid.marked, **marks}
            self._saved.append(SavedPage(self._save(labels), rows, before, self.grid.history))
            self.grid.history = []
        following = self._next_rows(1 if self.single else self.page_size)
        self._show(following, {row: mark for row, mark in self.grid.marked.items() if row not in rows})

    def undo(self) -> None:
        """Take back the last confirmed page, and show it again with its marks."""
        if not self._saved:
            self.grid.notice = "Nothing is left to undo. Undo reaches back to when this widget was opened."
            return
        self.store.undo(self._saved[-1].action)
        _, rows, marks, self.grid.history = self._saved.pop()
        what = "The last answer is" if len(rows) == 1 else f"The last page's {len(rows):,} answers are"
        self._show(rows, marks, f"Undone. {what} no longer saved, until you confirm again.")

    def figure(self) -> Figure:
        return contact_sheet([in_rows(self.grid.marked_tiles(), 16)], title=self.subject)

    def _command(self, name: str, marks: Marks) -> None:
        relevant = [row for row, mark in marks.items() if mark and mark["answer"] == "relevant" and not names_in(mark)]
        if name == "confirm" and any(row in self.page and not self._likeliest(row) for row in relevant):
            self.grid.notice = (
                "Which class? Give one to each relevant image, by its key or its name. Nothing is saved yet."
            )
        elif name == "confirm":
            self.confirm(marks)
        elif name == "undo":
            self.undo()
        elif name == "mode":
            self.single = not self.single
