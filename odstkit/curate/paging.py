"""Which images to put on the next page."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Literal, TypeVar

import numpy as np

from odstkit.curate.class_model import ClassModel
from odstkit.curate.rerank import reranked
from odstkit.curate.state import SearchState
from odstkit.curate.threads import map_in_threads
from odstkit.errors import OdstError
from odstkit.labels.verdict import Verdict

T = TypeVar("T")
Mode = Literal["collect", "teach", "random", "confirmed", "conflicts"]
Offer = tuple[int, int]
"""A pool row, and the number of the class that it is offered as."""
SHORTLIST = 600
PROBE_EVERY, FINDS_BEFORE_PROBES = 5, 10


def offers(state: SearchState, aim: int | None, size: int, mode: Mode) -> list[Offer]:
    """The next page. Without an `aim`, the classes that are not done take turns, the least answered first."""
    class_models = state.class_models
    if aim is not None and not class_models[aim].can_rank:
        raise OdstError(
            f"Nothing says yet what {state.classes[aim]!r} looks like. Give it an example photo or words, or mark "
            "an image as it."
        )
    labels = [label for label, model in enumerate(class_models) if model.can_rank and aim in (None, label)]
    labels = [label for label in labels if mode != "confirmed" and not class_models[label].done] or labels
    turns = sorted(labels, key=lambda label: len(class_models[label].history.found))
    choose = {"collect": _collect, "teach": _teach, "confirmed": _confirmed}[mode]
    share = -(-size // max(1, len(turns)))
    lists = map_in_threads(
        lambda label: [(row, label) for row in choose(state, label, share, size).tolist()], turns[:size]
    )
    return _distinct(state, _interleaved(lists), size)


def more_like(state: SearchState, aim: int | None, row: int, size: int) -> list[Offer]:
    """The images most like `row`. Without an `aim`, they are offered as its class, or its likeliest one."""
    if not state.pool.embedded[row]:
        raise OdstError("That image is not embedded yet. Try again in a while.")
    if aim is None:
        name = state.feedback.verdicts.get(row, Verdict()).name
        aim = state.classes.index(name) if name else int(state.log_odds(np.array([row])).argmax())
    similarity = state.pool.products(state.pool.take(np.array([row])))[0]
    return [(each, aim) for each in _highest(state, state.class_models[aim], size, similarity).tolist()]


def _collect(state: SearchState, label: int, share: int, size: int) -> np.ndarray:
    """The `size` likeliest rows, with some probes among the first `share`, which will be shown."""
    model = state.class_models[label]
    best = reranked(model, state.pool, _highest(state, model, max(SHORTLIST, size)))[:size]
    matches = state.seeds.matches.get(state.classes[label])
    if matches is not None and not model.data.has_positives:
        return np.array(
            _interleaved([matches[~np.isin(matches, model.answered_rows)][:size].tolist(), best.tolist()]), np.int64
        )
    probes = _probes(state, model, share)
    return np.concatenate([best[: share - len(probes)], probes, best[share - len(probes) :]])


def _probes(state: SearchState, model: ClassModel, share: int) -> np.ndarray:
    """A few images from where the finds may end, if that lies pages away. Else a large class would never be sized."""
    count, [cut] = share // PROBE_EVERY, model.hit_rate.cuts(np.array([0.25]))
    ahead = np.sum(model.scores >= (level := model.score_at(cut))) - np.sum(model.scores[model.answered_rows] >= level)
    if not count or model.history.found.sum() < FINDS_BEFORE_PROBES or ahead < 2 * share:
        return np.empty(0, np.int64)
    return _at_ranks(state, model, model.hit_rate.cuts(np.linspace(0.1, 0.7, count)) * np.geomspace(0.7, 2, count))


def _teach(state: SearchState, label: int, share: int, size: int) -> np.ndarray:
    """The rows near the cut, spread over the ranks where it may lie."""
    model = state.class_models[label]
    if model.history.found.sum() < FINDS_BEFORE_PROBES:
        return _collect(state, label, share, size)
    ranks = model.hit_rate.cuts(np.linspace(0.1, 0.9, share)) * np.geomspace(0.8, 1.25, share)
    rows = _highest(state, model, int(ranks[-1]) + share)
    depths, chosen = np.log(model.ranks_of(model.scores[rows])), []
    for depth in np.log(ranks[: len(rows)]):  # The nearest open row on either side.
        chosen.append(place := np.abs(depths - depth).argmin())
        depths[place] = np.inf
    return np.append(rows[chosen], rows[:size])


def _at_ranks(state: SearchState, model: ClassModel, ranks: np.ndarray) -> np.ndarray:
    """An open row at each of these ascending ranks, or as soon after it as there is one."""
    rows, steps = _highest(state, model, int(ranks[-1]) + len(ranks)), np.arange(len(ranks))
    places = np.searchsorted(-model.scores[rows], -model.score_at(ranks))
    places = np.maximum.accumulate(places - steps) + steps
    return rows[places[places < len(rows)]]


def _confirmed(state: SearchState, label: int, share: int, size: int) -> np.ndarray:
    """The confirmed rows, by the age of their latest answer, so that answering one page leads to the next."""
    rows, labels = state.feedback.confirmations
    answers = enumerate(state.feedback.answers)
    latest = {row: turn for turn, (row, (each, *_)) in answers if each.hash not in state.seeds.examples}
    return np.array(sorted(latest.keys() & set(rows[labels == label].tolist()), key=latest.__getitem__), np.int64)


def _highest(state: SearchState, model: ClassModel, count: int, values: np.ndarray | None = None) -> np.ndarray:
    """The unanswered rows with the highest scores or `values`, with one row for all copies of an image."""
    values = model.scores if values is None else values
    return model.highest(count, np.where(state.pool.by_hash.is_first, values, -np.inf))


def _interleaved(lists: Sequence[Sequence[T]]) -> list[T]:
    return [each for each in chain.from_iterable(zip_longest(*lists)) if each is not None]


def _distinct(state: SearchState, found: Iterable[Offer], size: int) -> list[Offer]:
    by_content: dict[int, Offer] = {}
    for offer in found:
        by_content.setdefault(int(state.pool.by_hash.hashes[offer[0]]), offer)
    return list(by_content.values())[:size]
