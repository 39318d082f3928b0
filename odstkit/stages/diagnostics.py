"""Checks of what the purity curves rest on. Each message gives the cause of a poor selection, and what to do."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from odstkit.errors import some
from odstkit.stages.estimate import Estimate
from odstkit.stages.evidence import FEWEST_RIGHT, Evidence, HeldOut
from odstkit.stages.purity import Curves, chance_at

STRONGER = "Label more images, or use a stronger model: a larger backbone or image_size, or more steps."
SEARCH = "Label or review more, or use the live search, which needs one image a class: `odstkit find`."
NOTHING_HELD_OUT = (
    "No labelled image is held out, so the selection has no threshold: it fills its quota whatever the pool holds. "
    "Look it over, or label more images."
)
FEWEST_A_CLASS, ENOUGH_IN_ALL = 8, 40
"""With fewer labelled and confirmed images than both, a cut for 90% purity is too often far less pure."""
A_PAGE = 20


class PurityFit(NamedTuple):
    """The likely purity curves, or else the reason why none can be fitted."""

    curves: Curves | None
    weakness: str | None


def checked_fit(held: HeldOut, names: Sequence[str]) -> PurityFit:
    """Fit the purity curves, unless the labelled images are too few or the model is too weak."""
    known = len(held.labels) + held.answered.right.sum()
    needed = min(FEWEST_A_CLASS * len(names), ENOUGH_IN_ALL)
    if known < needed:
        too_few = f"{known} labelled images are too few to vouch for any other: it takes {needed}."
        return PurityFit(None, f"{too_few} {SEARCH}")
    evidence = Evidence.of(held)
    if evidence is None:
        right = f"{len(held.right_scores)} were classified rightly when held out, and it takes {FEWEST_RIGHT}"
        too_few = f"The labelled images are too few to vouch for any other: {right}."
        return PurityFit(None, f"{too_few} {SEARCH}{_confusion(held, names)}")
    curves = Curves.of(evidence)
    reason = weakness(held, curves, names)
    return PurityFit(None if reason else curves, reason)


def weakness(held: HeldOut, curves: Curves, names: Sequence[str]) -> str | None:
    """Why the model is too weak for an estimate, or None if it is not."""
    surest = held.right[held.score >= np.quantile(held.score, 0.75)]
    if surest.mean() < 0.85 and binom.cdf(surest.sum(), len(surest), 0.9) < 0.05:
        return (
            "The model is too weak to vouch for any image: of the quarter of held-out images that it is surest of, it "
            f"gets only {surest.mean():.0%} right. {STRONGER}{_confusion(held, names)}"
        )
    at_the_top = chance_at(curves.curve, np.quantile(held.right_scores, 0.75))
    if at_the_top < 0.5 and curves.right > len(held.pool) / 5:
        return f"The model is too weak: it scores the labelled images hardly higher than the pool's. {STRONGER}"
    # A model that sees nothing of its classes gives the same scores as one in a pool that is nearly all relevant.
    if curves.right > len(held.pool) / 2 and held.answered.drawn.sum() + held.from_pool.drawn.sum() < A_PAGE:
        return (
            "The labelled images score like most of the pool. Either the model is too weak to see their classes, or "
            f"most of the pool is relevant, and only answers can tell. Review a page or two, and resume. {STRONGER}"
        )
    return None


def _confusion(held: HeldOut, names: Sequence[str]) -> str:
    """A sentence on the pair of classes that the model mixes up most, if that is a fifth of their images or more."""
    mixed_up = held.predicted != held.labels
    wrong = np.sort([held.labels[mixed_up], held.predicted[mixed_up]], axis=0)
    for (first, second), count in Counter(zip(*wrong.tolist(), strict=True)).most_common(1):
        if count >= max(3, np.isin(held.labels, (first, second)).sum() / 5):
            return f" It often confuses {names[first]!r} with {names[second]!r}: making them one class may help."
    return ""


def next_to_nothing(held: HeldOut, selected: int, names: Sequence[str]) -> str | None:
    """A warning if so few images are selected that they may be look-alike outliers. A search's finds count too."""
    if selected + held.from_pool.drawn.sum() > min(25, len(held.pool) / 1000):
        return None
    found = f"Found next to nothing: {selected} of {len(held.pool):,} images reach the purity target."
    reviewed = held.answered.right[held.answered.drawn]
    if len(reviewed) < A_PAGE and not reviewed.all():
        return (
            f"{found} Among so few answers, the rejections ({np.sum(~reviewed)} of {len(reviewed)}) cast doubt on all "
            "the proposed images. Review a page or two, confirming the right ones too, and then resume."
        )
    return (
        f"{found} The pool may hold no relevant images, or none that look like the labelled ones and stand clear of "
        f"its outliers. If you expect some, label more images or lower the purity.{_confusion(held, names)}"
    )


def quota_too_high(estimate: Estimate, quota: int) -> str | None:
    """A warning if a class's quota exceeds the relevant images that the pool seems to hold."""
    if estimate.relevant is None:
        return None
    # One class's count is less sure than the total, so by itself it must fall short even at its interval's end.
    supply = "relevant" if quota * len(estimate.classes) > estimate.relevant else "relevant_high"
    short = [row["class"] for row in estimate.classes if quota > row[supply]]
    if not short:
        return None
    which = "any class" if len(short) == len(estimate.classes) else f"the class {some(short)}"
    return (
        f"The quota of {quota:,} a class likely exceeds what the pool can supply for {which}. Outliers may fill the "
        "rest. Try --set purity=0.9, or a lower quota."
    )


def filtered_too_many(held: HeldOut) -> str | None:
    """A warning if the first look filters out many of the held-out labelled images."""
    if held.known.passed is None or held.known.passed.mean() >= 0.7:
        return None
    return (
        f"The first look passed on only {held.known.passed.mean():.0%} of the held-out labelled images, and so about "
        "that share of the pool's relevant ones. Raise second_look_share, or use a stronger first model."
    )
