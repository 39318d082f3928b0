"""Static galleries. A mistake has a red frame and a cross, so that colour alone never marks it."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.patches import Rectangle
from PIL import Image

from odstkit.data import Images
from odstkit.data.originals import tiles
from odstkit.figures.browse import (
    Order,
    RankedImages,
    as_list,
    class_images,
    exclusive_images,
    mistakes,
    panel_titles,
    rounds_of,
    run_names,
)
from odstkit.figures.style import RED, Figure, styled
from odstkit.runs.run import Run

CELL = 0.42
MOST_CLASSES = 20
"""A static gallery shows the first of a task's classes. The widgets and the report show them all."""


class Tile(NamedTuple):
    picture: bytes
    caption: str = ""
    wrong: bool = False


def percent(confidence: float) -> str:
    return f"{confidence:.1%}" if confidence < 0.999 else f"{confidence:.2%}".replace("100.00", "100")


def ranked_tiles(run: Run, ranked: RankedImages, named: bool = False, by_truth: bool = True) -> list[Tile]:
    """Tiles whose captions give the confidence and, if `named`, the predicted class."""
    pairs = zip(ranked.label, ranked.confidence, strict=True)
    captions = [f"{run.classes[label]}\n{percent(sure)}" if named else percent(sure) for label, sure in pairs]
    return list(map(Tile, tiles(run.task.pool, ranked.rows), captions, mistakes(run, ranked, by_truth).tolist()))


@styled
def contact_sheet(
    panels: Sequence[Sequence[Sequence[Tile]]], titles: Sequence[str] = (), row_names: Sequence[str] = ()
) -> Figure:
    """Panels side by side, each made of rows of tiles."""
    columns = max([3, *(len(row) for panel in panels for row in panel)])
    captions = [tile.caption for panel in panels for row in panel for tile in row]
    step = 1.54 if any("\n" in caption for caption in captions) else 1.34 if any(captions) else 1.08
    left, top = 0.3 + 0.17 * max((len(name[:20]) for name in row_names), default=-1), 0.8 if titles else 0.1
    width, height = left + len(panels) * (1.08 * columns + 0.4) - 0.3, top + step * max([1, *map(len, panels)])
    figure = Figure(CELL * width, CELL * height, layout=None)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    for number, name in enumerate(row_names):
        axes.text(left - 0.15, top + step * number + 0.5, name[:20], ha="right", va="center", fontsize=8)
    for place, panel in enumerate(panels):
        start = left + place * (1.08 * columns + 0.4)
        if titles:
            axes.text(start + 0.54 * columns, 0.4, titles[place], ha="center", va="center")
        for down, row in enumerate(panel):
            for across, tile in enumerate(row):
                x, y, image = start + 1.08 * across, top + step * down, Image.open(io.BytesIO(tile.picture))
                wide, tall = (side / max(image.size) / 2 for side in image.size)
                axes.imshow(image, extent=(x + 0.5 - wide, x + 0.5 + wide, y + 0.5 + tall, y + 0.5 - tall))
                if tile.wrong:
                    axes.add_patch(Rectangle((x + 0.02, y + 0.02), 0.96, 0.96, fill=False, color=RED, linewidth=1.8))
                caption = f"× {tile.caption}" if tile.wrong else tile.caption
                axes.text(x + 0.5, y + 1.05, caption, ha="center", va="top", size=5.5, color=RED if tile.wrong else "k")
    axes.set(xlim=(0, width), ylim=(height, 0))
    return figure


def in_rows(found: Sequence[Tile], columns: int) -> list[Sequence[Tile]]:
    return [found[start : start + columns] for start in range(0, len(found), columns)]


def samples(images: Images, columns: int = 16, rows: int = 4) -> Figure:
    """Random images of a set: a row a class if it is labelled."""
    order = np.random.default_rng(0).permutation(len(images))
    names = images.classes[:MOST_CLASSES]
    if not names:
        return contact_sheet([in_rows(list(map(Tile, tiles(images, order[: rows * columns]))), columns)])
    groups = [order[images.labels[order] == label][:columns] for label in range(len(names))]
    return contact_sheet([[list(map(Tile, tiles(images, group))) for group in groups]], row_names=names)


def gallery(
    runs: Run | list[Run], round: int | None = None, order: Order = "random", columns: int = 10, accepted: bool = False
) -> Figure:
    """What each run selects, a row a class. With `accepted`, from all images above the threshold (Figures 1 and 6)."""
    runs = as_list(runs)
    rounds = rounds_of(runs, round)
    names = runs[0].classes[:MOST_CLASSES]
    panels = [
        [
            ranked_tiles(run, class_images(run, number, label, accepted).page(0, columns, order))
            for label in range(len(names))
        ]
        for run, number in zip(runs, rounds, strict=True)
    ]
    return contact_sheet(panels, panel_titles(runs, rounds), names)


def comparison(first: Run, second: Run, columns: int = 6, rows: int = 2) -> Figure:
    """Figure 2: random images that one run selected and the other did not, with a panel a round."""
    rounds, panels = range(max(first.rounds, second.rounds) + 1), []
    for round in rounds:
        panel: list[Sequence[Tile]] = []
        for run, other in ((first, second), (second, first)):
            ranked = exclusive_images(run, other, round).page(0, rows * columns, "random")
            found = [
                tile._replace(caption=run.classes[k][:9])
                for tile, k in zip(ranked_tiles(run, ranked), ranked.label, strict=True)
            ]
            panel += [found[start : start + columns] for start in range(0, rows * columns, columns)]
        panels.append(panel)
    names = [text for name in run_names([first, second]) for text in [f"only {name}", *[""] * (rows - 1)]]
    return contact_sheet(panels, [f"Round {round}" for round in rounds], names)
