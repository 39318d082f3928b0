"""A search's model for new images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from torch import Tensor, nn

from odstkit.curate.class_model import ClassModel
from odstkit.curate.inputs import SearchInputs
from odstkit.curate.multinomial import Multinomial
from odstkit.curate.state import SearchState
from odstkit.data import Images
from odstkit.embeddings import Features
from odstkit.embeddings.given import GivenEmbeddings, other_embeddings
from odstkit.errors import some
from odstkit.models.backbone import Backbone
from odstkit.models.standalone import ROUNDING, encoder_of, interpolate
from odstkit.progress import say
from odstkit.result import Accept

MAPPED_ROWS = 50_000
"""Beside the answered images, so many of the pool carry a class's thresholds and probabilities over to the blend."""
TIE_BREAK = 1e-4
"""So much of the score is added to the log-odds, which would otherwise be level at their highest and lowest."""
NEVER = -1e3
"""The score of a class that has nothing to rank by."""


class SearchHeads(nn.Module):
    """Embeddings to each class's log-odds, and whether the likeliest class accepts the image.

    A class's score is a blend of its own head's and the multinomial's. One curve turns the scores of all classes into
    log-odds, since a curve for each is too uncertain to compare classes by.
    """

    def __init__(self, state: SearchState, accept: Accept) -> None:
        super().__init__()
        models, multinomial = state.class_models, Multinomial(state)
        self.centre = _buffer(state.pool.centre)
        self.weight = _buffer([model.head.weight for model in models])
        self.bias = _buffer([model.head.bias if model.can_rank else NEVER for model in models])
        self.joint_weight, self.joint_bias = _buffer(multinomial.weight), _buffer(multinomial.bias)
        self.rivals, self.blend = _buffer(multinomial.rivals), _buffer(multinomial.blend)

        knots, thresholds = [], []
        for model, (own, blended) in zip(models, self._matching_scores(state), strict=True):
            cut = model.accepts_from(state.purity) if accept == "selection" else model.recalls_from
            thresholds.append(cut + np.interp(cut, own, blended - own))
            knots.append(model.curve[0] + np.interp(model.curve[0], own, blended - own))
        self.thresholds = _buffer(thresholds)
        self.knots, self.levels = map(_buffer, _shared_curve(models, knots))
        empty = [name for name, cut in zip(state.classes, self.thresholds, strict=True) if cut == np.inf]
        if empty:
            say(
                f"No new image is accepted as {some(empty)}, since the answers do not yet show a score that is safe. "
                "Give more answers, or ask for a lower purity. `--accept recall` is far more lenient."
            )

    def _matching_scores(self, state: SearchState) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each class, its head's scores on the pool and the blend's, both sorted, so that equal ranks match."""
        pool = state.pool
        rows = np.union1d(pool.by_hash.distinct[:MAPPED_ROWS], state.log.rows)
        rows = np.union1d(rows[pool.embedded[rows]], pool.sample)
        blocks = np.array_split(rows, len(rows) // 8192 + 1)
        blended = np.concatenate([self.scores(torch.from_numpy(pool.features.take(each))).numpy() for each in blocks])
        pairs = zip(state.class_models, blended.T, strict=True)
        return [(np.sort(model.scores[rows]), np.sort(scores)) for model, scores in pairs]

    def scores(self, vectors: Tensor) -> Tensor:
        inputs = nn.functional.normalize(vectors - self.centre)
        own = inputs @ self.weight.T + self.bias
        chances = (inputs @ self.joint_weight.T + self.joint_bias).softmax(dim=1).clamp(min=1e-30)
        joint = chances[:, :-1].log() - (chances @ self.rivals.T).log()
        return own + self.blend * (joint - own)

    def log_odds(self, scores: Tensor) -> Tensor:
        return interpolate(scores, self.knots, self.levels) + TIE_BREAK * scores

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.scores(vectors)
        passes = scores >= self.thresholds - ROUNDING
        return self.log_odds(scores), passes.gather(1, scores.argmax(dim=1, keepdim=True))[:, 0]


def _buffer(values: Any) -> nn.Buffer:
    return nn.Buffer(torch.tensor(np.array(values), dtype=torch.float32))


def _shared_curve(models: list[ClassModel], knots: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the classes' calibration curves, weighted by their finds. `knots` are each curve's scores."""
    ranked = [label for label, model in enumerate(models) if model.can_rank] or [0]
    shared = np.sort(np.concatenate([knots[label] for label in ranked]))[len(ranked) - 1 :: len(ranked)]
    chances = [expit(np.interp(shared, knots[label], models[label].curve[1])) for label in ranked]
    weights = [1 + models[label].data.found.sum() for label in ranked]
    return shared, logit(np.average(chances, axis=0, weights=weights))


class Standalone(nn.Module):
    """Upright uint8 RGB images (N, 3, H, W), of any size, to each class's probability and whether they are accepted."""

    def __init__(self, encode: nn.Module, heads: SearchHeads) -> None:
        super().__init__()
        self.encode, self.heads = encode, heads

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        log_odds, accepted = self.heads(self.encode(images))
        return log_odds.sigmoid(), accepted


class SearchClassifier:
    calibrated = True

    def __init__(self, inputs: SearchInputs, state: SearchState, accept: Accept, embeddings: str | Path | None) -> None:
        """`embeddings` is a file for the new images, where the search is on such a file."""
        self.classes, self.framing, self.settings = state.classes, inputs.framing, inputs.settings
        self.embedder, self.heads = inputs.embedder, SearchHeads(state, accept)
        if embeddings:
            self.embedder = GivenEmbeddings(other_embeddings(self.embedder.backbone, embeddings))
        self.backbone: Backbone | None = self.embedder.backbone
        self.cut_confidence = self.heads.log_odds(self.heads.thresholds).sigmoid().tolist()

    def _outputs(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        features = self.embedder.embed(images)
        parts = [self.heads(torch.from_numpy(features.take(rows))) for rows in images.blocks(1024)]
        log_odds, accepted = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        return log_odds, accepted

    def predict(self, images: Images) -> pd.DataFrame:
        log_odds, accepted = self._outputs(images)
        labels, score = np.array(self.classes, object)[log_odds.argmax(axis=1)], log_odds.max(axis=1)
        columns = {"id": images.ids, "label": labels, "confidence": expit(score), "accepted": accepted, "score": score}
        return pd.DataFrame(columns)

    def probabilities(self, images: Images) -> np.ndarray:
        return expit(self._outputs(images)[0])

    def embed(self, images: Images) -> tuple[Features, str]:
        return self.embedder.embed(images), self.settings.without_paths().model

    def standalone(self) -> nn.Module:
        return Standalone(encoder_of(self.framing, self.backbone, self.settings.image_size), self.heads)
