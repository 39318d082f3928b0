"""Step B's result: a model's logits on a set of images, read a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from odstkit.metrics import log_odds, top_score

BLOCK = 50_000
NOTHING = np.empty(0, np.int64)
COMPACT_FROM = 17
"""From this many classes on, a pool's logits are stored in float16."""
FILTERED = -1000.0
"""The score of an image that a first look did not pass on to the second."""


def compact(logits: np.ndarray, classes: int) -> np.ndarray:
    """A pool's logits as they are stored: with many classes, each one's gap to the predicted class's, in float16.

    A gap is then off by at most 1/2048 of itself, so at any temperature a probability is off by at most ln(K)/2048.
    """
    if classes < COMPACT_FROM:
        return logits
    return (logits - logits[:, :classes].max(axis=1, keepdims=True)).clip(-6e4, 6e4).astype(np.float16)


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    logits: np.ndarray
    """The logits (N, K), perhaps mapped from disk. A background output is one more, last, column."""
    classes: int
    temperature: float = 1.0
    own: np.ndarray | None = None
    """A user's OOD score (N,), which takes the place of the log-odds."""
    passed: np.ndarray | None = None
    """With a second look, a mask (N,) of the images that the first look passed on. Only those are candidates."""

    @classmethod
    def of(
        cls,
        outputs: np.ndarray,
        classes: int,
        temperature: float = 1.0,
        own_score: bool = False,
        passed: np.ndarray | None = None,
    ) -> "Scores":
        """Scores from a model's stored outputs. With `own_score`, their last column is the user's OOD score."""
        if own_score:
            return cls(outputs[:, :-1], classes, temperature, outputs[:, -1], passed)
        return cls(outputs, classes, temperature, None, passed)

    def subset(self, rows: np.ndarray) -> "Scores":
        own, passed = (None if each is None else each[rows] for each in (self.own, self.passed))
        return Scores(self.logits[rows], self.classes, self.temperature, own, passed)

    def __len__(self) -> int:
        return len(self.logits)

    def __repr__(self) -> str:
        return f"<Scores: {len(self):,} images, {self.classes} classes, temperature {self.temperature:.3g}>"

    def calibrated(self, rows: np.ndarray | slice = slice(None)) -> Tensor:
        return torch.tensor(self.logits[rows], dtype=torch.float64) / self.temperature

    def probabilities(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return softmax(self.logits[rows].astype(np.float64) / self.temperature, axis=-1)

    def log_odds(self) -> Tensor:
        """(N, K): every image's score for every class. A user's score is for the predicted class alone."""
        if self.own is None:
            found = log_odds(self.calibrated())[:, : self.classes]
            return found if self.passed is None else found.where(torch.tensor(self.passed)[:, None], FILTERED)
        label, score = self.top()
        return torch.from_numpy(np.where(label[:, None] == np.arange(self.classes), score[:, None], score.min() - 1))

    def top(self, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Each image's predicted class, and its score for that class."""
        score, label = top_score(self.calibrated(rows), self.classes)
        found = score.numpy() if self.own is None else self.own[rows].astype(np.float64)
        return label.numpy(), found if self.passed is None else np.where(self.passed[rows], found, FILTERED)

    def blocks(self, barred: np.ndarray = NOTHING) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield (rows, predicted class, score) in blocks, without the `barred` rows and those that were filtered."""
        for start in range(0, len(self), BLOCK):
            label, score = self.top(slice(start, start + BLOCK))
            rows = np.arange(start, start + len(score))
            allowed = ~np.isin(rows, barred) if len(barred) else slice(None)
            if self.passed is not None:
                allowed = self.passed[rows] & ~np.isin(rows, barred)
            yield rows[allowed], label[allowed], score[allowed]


class PoolScores(NamedTuple):
    """A model's view of some pool images."""

    label: np.ndarray
    """The likeliest class, or -1 for an image that is not scored yet."""
    score: np.ndarray
    """Ranks the images: the higher, the likelier the label is right."""
    probability: np.ndarray
    """The chance that the label is right, as the engine assumes it, or NaN. Look-alike outliers make it too high."""
