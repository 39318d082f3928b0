"""The page of a live search. Mark what is sought, and confirm: the next page comes from a model that has learnt it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from odstkit.api.results import Search
from odstkit.curate import SearchResult
from odstkit.curate.event_answers import with_whole_events
from odstkit.curate.paging import Mode
from odstkit.figures.galleries import with_boxes
from odstkit.figures.sheets import Tile
from odstkit.labels import Answer, Shown

from .bursts import Bursts, for_all_frames
from .drafts import Draft
from .examples import Examples, has_regions
from .grid import Command, Controls, Placing
from .marking import Marking
from .marks import CONFIRMED, NO, RANDOM, SEARCH, YES, Mark, Marks, answers_for, names_in, place_in

MODES = [
    ("The likeliest, to collect them", "collect"),
    ("Those near the cut, to teach", "teach"),
    ("The next stretch, to bound it", "check"),
    ("Random draws", "random"),
    ("The confirmed, to correct them", "confirmed"),
    ("Possible slips, to ask again", "doubts"),
    ("Conflicts between people", "conflicts"),
]
INSTRUCTIONS = {
    "check": "These are random draws from the likeliest images. Each one that is no find tightens the bound above.",
    "doubts": "These have been answered before. Judge them afresh.",
    "conflicts": "Two people disagree about these.",
}
SINGLE_FRAMES = ("random", "conflicts")
"""The kinds of page on which a tile is one image, even if that is a frame of a burst."""
FRAMES = Command("frames", "b", "Frames")


def _renamed(mark: Mark, names: Mapping[str | None, str | None]) -> Mark:
    """The mark with its classes under their new `names`. A class that is no longer sought keeps its name."""
    renamed = [names.get(name) or name for name in names_in(mark)]
    return {**mark, "name": renamed[0], "also": renamed[1:]} if renamed else mark


class SearchPage(Marking):
    """The images of a search that a person marks. `on_show` is called after each page is shown."""

    title, goal_reached = "Search", "More looking is unlikely to pay. Press “Export” above."
    more_commands = (Command("like", "l", "More like this"), Command("example", "e", "Use as example"))
    task: SearchResult
    drawn, rule = "review", SEARCH

    def __init__(self, search: Search, page_size: int, on_show: Callable[[], None]) -> None:
        self.search, self._on_show = search, on_show
        self._name: str | None = None
        self._mode: Mode = "collect"
        self._proposals: dict[int, str] = {}
        self.examples = Examples(self.refresh)
        super().__init__(SearchResult(search), search.labels, page_size)
        self.grid.tile_size = 64 if self.task.framing.size <= 64 else 120
        self.progress.layout.display = "none"

    def aim(self, name: str | None, mode: Mode) -> None:
        """Choose the class and the kind of page. Marks that are not confirmed wait until their images come again."""
        self._name, self._mode = name, mode
        self.instruction = INSTRUCTIONS.get(mode, "")
        self.drawn = "random" if mode == "random" else "review"
        self.rule = {"random": RANDOM, "confirmed": CONFIRMED}.get(mode, SEARCH)
        self._saved, self.grid.history = [], []
        self._show(np.empty(0, np.int64), self.grid.marked)  # What stays on show if there is nothing to search by.
        self.refresh()

    def _next_rows(self, count: int, like: str | None = None) -> np.ndarray:
        self._name = self._name if self._name in self.search.classes else None
        page = self.search.page(self._name, count, mode=self._mode, like=like)
        self._follow()
        self._proposals |= zip(page["row"].tolist(), page["label"], strict=True)
        rows = page["row"].to_numpy()
        return self._as_left(rows) if self._by_event else rows

    @property
    def _by_event(self) -> bool:
        """Whether a tile of this page may stand for several frames."""
        return self.task.state.scope.has_bursts and self._mode not in SINGLE_FRAMES

    def _as_left(self, rows: np.ndarray) -> np.ndarray:
        """The page's rows, with each event open or closed as its unsaved marks left it."""
        bursts, shown = Bursts(self.task), list[int]()
        for row in rows.tolist():
            frames = bursts.frames(row)
            self._proposals |= dict.fromkeys(frames, self._proposals[row])
            shown += bursts.to_show(row, self._draft.waiting(frames) | self.grid.marked)
        return np.array(list(dict.fromkeys(shown)), np.int64)

    def _follow(self) -> None:
        """If the pool or the classes have changed, carry the unconfirmed marks over to the new rows and names."""
        now, was = SearchResult(self.search), self.task
        if now.pool is not was.pool or now.sought != was.sought:
            names = {name: now.sought.tokens.get(token) for token, name in was.sought.tokens.items()}
            self._draft.save({row: _renamed(mark, names) for row, mark in self.grid.marked.items()})
            self.task, self.grid.images, self._saved, self._proposals = now, now.pool, [], {}
            self._draft = Draft(self.store.path, self.drawn, now)
            self.grid.marks, self.grid.history = {}, []
            self._show_examples()
        self.task = now

    def _show(self, rows: np.ndarray, marks: Marks, notice: str = "", cursor: int | None = None) -> None:
        super()._show(rows, marks, notice, cursor)
        self._on_show()

    def _proposal(self, row: int) -> str | None:
        """The class that an image is shown as. Random draws have none, so that no model sways them."""
        return None if self._mode == "random" else self._proposals[row]

    def _likeliest(self, row: int) -> str:
        return self._proposals[row]

    def _caption(self, row: int) -> str:
        name = self._proposals[row]
        return {"random": "", "confirmed": name}.get(self._mode, f"{name}?")

    def _annotated(self, rows: np.ndarray, found: list[Tile]) -> list[Tile]:
        found = self._with_boxes(rows, found)
        return Bursts(self.task).with_counts(rows, found) if self._by_event else found

    def _controls(self, single: bool, found: Sequence[Tile]) -> Controls:
        controls = super()._controls(single, found)
        if not any(tile.burst for tile in found):
            return controls
        legend = [*controls.legend, ("A burst", "one mark answers all its frames, unless you open it")]
        return replace(controls, commands=[*controls.commands, FRAMES], legend=legend)

    def _with_boxes(self, rows: np.ndarray, found: list[Tile]) -> list[Tile]:
        """A class is enlarged if it is sought mostly by region. A box hints at no earlier answer."""
        if self._mode == "random" or not len(rows):
            return found
        labels, models = self._labels(rows), self.task.state.class_models
        found = with_boxes(found, self.task, rows, labels)
        return [
            tile._replace(
                enlarged=models[label].scorer.region_share >= 0.5, drawn=tile.drawn and self._mode == "confirmed"
            )
            for tile, label in zip(found, labels.tolist(), strict=True)
        ]

    def _placing(self, found: Sequence[Tile]) -> Placing:
        return "answer" if has_regions(self.task) else ""

    def _show_examples(self) -> None:
        self.examples.show(self.reference, self.task, self._examples())

    def _save(self, answers: list[Answer]) -> int:
        """Save under the classes as the page shows them, even if they have been changed since."""
        return self.task.labels.add(self._with_frames(answers))

    def _with_frames(self, answers: list[Answer]) -> list[Answer]:
        """The answers, and their copies for the frames of the page's closed bursts. What stays confirmed gives none."""
        task = self.task
        rows = Bursts(task).closed(self.page) if self._by_event else []
        unchanged = {each.label.id for each in answers if self.rule is CONFIRMED and not each.marked}
        answered = {each.label.id for each in answers} - unchanged
        pairs = zip(task.pool.ids_at(np.array(rows, np.int64)), rows, strict=True)
        whole = {id: row for id, row in pairs if id in answered}
        return with_whole_events(answers, whole, task.state.scope, task.pool, task.labels, task.classes)

    def _progress(self) -> tuple[int, int, str]:
        state = self.search.state
        pairs = zip(state.classes, state.class_progress, strict=True)
        done = [each.done for name, each in pairs if self._name in (None, name)]
        repeats = int(state.log.repeats.sum())
        again = f", and {repeats:,} repeated" if repeats else ""
        images = f", for {len(state.log.latest()[0]):,} images" if state.scope.has_bursts else ""
        return sum(done), len(done), f"Saved: {state.answered:,} answers{images}{again}."

    def more_like(self, row: int) -> None:
        """Show the images that are most like this one. The present page's marks wait until its images come again."""
        [id] = self.task.pool.ids_at(np.array([row]))
        if self._mode not in ("collect", "teach"):
            self.grid.notice = "Under “Show”, choose the likeliest or those near the cut first."
        else:
            self._show(self._next_rows(self.page_size, id), self.grid.marked, f"The images most like {id}.")

    def use_as_example(self, row: int) -> None:
        """Make an image an example of the class that it is marked or shown as, with its box. It is confirmed too."""
        mark = self.marks.get(row) or {"answer": YES.answer}
        if mark["answer"] != YES.answer:
            self.grid.notice = "An example shows its class, and this image is marked otherwise. Mark it ✓ first."
            return
        box, tile = place_in(mark), self.grid.tiles[self.page.tolist().index(row)]
        if (box and box.is_click) or (tile.enlarged and not box):
            self.grid.notice = "An example of a small subject needs a box. Open the image, and drag one around it."
            return
        mark = {"name": self._likeliest(row), **mark}
        [image] = Shown.of(self.task.pool, np.array([row]))
        answers = answers_for(mark, image, "review", self._proposal(row), self.task.classes)
        self.examples.add(row, mark["name"], box, self._with_frames(answers))
        self.grid.marks = {key: each for key, each in self.grid.marks.items() if key != str(row)}
        self.refresh()
        self.grid.notice = f"{image.id} is an example of {mark['name']}, and the search goes on from it."

    def toggle_frames(self, row: int) -> None:
        """Open this image's burst or clip, so that each frame takes a mark of its own, or close it again."""
        bursts = Bursts(self.task)
        frames = bursts.frames(row)
        if len(frames) == 1 or not self._by_event:
            self.grid.notice = "This image stands for no other frames."
        elif row in bursts.closed(self.page):
            self._open_frames(row, frames, bursts)
        else:
            self._close_frames(row, frames)

    def _open_frames(self, row: int, frames: list[int], bursts: Bursts) -> None:
        """Each frame gets the mark that it would have been saved with, so that opening changes no answer."""
        name, mark = self._proposals[row], self.marks.get(row)
        others = [frame for frame in frames if frame != row]
        unconfirmed: Mark = {"answer": NO.answer, "name": name}  # Left unmarked, it would join the confirmed.
        marks = dict.fromkeys(others if self.rule is CONFIRMED else (), unconfirmed)
        marks |= bursts.saved_marks(row, name)
        if mark:
            alone = bursts.answered_alone(name)
            copies = dict.fromkeys((frame for frame in others if frame not in alone), for_all_frames(mark))
            self.grid.history = [*self.grid.history, {str(frame): marks.get(frame) for frame in copies}]
            marks |= copies | {row: mark}
        rows, place = self.page.tolist(), self.page.tolist().index(row)
        marks = self.grid.marked | {frame: {**each, "alone": True} for frame, each in marks.items()}
        self._show(np.array([*rows[:place], *frames, *rows[place + 1 :]]), marks, cursor=row)

    def _close_frames(self, row: int, frames: list[int]) -> None:
        """The event is then shown by the frame that was given a place, or else by this one."""
        marks = self.grid.marked
        placed = [frame for frame in frames if place_in(marks.get(frame, {}))]
        said = [for_all_frames(marks.get(frame, {})) for frame in frames]
        if len(placed) > 1 or any(each != said[0] for each in said):
            self.grid.notice = "These frames have different marks or places, so they stay open."
            return
        lead = placed[0] if placed else row
        hidden = {str(frame) for frame in frames if frame != lead}
        steps = [{key: each for key, each in step.items() if key not in hidden} for step in self.grid.history]
        self.grid.history = [step for step in steps if step]
        marks = {each: mark for each, mark in marks.items() if str(each) not in hidden}
        if lead in marks:
            marks[lead] = {key: value for key, value in marks[lead].items() if key != "alone"}
        self._show(np.array([each for each in self.page if str(each) not in hidden]), marks, cursor=lead)

    def _command(self, name: str, marks: Marks) -> None:
        if name == "like" and self.grid.cursor is not None:
            self.more_like(self.grid.cursor)
        elif name == "example" and self.grid.cursor is not None:
            self.use_as_example(self.grid.cursor)
        elif name == "frames" and self.grid.cursor is not None:
            self.toggle_frames(self.grid.cursor)
        else:
            super()._command(name, marks)
