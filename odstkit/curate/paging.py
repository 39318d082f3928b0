"""Which images to put on the next page."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import Literal, TypeVar

import numpy as np

from odstkit.curate.hunt import Hunt
from odstkit.curate.rerank import reranked
from odstkit.curate.standing import Standing
from odstkit.curate.threads import side_by_side
from odstkit.errors import OdstError
from odstkit.labels.verdict import Verdict

T = TypeVar("T")
Mode = Literal["collect", "teach", "random", "confirmed", "conflicts"]
Offer = tuple[int, int]
"""A pool row, and the number of the class that it is offered as."""
SHORTLIST = 600
PROBE_EVERY, FINDS_BEFORE_PROBES = 5, 10


def offers(standing: Standing, aim: int | None, size: int, mode: Mode) -> list[Offer]:
    """Without an `aim`, the classes that are not done take turns, from the one that has had the fewest answers."""
    hunts = standing.hunts
    if aim is not None and not hunts[aim].has_lead:
        raise OdstError(
            f"Nothing says yet what {standing.classes[aim]!r} looks like. Give it an example photo or words, or mark "
            "an image as it."
        )
    labels = [label for label, hunt in enumerate(hunts) if hunt.has_lead and aim in (None, label)]
    labels = [label for label in labels if mode != "confirmed" and not hunts[label].done] or labels
    turns = sorted(labels, key=lambda label: len(hunts[label].effort.found))
    choose = {"collect": _collect, "teach": _teach, "confirmed": _confirmed}[mode]
    share = -(-size // max(1, len(turns)))
    lists = side_by_side(
        lambda label: [(row, label) for row in choose(standing, label, share, size).tolist()], turns[:size]
    )
    return _distinct(standing, _in_turn(lists), size)


def more_like(standing: Standing, aim: int | None, row: int, size: int) -> list[Offer]:
    """Without an `aim`, they are offered as the class that `row` has, or most likely has."""
    if not standing.pool.embedded[row]:
        raise OdstError("That image is not embedded yet. Try again in a while.")
    if aim is None:
        name = standing.feedback.verdicts.get(row, Verdict()).name
        aim = standing.classes.index(name) if name else int(standing.log_odds(np.array([row])).argmax())
    similarity = standing.pool.products(standing.pool.take(np.array([row])))[0]
    return [(each, aim) for each in _highest(standing, standing.hunts[aim], size, similarity).tolist()]


def _collect(standing: Standing, label: int, share: int, size: int) -> np.ndarray:
    """`size` rows, of which the first `share` are likely to be shown."""
    hunt = standing.hunts[label]
    best = reranked(hunt, standing.pool, _highest(standing, hunt, max(SHORTLIST, size)))[:size]
    matches = standing.leads.matches.get(standing.classes[label])
    if matches is not None and not hunt.lesson.has_positives:
        return np.array(_in_turn([matches[~np.isin(matches, hunt.closed)][:size].tolist(), best.tolist()]), np.int64)
    probes = _probes(standing, hunt, share)
    return np.concatenate([best[: share - len(probes)], probes, best[share - len(probes) :]])


def _probes(standing: Standing, hunt: Hunt, share: int) -> np.ndarray:
    """A few images from where the finds may end, if that lies pages away. Else a large class would never be sized."""
    count, [cut] = share // PROBE_EVERY, hunt.falloff.cuts(np.array([0.25]))
    ahead = np.sum(hunt.scores >= (level := hunt.score_at(cut))) - np.sum(hunt.scores[hunt.closed] >= level)
    if not count or hunt.effort.found.sum() < FINDS_BEFORE_PROBES or ahead < 2 * share:
        return np.empty(0, np.int64)
    return _at_ranks(standing, hunt, hunt.falloff.cuts(np.linspace(0.1, 0.7, count)) * np.geomspace(0.7, 2, count))


def _teach(standing: Standing, label: int, share: int, size: int) -> np.ndarray:
    """Those near the cut. While that is uncertain, they are spread over where it may lie."""
    hunt = standing.hunts[label]
    if hunt.effort.found.sum() < FINDS_BEFORE_PROBES:
        return _collect(standing, label, share, size)
    ranks = hunt.falloff.cuts(np.linspace(0.1, 0.9, share)) * np.geomspace(0.8, 1.25, share)
    rows = _highest(standing, hunt, int(ranks[-1]) + share)
    depths, chosen = np.log(hunt.ranks_of(hunt.scores[rows])), []
    for depth in np.log(ranks[: len(rows)]):  # The nearest open row on either side.
        chosen.append(place := np.abs(depths - depth).argmin())
        depths[place] = np.inf
    return np.append(rows[chosen], rows[:size])


def _at_ranks(standing: Standing, hunt: Hunt, ranks: np.ndarray) -> np.ndarray:
    """An open row at each of these ascending ranks, or as soon after it as there is one."""
    rows, steps = _highest(standing, hunt, int(ranks[-1]) + len(ranks)), np.arange(len(ranks))
    places = np.searchsorted(-hunt.scores[rows], -hunt.score_at(ranks))
    places = np.maximum.accumulate(places - steps) + steps
    return rows[places[places < len(rows)]]


def _confirmed(standing: Standing, label: int, share: int, size: int) -> np.ndarray:
    """Those whose latest answer is oldest, so that confirming a page of them leads to the next."""
    rows, labels = standing.feedback.confirmations
    answers = enumerate(standing.feedback.answers)
    latest = {row: turn for turn, (row, (each, *_)) in answers if each.hash not in standing.leads.examples}
    return np.array(sorted(latest.keys() & set(rows[labels == label].tolist()), key=latest.__getitem__), np.int64)


def _highest(standing: Standing, hunt: Hunt, count: int, values: np.ndarray | None = None) -> np.ndarray:
    """Of several copies of an image, only one is offered."""
    values = hunt.scores if values is None else values
    return hunt.highest(count, np.where(standing.pool.contents.is_first, values, -np.inf))


def _in_turn(lists: Sequence[Sequence[T]]) -> list[T]:
    return [each for each in chain.from_iterable(zip_longest(*lists)) if each is not None]


def _distinct(standing: Standing, found: Iterable[Offer], size: int) -> list[Offer]:
    by_content: dict[int, Offer] = {}
    for offer in found:
        by_content.setdefault(int(standing.pool.contents.hashes[offer[0]]), offer)
    return list(by_content.values())[:size]
