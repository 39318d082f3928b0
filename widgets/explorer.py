"""See what alpha and the quota do to a selection, from saved scores alone."""

from html import escape

import ipywidgets
import numpy as np

from odstkit.api.results import RunLike, as_run
from odstkit.figures.browse import class_number
from odstkit.figures.galleries import ranked_tiles
from odstkit.figures.interactive import ThresholdPlot
from odstkit.figures.plots import outcome_figure
from odstkit.figures.sheets import Sheet
from odstkit.figures.style import Figure
from odstkit.figures.whatif import WhatIf
from odstkit.stages import quota

from .controls import Bound, dropdown, row_of, save_buttons, watch
from .grid import Controls, Grid, Page
from .plot import Plot

ALPHAS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.985, 0.99, 0.995, 0.998, 0.999)
BESIDE_THE_CUT = 12


class ThresholdExplorer(ipywidgets.VBox):
    """Shows what the paper's rule selects at any `alpha` and `quota`, in `outcome` and `selected`. Saves nothing."""

    name, alpha, quota, use_ood = (Bound() for _ in range(4))

    def __init__(self, run: RunLike, round: int | None = None, name: str | int | None = None) -> None:
        self.run = run = as_run(run)
        self.round = run.best if round is None else round
        self.what_if = WhatIf(run, self.round)
        start = quota(len(run.task.labelled), len(run.classes), self.round + 1, run.recipe.quota)
        slider = {"style": {"description_width": "initial"}, "layout": {"width": "270px"}}
        alphas = sorted({*ALPHAS, run.recipe.alpha})
        self.controls = {
            "name": dropdown("Class", run.classes, run.classes[0] if name is None else str(name)),
            "alpha": ipywidgets.SelectionSlider(options=alphas, value=run.recipe.alpha, description="alpha", **slider),
            "quota": ipywidgets.IntSlider(start, min=1, max=10 * start, description="Quota", **slider),
            "use_ood": ipywidgets.Checkbox(run.uses_outliers, description="Use the OOD threshold", indent=False),
        }
        self.controls["use_ood"].disabled = self.what_if.outliers is None
        self._histograms, self._plot, self._summary = ThresholdPlot(self.what_if), Plot(), ipywidgets.HTML()
        self.above, self.below = Grid(run.task.pool), Grid(run.task.pool)
        controls = row_of(self.controls.values())
        super().__init__([controls, self._summary, self._plot, self.above, self.below, save_buttons(self.figure)])
        watch(self.controls.values(), self.above, self._draw)

    def _draw(self) -> None:
        label = class_number(self.run, self.name)
        self.outcome = outcome = self.what_if.at(self.alpha, self.quota, self.use_ood)
        kept, left = self.what_if.around_cut(label, outcome.selected[label], BESIDE_THE_CUT)
        self._histograms.show(outcome, label)
        self._plot.show(self._histograms.figure)
        for grid, ranked, heading in (
            (self.above, kept, "Just above the cut: the last selected"),
            (self.below, left, "Just below it: the first left out"),
        ):
            grid.show(Page(ranked.rows, ranked_tiles(self.run.task, self.run.labels, ranked), {}, heading), Controls())
        precision = "" if outcome.precision is None else f", of which {outcome.precision:.1%} are right by the truth"
        confirmed = len(self.run.feedback(self.round).confirmed[0])
        total = f" With the {confirmed:,} confirmed, that makes {outcome.selected.sum() + confirmed:,}."
        self._summary.value = escape(
            f"The paper's rule selects {outcome.selected.sum():,} images{precision}.{total if confirmed else ''} "
            f"The class {self.name} has {outcome.selected[label]:,}, and is stopped by the {outcome.stopped_by[label]}."
        )

    @property
    def selected(self) -> np.ndarray:
        """The pool rows that these settings select."""
        tops = (self.what_if.ranking.top(label, count)[0] for label, count in enumerate(self.outcome.selected))
        return np.concatenate(list(tops))

    def figure(self) -> Figure:
        sheet = Sheet([[self.above.tiles, self.below.tiles]], row_names=["last selected", "first left out"])
        return outcome_figure(self.what_if, self.outcome, class_number(self.run, self.name), sheet)
