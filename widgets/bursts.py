"""Bursts and clips on a search's page: one tile stands for all the frames, until a person opens it to its frames.

A mark on a frame of an open event has the key "alone". So the marks say which events are open, also after a restart.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from odstkit.curate import SearchResult
from odstkit.figures.sheets import Tile

from .marks import Mark, mark_of


def for_all_frames(mark: Mark) -> Mark:
    """What a mark says apart from its own frame. It has no place, since the subject moves."""
    return {key: value for key, value in mark.items() if value and key not in ("box", "alone")}


class Bursts:
    """The events of a search's pool, as a page shows them."""

    def __init__(self, result: SearchResult) -> None:
        self.result, self.scope = result, result.state.scope

    def frames(self, row: int) -> list[int]:
        """The rows of this one's event, in order of time."""
        return self.scope.frames(np.array([row])).tolist()

    def closed(self, rows: np.ndarray) -> list[int]:
        """The rows of a page that each stand for several frames."""
        events = self.scope.events[rows].tolist()
        shown = Counter(events)
        pairs = zip(rows.tolist(), events, strict=True)
        return [row for row, event in pairs if shown[event] == 1 and self.scope.sizes[event] > 1]

    def to_show(self, row: int, marks: Mapping[int, Mark]) -> list[int]:
        """The rows that show this one's event as its unsaved `marks` left it: all its frames, or the marked one."""
        marked = [frame for frame in self.frames(row) if frame in marks]
        if any(marks[frame].get("alone") for frame in marked):
            return self.frames(row)
        return marked[:1] or [row]

    def with_counts(self, rows: np.ndarray, found: list[Tile]) -> list[Tile]:
        """The tiles, of which each says how many frames it stands for, or which frame it is."""
        closed = self.closed(rows)

        def counted(row: int, tile: Tile) -> Tile:
            frames = self.frames(row)
            if row in closed:
                return tile._replace(burst=f"{len(frames)} frames")
            return tile._replace(burst=f"{frames.index(row) + 1} of {len(frames)}", alone=True) if frames[1:] else tile

        return list(map(counted, rows.tolist(), found))

    def saved_marks(self, row: int, name: str) -> dict[int, Mark]:
        """The marks that show the saved answers about the other frames, when they are shown as the class `name`."""
        verdicts, classes = self.result.answers.verdicts, self.result.classes
        found = {frame: mark_of(verdicts[frame], name, classes) for frame in self.frames(row) if frame in verdicts}
        return {frame: mark for frame, mark in found.items() if mark and frame != row}

    def answered_alone(self, name: str) -> set[int]:
        """The rows whose answer about this class is their own, which an answer for the whole event leaves as it is."""
        answers = self.result.state.class_answers[self.result.classes.index(name)]
        return set(np.setdiff1d(answers.rows, answers.with_event).tolist())
