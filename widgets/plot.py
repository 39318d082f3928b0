"""A Plotly figure that survives a reload. Plotly's own widget sends only changes, which a new view never gets."""

import gzip
import json

import traitlets
from plotly import graph_objects as go
from plotly.offline import get_plotlyjs

from .views import View, source


class Plot(View):
    _esm = source("plot.js")
    library = traitlets.Bytes(gzip.compress(get_plotlyjs().encode(), 1)).tag(sync=True)
    """Plotly's script. It is compressed, since a reloaded page waits only four seconds for its widgets."""
    figure = traitlets.Dict().tag(sync=True)

    def show(self, figure: go.Figure) -> None:
        self.figure = json.loads(figure.to_json())
