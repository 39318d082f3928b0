"""The screen of an audit: a person judges random draws, and so earns a certificate."""

import ipywidgets
import numpy as np
import pandas as pd

from odstkit.figures.galleries import with_boxes
from odstkit.figures.sheets import Tile
from odstkit.labels.audit import Audit
from odstkit.result import Result, ResultLike

from .button import Button
from .controls import ALL, Bound, dropdown, row_of
from .marking import Marking
from .marks import CHECK

PURITIES = (0.8, 0.9, 0.95, 0.99)


class Auditor(Marking):
    """Random draws from a run's or a search's ranking. `audit` is what `certify` gives. Stop whenever you like.

    `purity` and `name`, the class, can be read and set. Without them, it goes on with the latest audit. It ends after
    `size` answers at the latest.
    """

    drawn, rule, when_empty = "audit", CHECK, ""
    purity, name = Bound(), Bound()

    def __init__(
        self,
        run: ResultLike,
        size: int | None = None,
        *,
        purity: float | None = None,
        name: str | None = None,
        page_size: int = 20,
    ) -> None:
        self.run, self._size = Result.of(run), size
        if self.run.audits and purity is None and name is None:
            latest = self.run.audits[-1]
            purity = latest.purity
            name = None if set(latest.names) == set(self.run.classes) else latest.names[0]
        self.audit = Audit(self.run, purity, name, size=size)
        self.title = f"Audit of {self.run.path.name}"
        self.goal_reached = "The audit is finished. The report and the export say what it certifies."
        purities = [(f"{100 * each:g}%", each) for each in sorted({*PURITIES, self.audit.purity})]
        classes = [("all classes together", ALL), *((each, each) for each in self.run.classes)]
        self.controls = {
            "purity": dropdown("Certify a purity of", purities, self.audit.purity),
            "name": dropdown("for", classes, ALL if name is None else str(name)),
        }
        self._again = Button("New audit, of all that is not certified", lambda: self._reopen(again=True))
        super().__init__(self.run, self.run.labels, page_size)
        self.children: tuple[ipywidgets.Widget, ...] = (row_of([*self.controls.values(), self._again]), *self.children)
        for control in self.controls.values():
            control.observe(lambda _: self._reopen(again=False), "value")

    @property
    def subject(self) -> str:
        return self.title

    @property
    def result(self) -> pd.DataFrame | None:
        """The answers and the certified images, overall and by class. None until the audit is finished."""
        return self.audit.result()

    def _reopen(self, again: bool) -> None:
        with self.grid.reporting():
            result = self.run.result()
            self.audit = Audit(result, self.purity, self.name, size=self._size, again=again)
            self.run = self.task = result
            self.store, self.grid.images, self._saved, self.grid.history = result.labels, result.pool, [], []
            self._show(self._next_rows(1 if self.single else self.page_size), {})

    def _next_rows(self, count: int) -> np.ndarray:
        page = self.audit.page(count).sort_values("label", kind="stable")  # Like beside like is quicker.
        return page["row"].to_numpy(np.int64)

    def _proposal(self, row: int) -> str:
        return self.audit.label_of(row)

    def _annotated(self, rows: np.ndarray, found: list[Tile]) -> list[Tile]:
        return with_boxes(found, self.run, rows, self._labels(rows))

    def _progress(self) -> tuple[int, int, str]:
        answers, finished = self.audit.answers, self.audit.finished
        self._again.layout.display = None if answers else "none"
        outlook = self.audit.certificate.test.outlook()
        return answers, answers if finished else answers + max(1, outlook[0] if outlook else 0), str(self.audit)
