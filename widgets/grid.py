"""The image grid: a page of tiles in one binary buffer, and commands that name images, never places on the page."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import accumulate, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
import traitlets

from odstkit.data import Images
from odstkit.data.originals import picture
from odstkit.errors import OdstError
from odstkit.figures.sheets import Tile

from .close_ups import CloseUps
from .marks import NO, NONE, Choice, Mark, Marks, Rule, place_in
from .views import View, explain, source

Saving = Literal["confirm", "answer", "mark"]
"""When marks are saved: as the page is confirmed, as the one answer of a page of one image, or each at once."""
Placing = Literal["", "answer", "example"]
"""What a place that is drawn in the enlarged view becomes: nothing, a part of the mark, or the command "place"."""


@dataclass(frozen=True)
class Command:
    """A button and its key, which send `name` to the kernel."""

    name: str
    key: str
    label: str


UNDO = Command("undo", "z", "Undo")


@dataclass(frozen=True)
class Controls:
    """A grid's buttons and keys. Without `choices` it takes no marks, and a click opens the image."""

    commands: Sequence[Command] = ()
    choices: Sequence[Choice] = ()
    classes: Sequence[str] = ()
    legend: Sequence[tuple[str, str]] = ()
    saving: Saving = "confirm"

    @classmethod
    def of(cls, rule: Rule, classes: Sequence[str], commands: Sequence[Command], saving: Saving) -> "Controls":
        return cls(commands, rule.choices(classes), classes, rule.legend(single=saving == "answer"), saving)


class Page(NamedTuple):
    """A page of a grid: its pool rows, their tiles and marks, its heading, and the class that a mark gives each."""

    rows: np.ndarray
    tiles: Sequence[Tile]
    marks: Marks
    status: str
    proposals: Sequence[str | None] = ()
    placing: Placing = ""
    cursor: int | None = None
    """The row to put the cursor on, if not the first."""


class Grid(View):
    """Shows a page of `images`, and passes each command from the browser to `on_command`, with the marks."""

    _esm = source("connection.js", "places.js", "tiles.js", "close_ups.js", "viewer.js", "grid.js")

    page, marks, detail = (traitlets.Dict().tag(sync=True) for _ in range(3))
    ahead = traitlets.Dict().tag(sync=True)
    """The next page, with its marks and status, so that the browser can turn to it without waiting."""
    next_page: Callable[[], Page | None] | None = None
    history = traitlets.List().tag(sync=True)
    """For each step that undo can take back, the marks that it replaced."""
    status, notice, error, handled = (traitlets.Unicode().tag(sync=True) for _ in range(4))
    tile_size = traitlets.Int(56).tag(sync=True)

    def __init__(
        self, images: Images, on_command: Callable[[str, Marks], None] | None = None, tile_size: int = 56
    ) -> None:
        super().__init__(tile_size=tile_size)
        self.images, self.on_command, self._close_ups = images, on_command, CloseUps()
        self.rows = np.empty(0, np.int64)
        self.tiles: Sequence[Tile] = ()
        self.cursor: int | None = None
        """The row that the cursor was on at the last command."""
        self.on_msg(self._receive)

    def show(self, page: Page, controls: Controls, notice: str = "") -> None:
        """Show a page, with a `notice` that stands out below its heading."""
        with self.hold_sync():
            if not np.array_equal(page.rows, self.rows):
                self.detail = {}
            self.rows, self.tiles = page.rows, page.tiles
            self.page, self.status = asdict(controls) | self._described(page), page.status
            self.marks = {str(row): mark for row, mark in page.marks.items()}
            self.notice, self.ahead = notice, {}

    def _described(self, page: Page) -> dict[str, Any]:
        """The page's tiles as the browser takes them, with all their pictures in one buffer."""
        sizes = self.images.sizes_at(page.rows).tolist() if page.placing else []
        described = zip_longest(page.rows.tolist(), self.images.ids_at(page.rows), page.tiles, page.proposals, sizes)
        return {
            "tiles": [
                {"key": str(row), "id": id, "caption": tile.caption, "wrong": tile.wrong, "proposal": proposal}
                | {"size": size, "box": tile.box and list(tile.box), "drawn": tile.drawn, "enlarged": tile.enlarged}
                | {"burst": tile.burst, "alone": tile.alone}
                for row, id, tile, proposal, size in described
            ],
            "placing": page.placing,
            "cursor": str(page.cursor),
            "offsets": [0, *accumulate(len(tile.picture) for tile in page.tiles)],
            "pictures": b"".join(tile.picture for tile in page.tiles),
        }

    def _send_ahead(self) -> None:
        with suppress(OdstError, OSError):  # Turning to that page shows the error.
            page = self.next_page() if self.next_page and not self.ahead else None
            if page:
                marks = {str(row): mark for row, mark in page.marks.items()}
                self.ahead = self._described(page) | {"marks": marks, "status": page.status}

    @property
    def marked(self) -> dict[int, Mark]:
        return {int(key): mark for key, mark in self.marks.items() if mark}

    def marked_tiles(self) -> list[Tile]:
        """The tiles with their marks as captions, for a figure."""
        found, marked = [], self.marked
        for row, tile in zip(self.rows.tolist(), self.tiles, strict=True):
            mark = marked.get(row)
            if mark:
                answer, name = mark["answer"], mark.get("name") or ""
                words = {NO.answer: f"not {name}", NONE.answer: "outlier"}.get(answer, name or answer)
                tile = tile._replace(caption=words, wrong=answer in (NO.answer, NONE.answer))
                box = place_in(mark)
                tile = tile._replace(box=box, drawn=True) if box and not box.is_click else tile
            found.append(tile)
        return found

    def zoom(self, row: int) -> None:
        """Open the original of a tile."""
        content, origin = picture(self.images, row)
        [id] = self.images.ids_at(np.array([row]))
        tile = self.tiles[self.rows.tolist().index(row)]
        caption = f"{tile.caption} ({tile.burst})" if tile.burst else tile.caption
        lines = [line for line in dict.fromkeys([id, caption, origin]) if line]
        # The message's token makes this a change even if the image is the same.
        self.detail = {"key": str(row), "picture": content, "lines": lines, "asked": self.handled}

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Show any error of the block in the grid, since ipywidgets would hide it in a log."""
        with self.hold_sync():
            try:
                self.error = ""
                yield
            except Exception as error:
                self.error = explain(error)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        if message["command"] == "ahead":
            return self._send_ahead()
        if message["command"] == "close-ups":
            return self.send({"closeUps": self._close_ups.urls(self.images, message["crops"])})
        with self.reporting():
            self.handled = message["token"]
            stale = message["keys"] != [str(row) for row in self.rows.tolist()]
            self.cursor = int(message["key"]) if "key" in message else None
            if message["command"] == "zoom" and not stale:
                self.zoom(int(message["key"]))
            elif self.on_command and (message["command"] == "mark" or not stale):  # Only a mark outlasts its page.
                self.on_command(message["command"], {int(key): mark for key, mark in message["marks"].items()})


def placing_for(tiles: Sequence[Tile]) -> Placing:
    """A person can correct places where a model gives any."""
    return "answer" if any(tile.box for tile in tiles) else ""


def check_page_size(page_size: int) -> None:
    if not 1 <= page_size <= 1000:
        raise OdstError(f"A page holds from 1 to 1,000 images, not {page_size}.")
