"""Accuracy, calibration error, out-of-distribution detection, and the quality of a selection."""

import math

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor

UNKNOWN = -1
OUTLIER = -2
"""What a pool's truth holds for an image whose class nobody knows, and for one of none of the task's classes."""


def log_odds(logits: Tensor) -> Tensor:
    """log p / (1 - p) for each class, (N, K). It orders images as p does, but never saturates at 1."""
    logits = logits.double()
    top, place = logits.max(dim=1, keepdim=True)
    rest = logits.scatter(1, place, -math.inf).logsumexp(dim=1, keepdim=True)
    others = logits.log_softmax(dim=1).scatter(1, place, -1.0)  # The top class, whose p may round to 1, is set next.
    return (others - torch.log1p(-others.exp())).scatter(1, place, top - rest)


def top_score(logits: Tensor, classes: int | None = None) -> tuple[Tensor, Tensor]:
    """The log-odds of the predicted class, and that class. Columns after the first `classes` are never predicted."""
    label = logits[:, :classes].argmax(dim=1)
    return log_odds_of(logits, label), label


def log_odds_of(logits: Tensor, label: Tensor) -> Tensor:
    """The log-odds of one class for each row."""
    logits, place = logits.double(), label[:, None]
    return logits.gather(1, place)[:, 0] - logits.scatter(1, place, -math.inf).logsumexp(dim=1)


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return (logits.argmax(dim=1) == labels).double().mean().item()


def reliability(logits: Tensor, labels: Tensor, bins: int = 20) -> tuple[Tensor, Tensor, Tensor]:
    """For equal-width bins of confidence, closed on the right: the count, the mean confidence and the accuracy."""
    confidence, predicted = logits.double().softmax(dim=1).max(dim=1)
    place = ((confidence * bins).ceil().long() - 1).clamp(0, bins - 1)
    count = place.bincount(minlength=bins)
    right = (predicted == labels).double()
    return count, place.bincount(confidence, bins) / count, place.bincount(right, bins) / count


def ece(logits: Tensor, labels: Tensor, bins: int = 20) -> float:
    """Expected calibration error."""
    count, confidence, right = reliability(logits, labels, bins)
    return ((count * (confidence - right).abs()).nansum() / len(labels)).item()


def threshold95(scores: Tensor) -> float:
    """The 5% quantile, as the highest score that at least 95% of `scores` reach."""
    return scores.sort().values[len(scores) // 20].item()


def fpr95(inside: Tensor, outside: Tensor) -> float:
    """The share of out-of-distribution images that are accepted when 95% of in-distribution images are."""
    return (outside >= threshold95(inside)).double().mean().item()


def auroc(inside: Tensor, outside: Tensor) -> float:
    """The chance that an in-distribution image outscores an out-of-distribution one. A tie counts half."""
    ranked = outside.sort().values
    inside = inside.contiguous()
    below = torch.searchsorted(ranked, inside) + torch.searchsorted(ranked, inside, right=True)
    return below.double().mean().item() / (2 * len(outside))


def selection_quality(index: np.ndarray, label: np.ndarray, truth: np.ndarray | None) -> dict[str, float]:
    """Precision, recall and relevant share of the pool rows `index`, selected as `label`. NaN where unknown."""
    quality = dict.fromkeys(("precision", "recall", "relevant_share"), math.nan)
    if truth is None:
        return quality
    true = truth[index]
    if len(index) and not np.any(true == UNKNOWN):
        quality |= {"precision": float(np.mean(true == label)), "relevant_share": float(np.mean(true >= 0))}
    relevant = np.count_nonzero(truth >= 0)
    if relevant:
        quality["recall"] = float(np.sum(true == label) / relevant)
    return quality


def binomial_interval(right: int, count: int) -> tuple[float, float]:
    """The exact 95% interval of Clopper and Pearson for a share."""
    low = betaincinv(right, count - right + 1, 0.025) if right else 0.0
    return float(low), float(betaincinv(right + 1, count - right, 0.975) if right < count else 1.0)
