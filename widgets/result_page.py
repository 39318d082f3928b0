"""The page of any result: a choice of views, and buttons for new photos, the report and the export."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import ipywidgets
from markupsafe import Markup

from odstkit.api.results import report
from odstkit.remedies import on_page
from odstkit.result import Engine

from .actions import Actions
from .auditor import Auditor
from .controls import row_of
from .export_bar import ExportBar
from .galleries import SelectionGallery

Views = Mapping[str, Callable[[], ipywidgets.Widget]]
"""Functions that make a view, by the name on its tab."""


class ResultPage(ipywidgets.VBox):
    """The gallery, the audit and the buttons that every result has. A kind of result adds its own in a subclass.

    A view is made anew each time it is chosen, so that it shows the answers that were given in the others.
    """

    def __init__(self, engine: Engine, buttons: Sequence[tuple[str, Callable[[], str | None]]] = ()) -> None:
        self.engine, self.actions, self._view = engine, Actions(), ipywidgets.VBox()
        self.choice = ipywidgets.ToggleButtons(options=list(self.views()), style={"button_width": "auto"})
        self.choice.observe(lambda _: self.actions.do(self._open), "value")
        self.choice.layout.flex = "1 0 auto"
        self.exporting = ExportBar(engine, self.actions)
        work = [*buttons, ("Look for new photos", self._grow), ("Write the report", self._report)]
        bar = row_of([self.choice, *(self.actions.button(*each) for each in work), self.exporting.row])
        super().__init__([bar, self.actions, self._view])
        self.actions.do(self._open)

    def views(self) -> Views:
        """The page's views. It opens on the first."""
        return {"Gallery": lambda: SelectionGallery(self.engine), "Audit": lambda: Auditor(self.engine)}

    def _open(self) -> None:
        self._view.children = []  # If the view cannot be made, only its error shows.
        self._view.children = [self.views()[self.choice.value]()]

    def _grow(self) -> str:
        growth = self.engine.result().grow()
        self._open()
        return str(growth)

    def _report(self) -> str:
        path = report(self.engine)
        if on_page() and path.parent == Path(os.environ["ODSTKIT_PAGE"]):
            return Markup('✓ <a href="report" target="_blank" style="text-decoration: underline">Open the report</a>')
        return f"✓ The report is {path}."
