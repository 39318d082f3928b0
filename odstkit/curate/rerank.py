"""A better order for a head's best candidates. A linear head alone misses small clusters, and passes look-alikes."""

import numpy as np
from scipy.special import expit

from odstkit.heads.linear import Head

LARGEST_ERRORS, SHARPNESS, RIDGE, ERRORS_WEIGHT = 300, 4, 0.5, 8
NEIGHBOURS, NEIGHBOURS_WEIGHT = 6, 0.5
CROWDING_WEIGHT = 3
"""An image in a crowd is near to much else too, so its score says less than that of one which stands apart."""


def reranked(
    head: Head, inputs: np.ndarray, known: np.ndarray, positive: np.ndarray, crowding: np.ndarray | None
) -> np.ndarray:
    """The order of `inputs` by their scores, corrected by the head's errors nearby and joined with their neighbours'.

    `known` are the embeddings of the answers and examples, and `positive` marks those of the class. `crowding` is that
    of the inputs, or None before the first answer.
    """
    if len(inputs) <= NEIGHBOURS:
        return np.arange(len(inputs))
    scores, fitted = head(inputs), head(known)
    if crowding is not None:
        scores = scores + ERRORS_WEIGHT * likely_errors(inputs, known, positive - expit(fitted))
        scores -= CROWDING_WEIGHT * (crowding - crowding.mean())
    around = np.append(scores, np.where(positive, np.maximum(fitted, scores.max()), fitted))
    similarity = inputs @ np.concatenate([inputs, known]).T
    np.fill_diagonal(similarity, -1)
    total = np.zeros(len(inputs))
    for _ in range(NEIGHBOURS):  # For so few, this is several times as quick as a partition.
        nearest = similarity.argmax(axis=1)
        total += around[nearest]
        similarity[np.arange(len(inputs)), nearest] = -np.inf
    return np.argsort(-scores - NEIGHBOURS_WEIGHT * total / NEIGHBOURS, kind="stable")


def likely_errors(inputs: np.ndarray, known: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Kernel ridge regression of the head's errors, with a Gaussian kernel on unit vectors."""
    kept = np.argsort(-np.abs(errors), kind="stable")[:LARGEST_ERRORS]
    among, across = (np.exp(SHARPNESS * (each @ known[kept].T - 1)) for each in (known[kept], inputs))
    return across @ np.linalg.solve(among + RIDGE * np.eye(len(kept)), errors[kept])
