"""From the verdicts on a uniform random sample of a selection to its purity, with an exact interval."""

import numpy as np
import pandas as pd

from odstkit.labels.feedback import Feedback
from odstkit.metrics import binomial_interval


def audit_table(said: Feedback, rows: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """The whole sample, then each class: the share that is right, and its 95% Clopper-Pearson interval.

    An image that is neither confirmed nor overruled is unsure. It counts as wrong for the share and the lower end, and
    as right for the upper end.
    """
    wrong = said.overrules(rows, labels)
    right = np.isin(rows, said.confirmed[0]) & ~wrong
    groups = [("all classes", labels >= 0), *((name, labels == label) for label, name in enumerate(said.classes))]
    table = []
    for name, mine in groups:
        count, good, unsure = int(mine.sum()), int(right[mine].sum()), int(np.sum(mine & ~right & ~wrong))
        low, high = binomial_interval(good, count)[0], binomial_interval(good + unsure, count)[1]
        table.append([name, count, good, unsure, good / count if count else np.nan, low, high])
    return pd.DataFrame(table, columns=["class", "sampled", "right", "unsure", "purity", "low", "high"])
