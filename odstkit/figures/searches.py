"""A search's counts and its curve of finds, for the screen and the report. The report opens with the outcome."""

from datetime import date
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from odstkit.curate.class_model import ClassModel
from odstkit.curate.search import Search
from odstkit.curate.state import SearchState
from odstkit.data.originals import tiles
from odstkit.figures.pages import fill
from odstkit.figures.sheets import Tile
from odstkit.figures.style import COLOURS
from odstkit.labels.audit import Audit

ASSUMPTION = (
    "What is left is estimated from how quickly the finds thin out down the ranking, with a 90% interval. It assumes "
    "that they go on thinning out in the same way. A kind of image that looks like nothing found so far is not counted."
)
DASHES = ("none", "7 3", "2 3")
GALLERY = 24


class Line(NamedTuple):
    """One class of the table and of the curve."""

    name: str
    confirmed: int
    selected: int
    left: str
    status: str
    done: bool
    colour: str
    dashes: str
    turns: list[int]
    """How many answers there were at each find."""


class Found(NamedTuple):
    """One class in the report."""

    name: str
    confirmed: int
    unseen: int
    right: float
    """How many of the unseen are expected to be right."""
    missed: list[int] | None
    """An estimate with its interval, of those that are neither confirmed nor selected."""


def left_text(model: ClassModel) -> str:
    left = model.left
    if not model.can_tell:
        return "cannot tell yet"
    return f"{left.count:,}" if left.low == left.high else f"about {left.count:,} ({left.low:,} to {left.high:,})"


def lines_of(state: SearchState) -> list[Line]:
    counts, lines = state.curated.counts.tolist(), []
    for label, (name, model) in enumerate(zip(state.classes, state.class_models, strict=True)):
        style = COLOURS[label % len(COLOURS)], DASHES[label % len(DASHES)]
        turns = [turn for found, turn in state.answers_for(name) if found]
        status = model.status if model.can_tell or not model.can_rank else "needs more answers"
        lines.append(Line(name, model.confirmed, counts[label], left_text(model), status, model.done, *style, turns))
    return lines


def _overview(state: SearchState) -> dict[str, Any]:
    lines = lines_of(state)
    most = max(1, *(len(line.turns) for line in lines))
    return {"lines": lines, "answered": state.answered, "most": most, "assumption": ASSUMPTION}


def overview(search: Search) -> str:
    """The table and the curve, as HTML."""
    state = search.state
    return fill("search_overview.html", pool=state.pool, error=search.inputs.embedding.error, **_overview(state))


def summary(search: Search) -> str:
    """The same counts, as text."""
    lines = [f"{search.path} searches {len(search.pool):,} images for:"]
    for line in lines_of(search.state):
        lines.append(f"  {line.name}: {line.confirmed:,} confirmed, {line.selected:,} selected; left: {line.left}")
    return "\n".join(lines)


def _by_class(state: SearchState) -> list[Found]:
    selection, found = state.curated, []
    for label, (name, model) in enumerate(zip(state.classes, state.class_models, strict=True)):
        unseen = selection.score[(selection.label == label) & np.isfinite(selection.score)]
        right = float(expit(unseen).sum())
        missed = [max(0, round(each - right)) for each in (model.left.count, model.left.low, model.left.high)]
        found.append(Found(name, model.confirmed, len(unseen), right, missed if model.can_tell else None))
    return found


def _audit_text(audit: Audit) -> str:
    total = audit.records()[0]
    return (
        f"An audit drew {total['sampled']:,} at random from those that the model had selected, and {total['right']:,} "
        f"were right: {total['purity']:.0%}, with a 95% interval from {total['low']:.0%} to {total['high']:.0%}."
    )


def outcome(state: SearchState, audit: Audit | None) -> dict[str, str]:
    """What a manager asks, and the answers. The counts are the sums of those by class."""
    classes = _by_class(state)
    confirmed, unseen = sum(each.confirmed for each in classes), sum(each.unseen for each in classes)
    found = f"{confirmed + unseen:,} of {len(state.pool):,} images."
    if unseen:
        found += f" A person confirmed {confirmed:,}, and the model selected {unseen:,} more."
        share = sum(each.right for each in classes) / unseen
        purity = (
            f"About {share:.0%} of those that nobody looked at, by the model's own estimate. An audit would measure it."
        )
    else:
        purity = "Each one was confirmed by a person, or given as an example." if confirmed else "Nothing is selected."
    if audit:
        purity = _audit_text(audit) if unseen else f"{purity} {_audit_text(audit)}"
    if unknown := [each.name for each in classes if each.missed is None]:
        missed = (
            f"It cannot tell yet, since {', '.join(unknown)} {'has' if len(unknown) == 1 else 'have'} too few answers."
        )
    else:
        middle, low, high = np.sum([each.missed or [] for each in classes], axis=0)
        missed = f"About {middle:,}, and likely from {low:,} to {high:,}."
    undone = [name for name, model in zip(state.classes, state.class_models, strict=True) if not model.done]
    verdict = f"More looking may still pay for {', '.join(undone)}." if undone else "More looking is unlikely to pay."
    looking = f"{state.answered:,} images were looked at, {state.answered / len(state.pool):.1%} of the pool."
    return {"Found": found, "How pure": purity, "Likely missed": missed, "Looking": f"{looking} {verdict}"}


def _gallery(state: SearchState, label: int) -> list[tuple[str, Tile]]:
    selection, images = state.curated, state.pool.images
    places = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(selection.label == label))[:GALLERY])
    rows, scores = selection.index[places], selection.score[places]
    captions = ["confirmed" if np.isinf(score) else f"{expit(score):.0%}" for score in scores]
    return list(zip(images.ids_at(rows), map(Tile, tiles(images, rows), captions), strict=True))


def search_report(search: Search) -> str:
    """It goes out with an export, so it names no path, and no image that was not selected."""
    state, audit, inputs = search.state, search.audited(), search.inputs
    counts = state.curated.counts.tolist()
    return fill(
        "search.html",
        title=f"Search for {', '.join(state.classes)}",
        subtitle=f"{search.name}, on {date.today():%d %B %Y}",
        tile=78,
        outcome=outcome(state, audit),
        pool=state.pool,
        error=None,
        audit=audit.records() if audit else [],
        galleries=[(name, counts[label], _gallery(state, label)) for label, name in enumerate(state.classes)],
        by_class=_by_class(state),
        source=inputs.source and inputs.source.name,
        skipped=len(inputs.images.skipped),
        settings=search.settings.without_paths(),
        size=inputs.embedder.backbone.framing(search.settings.image_size).size,
        parts=search.record.classes.sought,
        **_overview(state),
    )
