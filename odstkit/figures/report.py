"""The report of a result. It opens with the outcome, and ends with what only that kind of result can show."""

from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from odstkit.figures.browse import exported_images
from odstkit.figures.galleries import ranked_tiles
from odstkit.figures.pages import fill
from odstkit.figures.run_details import run_details
from odstkit.figures.searches import search_details
from odstkit.figures.sheets import Tile
from odstkit.result import ORIGINS, Result

MOST_TILES = 1500


@singledispatch
def details(result: Result, for_owner: bool) -> str:
    """The report's last sections, as HTML. A kind of result may register its own."""
    return ""


details.register(run_details)
details.register(search_details)


def report_page(result: Result, for_owner: bool) -> str:
    """The page as HTML. Unless it is `for_owner`, it names no path, and no image that an export lacks."""
    about, selection = result.describe(), result.curated.selection
    columns: dict[str, Sequence[str]] = {"Class": result.classes}
    for origin in ORIGINS:
        counts = np.bincount(selection.label[result.origins == origin], minlength=len(result.classes))
        if origin != "event" or counts.any():
            columns["With their event" if origin == "event" else origin.capitalize()] = [f"{n:,}" for n in counts]
    of_photos = result.pool.thumbnails(np.arange(1))[0] is not None
    return fill(
        "report.html",
        title=about.title,
        subtitle=about.subtitle,
        about=about,
        changes=result.curated if result.curated.changed and not result.certificates else None,
        tile=96 if of_photos else 60,
        outcome={"Found": result.found(), "How pure": result.how_pure()} | dict(about.outcome),
        warnings=[*about.warnings, *(result.notices() if for_owner else ())],
        columns=columns | dict(about.by_class),
        galleries=_galleries(result, 20 if of_photos else 30, for_owner),
        scored=selection.curve.size > 0,
        details=details(result, for_owner),
    )


def _galleries(result: Result, most: int, for_owner: bool) -> list[tuple[str, int, list[tuple[str, Tile]]]]:
    """For each class: its name, its count, and a random sample of its tiles with their ids."""
    selection, galleries = result.curated.selection, []
    size = max(3, min(most, MOST_TILES // len(result.classes)))
    for label, name in enumerate(result.classes if len(selection) else ()):
        page = exported_images(result, label, with_flagged=for_owner).page(0, size, "random")
        tiles = zip(result.pool.ids_at(page.rows), ranked_tiles(result, result.labels, page), strict=True)
        galleries.append((name, int(selection.counts[label]), list(tiles)))
    return galleries
