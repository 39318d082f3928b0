"""The report of a result. It opens with the outcome, and ends with what only that kind of result can show."""

from functools import singledispatch

import numpy as np

from odstkit.figures.browse import exported_images
from odstkit.figures.galleries import ranked_tiles
from odstkit.figures.pages import cell, fill
from odstkit.figures.run_details import run_details
from odstkit.figures.searches import search_details
from odstkit.figures.sheets import Tile
from odstkit.labels.audit import Audit, latest_audit
from odstkit.result import Description, Result

MOST_TILES = 1500


@singledispatch
def details(result: Result, for_owner: bool) -> str:
    """The report's last sections, as HTML. A kind of result may register its own."""
    return ""


details.register(run_details)
details.register(search_details)


def report_page(result: Result, for_owner: bool) -> str:
    """The page as HTML. Unless it is `for_owner`, it names no path, and no image that an export lacks."""
    about, audit = result.describe(), latest_audit(result)
    selection = result.curated.selection
    confirmed = np.bincount(selection.label[np.isinf(selection.score)], minlength=len(result.classes))
    counts = {"Confirmed": confirmed, "Selected unseen": selection.counts - confirmed}
    columns = {"Class": result.classes} | {name: [f"{count:,}" for count in each] for name, each in counts.items()}
    audited = [list(row.values()) for row in audit.records()] if audit else []
    of_photos = result.pool.thumbnails(np.arange(1))[0] is not None
    return fill(
        "report.html",
        title=about.title,
        subtitle=about.subtitle,
        about=about,
        tile=96 if of_photos else 60,
        outcome=_outcome(result, about, audit) | dict(about.outcome),
        warnings=[*about.warnings, *(result.notices() if for_owner else ())],
        columns=columns | dict(about.by_class),
        audit=[[*row[:4], *(cell("purity", share) for share in row[4:])] for row in audited],
        galleries=_galleries(result, 20 if of_photos else 30, for_owner),
        estimated=selection.curve.size > 0,
        details=details(result, for_owner),
    )


def _outcome(result: Result, about: Description, audit: Audit | None) -> dict[str, str]:
    """What a manager asks first, with the answers."""
    curated = result.curated
    total, unseen = len(curated.selection), int(np.isfinite(curated.selection.score).sum())
    found = f"{total:,} of {len(result.pool):,} images."
    if unseen:
        whose = "Simulated answers" if result.answers.simulated else "A person"
        found += f" {whose} confirmed {total - unseen:,}, and the model selected {unseen:,} more." * (total > unseen)
        purity = about.purity if (audit and audit.round != result.round) or not audit else ""
        purity += "" if audit else " An audit would measure it."
    else:
        purity = "Each one was confirmed by a person, or given as an example." if total else "Nothing is selected."
    if audit:
        purity += f" {audit.summary_for(result.round)}"
    return {"Found": f"{found} {curated}" if curated.changed else found, "How pure": purity.strip()}


def _galleries(result: Result, most: int, for_owner: bool) -> list[tuple[str, int, list[tuple[str, Tile]]]]:
    """For each class: its name, its count, and a random sample of its tiles with their ids."""
    selection, galleries = result.curated.selection, []
    size = max(3, min(most, MOST_TILES // len(result.classes)))
    for label, name in enumerate(result.classes if len(selection) else ()):
        page = exported_images(result, label, with_flagged=for_owner).page(0, size, "random")
        tiles = zip(result.pool.ids_at(page.rows), ranked_tiles(result, result.labels, page), strict=True)
        galleries.append((name, int(selection.counts[label]), list(tiles)))
    return galleries
