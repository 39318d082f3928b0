"""Plotly figures for the widgets. They are transparent with grey text, to suit light and dark themes."""

from functools import partial
from html import escape

import numpy as np
from plotly import graph_objects as go
from plotly.subplots import make_subplots

from odstkit.figures.browse import score_name
from odstkit.figures.plots import LINES
from odstkit.figures.style import BLUE, GREEN, ORANGE, PINK, SKY
from odstkit.figures.whatif import Outcome, WhatIf

GREY = "#8a8a8a"
COLOURS = (SKY, ORANGE, GREEN, PINK, BLUE)
DASHES = ("solid", "dash", "dot", "dashdot", "longdash")


def _escaped(name: str) -> str:
    """Escape a class name, in which Plotly would otherwise read tags and dollar signs."""
    return escape(name, quote=False).replace("$", "&#36;")


def _two_panels(widths: list[float], height: int) -> go.Figure:
    figure = make_subplots(1, 2, column_widths=widths, horizontal_spacing=0.09)
    figure.update_layout(
        template="none",
        uirevision=True,  # Keeps the zoom when the data change.
        height=height,
        margin={"l": 60, "r": 10, "t": 10, "b": 45},
        paper_bgcolor="rgba(0,0,0,0)",
        plot_bgcolor="rgba(0,0,0,0)",
        font={"color": GREY},
        legend={"orientation": "h", "y": 1.02, "yanchor": "bottom"},
    )
    for update in (figure.update_xaxes, figure.update_yaxes):
        update(gridcolor="rgba(138,138,138,0.2)", zeroline=False, automargin=True)
    return figure


class ThresholdPlot:
    """A class's score histograms with both thresholds, beside bars of each class's accepted images (Figure 8)."""

    def __init__(self, what_if: WhatIf) -> None:
        self.what_if = what_if
        self.figure = _two_panels([0.62, 0.38], 340)
        self._label = -1
        add_line = partial(self.figure.add_scatter, mode="lines", row=1, col=1)
        pool, *others = what_if.histograms(0)[1]
        add_line(name=pool, line={"shape": "hvh", "width": 0, "color": GREY}, fill="tozeroy")
        for name, colour, dash in zip(others, COLOURS, DASHES, strict=False):
            add_line(name=name, line={"shape": "hvh", "color": colour, "dash": dash, "width": 2})
        for name, dash in zip(LINES, DASHES, strict=False):
            add_line(name=name, line={"color": LINES[name], "dash": dash, "width": 3})
        classes = list(map(_escaped, what_if.run.classes))
        self.figure.add_bar(name="all accepted", marker_color=BLUE, row=1, col=2)
        hatched = {"color": ORANGE, "pattern": {"shape": "/", "fillmode": "overlay"}}
        has_truth = what_if.run.task.truth is not None
        self.figure.add_bar(name="known to be relevant", showlegend=has_truth, marker=hatched, row=1, col=2)
        self.figure.update_yaxes(type="log", dtick=1, title="Images")
        self.figure.layout.xaxis2.update(tickmode="array", tickvals=list(range(len(classes))), ticktext=classes)
        most = max(len(scores) for scores in what_if.ranking.scores)
        self.figure.update_layout(yaxis2={"title": "Above the threshold", "range": [-0.15, np.log10(most + 10)]})

    def show(self, outcome: Outcome, label: int) -> None:
        *histograms, inside, outside, cut_line, accepted, relevant = self.figure.data
        run = self.what_if.run
        with self.figure.batch_update():
            if label != self._label:
                edges, counts = self.what_if.histograms(label)
                for trace, values in zip(histograms, counts.values(), strict=True):
                    trace.x, trace.y = ((edges[1:] + edges[:-1]) / 2).tolist(), np.maximum(values, 0.5).tolist()
                self._label = label
                self._top = 1.5 * max(2, *(int(values.max()) for values in counts.values()))
                self.figure.layout.yaxis.range = [-0.15, np.log10(self._top)]
                self.figure.layout.xaxis.title = f"{score_name(run)} for the class {_escaped(run.classes[label])}"
            levels = self.what_if.levels(outcome, label)
            for trace, level in zip((inside, outside, cut_line), levels, strict=True):
                trace.x, trace.y = ([float(level)] * 2, [0.5, self._top]) if np.isfinite(level) else ([], [])
            accepted.y = outcome.accepted.tolist()
            relevant.y = [] if outcome.accepted_relevant is None else outcome.accepted_relevant.tolist()


class TrainingPlot:
    """Each model's loss and validation accuracy."""

    COLUMNS = ("loss", "validation_accuracy")

    def __init__(self, rounds: int) -> None:
        self.figure = _two_panels([0.5, 0.5], 280)
        for round in range(rounds + 1):
            name = f"student {round}" if round else "base"
            line = {"color": COLOURS[round % 5], "dash": DASHES[round % 5]}
            self.figure.add_scatter(name=name, mode="lines", line=line, legendgroup=name, row=1, col=1)
            self.figure.add_scatter(mode="lines+markers", line=line, legendgroup=name, showlegend=False, row=1, col=2)
        self.figure.update_xaxes(title="Step", matches="x")
        self.figure.update_layout(yaxis_title="Loss", yaxis2_title="Validation accuracy", showlegend=True)

    def show(self, history: dict[int, list[dict[str, float]]]) -> None:
        with self.figure.batch_update():
            for number, trace in enumerate(self.figure.data):
                column = self.COLUMNS[number % 2]
                rows = [row for row in history.get(number // 2, []) if column in row]
                trace.x, trace.y = [row["step"] for row in rows], [row[column] for row in rows]
