"""Step B's result: a model's logits on a set of images, read a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from odstkit.metrics import log_odds, top_score

BLOCK = 50_000
NOTHING = np.empty(0, np.int64)
COMPACT_FROM = 17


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
    """(N, K), perhaps mapped from disk. A model with a background output has it as one more, last, column."""
    classes: int
    temperature: float = 1.0
    own: np.ndarray | None = None
    """(N,): a user's OOD score, which then takes the place of the log-odds."""

    @classmethod
    def of(cls, outputs: np.ndarray, classes: int, temperature: float = 1.0, own_score: bool = False) -> "Scores":
        """From a model's outputs as they are stored. With `own_score`, their last column is the user's OOD score."""
        if own_score:
            return cls(outputs[:, :-1], classes, temperature, outputs[:, -1])
        return cls(outputs, classes, temperature)

    def subset(self, rows: np.ndarray) -> "Scores":
        return Scores(self.logits[rows], self.classes, self.temperature, None if self.own is None else self.own[rows])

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
            return log_odds(self.calibrated())[:, : self.classes]
        label, score = self.top()
        return torch.from_numpy(np.where(label[:, None] == np.arange(self.classes), score[:, None], score.min() - 1))

    def top(self, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Each image's predicted class, and its score for that class."""
        score, label = top_score(self.calibrated(rows), self.classes)
        return label.numpy(), score.numpy() if self.own is None else self.own[rows].astype(np.float64)

    def blocks(self, barred: np.ndarray = NOTHING) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """(rows, predicted class, score), without the rows in `barred`."""
        for start in range(0, len(self), BLOCK):
            label, score = self.top(slice(start, start + BLOCK))
            rows = np.arange(start, start + len(score))
            allowed = ~np.isin(rows, barred) if len(barred) else slice(None)
            yield rows[allowed], label[allowed], score[allowed]
