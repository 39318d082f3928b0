"""The base of the widgets that have JavaScript of their own."""

from pathlib import Path
from typing import Any
from uuid import uuid4

import anywidget
import traitlets

from odstkit.errors import OdstError
from odstkit.remedies import as_python, on_page


def source(*names: str) -> str:
    """The text of these files of this folder, joined, since a widget's script cannot import another."""
    return "\n".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


def explain(error: Exception) -> str:
    """An error's message, with its remedy in Python unless this is the page without code."""
    if not isinstance(error, OdstError):
        return f"{type(error).__name__}: {error}"
    return str(error) if on_page() else as_python(str(error))


class View(anywidget.AnyWidget):
    """A widget that keeps all that it shows in its traits, so a reloaded page or a second tab shows the same."""

    _css = source("views.css")
    comm_id = traitlets.Unicode().tag(sync=True)
    on_page = traitlets.Bool().tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        comm_id = uuid4().hex
        super().__init__(model_id=comm_id, comm_id=comm_id, on_page=on_page(), **traits)
