"""Static galleries of a task's images, and of what runs selected."""

from collections.abc import Sequence
from decimal import Context, Decimal

import numpy as np
from scipy.special import expit

from odstkit.data import Images
from odstkit.data.originals import tiles
from odstkit.figures.browse import (
    Order,
    RankedImages,
    Runs,
    as_list,
    class_images,
    class_number,
    exclusive_images,
    mistakes,
    panel_titles,
    rounds_of,
    run_names,
)
from odstkit.figures.sheets import Tile, contact_sheet, in_rows
from odstkit.figures.style import Figure
from odstkit.heads.share import SMALL
from odstkit.labels import Box, Feedback, LabelStore
from odstkit.labels.subject import Subject
from odstkit.result import Result
from odstkit.runs.run import Run, RunLike

MOST_CLASSES = 20
"""A static gallery shows at most this many of a task's classes. The widgets and the report show them all."""
ORDER_TEXTS = {
    "random": "in random order",
    "most confident": "most confident first",
    "nearest the threshold": "nearest the threshold first",
}
HEADINGS = {
    "above": "Images above the threshold",
    "only": "Images that only one run selected",
    "selected": "Selected images",
}
MOST_COLUMNS = 16
"""With more tiles across, a figure is shrunk to fit a page, and its captions cannot be read."""
FEWEST_COLUMNS = 3


def _caption(score: float, scored: bool) -> str:
    """A tile's score, or else the model's own confidence, which reads 1-3e-5 where it is too near 100%.

    A purity curve's chance is never shown: it reads as a promise, and look-alike outliers break that.
    """
    if score == np.inf:
        return "confirmed"
    if scored:
        return f"score {score:.1f}"
    if expit(score) < 0.999:
        return f"{expit(score):.1%}"
    return f"1−{1 / (1 + Decimal(float(score)).exp(Context(traps=[]))):.0e}"


def _columns(columns: int | None, panels: int) -> int:
    return columns or max(FEWEST_COLUMNS, min(10, MOST_COLUMNS // panels))


def ranked_tiles(
    subject: Subject, store: LabelStore, ranked: RankedImages, named: bool = False, by_truth: bool = True
) -> list[Tile]:
    """A tile for each image, captioned with its score or origin. With `named`, the class comes first."""
    captions = [_caption(score, scored=bool(ranked.curve.size)) for score in ranked.score]
    captions = np.where(
        np.isin(ranked.rows, ranked.certified) & np.isfinite(ranked.score), "certified", captions
    ).tolist()
    if named:
        captions = [
            f"{subject.classes[label]}\n{caption}" for label, caption in zip(ranked.label, captions, strict=True)
        ]
    wrong = mistakes(subject, store, ranked, by_truth).tolist()
    return list(map(Tile, tiles(subject.pool, ranked.rows), captions, wrong))


def with_boxes(
    found: Sequence[Tile], result: Result, rows: np.ndarray, labels: np.ndarray, answers: Feedback | None = None
) -> list[Tile]:
    """The tiles with their classes' places. `answers` may be later than the result's own.

    A class is enlarged if most of its boxes here are small, so that its tiles all have one layout.
    """
    given = (answers or result.answers).boxes_at(rows, labels)
    drawn = given[:, 2] > given[:, 0]
    boxes = np.where(drawn[:, None], given, result.boxes(rows, labels))
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    small = {label: bool(np.mean(areas[labels == label] < SMALL) > 0.5) for label in set(labels.tolist())}
    return [
        tile._replace(box=None if np.isnan(box[0]) else Box(*box), drawn=by_hand, enlarged=small[label])
        for tile, box, by_hand, label in zip(found, boxes.tolist(), drawn.tolist(), labels.tolist(), strict=True)
    ]


def samples(images: Images, columns: int = 16, rows: int = 4) -> Figure:
    """Random images of a set. A labelled set gets one row for each class."""
    order = np.random.default_rng(0).permutation(len(images))
    names = images.classes[:MOST_CLASSES]
    if not names:
        return contact_sheet([in_rows(list(map(Tile, tiles(images, order[: rows * columns]))), columns)])
    groups = [order[images.labels[order] == label][:columns] for label in range(len(names))]
    return contact_sheet([[list(map(Tile, tiles(images, group))) for group in groups]], row_names=names)


def gallery(
    runs: Runs,
    round: int | None = None,
    order: Order = "random",
    columns: int | None = None,
    accepted: bool = False,
    name: str | int | None = None,
) -> Figure:
    """The images that each run selects: one row for each class, or four rows of the class `name`.

    With `accepted`, they are drawn from all images above the threshold (Figures 1 and 6).
    """
    runs = as_list(runs)
    rounds = rounds_of(runs, round)
    names = runs[0].classes[:MOST_CLASSES] if name is None else ()
    across = _columns(columns, len(runs))

    def panel(run: Run, round: int) -> list[Sequence[Tile]]:
        def first(label: int, count: int) -> list[Tile]:
            return ranked_tiles(run.task, run.labels, class_images(run, round, label, accepted).page(0, count, order))

        if name is not None:
            return in_rows(first(class_number(run, name), 4 * across), across)
        return [first(label, across) for label in range(len(names))]

    panels = list(map(panel, runs, rounds))
    what = HEADINGS["above" if accepted else "selected"]
    title = gallery_title(what, runs[0].info["task"], name, order)
    note = "Captions are the model's own scores or confidences: 1−3e-5 is 99.997%."
    return contact_sheet(panels, panel_titles(runs, rounds), names, title, note)


def comparison(
    first: RunLike,
    second: RunLike,
    columns: int | None = None,
    rows: int = 2,
    *,
    round: int | None = None,
    name: str | int | None = None,
    order: Order = "random",
) -> Figure:
    """Figure 2: images that one run selected and the other did not, in one round or in up to five, first to last."""
    runs = as_list([first, second])
    last = max(run.rounds for run in runs)
    spread = np.linspace(0, last, min(last + 1, MOST_COLUMNS // FEWEST_COLUMNS), dtype=int).tolist()
    rounds = spread if round is None else [round]
    columns = _columns(columns, len(rounds))
    label = None if name is None else class_number(runs[0], name)
    panels = []
    for number in rounds:
        panel: list[Sequence[Tile]] = []
        for run, other in (runs, runs[::-1]):
            ranked = exclusive_images(run, other, number, label).page(0, rows * columns, order)
            pairs = zip(ranked_tiles(run.task, run.labels, ranked), ranked.label, strict=True)
            found = [tile._replace(caption=run.classes[k]) for tile, k in pairs]
            panel += [found[start : start + columns] for start in range(0, rows * columns, columns)]
        panels.append(panel)
    names = [text for each in run_names(runs) for text in [f"only {each}", *[""] * (rows - 1)]]
    title = gallery_title(HEADINGS["only"], runs[0].info["task"], name, order)
    return contact_sheet(panels, [f"Round {number}" for number in rounds], names, title)


def gallery_title(what: str, task: str, name: str | int | None, order: Order) -> str:
    of_class = "" if name is None else f", class {name}"
    return f"{what} on {task}{of_class}, {ORDER_TEXTS[order]}"
