"""Small helpers around ipywidgets' own controls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ipywidgets

from odstkit.errors import unknown

from .grid import Grid


class Bound:
    """An attribute that reads and sets the control of the same name in its owner's `controls`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, widget: Any, owner: type | None = None) -> Any:
        return self if widget is None else widget.controls[self.name].value

    def __set__(self, widget: Any, value: Any) -> None:
        widget.controls[self.name].value = value


def dropdown(description: str, options: Sequence[Any], value: Any) -> ipywidgets.Dropdown:
    values = [option[1] if isinstance(option, tuple) else option for option in options]
    if value not in values:
        raise unknown(description.lower(), str(value), map(str, values))
    control = ipywidgets.Dropdown(options=options, description=description, style={"description_width": "initial"})
    control.index = values.index(value)
    return control


def row_of(controls: Iterable[ipywidgets.Widget]) -> ipywidgets.HBox:
    children = list(controls)
    for control in children:
        control.layout.width, control.layout.margin = control.layout.width or "auto", "2px 8px"
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap"})


def watch(controls: Iterable[ipywidgets.Widget], grid: Grid, draw: Callable[[], None]) -> None:
    """Draw now and whenever a control changes. An error then shows in `grid`."""

    def changed(_change: Any) -> None:
        with grid.reporting():
            draw()

    for control in controls:
        control.observe(changed, "value")
    draw()
