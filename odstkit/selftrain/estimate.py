"""A round's estimate of its selection's purity and of the pool's relevant images, with the warnings that apply."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from odstkit.stages import HeldOut, PurityFit, Selection, diagnostics
from odstkit.stages.estimate import Estimate, right_by_curve, right_by_validation, summarise
from odstkit.stages.uncertainty import leak_factors, likely_curves, share_draws


def estimate(
    selection: Selection,
    names: Sequence[str],
    held: HeldOut,
    fit: PurityFit,
    random: np.random.Generator,
    validation: HeldOut | None = None,
    untaught: str | None = None,
    leaked: bool = False,
) -> Estimate:
    """`fit` was fitted to `held`. The purity rule selects on those scores, and the paper's rule on `validation`'s.

    `untaught` names the method if the scores come from a model that never saw outliers. `leaked` says that an
    earlier round's models learnt the held-out images.
    """
    if fit.curve is None:
        return Estimate(warnings=[str(fit.weakness)], too_weak=True)
    judged, everything = validation or held, np.arange(len(names))
    curves, passing, right = likely_curves(held, fit.curve, random), judged.passing(selection.cut), []
    for classes, each in zip([everything, *everything], curves, strict=True):
        score = selection.score[np.isin(selection.label, classes)]
        confirmed, score = int(np.isinf(score).sum()), score[np.isfinite(score)]
        if validation:
            share = share_draws(passing[np.isin(judged.labels, classes)], random)
            right.append(confirmed + right_by_validation(each, score, share, confirmed))
        else:
            right.append(confirmed + right_by_curve(each, score, random))
    factor = leak_factors(len(held.labels), random) if leaked else 1
    found = summarise(selection, names, [(factor * each.count).clip(max=len(held.pool)) for each in curves], right)

    if not validation and (empty := diagnostics.next_to_nothing(held, len(selection), names)):
        unknown: dict[str, Any] = dict.fromkeys(("purity", "purity_low", "purity_high"))
        return replace(found, **unknown, classes=[row | unknown for row in found.classes], warnings=[empty])
    warnings = [
        diagnostics.filtered_too_many(held),
        diagnostics.quota_too_high(found, selection.quota),
        diagnostics.no_plateau(held, fit.curve)
        or (diagnostics.never_taught_outliers(untaught) if untaught else None)
        or (None if validation else diagnostics.mostly_relevant(found, len(held.pool)))
        or diagnostics.thin_evidence(found, int(passing.sum())),
    ]
    return replace(found, warnings=[warning for warning in warnings if warning])
