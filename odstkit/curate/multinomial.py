"""One multinomial logistic regression on the answers about all classes, which improves the model for new images.

A class's own head takes the unanswered pool as negatives. Where much of the pool is relevant, it so learns to reject
the kinds of its class that have not come up yet. This model leaves the likely part of the pool out, and its classes
compete for an image.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from odstkit.curate.answer_log import NO, YES
from odstkit.curate.head_data import BACKGROUND_WEIGHT
from odstkit.curate.state import SearchState
from odstkit.heads.linear import BIAS_SCALE, PENALTY

LEFT_OUT = 3
"""For each image of the sample that is expected to be of a class, so many of its likeliest are no background."""
RELEVANT_SHARES = (0.1, 0.25)
"""From the first of these shares of the pool on, this model gains weight. From the second on it decides alone."""


def fit_multinomial(inputs: np.ndarray, allowed: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights (outputs, width) and biases. `allowed` (inputs, outputs) marks the outputs that each input may be."""
    shape, weights = (allowed.shape[1], inputs.shape[1] + 1), weights.astype(np.float32)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = values.reshape(shape)[:, :-1], values.reshape(shape)[:, -1]
        chances = softmax(inputs @ weight.T.astype(np.float32) + (BIAS_SCALE * bias).astype(np.float32), axis=1)
        right = (chances * allowed).sum(axis=1, keepdims=True).clip(min=1e-30)
        errors = weights[:, None] * chances * (1 - allowed / right)
        total = -np.sum(weights * np.log(right[:, 0]), dtype=float) + PENALTY / 2 * np.sum(weight**2)
        return total, np.column_stack([errors.T @ inputs + PENALTY * weight, BIAS_SCALE * errors.sum(axis=0)]).ravel()

    found = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}).x
    return found.reshape(shape)[:, :-1], BIAS_SCALE * found.reshape(shape)[:, -1]


class Multinomial:
    """Its outputs are the search's classes, and then none of them."""

    def __init__(self, state: SearchState) -> None:
        pool, count = state.pool, len(state.classes)
        rows, status = state.log.latest()
        learnt = np.array([model.data.has_positives for model in state.class_models])
        chances = expit(state.log_odds(pool.sample))
        weight = np.interp(chances.max(axis=0).mean(), RELEVANT_SHARES, (0.5 if learnt.sum() > 1 else 0, 1))
        self.blend = weight * learnt
        """The weight of this model in each class's score. The class's own head has the rest."""
        confirmed = (status == YES).astype(np.float32)
        rivals = (confirmed.T @ confirmed == 0) & learnt & ~np.eye(count, dtype=bool)
        self.rivals = np.column_stack([rivals, np.ones(count, bool)])
        """(classes, outputs): what a class competes with. Two that were confirmed in one picture do not compete."""
        self.weight, self.bias = np.zeros((count + 1, len(pool.centre))), np.zeros(count + 1)
        if self.blend.any():
            self.weight, self.bias = fit_multinomial(*_training_data(state, rows, status, chances.sum(axis=1)))


def _training_data(
    state: SearchState, rows: np.ndarray, status: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs, their allowed outputs and their weights. `expected` counts each class's images in the sample."""
    pool, outputs = state.pool, np.eye(len(state.classes) + 1, dtype=bool)
    background = ~np.isin(pool.sample, state.scope.frames(rows))
    for model, count in zip(state.class_models, expected, strict=True):
        likeliest = np.argsort(-model.scores[pool.sample], kind="stable")
        background[likeliest[: min(int(LEFT_OUT * count), len(likeliest) // 2)]] = False
    usable = pool.by_hash.is_first[rows] & pool.embedded[rows] & ~np.isin(rows, state.example_rows)
    rows, status = rows[usable], status[usable]
    leads = np.column_stack([np.isin(rows, answers.leads) for answers in state.class_answers])
    confirmed, excluded = (status == YES) & leads, status == NO
    found, labels = np.nonzero(confirmed)
    rejected = ~(status == YES).any(axis=1) & (excluded & leads).any(axis=1)
    examples, shown = np.nonzero(state.seeds.shows)
    parts = [
        (pool.take(rows[found]), outputs[labels], 1 / confirmed.sum(axis=1)[found]),
        (pool.take(rows[rejected]), np.column_stack([~excluded[rejected], np.ones(rejected.sum(), bool)]), 1),
        (pool.scaled(state.seeds.vectors[examples]), outputs[shown], 1 / state.seeds.shows.sum(axis=1)[examples]),
        (pool.background[background], outputs[np.full(background.sum(), -1)], BACKGROUND_WEIGHT),
    ]
    inputs, allowed, _ = zip(*parts, strict=True)
    weights = [np.broadcast_to(weight, len(part)) for part, _, weight in parts]
    return np.concatenate(inputs), np.concatenate(allowed), np.concatenate(weights)
