"""Pictures laid out in rows and panels. A mistake has a red frame and a cross, so that colour alone never marks it."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

from odstkit.figures.style import RED, Figure, styled
from odstkit.labels import Box

CELL = 0.56
"""A tile's side, in inches. It is the unit of a sheet's layout."""

RED_FRAME = "A red frame with × is a mistake, by the dataset's truth or a person's answer."
BOXES = "A dashed box is where the model sees the class, and a solid one is a person's."


class Tile(NamedTuple):
    picture: bytes
    caption: str = ""
    wrong: bool = False
    box: Box | None = None
    """Where the subject is, or seems to be."""
    drawn: bool = False
    """Whether a person drew that box."""
    enlarged: bool = False
    """Whether a screen shows a close-up of the box above the frame."""
    burst: str = ""
    """How many frames it stands for, or which frame of its event it is."""
    alone: bool = False
    """Whether it is one frame of an event that a screen shows whole."""


Panel = Sequence[Sequence[Tile]]


@dataclass(frozen=True)
class Sheet:
    """Panels side by side, each made of rows of tiles."""

    panels: Sequence[Panel]
    titles: Sequence[str] = ()
    row_names: Sequence[str] = ()

    @property
    def _panel_width(self) -> float:
        columns = max([3, *(len(row) for panel in self.panels for row in panel)])
        return max([1.08 * columns, *(0.16 * len(title) for title in self.titles)]) + 0.4

    @property
    def _row_height(self) -> float:
        captions = [tile.caption for panel in self.panels for row in panel for tile in row]
        if any("\n" in caption for caption in captions):
            return 1.66
        return 1.42 if any(captions) else 1.08

    @property
    def _left(self) -> float:
        return 0.3 + 0.15 * max((len(name[:20]) for name in self.row_names), default=-1)

    @property
    def _top(self) -> float:
        return 0.7 if self.titles else 0.1

    @property
    def size(self) -> tuple[float, float]:
        rows = max([1, *map(len, self.panels)])
        return self._left + len(self.panels) * self._panel_width - 0.3, self._top + self._row_height * rows

    def draw(self, axes: Axes) -> None:
        left, top, step = self._left, self._top, self._row_height
        for number, name in enumerate(self.row_names):
            axes.text(left - 0.15, top + step * number + 0.5, name[:20], ha="right", va="center", fontsize=9)
        for place, panel in enumerate(self.panels):
            start = left + place * self._panel_width
            if self.titles:
                axes.text(start, 0.35, self.titles[place], va="center")
            if not any(panel):
                axes.text(start, top + 0.5, "No images", va="center", color="grey")
            for down, row in enumerate(panel):
                for across, tile in enumerate(row):
                    _draw_tile(axes, tile, start + 1.08 * across, top + step * down)
        axes.set_axis_off()
        axes.set(xlim=(0, self.size[0]), ylim=(self.size[1], 0), aspect="equal")


def _draw_tile(axes: Axes, tile: Tile, x: float, y: float) -> None:
    image = Image.open(io.BytesIO(tile.picture))
    wide, tall = (side / max(image.size) / 2 for side in image.size)
    axes.imshow(image, extent=(x + 0.5 - wide, x + 0.5 + wide, y + 0.5 + tall, y + 0.5 - tall), in_layout=False)
    if tile.box:
        x0, y0, x1, y1 = tile.box
        corner = x + 0.5 + wide * (2 * x0 - 1), y + 0.5 + tall * (2 * y0 - 1)
        place = Rectangle(
            corner, 2 * wide * (x1 - x0), 2 * tall * (y1 - y0), fill=False, linewidth=0.8, in_layout=False
        )
        place.set(edgecolor="springgreen" if tile.drawn else "gold", linestyle="-" if tile.drawn else "--")
        axes.add_patch(place)
    if tile.wrong:
        frame = Rectangle((x + 0.02, y + 0.02), 0.96, 0.96, fill=False, color=RED, linewidth=1.8, in_layout=False)
        axes.add_patch(frame)
    caption = "\n".join(line[:10] for line in (f"× {tile.caption}" if tile.wrong else tile.caption).splitlines())
    colour = RED if tile.wrong else "black"
    axes.text(x + 0.5, y + 1.05, caption, ha="center", va="top", size=7.5, color=colour, in_layout=False)


@styled
def contact_sheet(
    panels: Sequence[Panel], titles: Sequence[str] = (), row_names: Sequence[str] = (), title: str = "", note: str = ""
) -> Figure:
    sheet = Sheet(panels, titles, row_names)
    width = max(3, CELL * sheet.size[0] + 0.1)
    tiles = [tile for panel in panels for row in panel for tile in row]
    notes = [note, RED_FRAME if any(tile.wrong for tile in tiles) else ""]
    notes += [BOXES] if any(tile.box for tile in tiles) else []
    lines = textwrap.wrap(" ".join(filter(None, notes)), int(16 * width))
    figure = Figure(width, CELL * sheet.size[1] + 0.1 + 0.16 * len(lines), title)
    figure.name_after(titles)
    if lines:
        figure.supxlabel("\n".join(lines), fontsize=8, color="dimgrey")
    sheet.draw(figure.add_subplot())
    return figure


def in_rows(found: Sequence[Tile], columns: int) -> list[Sequence[Tile]]:
    return [found[start : start + columns] for start in range(0, len(found), columns)]
