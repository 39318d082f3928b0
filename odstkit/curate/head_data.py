"""What a class's head on whole frames learns from."""

from dataclasses import dataclass

import numpy as np

from odstkit.curate.answer_log import NO, OTHER_CLASS, YES, ClassAnswers
from odstkit.curate.pool import EmbeddedPool
from odstkit.heads.linear import Head, fit_head

BACKGROUND_WEIGHT = 0.02
GUESSES, GUESS_WEIGHT = 5, 0.3
"""Until a class has an image, the best matches of its words stand in for some."""
OTHERS = 1000
"""Of the images that were answered on other classes' pages, a head learns from those most like its own, up to this."""


@dataclass(frozen=True, eq=False)
class HeadData:
    """What one head learns from: the answered rows first, then the examples, then weak guesses and the background."""

    rows: np.ndarray
    """The pool rows that have an answer, without copies."""
    inputs: np.ndarray
    positive: np.ndarray
    weights: np.ndarray
    known: int
    """How many of the inputs are answers or examples."""
    easy_rows: np.ndarray
    """The rows that are known not to be of the class, and are left out since they are so unlike it."""

    @classmethod
    def of(
        cls,
        pool: EmbeddedPool,
        answers: ClassAnswers,
        example_rows: np.ndarray,
        examples: np.ndarray,
        own_examples: np.ndarray,
        matches: np.ndarray | None,
    ) -> "HeadData":
        """`examples` are the scaled embeddings of all classes' examples, and `own_examples` marks this class's."""
        usable = pool.by_hash.is_first[answers.rows] & pool.embedded[answers.rows]
        usable &= np.isin(answers.status, (YES, NO, OTHER_CLASS)) & ~np.isin(answers.rows, example_rows)
        order = np.argsort(answers.rows[usable])
        rows, found = answers.rows[usable][order], answers.status[usable][order] == YES
        kept = np.isin(rows, answers.own_rows)
        others = np.flatnonzero(~kept)
        if len(others) > OTHERS:
            direction = np.concatenate([pool.take(rows[found]), examples[own_examples]]).sum(axis=0)
            others = others[np.argpartition(-pool.similarity(direction, rows[others]), OTHERS)[:OTHERS]]
        kept[others] = True
        positive, guesses = np.append(found[kept], own_examples), np.empty(0, np.int64)
        if not positive.any() and matches is not None:
            guesses = matches[~np.isin(matches, answers.rows)][:GUESSES]
        background = pool.background[~np.isin(pool.sample, np.append(answers.rows, guesses))]
        sizes = [len(positive), len(guesses), len(background)]
        return cls(
            rows[kept],
            np.concatenate([pool.take(rows[kept]), examples, pool.take(guesses), background]),
            np.append(positive, np.repeat([True, False], sizes[1:])),
            np.repeat([1, GUESS_WEIGHT, BACKGROUND_WEIGHT], sizes),
            len(positive),
            rows[~kept],
        )

    def fit(self) -> Head:
        return fit_head(self.inputs, self.positive, self.weights)

    @property
    def found(self) -> np.ndarray:
        """Whether each of the `rows` is of the class."""
        return self.positive[: len(self.rows)]

    @property
    def has_positives(self) -> bool:
        return bool(self.positive[: self.known].any())
