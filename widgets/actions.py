"""Buttons for work that takes a while or can fail, and the line that says how it went."""

import io
import os
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from html import escape
from pathlib import Path

import ipywidgets
from markupsafe import Markup

from odstkit.api.results import Search, export, report
from odstkit.labels.audit import NothingToAudit
from odstkit.remedies import on_page
from odstkit.runs.run import Run

from .button import Button
from .views import explain


class Actions(ipywidgets.HTML):
    def say(self, text: str) -> None:
        self.show(escape(text))

    def show(self, html: str) -> None:
        style = "white-space: pre-line; line-height: 1.4; margin: 4px 8px"
        self.value = f'<div class="odst-outcome" role="status" style="{style}">{html}</div>'

    def do(self, work: Callable[[], str | None]) -> None:
        """Show what `work` prints and returns, or its error, since ipywidgets would hide those in a log.

        Only a result that is `Markup` is taken as HTML.
        """
        self.say("Working…")
        try:
            with redirect_stdout(printed := io.StringIO()), redirect_stderr(io.StringIO()):
                result = work()
            lines = [line for line in printed.getvalue().split("\n") if line.strip() and "\r" not in line]
            notes = [line for line in lines if not line.startswith("Device: ")]
            self.show(Markup("\n").join([result or "", *notes]).strip())
        except NothingToAudit as news:
            self.say(f"✓ {news}")
        except Exception as error:
            self.say(f"⚠ {explain(error)}")

    def button(self, label: str, work: Callable[[], str | None]) -> Button:
        return Button(label, lambda: self.do(work))


def text_field(description: str, value: str = "", width: str = "18em") -> ipywidgets.Text:
    return ipywidgets.Text(
        value, description=description, style={"description_width": "initial"}, layout={"width": width}
    )


def handing_on(actions: Actions, result: Search | Run) -> list[ipywidgets.Widget]:
    """The button for the report, a field for the export's folder, and the button that exports to it."""
    folder = text_field("Folder", "", "22em")
    folder.placeholder = "Its own, under exports/"

    def write_report() -> str:
        path = report(result)
        if on_page() and path.parent == Path(os.environ["ODSTKIT_PAGE"]):
            return Markup('✓ <a href="report" target="_blank" style="text-decoration: underline">Open the report</a>')
        return f"✓ The report is {path}."

    def write_export() -> str:
        actions.say("Exporting. With the model, this can take a minute or two…")
        path = export(result, folder.value.strip() or None)
        return f"✓ Exported to {path}." + (" Open report.html there first." if isinstance(result, Search) else "")

    return [actions.button("Write the report", write_report), folder, actions.button("Export", write_export)]
