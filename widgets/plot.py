"""A Plotly figure whose data is in the model. Plotly's own widget sends changes that a new view never gets."""

import json

import traitlets
from plotly import graph_objects as go
from plotly.offline import get_plotlyjs

from .views import View, source


class Plot(View):
    _esm = f"const module = {{ exports: {{}} }};\n{get_plotlyjs()};\n{source('plot.js')}"
    figure = traitlets.Dict().tag(sync=True)

    def show(self, figure: go.Figure) -> None:
        self.figure = json.loads(figure.to_json())
