"""What `odstkit curate` serves: a search's screen, or all that a person does with a run."""

from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path

import ipywidgets

from odstkit.curate.folder import is_search
from odstkit.errors import OdstError
from odstkit.runs.jobs import Job
from odstkit.runs.run import Run

from .actions import Actions, handing_on
from .controls import row_of
from .curator import Curator
from .galleries import SelectionGallery
from .labeller import OodLabeller
from .review import Auditor, Review

VIEWS: dict[str, Callable[[Run], ipywidgets.Widget]] = {
    "Gallery": SelectionGallery,
    "Review": Review,
    "OOD labeller": OodLabeller,
    "Audit": partial(Auditor, size=None),
    "Search": Curator,
}


class RunPage(ipywidgets.VBox):
    """Each view is made anew when it is chosen, so that it shows the answers that were given in the others."""

    def __init__(self, run: Run) -> None:
        self.run, self.actions, self._view = run, Actions(), ipywidgets.VBox()
        self.choice = ipywidgets.ToggleButtons(options=list(VIEWS))
        self.choice.observe(lambda _: self.actions.do(self._open), "value")
        self.results = row_of(
            [self.actions.button("Learn from the answers", self._learn), *handing_on(self.actions, run)]
        )
        super().__init__([self.choice, self.results, self.actions, self._view])
        self.actions.do(self._open)

    def _learn(self) -> str:
        """One more round, in a process that outlasts the page."""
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
        return f"✓ Round {run.best} is reported, with {count:,} images. Check them under “Audit”, or export."

    def _open(self) -> None:
        view, self._view.children = VIEWS[self.choice.value], []
        self.results.layout.display = "none" if view is Curator else None  # A search has an export of its own.
        if view is Curator:
            self.actions.say("Opening the run as a search. The first time, this can take a few minutes…")
        self._view.children = [view(self.run)]


def page_for(folder: str | Path) -> ipywidgets.Widget:
    """An error is shown as its message, since the page has no code to show it beside."""
    heading = ipywidgets.HTML(f"<h2 style='margin: 4px 8px'>{escape(Path(folder).name)}</h2>")
    notes, body = Actions(), ipywidgets.VBox()

    def fill() -> None:
        body.children = [Curator(folder) if is_search(folder) else RunPage(Run.open(folder))]

    notes.do(fill)
    return ipywidgets.VBox([heading, notes, body])
