"""A button on which a double click acts once, and a timer that runs in the browser."""

from collections.abc import Callable
from typing import Any

import traitlets

from .views import View, source


class Button(View):
    _esm = source("connection.js", "button.js")

    description, handled = (traitlets.Unicode().tag(sync=True) for _ in range(2))

    def __init__(self, description: str, action: Callable[[], None]) -> None:
        super().__init__(description=description)
        self.click = action
        self.on_msg(self._receive)

    def _receive(self, _widget: object, message: dict[str, Any], _buffers: object) -> None:
        try:
            self.click()
        finally:
            self.handled = message["token"]


class Timer(Button):
    """A hidden button that presses itself every few seconds while it is `active`.

    A thread in the kernel would not do, since Colab drops what it sends.
    """

    _esm = source("timer.js")

    active = traitlets.Bool().tag(sync=True)
