"""Plotly figures for the widgets. Transparent with grey text, so they suit a light theme and a dark one."""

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


def text(name: str) -> str:
    """Escape a class name, in which Plotly would otherwise read tags and dollar signs."""
    return escape(name, quote=False).replace("$", "&#36;")


def _two_panels(widths: list[float], height: int) -> go.Figure:
    figure = make_subplots(1, 2, column_widths=widths, horizontal_spacing=0.09)
    figure.update_layout(
        template="none",
        uirevision=True,  # A zoom outlasts new data.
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
    """A class's histograms with both thresholds, beside Figure 8's bars."""

    def __init__(self, what_if: WhatIf) -> None:
        self.what_if, self.figure, self._label = what_if, _two_panels([0.62, 0.38], 340), -1
        names = list(what_if.histograms(0)[1])
        for number, name in enumerate(names):
            line = {"shape": "hvh", "color": COLOURS[number - 1], "dash": DASHES[number - 1], "width": 2}
            look = (
                {"line": line} if number else {"line": {"shape": "hvh", "width": 0, "color": GREY}, "fill": "tozeroy"}
            )
            self.figure.add_scatter(name=name, mode="lines", row=1, col=1, **look)
        for name, dash in zip(LINES, DASHES, strict=False):
            self.figure.add_scatter(
                name=name, mode="lines", line={"color": LINES[name], "dash": dash, "width": 3}, row=1, col=1
            )
        classes = list(map(text, what_if.run.classes))
        self.figure.add_bar(name="all accepted", marker_color=BLUE, row=1, col=2)
        hatched = {"color": ORANGE, "pattern": {"shape": "/", "fillmode": "overlay"}}
        self.figure.add_bar(
            name="known to be relevant", showlegend=what_if.run.task.truth is not None, marker=hatched, row=1, col=2
        )
        self.figure.update_yaxes(type="log", dtick=1, title="Images")
        self.figure.update_layout(
            xaxis2={"tickmode": "array", "tickvals": list(range(len(classes))), "ticktext": classes}
        )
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
                self._label, self._top = label, 1.5 * max(2, *(int(values.max()) for values in counts.values()))
                self.figure.layout.yaxis.range = [-0.15, np.log10(self._top)]
                self.figure.layout.xaxis.title = f"{score_name(run)} for the class {text(run.classes[label])}"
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
