"""Which images to put on the next page."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from odstkit.curate.progress import ClassProgress
from odstkit.curate.state import CLASSES_A_PAGE, SearchState
from odstkit.curate.threads import map_in_threads
from odstkit.errors import OdstError

T = TypeVar("T")
Mode = Literal["collect", "teach", "check", "random", "confirmed", "doubts", "conflicts"]
PROBE_EVERY, FINDS_BEFORE_PROBES = 5, 10
ELSEWHERE, DRAWS = 0.5, 0.15
"""The shares of a page that go to other places, and to random draws from the stretch, once the finds have dried up."""


class Offer(NamedTuple):
    """A pool row, and the number of the class that it is offered as."""

    row: int
    label: int
    again: bool = False
    """Whether it has an answer that is doubted."""


def offers(state: SearchState, aim: int | None, size: int, mode: Mode) -> list[Offer]:
    """The next page. Without an `aim`, the classes that are not done take turns, the least answered first."""
    if aim is not None and not state.class_models[aim].can_rank:
        raise OdstError(
            f"Nothing says yet what {state.classes[aim]!r} looks like. Give it an example photo or words, or mark "
            "an image as it."
        )
    classes = [each for each in state.class_progress if each.model.can_rank and aim in (None, each.label)]
    if mode == "doubts":
        return _doubts(state, classes, size)
    if mode in ("collect", "teach"):
        classes = [each for each in classes if not each.done] or classes
    turns = sorted(classes, key=lambda each: len(each.answers.found))
    choose = {"collect": _collect, "teach": _teach, "check": _check, "confirmed": _confirmed}[mode]
    at_once = size if mode == "confirmed" else min(size, CLASSES_A_PAGE)
    found: list[Offer] = []
    while turns and len(found) < size:  # Further classes get their turn if the first have run out of images.
        group, turns = turns[:at_once], turns[at_once:]
        share = -(-size // len(group))

        def offered(progress: ClassProgress, share: int = share) -> list[Offer]:
            again = progress.to_ask_again.tolist() if mode in ("collect", "teach") else []
            if again and progress.nearly_done:  # Every further image would be another chance to slip.
                return [Offer(row, progress.label, again=True) for row in again]
            again = again[: -(-share // 2)]
            rows = choose(state, progress, max(1, share - len(again)), size).tolist()
            return [Offer(row, progress.label, row in again) for row in again + rows]

        found = _distinct(state, found + _interleaved(map_in_threads(offered, group)), size)
    return found


def arranged(
    state: SearchState, found: Sequence[Offer], relabel: bool, sort: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A page's rows, labels and probabilities. `relabel` lets a class that is likelier than not take an image over.

    An image that is asked about again has the probability one half, so that neither that nor its place says which
    answer it had.
    """
    rows, labels, again = np.array(found, np.int64).reshape(-1, 3).T
    log_odds = state.log_odds(rows)
    if relabel:
        labels = np.where((log_odds.max(axis=0, initial=0) > 0) & (again == 0), log_odds.argmax(axis=0), labels)
    chances = np.where(again, 0.5, expit(log_odds[labels, np.arange(len(rows))]))
    ties = np.where(again, state.pool.by_hash.hashes[rows], 0)
    order = np.lexsort((ties, -chances, labels)) if sort else np.arange(len(rows))
    return rows[order], labels[order], chances[order]


def class_of(state: SearchState, row: int) -> int:
    """The class that a row is confirmed as, or else its likeliest one."""
    known = state.feedback.verdicts.get(row)
    return state.classes.index(known.name) if known and known.name else int(state.log_odds(np.array([row])).argmax())


def more_like(state: SearchState, aim: int | None, row: int, size: int) -> list[Offer]:
    """The images most like `row`. Without an `aim`, they are offered as its class, or its likeliest one."""
    if not state.pool.embedded[row]:
        raise OdstError("That image is not embedded yet. Try again in a while.")
    aim = class_of(state, row) if aim is None else aim
    similarity = state.class_models[aim].scorer.similarity_to(row)
    return [Offer(each, aim) for each in state.class_progress[aim].highest(size, similarity).tolist()]


def _collect(state: SearchState, progress: ClassProgress, share: int, size: int) -> np.ndarray:
    """The `size` likeliest rows, with some from other places among the first `share`, which will be shown."""
    model = progress.model
    best = progress.unanswered(model.likeliest)[:size]
    if len(best) < size:
        best = progress.highest(size)
    matches = state.seeds.matches.get(state.classes[progress.label])
    if matches is not None and not model.data.has_positives:
        matches = progress.unanswered(matches[state.scope.inside[matches]])
        matches = matches[state.scope.firsts(matches)]
        best = np.array(_interleaved([matches[:size].tolist(), best.tolist()]), np.int64)
    others = _elsewhere(progress, share) if progress.looks_elsewhere else _probes(progress, share)
    best = best[~np.isin(best, others)]
    return np.concatenate([best[: share - len(others)], others, best[share - len(others) :]])


