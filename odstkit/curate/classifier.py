"""A search's model for new images."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from torch import Tensor, nn

from odstkit.curate.class_model import ClassModel
from odstkit.curate.inputs import SearchInputs
from odstkit.curate.multinomial import Multinomial
from odstkit.curate.scorer import Scorer
from odstkit.curate.state import SearchState
from odstkit.data import Images
from odstkit.embeddings import Features
from odstkit.embeddings.given import GivenEmbeddings, other_embeddings
from odstkit.embeddings.regions import boxes_of, vectors_of
from odstkit.errors import some
from odstkit.heads.linear import Head
from odstkit.heads.pool_regions import PoolRegions
from odstkit.models.backbone import Backbone
from odstkit.models.focus import RegionHeads, as_buffer
from odstkit.models.standalone import ROUNDING, EncodeWithRegions, encoder_of, interpolate
from odstkit.progress import say
from odstkit.result import Accept
from odstkit.runs.classifier import box_columns

MAPPED_ROWS = 50_000
"""Beside the answered images, so many of the pool carry a class's thresholds and probabilities over to the blend."""
TIE_BREAK = 1e-4
"""So much of the score is added to the log-odds, which would otherwise be level at their highest and lowest."""
BLOCK = 1024
NEVER = -1e3
"""The score of a class that has nothing to rank by."""


def _region_heads(regions: PoolRegions, scorers: list[Scorer]) -> RegionHeads:
    scaling, shares = regions.scaling, [each.region_share for each in scorers]
    heads = [each.regions.head if each.regions else Head(np.zeros_like(scaling.centre), 0) for each in scorers]
    weight, bias = [head.weight for head in heads], [head.bias for head in heads]
    return RegionHeads(scaling.centre, scaling.matrix, shares, weight, bias)


