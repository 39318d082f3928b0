"""A search's counts and its curve of finds, for the screen and the report."""

from typing import Any, NamedTuple

from odstkit.curate.class_model import ClassModel
from odstkit.curate.result import ASSUMPTION, SearchResult
from odstkit.curate.search import Search
from odstkit.curate.state import SearchState
from odstkit.figures.pages import fill
from odstkit.figures.style import COLOURS

DASHES = ("none", "7 3", "2 3")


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


def search_details(result: SearchResult, for_owner: bool) -> str:
    """The report's curve of finds."""
    return "<h2>Finds against answers</h2>" + fill("search_curve.html", legend=True, **_overview(result.state))
