"""One class's head: logistic regression on the answers, with a sample of the pool as weak negatives."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

PENALTY = 0.1
"""The L2 penalty on the weights, which is scikit-learn's 1 / C."""
BIAS_SCALE = 0.25
"""The loss curves far more along the bias than along a weight. Scaling the bias saves a third of the steps."""
MIN_CURVATURE = 2e-4
"""A row that curves the loss less than this is left out of the Hessian."""


@dataclass(frozen=True, eq=False)
class Head:
    weight: np.ndarray
    bias: float

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weight + np.float32(self.bias)


def fit_head(inputs: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> Head:
    """Fit a weighted logistic regression. It starts from zero, so the result depends on the answers alone."""
    if positive.all() or not positive.any():
        return Head(np.zeros(inputs.shape[1], np.float32), 0.0)
    targets, weights = positive.astype(np.float32), weights.astype(np.float32)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weight = values[:-1]
        scores = Head(weight.astype(np.float32), BIAS_SCALE * values[-1])(inputs)
        errors = weights * (expit(scores) - targets)
        losses = np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0) - targets * scores
        total = np.sum(weights * losses, dtype=float) + PENALTY / 2 * weight @ weight
        return total, np.append(errors @ inputs + PENALTY * weight, BIAS_SCALE * errors.sum())

    found = minimize(loss, np.zeros(inputs.shape[1] + 1), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return Head(found[:-1].astype(np.float32), BIAS_SCALE * float(found[-1]))


def held_out_scores(
    head: Head, inputs: np.ndarray, positive: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """What each of the first `count` rows would score if the head had been fitted without it.

    This is one Newton step from the full fit: approximate leave-one-out, by Rahnama Rad and Maleki (2020).
    """
    scores, slope, curvature, factor = _derivatives(head, inputs, positive, weights)
    solved = solve_triangular(factor, _with_ones(inputs[:count]).T, lower=True, check_finite=False)
    leverage = np.einsum("ij,ij->j", solved, solved)
    return scores[:count] + slope[:count] * leverage / (1 - curvature[:count] * leverage).clip(min=1e-3)


def held_out_changes(
    head: Head, inputs: np.ndarray, positive: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """How the weights and the bias would change without each of the first `count` rows, as (count, width + 1).

    It is the same Newton step as in `held_out_scores`.
    """
    _, slope, curvature, factor = _derivatives(head, inputs, positive, weights)
    rows = _with_ones(inputs[:count])
    solved = cho_solve((factor, True), rows.T, check_finite=False).T
    leverage = np.einsum("ij,ij->i", solved, rows)
    return solved * (slope[:count] / (1 - curvature[:count] * leverage).clip(min=1e-3))[:, None]


def _derivatives(head: Head, inputs: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's score, the slope and the curvature of its loss there, and the Cholesky factor of the Hessian."""
    scores = head(inputs).astype(float)
    slope, curvature = weights * (expit(scores) - positive), weights * expit(scores) * expit(-scores)
    kept = curvature > MIN_CURVATURE
    curved = _with_ones(inputs[kept]) * np.sqrt(curvature[kept, None], dtype=np.float32)
    hessian = curved.T @ curved
    hessian[np.diag_indices_from(hessian)] += np.append(np.full(inputs.shape[1], PENALTY), 1e-2)
    return scores, slope, curvature, cholesky(hessian.T, lower=True, overwrite_a=True, check_finite=False)


def _with_ones(inputs: np.ndarray) -> np.ndarray:
    return np.append(inputs, np.ones((len(inputs), 1), np.float32), axis=1)
