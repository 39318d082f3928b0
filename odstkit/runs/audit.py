"""A uniform random sample of the final selection, judged by a person, with an exact interval for its purity."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from odstkit.errors import OdstError
from odstkit.files import digest, read_json, write_json
from odstkit.metrics import binomial_interval
from odstkit.runs.feedback import JUDGED, Feedback
from odstkit.runs.run import Run


@dataclass(frozen=True, eq=False)
class Audit:
    """The sample is fixed before its first answer, and there is no result before its last."""

    run: Run
    rows: np.ndarray
    label: np.ndarray
    population: int
    """The selected images that nobody had reviewed or flagged when the sample was drawn from them."""
    simulated: bool

    @classmethod
    def draw(cls, run: Run, size: int = 100, *, simulated: bool = False) -> Audit:
        """The audit of the run's present selection, drawn now if there is none. `simulated` answers from the truth."""
        if size < 1:
            raise OdstError(f"An audit needs a size of at least 1, not {size}.")
        if simulated and run.task.truth is None:
            raise OdstError("A simulated audit needs the pool's true labels, which this task lacks. Audit it by hand.")
        if not run.finished:
            raise OdstError("An audit samples the final selection. Finish the run first.")
        earlier = cls.find(run, simulated)
        if earlier and len(earlier.rows) == min(size, earlier.population):
            return earlier
        if earlier and earlier.answers().labels:
            raise OdstError(
                f"This selection already has an audit of {len(earlier.rows)} images under way. Keep that size: "
                "choosing one after seeing answers would make the interval wrong."
            )
        selection, key = run.select(run.best), _key(run)
        seen = np.empty(0) if simulated else Feedback.of(run.labels.labels(*JUDGED), run.task).seen
        unseen = np.flatnonzero(np.isfinite(selection.score) & ~np.isin(selection.index, seen))
        if not len(unseen):
            raise OdstError("There is nothing to audit: the selection has no image that nobody has looked at.")
        drawn = np.random.default_rng(int(key, 16)).permutation(unseen)[:size]
        sample = {"rows": selection.index[drawn].tolist(), "label": selection.label[drawn].tolist()}
        write_json(_path(run, simulated), {"selection": key, "population": len(unseen)} | sample)
        return cls(run, selection.index[drawn], selection.label[drawn], len(unseen), simulated)

    @classmethod
    def find(cls, run: Run, simulated: bool = False) -> Audit | None:
        """None if there is no audit, or if the selection has changed since."""
        if not _path(run, simulated).exists() or (saved := read_json(_path(run, simulated)))["selection"] != _key(run):
            return None
        return cls(run, np.array(saved["rows"]), np.array(saved["label"]), saved["population"], simulated)

    def answers(self) -> Feedback:
        if self.simulated:
            return Feedback.simulate(self.rows, "audit", self.run.task)
        sample = set(self.rows.tolist())
        said = Feedback.of(self.run.labels.labels("audit"), self.run.task)
        return Feedback(tuple(pair for pair in said.labels if pair[0] in sample), self.run.classes)

    def result(self) -> pd.DataFrame | None:
        """The whole sample, then each class: the share that is right, and its 95% Clopper-Pearson interval.

        An unsure answer counts as wrong for the share and the lower end, and as right for the upper end.
        """
        answers = dict(self.answers().labels)
        if len(answers) < len(self.rows):
            return None
        given = [answers[row] for row in self.rows.tolist()]
        pairs = zip(given, self.label, strict=True)
        right = np.array([said.answer == "relevant" and said.name == self.run.classes[label] for said, label in pairs])
        unsure = np.array([said.answer == "unsure" for said in given])
        groups = [
            ("all classes", self.label >= 0),
            *((name, self.label == k) for k, name in enumerate(self.run.classes)),
        ]
        rows = []
        for name, mine in groups:
            count, good, open_ = int(mine.sum()), int(right[mine].sum()), int(unsure[mine].sum())
            low, high = binomial_interval(good, count)[0], binomial_interval(good + open_, count)[1]
            rows.append([name, count, good, open_, good / count if count else np.nan, low, high])
        return pd.DataFrame(rows, columns=["class", "sampled", "right", "unsure", "purity", "low", "high"])

    def records(self) -> list[dict[str, Any]]:
        """The result's rows as plain values, with None for the purity of a class that was not sampled."""
        table = self.result()
        return [] if table is None else json.loads(table.to_json(orient="records"))

    def __str__(self) -> str:
        if (table := self.result()) is None:
            return f"The audit has {len(self.answers())} of its {len(self.rows)} answers."
        total = table.iloc[0]
        return (
            f"{'Simulated audit' if self.simulated else 'Audit'}: {total.right} of {total.sampled} images "
            "drawn at random "
            f"from the {self.population:,} unreviewed ones are right. Their purity is {total.purity:.1%} "
            f"(95% interval {total.low:.1%} to {total.high:.1%})."
        )


def finished_audit(run: Run) -> Audit | None:
    """A person's if there is one, and otherwise a simulated one."""
    audits = (Audit.find(run, simulated) for simulated in (False, True))
    return next((audit for audit in audits if audit and audit.result() is not None), None)


def _path(run: Run, simulated: bool) -> Path:
    return run.path / ("audit-simulated.json" if simulated else "audit.json")


def _key(run: Run) -> str:
    selection = run.select(run.best)
    return digest(run.task.pool.hashes_at(selection.index).tolist(), selection.label.tolist())
