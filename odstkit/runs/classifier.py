"""Classify new images with a run's round. This needs no task, and a user's code only for a network or OOD score."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from odstkit.data import Framing, Images
from odstkit.data.originals import with_pixels
from odstkit.embeddings import Features, embedder_for
from odstkit.embeddings.given import other_embeddings
from odstkit.errors import OdstError
from odstkit.heads.focus import boxes_in, focused
from odstkit.labels import Box
from odstkit.methods import find_method
from odstkit.metrics import top_score
from odstkit.models import build_model
from odstkit.models.encoders import find_backbone
from odstkit.models.standalone import Encode, EncodeWithRegions, encoder_of
from odstkit.progress import progress
from odstkit.recipe import short_model
from odstkit.remedies import command
from odstkit.result import Accept
from odstkit.runs.acceptance import Decide, Decision, acceptance_of
from odstkit.runs.run import Run
from odstkit.selftrain.first_look import FirstLook
from odstkit.training import Model, Rows, checkpoint, choose_device, logits_of
from odstkit.training.scoring import OodScore


class RunClassifier:
    """A run's `Classifier`. With a second look, `first_backbone` filters the images, and `backbone` embeds the rest."""

    def __init__(
        self, run: Run, round: int, accept: Accept = "selection", embeddings: str | Path | None = None
    ) -> None:
        """`embeddings` is a file with the new images' embeddings, for a run that learnt from such a file."""
        self.round, self.recipe, self.classes = round, run.recipe, run.classes
        self.framing = Framing(**run.info["framing"])
        self.first_look, self.focus = run.first_look(), run.focus()
        self.has_boxes = self.focus is not None
        self.device = choose_device("auto", run.info["device"])
        version, view = run.info["backbone"], self.recipe.field_of_view
        self.first_backbone = self.backbone = version and find_backbone(self.recipe.model, version).viewing(view)
        if self.recipe.second_look:
            self.backbone = find_backbone(self.recipe.second_look, run.info["second_backbone"]).viewing(view)
        if embeddings:
            self.backbone = other_embeddings(self.backbone, embeddings)
        self.ood_score = _own_part(run, "ood_score")
        self.acceptance = acceptance_of(run, round, accept)
        validation = run.model_scores(round, "validation")
        self.decide = Decide(self.acceptance, validation.temperature, bool(self.ood_score))
        self.calibrated = self._is_calibrated(run)
        self.cut_confidence = self.acceptance.confidence.tolist()
        self.models = [self._load(run, "", validation.logits.shape[1])]
        """The round's main model, followed by the fold models if acceptance uses their scores."""
        if self.acceptance.by_folds:
            outputs = run.score(self.round).logits.shape[1]
            self.models += [self._load(run, f"fold-{fold}", outputs) for fold in range(1, 1 + self.recipe.folds)]

    def _is_calibrated(self, run: Run) -> bool:
        """Whether its confidences rest on held-out images: by a purity curve, or else by the paper's temperature."""
        if self.acceptance.by_folds:
            return self.acceptance.curve.size > 0
        fingerprint = run.info["fingerprint"]
        return fingerprint["validation"] != fingerprint["labelled"] and not self.recipe.learn_validation

    def _load(self, run: Run, folder: str, outputs: int) -> Model:
        weights = checkpoint.load(run.folder.round(self.round) / folder / "model.pt")
        with self.device.own_randomness():
            network = _own_part(run, "network")
            model = build_model(self.recipe, self.backbone, self.framing.size, outputs, network, self.focus)
            if any(name.startswith("detector.") for name in weights):
                find_method(run.method)(self.recipe).with_heads(model)
        model.load_state_dict(weights)
        return model.eval()

    def _first_features(self, images: Images, what: str = "images") -> Features:
        return embedder_for(self.first_backbone, self.recipe.image_size, self.device).embed(images, what)

    def embed(self, images: Images) -> tuple[Features, str]:
        if self.recipe.kind != "frozen":
            raise OdstError(
                f"This run has no frozen encoder, and so no embeddings. Use {command('embed', 'POOL', out='FILE')}."
            )
        return self._first_features(images, "pool"), short_model(self.recipe.model)

    def standalone(self) -> nn.Module:
        return Standalone(self)

    def _decisions(self, images: Images, what: str = "images") -> Iterator[tuple[Tensor, ...]]:
        """Labels, scores, probabilities and acceptances, a block of images at a time."""
        size, is_frozen = self.recipe.last_look.image_size, self.recipe.kind == "frozen"
        stored = (
            embedder_for(self.backbone, size, self.device).embed(images, what) if is_frozen else with_pixels(images)
        )
        models = list(map(self.device.place, self.models))
        rows = Rows(focused(self.focus, stored) if self.focus and isinstance(stored, Features) else stored, self.device)
        with progress("Predicting", len(images), "images") as bar:
            for block in np.array_split(np.arange(len(images)), len(images) // 1024 + 1):
                own, *folds = (logits_of(model, rows, block, self.ood_score) for model in models)
                yield self.decide(own, folds)
                bar.update(len(block))

    def _table(self, images: Images, what: str = "images") -> pd.DataFrame:
        decisions = self._decisions(images, what)
        parts = [(label, chances.amax(dim=1), accepted, score) for label, score, chances, accepted in decisions]
        columns = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        return pd.DataFrame(dict(zip(("label", "confidence", "accepted", "score"), columns, strict=True)))

    def probabilities(self, images: Images) -> np.ndarray:
        found = torch.cat([chances for _, _, chances, _ in self._decisions(images)]).numpy()
        if self.first_look is None:
            return found
        features = self._first_features(images)
        first = self.first_look.scores(features).probabilities()[:, : len(self.classes)]
        return np.where(self.first_look.passes(features)[:, None], found, first)

    def _after_first_look(self, first_look: FirstLook, images: Images) -> pd.DataFrame:
        """Predict with both looks. An image that the first filters out gets its class, and no score or confidence."""
        features = self._first_features(images)
        passed = first_look.passes(features)
        second = self._table(images.subset(passed), "images for a second look").set_index(np.flatnonzero(passed))
        first = pd.DataFrame({"label": first_look.scores(features).top()[0], "accepted": False})
        return pd.concat([second, first[~passed]]).sort_index().assign(second_look=passed)

    def predict(self, images: Images) -> pd.DataFrame:
        table = self._after_first_look(self.first_look, images) if self.first_look else self._table(images)
        table.insert(0, "id", images.ids)
        confidence = table["confidence"].astype(float) if self.calibrated else np.nan
        if self.focus:
            boxes = boxes_in(self.focus, self._first_features(images), table["label"].to_numpy())
            table = table.assign(**box_columns(images, boxes))
        return table.assign(label=[self.classes[number] for number in table["label"]], confidence=confidence)


def box_columns(images: Images, boxes: np.ndarray) -> dict[str, np.ndarray]:
    """The columns x0, y0, x1 and y1 in the upright images' pixels, for `boxes` that are shares of them."""
    pixels = boxes * np.tile(images.sizes_at(np.arange(len(images))), 2)
    return dict(zip(Box._fields, pixels.round(1).T, strict=True))


def _own_part(run: Run, part: str) -> Any:
    """The user's own `network` or `ood_score`, or None if their method keeps the usual one."""
    return getattr(find_method(run.method)(run.recipe), part) if part in run.outline.replaced else None


class Outputs(nn.Module):
    """A model's logits, with a user's OOD score as one more column."""

    def __init__(self, model: Model, ood_score: OodScore | None) -> None:
        super().__init__()
        model = deepcopy(model).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.network, self.head, self.ood_score = nn.Sequential(model.prepare, model.trunk), model.head, ood_score

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.network(inputs)
        logits = self.head(features)
        return torch.cat([logits, self.ood_score(logits, features)[:, None]], dim=1) if self.ood_score else logits


class Standalone(nn.Module):
    """Maps upright uint8 RGB images (N, 3, H, W) of any size to class probabilities, and whether each is accepted.

    With regions, a third output (N, 4) is the likeliest class's box, as shares of the image. For a run on a file of
    embeddings, the inputs are embeddings instead.
    """

    def __init__(self, classifier: RunClassifier) -> None:
        super().__init__()
        self.classes, self.decide = len(classifier.classes), classifier.decide
        recipe = classifier.recipe
        frozen = classifier.backbone if recipe.kind == "frozen" else None
        self.focus = classifier.focus
        encode = EncodeWithRegions if self.focus else encoder_of
        self.encode = encode(classifier.framing, frozen, recipe.last_look.image_size)  # type: ignore[arg-type]
        self.networks = nn.ModuleList(Outputs(model, classifier.ood_score) for model in classifier.models)
        self.first_look = None
        if classifier.first_look:
            first, self.cut = classifier.first_look.head(), classifier.first_look.cut
            cheap = Encode(classifier.framing, classifier.first_backbone, recipe.image_size)
            self.first_look = nn.Sequential(cheap, first.prepare, first.head)

    def _decision(self, inputs: Tensor) -> Decision:
        own, *folds = (network(inputs) for network in self.networks)
        return self.decide(own, folds)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.focus:
            vectors, regions, boxes = self.encode(images)
            label, _, probabilities, accepted = self._decision(self.focus(vectors, regions))
            return probabilities, accepted, self.focus.boxes(regions, boxes, label[:, None])
        _, _, probabilities, accepted = self._decision(self.encode(images))
        if self.first_look is None:
            return probabilities, accepted
        first = self.first_look(images)
        passed = top_score(first, self.classes)[0] >= self.cut
        return torch.where(passed[:, None], probabilities, first.softmax(dim=1)[:, : self.classes]), accepted & passed
