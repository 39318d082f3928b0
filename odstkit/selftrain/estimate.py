"""A round's estimate of its selection's purity and of the pool's relevant images, with the warnings that apply."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from odstkit.stages import Estimate, HeldOut, Selection, checked_fit, diagnostics
from odstkit.stages.counts import class_curves, right_by_curve, share_draws, unseen_relevant
from odstkit.stages.estimate import shown_range, summarise


def estimate(
    selection: Selection,
    names: Sequence[str],
    held: HeldOut,
    random: np.random.Generator,
    validation: HeldOut | None = None,
) -> Estimate:
    """Estimate from `held`'s scores. `validation` has the scores that were selected on, if those are others."""
    whole, weakness = checked_fit(held, names)
    if whole is None:
        return Estimate(warnings=[str(weakness)], too_weak=True)
    everything = np.arange(len(names))
    curves = [whole, *(class_curves(whole, label, random) for label in range(len(names)))]
    counts, right = [], []
    for classes, each in zip([everything, *everything], curves, strict=True):
        score = selection.score[np.isin(selection.label, classes)]
        confirmed, score = int(np.isinf(score).sum()), score[np.isfinite(score)]
        counts.append(confirmed + unseen_relevant(each, held, classes, random))
        if validation:  # The selection holds as large a share of the relevant images as of the validation images.
            passing = validation.passing(selection.cut)[np.isin(validation.labels, classes)]
            kept = counts[-1] * share_draws(passing, random)
            right.append(kept.clip(confirmed, confirmed + len(score)))
        else:
            right.append(confirmed + right_by_curve(each, score, random))
    found = summarise(selection, names, counts, right)

    proposed = int(np.isfinite(selection.score).sum())
    if len(selection) and not proposed:  # People confirmed every image.
        return found
    empty = None if validation else diagnostics.next_to_nothing(held, len(selection), names)
    if empty:
        return replace(found, warnings=[empty])
    if proposed and not validation:
        confirmed = len(selection) - proposed
        found = replace(found, proposed_purity=shown_range((right[0] - confirmed) / proposed, held))
    warnings = [diagnostics.filtered_too_many(held), diagnostics.quota_too_high(found, selection.quota)]
    return replace(found, warnings=[warning for warning in warnings if warning])