def _elsewhere(progress: ClassProgress, share: int) -> np.ndarray:
    """Where a class whose finds have thinned out must still look: near its finds, in other kinds, and at random."""
    places = _interleaved([each.tolist() for each in (progress.open_frames, progress.neighbours, progress.other_kinds)])
    places = places[: share if progress.nearly_done else int(np.ceil(ELSEWHERE * share))]
    draws = [] if progress.stretch is None else progress.unanswered(progress.stretch)[: int(DRAWS * share)].tolist()
    return np.array(list(dict.fromkeys(places + draws))[:share], np.int64)


def _probes(progress: ClassProgress, share: int) -> np.ndarray:
    """A few images from where the finds may end, if that lies pages away. Else a large class would never be sized."""
    model, count = progress.model, share // PROBE_EVERY
    if not count or progress.answers.found.sum() < FINDS_BEFORE_PROBES:
        return np.empty(0, np.int64)
    level = model.score_at(model.hit_rate.cuts(np.array([0.25])))
    above = (model.scores >= level) & model.scope.inside
    above[progress.answers.rows] = False
    if model.scope.maxima(above).sum() < 2 * share:
        return np.empty(0, np.int64)
    ranks = model.hit_rate.cuts(np.linspace(0.1, 0.7, count)) * np.geomspace(0.7, 2, count)
    rows, steps = progress.highest(int(ranks[-1]) + count), np.arange(count)
    places = np.searchsorted(-model.scores[rows], -model.score_at(ranks))
    places = np.maximum.accumulate(places - steps) + steps
    return rows[places[places < len(rows)]]


def _teach(state: SearchState, progress: ClassProgress, share: int, size: int) -> np.ndarray:
    """The rows near the cut, spread over the ranks where it may lie."""
    model = progress.model
    if progress.answers.found.sum() < FINDS_BEFORE_PROBES or progress.looks_elsewhere:
        return _collect(state, progress, share, size)
    ranks = model.hit_rate.cuts(np.linspace(0.1, 0.9, share)) * np.geomspace(0.8, 1.25, share)
    rows = progress.highest(max(int(ranks[-1]) + share, size))
    depths, chosen = np.log(model.ranks_of(model.scores[rows])), []
    for depth in np.log(ranks[: len(rows)]):
        nearest = np.abs(depths - depth).argmin()
        chosen.append(nearest)
        depths[nearest] = np.inf
    return np.append(rows[chosen], rows[:size])


def _check(state: SearchState, progress: ClassProgress, share: int, size: int) -> np.ndarray:
    """Random draws from the class's next stretch, each of which tightens the bound on it."""
    stretch = state.stretch(progress.label)
    assert stretch is not None
    return progress.unanswered(stretch)[:size]


def _confirmed(state: SearchState, progress: ClassProgress, share: int, size: int) -> np.ndarray:
    """The confirmed events, by the age of their latest answer, so that answering one page leads to the next."""
    rows, events = progress.answers.confirmed_leads, state.scope.events
    answered = np.isin(events[rows], events[state.log.rows[state.log.counts]])
    return rows[answered & state.scope.counted[rows]][:size]


def _doubts(state: SearchState, classes: list[ClassProgress], size: int) -> list[Offer]:
    """The answers that are most likely slips, whichever class they are about."""
    found = [
        (-chance, Offer(row, each.label, again=True))
        for each in classes
        for row, chance in zip(each.doubts.rows[:size].tolist(), each.doubts.chances[:size].tolist(), strict=True)
    ]
    return _distinct(state, (offer for _, offer in sorted(found)), size)


def _interleaved(lists: Sequence[Sequence[T]]) -> list[T]:
    return [each for each in chain.from_iterable(zip_longest(*lists)) if each is not None]


def _distinct(state: SearchState, found: Iterable[Offer], size: int) -> list[Offer]:
    """The first offers, with one for all copies of an image and one for an event."""
    by_content: dict[int, Offer] = {}
    for offer in found:
        by_content.setdefault(int(state.pool.by_hash.hashes[offer.row]), offer)
    by_event: dict[int, Offer] = {}
    for offer in by_content.values():
        by_event.setdefault(int(state.scope.events[offer.row]), offer)
    return list(by_event.values())[:size]
