"""Add a class to a search, or rename, merge or remove one."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import ipywidgets

from odstkit.api.results import Search
from odstkit.errors import OdstError

from .actions import Actions
from .controls import row_of, text_field
from .upload import Upload


class ClassEditor(ipywidgets.VBox):
    def __init__(self, search: Search, on_change: Callable[[], None]) -> None:
        self.search, self._on_change, self.actions = search, on_change, Actions()
        self.new, self.words, self.new_name = text_field("New class"), text_field("Words"), text_field("New name")
        self.photos = Upload()
        self.chosen, self.into = (
            ipywidgets.Dropdown(description=text, style={"description_width": "initial"}) for text in ("Class", "Into")
        )
        button = self.actions.button
        adding = [self.new, self.words, self.photos, button("Add", self._add)]
        changing = [self.chosen, self.new_name, button("Rename", self._rename), self.into, button("Merge", self._merge)]
        hint = ipywidgets.Label("A new class starts from words, from photos, or from the images that you mark as it.")
        removing = [button("Remove", self._remove), button("Undo the last change", self._undo)]
        super().__init__([hint, row_of(adding), row_of([*changing, *removing]), self.actions])

    def offer(self, names: Sequence[str]) -> None:
        """Fill the two dropdowns with these classes."""
        for control, place in ((self.chosen, -1), (self.into, 0)):
            control.options, control.value = names, names[place]

    def _changed(self, outcome: str) -> str:
        self.new.value = self.words.value = self.new_name.value = ""
        self.photos.clear()
        self._on_change()
        return f"✓ {outcome}"

    def _add(self) -> str:
        words = self.words.value.strip()
        if words:
            self.actions.say("Comparing images with the words. This can take a few minutes…")
        with TemporaryDirectory() as folder:
            photos = self.photos.save(Path(folder))
            try:
                self.search.add(self.new.value, like=photos or None, text=words or None)
            except OdstError as error:  # A person knows the files by their names alone.
                raise OdstError(re.sub(re.escape(folder) + r".\d+.", "", str(error))) from None
        boxable = photos and self.search.state.pool.regions
        advice = " If it is small in its photo, click that among the examples above, and draw a box." if boxable else ""
        return self._changed(f"{self.new.value.strip()} is now sought.{advice}")

    def _undo(self) -> str:
        return self._changed(f"Undone: {self.search.undo_class_change()}.")

    def _rename(self) -> str:
        self.search.rename(self.chosen.value, self.new_name.value)
        return self._changed(f"{self.chosen.value} is now called {self.new_name.value.strip()}.")

    def _merge(self) -> str:
        if self.chosen.value == self.into.value:
            return "⚠ Choose two different classes."
        self.search.merge(self.chosen.value, self.into.value)
        return self._changed(f"{self.chosen.value} is now a part of {self.into.value}.")

    def _remove(self) -> str:
        self.search.remove(self.chosen.value)
        return self._changed(f"{self.chosen.value} is no longer sought. Add it again to get its answers back.")
