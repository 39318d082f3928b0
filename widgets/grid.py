"""The image grid: a page of tiles in one binary buffer, and commands that name images, never places on the page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import traitlets

from odstkit.data import Images
from odstkit.data.originals import picture
from odstkit.errors import OdstError
from odstkit.figures.sheets import Tile

from .views import View, explain, source

Mark = Mapping[str, Any]
"""An "answer", perhaps a class "name", and perhaps a list of further classes under "also"."""
Marks = Mapping[int, Mark | None]


@dataclass(frozen=True)
class Choice:
    answer: str
    key: str
    label: str
    symbol: str


@dataclass(frozen=True)
class Command:
    name: str
    key: str
    label: str


@dataclass(frozen=True)
class Controls:
    commands: Sequence[Command] = ()
    choices: Sequence[Choice] = ()
    classes: Sequence[str] = ()
    click: str | None = None
    """The answer that a click gives. Without one, a click zooms."""
    saving: Literal["confirm", "answer", "mark"] = "confirm"
    """Marks reach the kernel when the page is confirmed, as the page's one answer, or one by one."""


class Grid(View):
    _esm = source("connection.js", "tiles.js", "grid.js")

    page, marks, detail = (traitlets.Dict().tag(sync=True) for _ in range(3))
    ahead = traitlets.Dict().tag(sync=True)
    """The next page, with its marks and status, so that the browser can turn to it without waiting."""
    next_page: Callable[[], tuple[np.ndarray, Sequence[Tile], Marks, str] | None] | None = None
    history = traitlets.List().tag(sync=True)
    """For each marking that undo can take back, the marks that it replaced."""
    status, notice, error, handled = (traitlets.Unicode().tag(sync=True) for _ in range(4))
    tile_size = traitlets.Int(56).tag(sync=True)

    def __init__(
        self, images: Images, on_command: Callable[[str, Marks], None] | None = None, tile_size: int = 56
    ) -> None:
        super().__init__(tile_size=tile_size)
        self.images, self._on_command = images, on_command
        self.rows = np.empty(0, np.int64)
        self.tiles: Sequence[Tile] = ()
        self.cursor: int | None = None
        """The row that the cursor was on at the last command."""
        self.on_msg(self._receive)

    def show(
        self,
        rows: np.ndarray,
        tiles: Sequence[Tile],
        controls: Controls,
        marks: Marks,
        status: str,
        notice: str = "",
        proposals: Sequence[str | None] = (),
    ) -> None:
        """`status` is the heading above the tiles, and `notice` a line that stands out below it.

        `proposals` has the class that marking a tile gives it.
        """
        page = asdict(controls) | self._described(rows, tiles)
        for tile, name in zip(page["tiles"], proposals, strict=False):
            tile["proposal"] = name
        with self.hold_sync():
            self.detail = self.detail if np.array_equal(rows, self.rows) else {}
            self.rows, self.tiles, self.page, self.status = rows, tiles, page, status
            self.marks, self.notice = {str(row): mark for row, mark in marks.items()}, notice
            self.ahead = {}

    def _described(self, rows: np.ndarray, tiles: Sequence[Tile]) -> dict[str, Any]:
        described = zip(rows.tolist(), self.images.ids_at(rows), tiles, strict=True)
        return {
            "tiles": [
                {"key": str(row), "id": id, "caption": tile.caption, "wrong": tile.wrong} for row, id, tile in described
            ],
            "offsets": [0, *accumulate(len(tile.picture) for tile in tiles)],
            "pictures": b"".join(tile.picture for tile in tiles),
        }

    def _send_ahead(self) -> None:
        with suppress(OdstError, OSError):  # Turning to that page shows the error.
            if not self.ahead and self.next_page and (found := self.next_page()):
                rows, tiles, marks, status = found
                keyed = {str(row): mark for row, mark in marks.items()}
                self.ahead = self._described(rows, tiles) | {"marks": keyed, "status": status}

    @property
    def marked(self) -> dict[int, Mark]:
        return {int(key): mark for key, mark in self.marks.items() if mark}

    def marked_tiles(self) -> list[Tile]:
        """The tiles as they look now, for a figure."""
        found, marked = [], self.marked
        for row, tile in zip(self.rows.tolist(), self.tiles, strict=True):
            if mark := marked.get(row):
                words = {"ood": "outlier", "mistake": "flagged"}.get(mark["answer"], mark["answer"])
                tile = Tile(tile.picture, str(mark.get("name") or words), mark["answer"] in ("ood", "no", "mistake"))
            found.append(tile)
        return found

    def zoom(self, row: int) -> None:
        content, origin = picture(self.images, row)
        [id], caption = self.images.ids_at(np.array([row])), self.tiles[self.rows.tolist().index(row)].caption
        lines = [line for line in dict.fromkeys([id, caption, origin]) if line]
        self.detail = {
            "picture": content,
            "lines": lines,
            "asked": self.handled,
        }  # The same image again is a change too.

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show an error here, since ipywidgets would hide it in a log."""
        with self.hold_sync():
            try:
                self.error = ""
                yield
            except Exception as error:
                self.error = explain(error)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message["command"] == "ahead":
            return self._send_ahead()
        with self.reporting():
            self.handled = message["token"]
            stale = message["keys"] != [str(row) for row in self.rows.tolist()]
            self.cursor = int(message["key"]) if "key" in message else None
            if message["command"] == "zoom" and not stale:
                self.zoom(int(message["key"]))
            elif self._on_command and (message["command"] == "mark" or not stale):  # Else it meant an earlier page.
                self._on_command(message["command"], {int(key): mark for key, mark in message["marks"].items()})


def check_page_size(page_size: int) -> None:
    if not 1 <= page_size <= 1000:
        raise OdstError(f"A page holds from 1 to 1,000 images, not {page_size}.")
