"""The two class-wise thresholds of step C, as log-odds. A score passes if it is at least the threshold."""

import math

import torch
from torch import Tensor


def in_thresholds(scores: Tensor, labels: Tensor, alpha: float) -> Tensor:
    """For each class, the smallest validation score above which the precision is at least `alpha`; else infinity.

    scores: (N, K), each validation image's score for every class. Precision is not monotone in the threshold, so
    the search goes past a failure. Tied scores pass together.
    """
    ranked, order = scores.double().sort(dim=0, descending=True)
    right = (labels[order] == torch.arange(scores.shape[1])).double().cumsum(dim=0)
    precise = right / torch.arange(1, len(scores) + 1)[:, None] >= alpha
    precise[:-1] &= ranked[:-1] > ranked[1:]
    return ranked.masked_fill(~precise, math.inf).amin(dim=0)


def ood_thresholds(scores: Tensor, alpha: float) -> Tensor:
    """For each class, the score just above the `alpha`-quantile of the outliers' (M, K). At most 1 - alpha pass."""
    rank = max(1, math.ceil(round(alpha * len(scores), 9)))
    quantile = scores.double().kthvalue(rank, dim=0).values
    return quantile.nextafter(torch.full_like(quantile, math.inf))


def ood_labels_needed(alpha: float) -> int:
    """How many outliers it takes for four to lie above the quantile, as with the paper's 2,000 at alpha 0.998."""
    return math.ceil(round(4 / (1 - alpha), 6))
