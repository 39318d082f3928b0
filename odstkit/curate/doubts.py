"""Which answers may be slips: those that a model which never saw them finds hard to believe."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from odstkit.curate.answer_log import NO, PASSED_OVER, UNKNOWN, YES, AnswerLog, ClassAnswers
from odstkit.curate.class_model import ClassModel

MOST_ASKINGS, MOST_AGREEING = 4, 3
"""Nobody is asked about one image and class more often than this, or after giving the same answer so many times."""
SURPRISE = 0.01
"""However low or high an image ranks, the model is taken to be wrong about it at least this often."""
PRIOR_SLIPS, PRIOR_ANSWERS, HIGHEST_RATE = 1, 50, 0.1
DOUBTED_YES, DOUBTED_NO = 0.05, 0.03
"""An answer is asked for again from these chances of being wrong."""


@dataclass(frozen=True, eq=False)
class Doubts:
    """A class's answers that could be asked for again, the likeliest slip first."""

    rows: np.ndarray
    chances: np.ndarray
    """The chance that each one is wrong."""
    confirmed: np.ndarray

    @property
    def pending(self) -> np.ndarray:
        """The rows that are doubted enough to be asked about again."""
        return self.rows[self.chances >= np.where(self.confirmed, DOUBTED_YES, DOUBTED_NO)]


def slip_rate(log: AnswerLog) -> float:
    """How often the person seems to slip, from the share of their answers that they have reversed."""
    return min(HIGHEST_RATE, (int(log.reverses.sum()) + PRIOR_SLIPS) / (int(log.counts.sum()) + PRIOR_ANSWERS))


def chance_of_class(log_odds: np.ndarray, yeses: np.ndarray, noes: np.ndarray, rate: float) -> np.ndarray:
    """Bayes' rule: the model's `log_odds` are the prior, and each answer is wrong on its own with the chance `rate`."""
    return expit(log_odds.clip(logit(SURPRISE), -logit(SURPRISE)) - (yeses - noes) * logit(rate))


def doubts_about(log: AnswerLog, label: int, model: ClassModel, answers: ClassAnswers) -> Doubts:
    """`answers` are the class's present ones, which may be more than its model was fitted on."""
    kept = np.isin(answers.status, (YES, NO)) & np.isin(answers.rows, model.data.rows)
    kept &= model.scope.counted[answers.rows]
    rows, confirmed = answers.rows[kept], answers.status[kept] == YES
    said = log.times_said(label, rows)
    chances = chance_of_class(model.log_odds(model.held_out_at(rows)), said[:, YES], said[:, NO], slip_rate(log))
    chances = np.where(confirmed, 1 - chances, chances)
    askings, agreeing = said.sum(axis=1) - said[:, UNKNOWN], np.where(confirmed, said[:, YES], said[:, NO])
    order = np.flatnonzero((askings < MOST_ASKINGS) & (agreeing < MOST_AGREEING) & (said[:, PASSED_OVER] == 0))
    order = order[np.argsort(-chances[order], kind="stable")]
    return Doubts(rows[order], chances[order], confirmed[order])
