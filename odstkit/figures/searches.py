"""A search's counts and its curve of finds, for the screen and the report."""

from typing import Any, NamedTuple

import numpy as np

from odstkit.curate.progress import CANNOT_TELL
from odstkit.curate.result import ASSUMPTION, SearchResult, range_text
from odstkit.curate.search import Search
from odstkit.curate.state import SearchState
from odstkit.figures.pages import fill
from odstkit.figures.style import COLOURS

DASHES = ("none", "7 3", "2 3")
MOST_POINTS = 100


class Line(NamedTuple):
    """One class of the table and of the curve."""

    name: str
    confirmed: str
    selected: str
    left: str
    verdict: str
    known: str
    done: bool
    colour: str
    dashes: str
    points: list[tuple[int, int]]
    """The curve: numbers of answers, each with the number of finds by then."""


def _points(finds_at: np.ndarray) -> list[tuple[int, int]]:
    counts = np.unique(np.linspace(1, len(finds_at), min(len(finds_at), MOST_POINTS)).round().astype(int))
    return list(zip(finds_at[counts - 1].tolist(), counts.tolist(), strict=True))


def _count(state: SearchState, images: int, events: int) -> str:
    return f"{images:,} in {events:,} event{'s' * (events != 1)}" if state.scope.has_bursts else f"{images:,}"


def _limit_note(search: Search, state: SearchState) -> str:
    if not state.scope.limited:
        return ""
    return (
        f"Limited to the {state.scope.inside.sum():,} images {search.record.limit}. Only those are offered and "
        "proposed, and what is left is counted among them. Confirmed images count wherever they are."
    )


def lines_of(state: SearchState) -> list[Line]:
    counts, events, lines = state.selection.counts.tolist(), state.events_by_class(state.selection), []
    for label, (name, each) in enumerate(zip(state.classes, state.class_progress, strict=True)):
        unit = " events" if state.scope.has_bursts else ""
        left = range_text(each.left.low, each.left.high) + unit if each.left else "cannot tell yet"
        confirmed = _count(state, each.confirmed, len(each.answers.confirmed_leads))
        selected = _count(state, counts[label], events[label])
        words = left, "needs more answers" if each.verdict == CANNOT_TELL else each.verdict, each.known
        style = COLOURS[label % len(COLOURS)], DASHES[label % len(DASHES)]
        lines.append(Line(name, confirmed, selected, *words, each.done, *style, _points(state.finds_at(label))))
    return lines


def _overview(state: SearchState) -> dict[str, Any]:
    lines = lines_of(state)
    most = max((count for line in lines for _, count in line.points), default=1)
    return {"lines": lines, "answered": state.answered, "most": most, "assumption": ASSUMPTION}


def overview(search: Search) -> str:
    """The table and the curve, as HTML."""
    state = search.state
    error, limit = search.inputs.embedding.error, _limit_note(search, state)
    return fill("search_overview.html", pool=state.pool, error=error, limit=limit, **_overview(state))


def summary(search: Search) -> str:
    """The same counts, as text."""
    state = search.state
    events = f" in {len(state.scope.sizes):,} events" if state.scope.has_bursts else ""
    lines = [f"{search.path} searches {len(search.pool):,} images{events} for:"]
    for line in lines_of(state):
        lines.append(f"  {line.name}: {line.confirmed} confirmed, {line.selected} selected; left: {line.left}")
    return "\n".join(filter(None, [*lines, _limit_note(search, state)]))


def search_details(result: SearchResult, for_owner: bool) -> str:
    """The report's curve of finds."""
    return "<h2>Finds against answers</h2>" + fill("search_curve.html", legend=True, **_overview(result.state))
