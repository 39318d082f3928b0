"""A search's heads, for new images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor, nn

from odstkit.curate.inputs import SearchInputs
from odstkit.curate.state import SearchState
from odstkit.data import Images
from odstkit.embeddings import Features
from odstkit.embeddings.given import GivenEmbeddings, other_embeddings
from odstkit.errors import some
from odstkit.models.backbone import Backbone
from odstkit.models.standalone import ROUNDING, encoder_of, interpolate
from odstkit.progress import say
from odstkit.result import Accept


class SearchHeads(nn.Module):
    """Embeddings to each class's log-odds, and whether the likeliest class accepts the image."""

    def __init__(self, state: SearchState, accept: Accept) -> None:
        super().__init__()

        def buffer(values: Any) -> nn.Buffer:
            return nn.Buffer(torch.tensor(np.array(values), dtype=torch.float32))

        class_models = state.class_models
        self.centre = buffer(state.pool.centre)
        self.weight, self.bias = (
            buffer([getattr(model.head, name) for model in class_models]) for name in ("weight", "bias")
        )
        self.knots, self.levels = (buffer([model.curve[axis] for model in class_models]) for axis in (0, 1))
        self.thresholds = buffer(
            [model.accepts_from if accept == "selection" else model.recalls_from for model in class_models]
        )
        empty = [name for name, cut in zip(state.classes, self.thresholds, strict=True) if cut == np.inf]
        if empty:
            say(
                f"No new image is accepted as {some(empty)}, since the answers do not yet show a score that is safe. "
                "Give more answers, or ask for a lower purity. `--accept recall` is far more lenient."
            )

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        scores = nn.functional.normalize(vectors - self.centre) @ self.weight.T + self.bias
        log_odds = interpolate(scores, self.knots, self.levels)
        passes = scores >= self.thresholds - ROUNDING
        return log_odds, passes.gather(1, log_odds.argmax(dim=1, keepdim=True))[:, 0]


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
        cuts = zip(state.class_models, self.heads.thresholds.tolist(), strict=True)
        self.cut_confidence = [float(expit(model.log_odds(cut))) if cut < np.inf else 1.0 for model, cut in cuts]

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
