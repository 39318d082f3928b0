"""What `odstkit curate` serves: the page of a run or of a search."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets

from odstkit.api.results import Search
from odstkit.curate.folder import is_search
from odstkit.errors import OdstError
from odstkit.result import Result
from odstkit.runs.jobs import Job
from odstkit.runs.run import Run

from .actions import Actions
from .button import Button
from .controls import row_of
from .curator import Curator
from .labeller import OodLabeller
from .result_page import ResultPage, Views
from .review import Review


class RunPage(ResultPage):
    """A run's page adds the review and the labeller, and buttons to train on their answers or go on as a search."""

    def __init__(self, run: Run) -> None:
        self.run = run
        super().__init__(run, [("Learn from the answers", self._learn), ("Open as a search", self._as_search)])

    def views(self) -> Views:
        (gallery, audit), run = super().views().items(), self.run
        return dict([gallery, ("Review", lambda: Review(run)), ("OOD labeller", lambda: OodLabeller(run)), audit])

    def _learn(self) -> str:
        """Train one more round, in a process that outlasts the page."""
        run, job, rounds = self.run, Job(self.run.path), len(self.run.metrics)
        if not run.outline.student:
            return f"{run.method} has no rounds that could learn from answers. An export applies them all the same."
        if run.finished and not run.late_answers(rounds - 1):
            return "The run has learnt from every answer so far. Give more under “Review”, or export."
        job.train(rounds=max(rounds, run.rounds))
        while job.running:
            self.actions.say("\n".join(["Learning…", *job.log_lines()[-1:]]))
            job.wait(1)
        if job.error or not run.finished:
            raise OdstError(job.error or "Training was stopped. Press the button again to go on.")
        self._open()
        count = len(run.curated().selection)
        return f"✓ Round {run.best} is reported, with {count:,} images. Certify them under “Audit”, or export."

    def _as_search(self) -> None:
        """Put the search's page in the place of this one, since it has a selection and an export of its own."""
        self.actions.say("Opening the run as a search. The first time, this can take a few minutes…")
        own: tuple[ipywidgets.Widget, ...] = self.children  # type: ignore[has-type]

        def go_back() -> None:
            self.children = own
            self.actions.do(self._open)

        self.children = (row_of([Button("‹ Back to the run", go_back)]), Curator(self.run))


PAGES: dict[str, Callable[[Any], ResultPage]] = {"run": RunPage, "search": Curator}
"""The pages of the kinds of result that have views of their own."""


def page_for(folder: str | Path) -> ipywidgets.Widget:
    """The page of the result in this folder. If that cannot be opened, the page shows the error's message."""
    heading = ipywidgets.HTML(f"<h2 style='margin: 4px 8px'>{escape(Path(folder).name)}</h2>")
    notes, body = Actions(), ipywidgets.VBox()

    def fill() -> None:
        # A search's page opens while its pool is still being embedded, which `Result.of(folder)` would wait for.
        result = Result.of(Search.open(folder, wait=False) if is_search(folder) else folder)
        body.children = [PAGES.get(result.kind, ResultPage)(result.engine)]

    notes.do(fill)
    return ipywidgets.VBox([heading, notes, body])
