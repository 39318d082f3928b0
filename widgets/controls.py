"""Small helpers around ipywidgets' own controls."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from threading import Lock
from typing import Any

import ipywidgets

from odstkit.errors import unknown
from odstkit.figures.style import Figure
from odstkit.storage.files import atomic, file_name, numbered

from .button import Button
from .grid import Grid
from .views import explain

ALL = ""
"""A dropdown's value for every class. With None, ipywidgets would show it blank."""


class Bound:
    """An attribute that reads and sets the control of the same name in its owner's `controls`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, widget: Any, owner: type | None = None) -> Any:
        if widget is None:
            return self
        value = widget.controls[self.name].value
        return None if self.name == "name" and value == ALL else value

    def __set__(self, widget: Any, value: Any) -> None:
        control = widget.controls[self.name]
        if self.name == "name":
            value = ALL if value is None else str(value)  # The class "3" may be given as 3.
        if isinstance(control, ipywidgets.Dropdown):
            control.index = _place(control.description, control.options, value)
        else:
            control.value = value


def _place(description: str, options: Sequence[Any], value: Any) -> int:
    """The index of `value` among a dropdown's options."""
    values = [option[1] if isinstance(option, tuple) else option for option in options]
    if value not in values:
        raise unknown(description.lower(), str(value), map(str, values))
    return values.index(value)


def dropdown(description: str, options: Sequence[Any], value: Any) -> ipywidgets.Dropdown:
    control = ipywidgets.Dropdown(options=options, description=description, style={"description_width": "initial"})
    control.index = _place(description, options, value)
    return control


def text_field(description: str, width: str = "18em", **options: Any) -> ipywidgets.Text:
    style = {"description_width": "initial"}
    return ipywidgets.Text(description=description, style=style, layout={"width": width}, **options)


def row_of(controls: Iterable[ipywidgets.Widget]) -> ipywidgets.HBox:
    children = list(controls)
    for control in children:
        control.layout.width, control.layout.margin = control.layout.width or "auto", "2px 8px"
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap"})


def relabel(control: ipywidgets.Dropdown, options: list[tuple[str, Any]]) -> None:
    """Give the same values other labels, and keep the choice."""
    if list(control.options) != options:
        value = control.value
        with control.hold_sync():
            control.options, control.value = options, value


def watch(controls: Iterable[ipywidgets.Widget], grid: Grid, draw: Callable[[], None]) -> Lock:
    """Draw now and whenever a control changes. An error then shows in `grid`.

    A change is ignored while the returned lock is held, as it is during drawing.
    """
    drawing = Lock()

    def changed(_change: Any) -> None:
        if not drawing.locked():
            with drawing, grid.reporting():
                draw()

    draw()
    for control in controls:
        control.observe(changed, "value")
    return drawing


def save_buttons(figure: Callable[[], Figure]) -> ipywidgets.HBox:
    """Buttons that save the figure under its title in `figures/`, and never over an earlier one."""
    note = ipywidgets.HTML()

    def save(ending: str) -> None:
        try:
            drawn = figure()
            stem = file_name(drawn.title.replace(":", ","))
            paths = (Path("figures", f"{name}.{ending}") for name in numbered(stem, " ({})"))
            path = next(path for path in paths if not path.exists())
            with atomic(path) as draft:
                drawn.savefig(draft)
            note.value = escape(f"Saved as {path}")
        except Exception as error:  # ipywidgets would hide it in a log.
            note.value = escape(f"⚠ {explain(error)}")

    buttons = [Button(f"Save as {ending.upper()}", partial(save, ending)) for ending in ("pdf", "png")]
    return row_of([*buttons, note])