class SearchHeads(nn.Module):
    """Embeddings to each class's log-odds, and whether the likeliest class accepts the image.

    A class's score for the frame is a blend of its own head's and the multinomial's, and its best region has the same
    share beside that as in the search. One curve turns the scores of all classes into log-odds, since a curve for each
    is too uncertain to compare classes by.
    """

    def __init__(self, state: SearchState, accept: Accept) -> None:
        super().__init__()
        models, multinomial = state.class_models, Multinomial(state)
        self.centre = as_buffer(state.pool.centre)
        self.weight = as_buffer([model.scorer.frame_head.weight for model in models])
        self.bias = as_buffer([model.scorer.frame_head.bias if model.can_rank else NEVER for model in models])
        self.joint_weight, self.joint_bias = as_buffer(multinomial.weight), as_buffer(multinomial.bias)
        self.rivals, self.blend = as_buffer(multinomial.rivals), as_buffer(multinomial.blend)
        self.regions = state.pool.regions and _region_heads(state.pool.regions, [model.scorer for model in models])

        knots, thresholds = [], []
        for model, (own, blended) in zip(models, self._matching_scores(state), strict=True):
            cut = model.accepts_from(state.purity) if accept == "selection" else model.recalls_from
            thresholds.append(cut + np.interp(cut, own, blended - own))
            knots.append(model.curve[0] + np.interp(model.curve[0], own, blended - own))
        self.thresholds = as_buffer(thresholds)
        self.knots, self.levels = map(as_buffer, _shared_curve(models, knots))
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
        blocks = np.array_split(rows, len(rows) // BLOCK + 1)
        blended = np.concatenate([self.scores(*head_inputs(pool.features, each)[:2]).numpy() for each in blocks])
        pairs = zip(state.class_models, blended.T, strict=True)
        return [(np.sort(model.scores[rows]), np.sort(scores)) for model, scores in pairs]

    def scores(self, vectors: Tensor, regions: Tensor | None = None) -> Tensor:
        inputs = nn.functional.normalize(vectors - self.centre)
        own = inputs @ self.weight.T + self.bias
        chances = (inputs @ self.joint_weight.T + self.joint_bias).softmax(dim=1).clamp(min=1e-30)
        joint = chances[:, :-1].log() - (chances @ self.rivals.T).log()
        frame = own + self.blend * (joint - own)
        return self.regions.with_best(frame, regions) if self.regions and regions is not None else frame

    def log_odds(self, scores: Tensor) -> Tensor:
        return interpolate(scores, self.knots, self.levels) + TIE_BREAK * scores

    def forward(
        self, vectors: Tensor, regions: Tensor | None = None, boxes: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """With the images' `regions` and their `boxes`, it also gives the likeliest class's box."""
        scores = self.scores(vectors, regions)
        labels, passes = scores.argmax(dim=1, keepdim=True), scores >= self.thresholds - ROUNDING
        outputs = self.log_odds(scores), passes.gather(1, labels)[:, 0]
        if self.regions and regions is not None and boxes is not None:
            return *outputs, self.regions.boxes(regions, boxes, labels)
        return outputs


def head_inputs(features: Features, rows: np.ndarray) -> list[Tensor]:
    """The rows' embeddings, and any regions with their boxes, as `SearchHeads` takes them."""
    arrays = [features.take(rows)]
    if features.regions:
        records = features.regions.take(rows)
        arrays += [vectors_of(records), boxes_of(records)]
    return list(map(torch.from_numpy, arrays))


def _shared_curve(models: list[ClassModel], knots: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the classes' calibration curves, weighted by their finds. `knots` are each curve's scores."""
    ranked = [label for label, model in enumerate(models) if model.can_rank] or [0]
    shared = np.sort(np.concatenate([knots[label] for label in ranked]))[len(ranked) - 1 :: len(ranked)]
    chances = [expit(np.interp(shared, knots[label], models[label].curve[1])) for label in ranked]
    weights = [1 + models[label].data.found.sum() for label in ranked]
    return shared, logit(np.average(chances, axis=0, weights=weights))


class Standalone(nn.Module):
    """Upright uint8 RGB images (N, 3, H, W), of any size, to each class's probability and whether they are accepted.

    With regions, a third output (N, 4) is the likeliest class's x0, y0, x1 and y1, as shares of the image.
    """

    def __init__(self, encode: nn.Module, heads: SearchHeads) -> None:
        super().__init__()
        self.encode, self.heads = encode, heads

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        inputs = self.encode(images) if self.heads.regions else [self.encode(images)]
        log_odds, *others = self.heads(*inputs)
        return log_odds.sigmoid(), *others


class SearchClassifier:
    calibrated = True

    def __init__(self, inputs: SearchInputs, state: SearchState, accept: Accept, embeddings: str | Path | None) -> None:
        """`embeddings` is a file for the new images, where the search is on such a file."""
        self.classes, self.framing, self.settings = state.classes, inputs.framing, inputs.settings
        self.embedder, self.heads = inputs.embedder, SearchHeads(state, accept)
        if embeddings:
            self.embedder = GivenEmbeddings(other_embeddings(self.embedder.backbone, embeddings))
        self.backbone: Backbone | None = self.embedder.backbone
        self.has_boxes = bool(self.heads.regions)
        self.cut_confidence = self.heads.log_odds(self.heads.thresholds).sigmoid().tolist()

    def _outputs(self, images: Images) -> list[np.ndarray]:
        features = self.embedder.embed(images)
        parts = [self.heads(*head_inputs(features, rows)) for rows in images.blocks(BLOCK)]
        return [torch.cat(each).numpy() for each in zip(*parts, strict=True)]

    def predict(self, images: Images) -> pd.DataFrame:
        log_odds, accepted, *boxes = self._outputs(images)
        labels, score = np.array(self.classes, object)[log_odds.argmax(axis=1)], log_odds.max(axis=1)
        columns = {"id": images.ids, "label": labels, "confidence": expit(score), "accepted": accepted, "score": score}
        return pd.DataFrame(columns | (box_columns(images, boxes[0]) if boxes else {}))

    def probabilities(self, images: Images) -> np.ndarray:
        return expit(self._outputs(images)[0])

    def embed(self, images: Images) -> tuple[Features, str]:
        return self.embedder.embed(images), self.settings.without_paths().model

    def standalone(self) -> nn.Module:
        encode = EncodeWithRegions if self.heads.regions else encoder_of
        return Standalone(encode(self.framing, self.embedder.backbone, self.settings.image_size), self.heads)
