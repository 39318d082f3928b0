"""The audits that releases 0.1 and 0.2 stored: a sample of fixed size from a selection, with an exact interval."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from odstkit.labels.feedback import Feedback
from odstkit.labels.store import LabelStore
from odstkit.labels.subject import Subject
from odstkit.metrics import binomial_interval
from odstkit.storage.files import read_json


@dataclass(frozen=True, eq=False)
class FixedAudit:
    rows: np.ndarray
    label: np.ndarray
    population: int
    """How many unreviewed images the sample was drawn from."""
    feedback: Feedback

    @property
    def answered(self) -> np.ndarray:
        return self.feedback.only("audit").seen

    def result(self) -> pd.DataFrame:
        """The share that is right, with its 95% Clopper-Pearson interval, overall and by class.

        An unsure answer counts as wrong for the share and the lower end, and as right for the upper end.
        """
        wrong = self.feedback.overrules(self.rows, self.label)
        right = np.isin(self.rows, self.feedback.confirmed[0]) & ~wrong
        by_class = [(name, self.label == label) for label, name in enumerate(self.feedback.classes)]
        table = []
        for name, mine in [("all classes", self.label >= 0), *by_class]:
            count, good, unsure = int(mine.sum()), int(right[mine].sum()), int(np.sum(mine & ~right & ~wrong))
            low, high = binomial_interval(good, count)[0], binomial_interval(good + unsure, count)[1]
            table.append([name, count, good, unsure, good / count if count else np.nan, low, high])
        return pd.DataFrame(table, columns=["class", "sampled", "right", "unsure", "purity", "low", "high"])

    def __str__(self) -> str:
        total = self.result().iloc[0]
        return (
            f"Audit: {total.right} of {total.sampled} images drawn at random from the {self.population:,} unreviewed "
            f"ones are right. Their purity is {total.purity:.1%} (95% interval {total.low:.1%} to {total.high:.1%})."
        )


def fixed_audit(subject: Subject, folder: Path, store: LabelStore) -> FixedAudit | None:
    """The folder's stored audit, if every image of its sample has its answer."""
    if not (folder / "audit.json").exists():
        return None
    saved = read_json(folder / "audit.json")
    rows, labels = np.array(saved["rows"]), np.array(saved["label"])
    if rows.max() >= len(subject.pool) or labels.max() >= len(subject.classes):
        return None
    feedback = Feedback.about_rows(store, subject.pool, rows, subject.classes)
    audit = FixedAudit(rows, labels, saved["population"], feedback)
    return audit if len(audit.answered) == len(rows) else None
