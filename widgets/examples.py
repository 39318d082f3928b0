"""The examples above a search's page. A box that a person draws on one is saved at once, and can be undone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from odstkit.curate import SearchResult
from odstkit.curate.classes import Change
from odstkit.figures.sheets import Tile
from odstkit.labels import Answer, Box

from .grid import Command, Controls, Grid, Page
from .marks import Marks, place_in

UNDO = Command("undo", "z", "Undo the example's change")


def has_regions(result: SearchResult) -> bool:
    """Whether the search can learn from a place."""
    return result.state.pool.regions is not None


class Examples:
    """Shows a search's examples in a grid, and changes them. `on_change` is called after a box or an undo."""

    grid: Grid
    result: SearchResult

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._saved: list[tuple[tuple[Change, ...], int | None]] = []
        """For undo: the history of the classes after each change, and the store's action if it saved answers too."""

    def show(self, grid: Grid, result: SearchResult, page: Page) -> None:
        """Show this page of the examples with their boxes."""
        self.grid, self.result, grid.on_command = grid, result, self._command
        examples, boxes = list(result.sought.examples.items()), result.sought.boxes

        def boxed(row: int, tile: Tile) -> Tile:
            content, name = examples[row]
            own = boxes.get(name, {}).get(content)
            return tile._replace(box=own[0], drawn=True) if own else tile

        if has_regions(result) and len(page.rows):
            tiles = list(map(boxed, page.rows.tolist(), page.tiles))
            advice = "" if all(tile.box for tile in tiles) else " For a small subject, click its photo and draw a box."
            page = page._replace(tiles=tiles, status=page.status + advice, placing="example")
        self.grid.show(page, Controls([UNDO] if self._saved else []))

    def draw(self, row: int, box: Box) -> None:
        """Give the example in this row of the grid a box, in place of any that it had."""
        search, (content, name) = self.result.search, list(self.result.sought.examples.items())[row]
        places = ((content, box.checked("the example")),)
        before = search.folder.record().classes.changes
        search.folder.edit(lambda record: replace(record, classes=record.classes.added(name, [], None, places)))
        search.store().claim()
        self._keep_for_undo(before, [])
        self._on_change()

    def add(self, row: int, name: str, box: Box | None, answers: list[Answer]) -> None:
        """Make the pool's image an example, and save the `answers` that confirm it."""
        search, image = self.result.search, self.result.pool.subset(np.array([row]))
        corners = np.multiply(box, np.tile(image.sizes_at(np.arange(1))[0], 2)) if box else None
        before = search.folder.record().classes.changes
        search.add(name, like=image if corners is None else (image, corners))
        self._keep_for_undo(before, answers)

    def _keep_for_undo(self, before: tuple[Change, ...], answers: list[Answer]) -> None:
        action = self.result.labels.add(answers) if answers else None
        changes = self.result.search.folder.record().classes.changes
        if changes != before:
            self._saved.append((changes, action))

    def undo(self) -> None:
        search = self.result.search
        if not self._saved or self._saved[-1][0] != search.folder.record().classes.changes:
            self.grid.notice = "The classes have changed since. Use “Undo the last change” below."
            return
        search.undo_class_change()
        _, action = self._saved.pop()
        if action is not None:
            search.labels.undo(action)
        self._on_change()

    def _command(self, name: str, marks: Marks) -> None:
        if name == "undo":
            return self.undo()
        for row, mark in marks.items():
            box = place_in(mark or {})
            if box:
                self.draw(row, box)
