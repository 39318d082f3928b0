"""Figures of what a compared method, such as MTCF or CAFA, takes to be relevant."""

from itertools import chain

import numpy as np
import torch
from scipy.special import expit

from odstkit.errors import OdstError
from odstkit.figures.browse import Runs, as_list, run_names
from odstkit.figures.style import BLUE, GREEN, GREY, HATCHED, ORANGE, Figure, legend_below, panels_of, styled
from odstkit.methods.cafa import CafaPi
from odstkit.methods.settings import method_title
from odstkit.metrics import OUTLIER
from odstkit.runs.run import Run, RunLike
from odstkit.stages import Scores
from odstkit.training import Relevance, batches

POINTS = 400


def _relevance(run: Run) -> Relevance:
    relevance = run.relevance()
    if relevance is None:
        raise OdstError(f"{run.method} has no relevance score of its own. Use a run of mtcf or cafa-pi, say.")
    return relevance


def _groups(run: Run, rows: np.ndarray) -> dict[str, tuple[np.ndarray, str]]:
    """Split pool rows into relevant, outliers and unknown. Each group that has rows gets its mask and its colour."""
    truth = np.full(len(rows), -1) if run.task.truth is None else run.task.truth[rows]
    groups = {
        "pool: relevant": (truth >= 0, ORANGE),
        "pool: outliers": (truth == OUTLIER, GREY),
        "pool": (truth == -1, GREEN),
    }
    return {name: group for name, group in groups.items() if group[0].any()}


@styled
def accepted_confidences(run: RunLike) -> Figure:
    """Figure 9: the classifier's confidence on all of the pool, and on what the method takes to be relevant."""
    run = Run.of(run)
    selected, pool = _relevance(run).selected, run.score(0)
    edges, counts = np.linspace(0, 1, 41), np.zeros((2, 40))
    for rows, _, score in Scores(pool.logits, pool.classes).blocks():
        counts += [np.histogram(expit(part), edges)[0] for part in (score, score[selected[rows]])]
    name = method_title(run.method)
    figure, panels = panels_of(2, 3.6, title=f"{name}: its classifier's confidence on the pool")
    for axes, values, title in zip(panels, counts, ("All of the pool", f"Relevant to {name}"), strict=True):
        axes.stairs(values, edges, fill=True, color=BLUE)
        axes.set(title=f"{title}: {values.sum():,.0f}", xlabel="The classifier's confidence")
    panels[0].set_ylabel("Images")
    return figure


@styled
def relevance_scores(runs: Runs) -> Figure:
    """Each method's own score on the pool, such as CAFA's sharing weight, split by the truth where it is known."""
    runs = as_list(runs)
    figure, panels = panels_of(len(runs), 4, 2.8, "Each method's own score on the pool")
    for axes, run, name in zip(panels, runs, run_names(runs), strict=True):
        view = _relevance(run)
        edges = np.histogram_bin_edges(view.score.astype(np.float64), 40)
        groups = _groups(run, np.arange(len(view.score)))
        for (label, (mask, colour)), dashes in zip(groups.items(), ("-", "--", "-."), strict=False):
            counts = np.histogram(view.score[mask], edges)[0]
            axes.stairs(100 * counts / mask.sum(), edges, label=label, color=colour, linestyle=dashes, linewidth=1.5)
        if view.selected.any():
            axes.axvline(view.score[view.selected].min(), color="black", linestyle=":", label="lowest selected")
        axes.set(title=name, xlabel="The method's own score")
    panels[0].set_ylabel("Share of the group (%)")
    panels[0].legend()
    return figure


@styled
def class_weights(run: RunLike) -> Figure:
    """CAFA's weight on each labelled class, which should be low for a class that the pool lacks."""
    run = Run.of(run)
    method = run.trained_method()
    if not isinstance(method, CafaPi) or not method.detect:
        raise OdstError(f"{run.method} has no class weights. Use a run of cafa-pi or cafa-fm.")
    weights = method.class_factors().cpu().numpy()
    places = np.arange(len(run.classes))
    absent = np.zeros(len(places), bool) if run.task.truth is None else ~np.isin(places, run.task.truth)
    title = f"{method_title(run.method)}: the weight of each class"
    figure, [axes] = panels_of(1, max(4.4, 0.3 * len(places)), 2.8, title)
    axes.bar_label(axes.bar(places[~absent], weights[~absent], color=BLUE, label="in the pool"), fmt="%.2f")
    if absent.any():
        axes.bar_label(axes.bar(places[absent], weights[absent], label="not in it", **HATCHED), fmt="%.2f")
        figure.legend(loc="outside lower center", ncols=2)
    axes.set_xticks(places, [name[:20] for name in run.classes], rotation=90 if sum(map(len, run.classes)) > 30 else 0)
    axes.set_ylabel("Class weight")
    return figure


@styled
def features(runs: Runs) -> Figure:
    """t-SNE of each reported model's features, on validation images and on a sample of the pool."""
    from sklearn.manifold import TSNE

    runs = as_list(runs)
    figure, panels = panels_of(len(runs), 3.6, 3.8, "Features, by t-SNE")
    for axes, run, name in zip(panels, runs, run_names(runs), strict=True):
        model, inputs = run.train(run.best), run.steps.models.inputs
        known, pool = (
            np.random.default_rng(0).permutation(inputs.looked_at(role))[:POINTS] for role in ("validation", "pool")
        )
        with torch.no_grad():
            both = chain(batches(model, inputs.rows_of("validation"), known), batches(model, inputs.pool, pool))
            values = torch.cat([model.both(batch)[0] for batch in both]).cpu().numpy()
        points = TSNE(perplexity=min(30, (len(values) - 1) / 3), max_iter=500, random_state=0).fit_transform(values)
        (x, y), (pool_x, pool_y) = points[: len(known)].T, points[len(known) :].T
        axes.scatter(x, y, s=9, color=BLUE, label="validation", linewidths=0)
        for (label, (mask, colour)), marker in zip(_groups(run, pool).items(), "^x+", strict=False):
            axes.scatter(pool_x[mask], pool_y[mask], s=11, color=colour, marker=marker, label=label, linewidths=0.7)
        axes.set(title=name, xticks=[], yticks=[])
    legend_below(figure, min(4, 2 * len(runs)))
    return figure
