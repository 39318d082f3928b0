"""A better order for a head's best candidates. A linear head alone misses small clusters, and passes look-alikes."""

import numpy as np
from scipy.special import expit

from odstkit.curate.class_model import ClassModel
from odstkit.curate.pool import EmbeddedPool

LARGEST_ERRORS, SHARPNESS, RIDGE, ERRORS_WEIGHT = 300, 4, 0.5, 8
NEIGHBOURS, NEIGHBOURS_WEIGHT = 6, 0.5


def reranked(model: ClassModel, pool: EmbeddedPool, rows: np.ndarray) -> np.ndarray:
    """`rows` in order of their scores, corrected by the head's errors nearby and joined with their neighbours'."""
    known, positive = (each[: model.data.known] for each in (model.data.inputs, model.data.positive))
    if len(rows) <= NEIGHBOURS:
        return rows
    inputs, scores, fitted = pool.take(rows), model.scores[rows], model.head(known)
    if len(model.data.rows):
        scores = scores + ERRORS_WEIGHT * likely_errors(inputs, known, positive - expit(fitted))
    around = np.append(scores, np.where(positive, np.maximum(fitted, scores.max()), fitted))
    similarity = inputs @ np.concatenate([inputs, known]).T
    np.fill_diagonal(similarity, -1)
    nearest = np.argpartition(-similarity, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    return rows[np.argsort(-scores - NEIGHBOURS_WEIGHT * around[nearest].mean(axis=1), kind="stable")]


def likely_errors(inputs: np.ndarray, known: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Kernel ridge regression of the head's errors, with a Gaussian kernel on unit vectors."""
    kept = np.argsort(-np.abs(errors), kind="stable")[:LARGEST_ERRORS]
    among, across = (np.exp(SHARPNESS * (each @ known[kept].T - 1)) for each in (known[kept], inputs))
    return across @ np.linalg.solve(among + RIDGE * np.eye(len(kept)), errors[kept])
