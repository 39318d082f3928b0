"""A uniform random sample of the final selection, judged by a person, with an exact interval for its purity."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from odstkit.errors import OdstError
from odstkit.labels.feedback import Feedback
from odstkit.labels.store import LabelStore
from odstkit.labels.subject import Subject
from odstkit.metrics import binomial_interval
from odstkit.stages import Selection
from odstkit.storage.files import digest, read_json, write_json

USUAL_SIZE = 100
EARLIER = "audit-earlier.json"
"""The last finished audit, which stays on record while that of a later round is under way."""


class Audited(Subject, Protocol):
    """What an audit needs of a `Result`."""

    path: Path
    labels: LabelStore
    selection: Selection
    round: int

    @property
    def finished(self) -> bool: ...
    @property
    def engine(self) -> Any: ...
    def check_scored(self) -> None: ...
    def notify(self) -> None: ...


class NothingToAudit(OdstError):
    """Good news, where there is a selection: a person has seen all of it."""


@dataclass(frozen=True, eq=False)
class Audit:
    """The sample is fixed before its first answer, and there is no result before its last."""

    run: Audited
    rows: np.ndarray
    label: np.ndarray
    population: int
    """The selected images that nobody had reviewed or flagged when the sample was drawn from them."""
    simulated: bool
    round: int
    """Whose selection it is about."""

    @classmethod
    def draw(cls, run: Any, size: int | None = USUAL_SIZE, *, simulated: bool = False) -> Audit:
        """The audit of the run's present selection, drawn now if there is none. `simulated` answers from the truth.

        Without a `size`, an audit that is already drawn keeps its own.
        """
        run = run.result()
        if size is not None and size < 1:
            raise OdstError(f"An audit needs a size of at least 1, not {size}.")
        if simulated and run.truth is None:
            raise OdstError("A simulated audit needs the pool's true labels, which this task lacks. Use Auditor(run).")
        if not run.finished:
            raise OdstError("An audit samples the final selection. Finish the run first.")
        run.check_scored()
        earlier = cls.find(run, simulated)
        if earlier and (size is None or len(earlier.rows) == min(size, earlier.population)):
            return earlier
        if earlier and len(earlier.answered):
            raise OdstError(
                f"This selection already has an audit of {len(earlier.rows)} images under way. Keep that size: "
                "choosing one after seeing answers would make the interval wrong."
            )
        selection, key = run.selection, _key(run, run.round)
        seen = np.empty(0) if simulated else Feedback.of(run.labels.history(), run).settled
        unseen = np.flatnonzero(np.isfinite(selection.score) & ~np.isin(selection.index, seen))
        if not len(unseen):
            why = "Every selected image was confirmed by a person" if len(selection) else "Nothing is selected"
            raise NothingToAudit(f"{why}, so there is nothing to audit.")
        drawn = np.random.default_rng(int(key, 16)).permutation(unseen)[: size or USUAL_SIZE]
        audit = cls(run, selection.index[drawn], selection.label[drawn], len(unseen), simulated, run.round)
        finished = latest_audit(run)
        if finished and not finished.simulated:
            write_json(run.path / EARLIER, finished._saved())
        write_json(_path(run, simulated), audit._saved())
        run.notify()
        return audit

    @classmethod
    def find(cls, run: Audited, simulated: bool = False) -> Audit | None:
        """The run's audit, or None if there is none or the selection has changed since it was drawn."""
        return cls.load(run, _path(run, simulated), run.round, simulated)

    @classmethod
    def load(cls, run: Audited, path: Path, round: int, simulated: bool = False) -> Audit | None:
        """The audit in this file, if it is of that round's selection."""
        saved = read_json(path) if path.exists() else None
        if saved is None or saved["selection"] != _key(run, round):
            return None
        return cls(run, np.array(saved["rows"]), np.array(saved["label"]), saved["population"], simulated, round)

    def _saved(self) -> dict[str, Any]:
        sample = {"rows": self.rows.tolist(), "label": self.label.tolist()}
        return {"selection": _key(self.run, self.round), "population": self.population} | sample

    def answers(self) -> Feedback:
        if self.simulated:
            return Feedback.simulate(self.rows, "audit", self.run)
        return Feedback.about_rows(self.run.labels, self.run.pool, self.rows, self.run.classes)

    @property
    def answered(self) -> np.ndarray:
        """The sample's rows that were judged in an audit."""
        return self.answers().only("audit").seen

    def result(self) -> pd.DataFrame | None:
        """The share that is right with its exact interval, overall and by class. None until every image is judged."""
        return audit_table(self.answers(), self.rows, self.label) if len(self.answered) == len(self.rows) else None

    def records(self) -> list[dict[str, Any]]:
        """The result's rows as plain values, with None for the purity of a class that was not sampled."""
        table = self.result()
        return [] if table is None else json.loads(table.to_json(orient="records"))

    def summary_for(self, round: int) -> str:
        """The result in words, for somebody who is looking at this round."""
        other = f"This round has had no audit, but round {self.round} had. " if round != self.round else ""
        return other + str(self)

    def __str__(self) -> str:
        if (table := self.result()) is None:
            return f"The audit has {len(self.answered)} of its {len(self.rows)} answers."
        total = table.iloc[0]
        return (
            f"{'Simulated audit' if self.simulated else 'Audit'}: {total.right} of {total.sampled} images "
            "drawn at random "
            f"from the {self.population:,} unreviewed ones are right. Their purity is {total.purity:.1%} "
            f"(95% interval {total.low:.1%} to {total.high:.1%})."
        )


def finished_audit(run: Audited) -> Audit | None:
    """The run's finished audit: a person's if there is one, and otherwise a simulated one."""
    audits = (Audit.find(run, simulated) for simulated in (False, True))
    return next((audit for audit in audits if audit and audit.result() is not None), None)


def latest_audit(run: Audited) -> Audit | None:
    """The finished audit of the present selection, or else a person's of an earlier round's."""
    files = (_path(run, simulated=False), run.path / EARLIER)
    earlier = (Audit.load(run, file, round) for file in files for round in reversed(range(run.round)))
    return finished_audit(run) or next((audit for audit in earlier if audit and audit.result() is not None), None)


def _path(run: Audited, simulated: bool) -> Path:
    return run.path / ("audit-simulated.json" if simulated else "audit.json")


def _key(run: Audited, round: int) -> str:
    engine = run.engine
    selection = engine.select(round) if hasattr(engine, "select") else run.selection
    return digest(run.pool.hashes_at(selection.index).tolist(), selection.label.tolist())


def audit_table(feedback: Feedback, rows: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """The whole sample, then each class: the share that is right, and its 95% Clopper-Pearson interval.

    An image that is neither confirmed nor overruled is unsure. It counts as wrong for the share and the lower end, and
    as right for the upper end.
    """
    wrong = feedback.overrules(rows, labels)
    right = np.isin(rows, feedback.confirmed[0]) & ~wrong
    groups = [("all classes", labels >= 0), *((name, labels == label) for label, name in enumerate(feedback.classes))]
    table = []
    for name, mine in groups:
        count, good, unsure = int(mine.sum()), int(right[mine].sum()), int(np.sum(mine & ~right & ~wrong))
        low, high = binomial_interval(good, count)[0], binomial_interval(good + unsure, count)[1]
        table.append([name, count, good, unsure, good / count if count else np.nan, low, high])
    return pd.DataFrame(table, columns=["class", "sampled", "right", "unsure", "purity", "low", "high"])
