"""A live search on one screen: the counts, the page to mark, the classes, an audit and the export."""

from typing import Any

import ipywidgets

from odstkit.api.results import RunLike, Search
from odstkit.figures.searches import overview
from odstkit.figures.style import Figure

from .actions import Actions, handing_on
from .button import Timer
from .class_editor import ClassEditor
from .controls import ALL, Bound, dropdown, row_of
from .review import Auditor
from .search_page import MODES, SearchPage

ANY = ("Any class", ALL)


class Curator(ipywidgets.VBox):
    """`name`, the class to aim at, and `mode` can be read and set. `marking` is the page. A run opens as a search."""

    name, mode = Bound(), Bound()

    def __init__(self, search: Search | RunLike, *, page_size: int = 20) -> None:
        self.search = search if isinstance(search, Search) else Search.open(search, wait=False)
        self.overview, self._auditor = ipywidgets.HTML(), ipywidgets.VBox()
        self.controls = {"name": dropdown("Aim at", [ANY], ALL), "mode": dropdown("Show", MODES, "collect")}
        self.editor = ClassEditor(self.search, self._start_over)
        self._drawing, self._timer = False, Timer("", self._show_counts)
        self.marking = SearchPage(self.search, page_size, self._follow)
        for control in self.controls.values():
            control.observe(self._aim, "value")
        self.actions = Actions()
        buttons = [
            self.actions.button("Audit the selection", self._audit),
            self.actions.button("Look for new photos", self._grow),
            *handing_on(self.actions, self.search),
        ]
        classes = ipywidgets.Accordion([self.editor], selected_index=None)
        classes.set_title(0, "Add, rename or merge classes")
        self._marking = ipywidgets.VBox([row_of(self.controls.values()), self.marking])
        super().__init__(
            [self.overview, self._marking, self._auditor, row_of(buttons), self.actions, classes, self._timer]
        )

    def _show_counts(self) -> None:
        self.overview.value = overview(self.search)
        self._timer.active = not (self.search.state.pool.complete or self.search.inputs.embedding.error)

    def _follow(self) -> None:
        """Show the search as it stands, with any classes that were changed elsewhere."""
        self._show_counts()
        names, control = self.search.state.classes, self.controls["name"]
        if (options := [ANY, *((name, name) for name in names)]) != list(control.options):
            self._drawing, aim = True, control.value
            control.options, control.value = options, aim if aim in names else ALL
            self._drawing = False
            self.editor.offer(names)

    def _aim(self, _change: Any) -> None:
        if not self._drawing:
            with self.marking.grid.reporting():
                self.marking.aim(self.name, self.mode)

    def _start_over(self) -> None:
        self._close_audit()
        self.marking.refresh()

    def _grow(self) -> str:
        self.search.grow(wait=False)
        self._start_over()
        return str(self.search.growth)

    def _audit(self) -> str:
        """It takes the page's place, since any other answer changes the selection that it is about."""
        auditor = Auditor(self.search, None, page_size=20)
        auditor.progress.observe(lambda _: self._follow(), "value")
        self._auditor.children = [auditor, self.actions.button("Back to the search", self._start_over)]
        self._marking.layout.display = "none"
        return "Export before you answer more of the search, since that changes the selection and needs a new audit."

    def _close_audit(self) -> None:
        self._auditor.children, self._marking.layout.display = [], None

    def figure(self) -> Figure:
        return self.marking.figure()
