"""The page of a live search: its counts, the images to mark and its classes, beside what every result's page has."""

from typing import Any

import ipywidgets

from odstkit.api.results import RunLike, Search
from odstkit.figures.searches import overview
from odstkit.figures.style import Figure

from .button import Timer
from .class_editor import ClassEditor
from .controls import ALL, Bound, dropdown, row_of
from .limit_bar import LimitBar
from .result_page import ResultPage, Views
from .search_page import MODES, SearchPage

ANY = ("Any class", ALL)


class Curator(ResultPage):
    """A live search. `name`, the class to aim at, and `mode` can be read and set. `marking` has the images to mark.

    A run opens as a search.
    """

    name, mode = Bound(), Bound()

    def __init__(self, search: Search | RunLike, *, page_size: int = 20) -> None:
        self.search = search if isinstance(search, Search) else Search.open(search, wait=False)
        self.overview, self._timer = ipywidgets.HTML(), Timer("", self._show_counts)
        self.controls = {"name": dropdown("Aim at", [ANY], ALL), "mode": dropdown("Show", MODES, "collect")}
        self.editor = ClassEditor(self.search, lambda: self.marking.refresh())
        self.limits = LimitBar(self.search, lambda: self.marking.refresh())
        self._drawing = self._was_shown = False
        self.marking: SearchPage = SearchPage(self.search, page_size, self._follow)
        for control in self.controls.values():
            control.observe(self._aim, "value")
        classes = ipywidgets.Accordion([self.editor], selected_index=None)
        classes.set_title(0, "Add, rename or merge classes")
        aim = ipywidgets.HBox([row_of(self.controls.values()), self.limits], layout={"flex_flow": "row wrap"})
        self._screen = ipywidgets.VBox([self.overview, aim, self.marking, classes, self._timer])
        super().__init__(self.search)

    def views(self) -> Views:
        return {"Search": self._current_screen, **super().views()}

    def _current_screen(self) -> ipywidgets.Widget:
        """The search's one screen, which keeps its aim and its marks while another view is shown."""
        if self._was_shown:
            self.marking.refresh()
        self._was_shown = True
        return self._screen

    def _show_counts(self) -> None:
        self.overview.value = overview(self.search)
        self._timer.active = not (self.search.state.pool.complete or self.search.inputs.embedding.error)

    def _follow(self) -> None:
        """Show the search as it stands, with any classes that were changed elsewhere."""
        self._show_counts()
        self.limits.follow()
        names, control = self.search.state.classes, self.controls["name"]
        options = [ANY, *((name, name) for name in names)]
        if options != list(control.options):
            aim = control.value if control.value in names else ALL
            self._drawing = True
            control.options, control.value = options, aim
            self._drawing = False
            self.editor.offer(names)

    def _aim(self, _change: Any) -> None:
        if not self._drawing:
            with self.marking.grid.reporting():
                self.marking.aim(self.name, self.mode)

    def _grow(self) -> str:
        """Take in new photos without waiting until they are embedded."""
        self.search.grow(wait=False)
        self._open()
        return str(self.search.growth)

    def figure(self) -> Figure:
        return self.marking.figure()
