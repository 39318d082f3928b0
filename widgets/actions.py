"""Buttons for work that takes a while or can fail, and the line that says how it went."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

import ipywidgets
from markupsafe import Markup, escape

from .button import Button
from .views import explain


class Actions(ipywidgets.HTML):
    """The line that says how the last piece of work went."""

    def say(self, text: str) -> None:
        """Show this text. Only `Markup` is taken as HTML."""
        style = "white-space: pre-line; line-height: 1.4; margin: 4px 8px"
        self.value = f'<div class="odst-outcome" role="status" style="{style}">{escape(text)}</div>'

    def do(self, work: Callable[[], str | None]) -> None:
        """Show what `work` prints and returns, or its error, since ipywidgets would hide those in a log."""
        self.say("Working…")
        printed = io.StringIO()
        try:
            with redirect_stdout(printed), redirect_stderr(io.StringIO()):
                result = work()
            lines = [line for line in printed.getvalue().split("\n") if line.strip() and "\r" not in line]
            self.say(Markup("\n").join([result or "", *lines]).strip())
        except Exception as error:
            self.say(f"⚠ {explain(error)}")

    def button(self, label: str, work: Callable[[], str | None]) -> Button:
        return Button(label, lambda: self.do(work))
