"""A round's estimate: which scores it rests on, and which doubts apply to the run's rule."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odstkit.errors import OdstError
from odstkit.files import read_json, write_json
from odstkit.methods import find_method
from odstkit.methods.supervised import Plain
from odstkit.recipe import CROSS_FITTING
from odstkit.runs.crossfit import CrossFit
from odstkit.stages import doubts
from odstkit.stages.estimate import Estimate as Estimate
from odstkit.stages.estimate import right_by_curve, right_by_validation, summarise
from odstkit.stages.purity import HeldOut, PurityCurve, fit_purity
from odstkit.stages.uncertainty import likely_curves, share_draws

if TYPE_CHECKING:
    from odstkit.runs.run import Run


class Estimator:
    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def _folds(self) -> CrossFit | None:
        """Under the paper's rule, heads on frozen features are cheap enough to cross-fit for the estimate alone."""
        run = self.run
        if run.rule.cross_fitted or run.recipe.kind != "frozen":
            return run.crossfit if run.rule.cross_fitted else None
        recipe = replace(run.recipe, neighbours=0, **CROSS_FITTING["frozen"])
        return CrossFit(replace(run.fitter, procedure=find_method("oe").with_background(), recipe=recipe), run.teaching)

    def held_out(self, round: int) -> HeldOut:
        if (folds := self._folds) is None:
            return self._on_validation(round)
        return HeldOut(folds.score(round, "pool"), folds.score(round, "known"), folds.known.labels)

    def _on_validation(self, round: int) -> HeldOut:
        return HeldOut(self.run.score(round), self.run.score(round, "validation"), self.run.task.validation.labels)

    def _fit(self, held: HeldOut) -> tuple[PurityCurve | None, str | None]:
        """The curve, or else why there is none."""
        curve = fit_purity(held.pool, held.score[held.right], len(held.labels))
        reason = doubts.weakness(held, curve, self.run.classes)
        return None if reason else curve, reason

    def curve(self, round: int) -> PurityCurve | None:
        """None if the model is too weak."""
        return self._fit(self.held_out(round))[0]

    def saved(self, round: int, path: Path) -> Estimate:
        found = read_json(self.run.folder.stage(path, lambda path: write_json(path, asdict(self.estimate(round)))))
        if "classes" not in found:  # Format 1 has no intervals, and no check for a weak model.
            with suppress(OdstError):
                return self.estimate(round)
        return Estimate(**found)

    def estimate(self, round: int) -> Estimate:
        """Under the paper's rule the count is the base model's, since students have trained on their own selection."""
        run, selection = self.run, self.run.select(round)
        if run.rule.name == "own":  # Its model has trained on the pool, so its scores there are not held out.
            return Estimate()
        held = self.held_out(round if run.rule.cross_fitted else 0)
        curve, reason = self._fit(held)
        if curve is None:
            return Estimate(warnings=[str(reason)], too_weak=True)

        random = np.random.default_rng([run.seed, round])
        judged = held if run.rule.cross_fitted else self._on_validation(round)
        curves, passing, right = likely_curves(held, curve, random), judged.passing(selection.cut), []
        everything = np.arange(len(run.classes))
        for classes, each in zip([everything, *everything], curves, strict=True):
            score = selection.score[np.isin(selection.label, classes)]
            confirmed, score = int(np.isinf(score).sum()), score[np.isfinite(score)]
            if run.rule.cross_fitted:
                right.append(confirmed + right_by_curve(each, score, random))
            else:
                share = share_draws(passing[np.isin(judged.labels, classes)], random)
                right.append(confirmed + right_by_validation(each, score, share, confirmed))
        found = summarise(selection, run.classes, [each.count for each in curves], right)

        if run.rule.cross_fitted and (empty := doubts.next_to_nothing(held, len(selection), run.classes)):
            unknown = dict.fromkeys(("purity", "purity_low", "purity_high"))
            return replace(found, **unknown, classes=[row | unknown for row in found.classes], warnings=[empty])
        untaught = (self._folds.fitter if self._folds else run).procedure.base is Plain
        warnings = [
            None if run.rule.cross_fitted else doubts.quota_too_high(found, selection.quota),
            doubts.no_plateau(held, curve)
            or (doubts.never_taught_outliers(run.method) if untaught else None)
            or (doubts.mostly_relevant(found, len(held.pool)) if run.rule.cross_fitted else None)
            or doubts.thin_evidence(found, int(passing.sum())),
        ]
        return replace(found, warnings=[warning for warning in warnings if warning])
