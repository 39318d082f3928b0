"""How many relevant images the pool holds and how pure a round's selection is, with warnings where that is in doubt."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from odstkit.errors import some
from odstkit.methods import find_method
from odstkit.methods.supervised import Plain
from odstkit.recipe import CROSS_FITTING
from odstkit.runs.crossfit import CrossFit
from odstkit.stages import Scores
from odstkit.stages.purity import PurityCurve, expected_right, fit_purity

if TYPE_CHECKING:
    from odstkit.runs.run import Run

SCANT = 100
"""With fewer right held-out images than this, sampling alone moves the count by a tenth."""
PLATEAU = 0.9


@dataclass(frozen=True)
class Estimate:
    """None where the data cannot tell."""

    relevant: float | None
    low: float | None
    high: float | None
    """About a 95% range for `relevant`, if the assumption holds."""
    purity: float | None
    warnings: list[str]
    too_weak: bool = False

    def __str__(self) -> str:
        if self.relevant is None:
            return "There is too little validation data to estimate the pool or the selection." * bool(self.warnings)
        purity = "" if self.purity is None else f", and about {self.purity:.0%} of the selection is right"
        count = f"{self.relevant:,.0f} relevant images ({self.low:,.0f} to {self.high:,.0f})"
        return f"By estimate, the pool holds {count}{purity}."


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

    def held_out(self, round: int) -> tuple[Scores, Scores, np.ndarray]:
        """Comparable scores for the pool and for held-out labelled images, and those images' labels."""
        run, folds = self.run, self._folds
        if folds is None:
            return run.score(round), run.score(round, "validation"), run.task.validation.labels
        return folds.score(round, "pool"), folds.score(round, "known"), folds.known.labels

    def _fit(self, round: int) -> tuple[PurityCurve | None, Scores, np.ndarray]:
        pool, known, labels = self.held_out(round)
        predicted, score = known.top()
        return fit_purity(pool, score[predicted == labels], len(labels)), pool, score[predicted == labels]

    def curve(self, round: int) -> PurityCurve | None:
        return self._fit(round)[0]

    def estimate(self, round: int) -> Estimate:
        """Under the paper's rule the count is the base model's, since students have trained on their own selection."""
        run, selection = self.run, self.run.select(round)
        if run.rule.name == "own":  # Its model has trained on the pool, so its scores there are not held out.
            return Estimate(None, None, None, None, [])
        curve, pool, right = self._fit(round if run.rule.cross_fitted else 0)
        warnings = []
        if len(right) < SCANT:
            warnings.append(
                f"Validation data is too scant to tell well: the estimate rests on {len(right)} held-out images that "
                f"were classified rightly, and wants {SCANT}. Label more images, or audit the selection."
            )
        if curve is None:
            return Estimate(None, None, None, None, warnings)

        unseen = np.isfinite(selection.score)
        if run.rule.cross_fitted:
            expected = curve.at(selection.score[unseen]).sum()
        else:
            predicted, score = run.score(round, "validation").top()
            passing = np.mean((predicted == run.task.validation.labels) & (score >= selection.cut[predicted]))
            expected = np.clip(curve.count * passing - np.sum(~unseen), 0, unseen.sum())
            warnings += self._quota_warnings(selection.quota, curve, pool)

        if run.rule.cross_fitted and len(selection) <= min(25, len(pool) / 1000):
            expected = math.nan  # So few images at the very top may well be outliers that look the part.
            warnings.append(
                f"Found next to nothing: {len(selection)} of {len(pool):,} images reach the purity target. "
                "The pool may hold no relevant images, or none that look like the labelled ones and stand clear of its "
                "outliers. If you expect some, label more images or lower the purity."
            )
        elif curve.at(np.quantile(right, 0.75)) < PLATEAU:
            warnings.append(
                "The estimate's assumption looks broken: even at the highest scores, the pool does not thin out as the "
                "validation images do. Either its relevant images look different from the labelled ones, or outliers "
                "score as highly. Trust neither the count nor the purity, and audit the selection."
            )
        elif (self._folds.fitter if self._folds else run).procedure.base is Plain:
            warnings.append(
                f"{run.method} is never taught outliers, and may score many as highly as relevant images. So the count "
                "and the purity may be far off. Audit the selection, or use odst."
            )
        spread = math.exp(min(10, 2 * math.sqrt(curve.error**2 + 1 / max(1, curve.count))))
        purity = float((expected + np.sum(~unseen)) / len(selection)) if len(selection) and expected >= 0 else None
        return Estimate(curve.count, curve.count / spread, min(len(pool), curve.count * spread), purity, warnings)

    def _quota_warnings(self, quota: int, curve: PurityCurve, pool: Scores) -> list[str]:
        share = expected_right(pool, curve)
        supply = curve.count * share / max(share.sum(), 1e-9)
        margin = 1 if quota * pool.classes > curve.count else 1.5  # One class's count is less sure than the total.
        short = [name for name, count in zip(self.run.classes, supply, strict=True) if quota > margin * count]
        if not short:
            return []
        which = "any class" if len(short) == pool.classes else f"the class {some(short)}"
        return [
            f"The quota of {quota:,} a class exceeds what the pool can supply for {which}: it holds about "
            f"{curve.count:,.0f} relevant images in all. Outliers may fill the rest. Try --set purity=0.9, or a "
            "lower quota."
        ]
