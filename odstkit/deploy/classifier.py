"""One round's models, for new images. It needs no task, and a user's code only for their network or OOD score."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from odstkit.data import Framing, Images
from odstkit.data.originals import with_pixels
from odstkit.deploy.acceptance import Accept, Decide, acceptance_of
from odstkit.embeddings import Features, embedder_for
from odstkit.errors import OdstError
from odstkit.methods import find_method
from odstkit.models import build_model
from odstkit.models.backbone import Backbone
from odstkit.models.encoders import find_backbone
from odstkit.models.encoders.precomputed import Precomputed
from odstkit.progress import progress
from odstkit.remedies import command
from odstkit.runs.run import Run
from odstkit.selftrain.first_look import FirstLook
from odstkit.training import Model, Rows, checkpoint, choose_device, logits_of


class Classifier:
    """With a second look, `backbone` is the second encoder, and `first_backbone` the one that filters."""

    def __init__(
        self, run: Run, accept: Accept = "selection", embeddings: str | Path | None = None, round: int | None = None
    ) -> None:
        """`embeddings` is a file for new images, where the run learnt from such a file."""
        if not (finished := len(run.metrics)):
            raise OdstError(f"{run.path} has no finished model yet. Go on with: {command('resume', run.path)}")
        if round is not None and not 0 <= round < finished:
            raise OdstError(f"{run.path} has finished the rounds 0 to {finished - 1}, and no round {round}.")
        self.round, self.recipe, self.classes = run.best if round is None else round, run.recipe, run.classes
        self.framing, self.first_look = Framing(**run.info["framing"]), run.first_look()
        self.device = choose_device("auto", run.info["device"])
        self.first_backbone = self.backbone = run.info["backbone"] and find_backbone(
            self.recipe.model, run.info["backbone"]
        )
        if self.recipe.second_look:
            self.backbone = find_backbone(self.recipe.second_look, run.info["second_backbone"])
        if embeddings:
            self.backbone = other_embeddings(self.backbone, embeddings)
        self.ood_score = _own_part(run, "ood_score")
        self.acceptance, validation = acceptance_of(run, self.round, accept), run.model_scores(self.round, "validation")
        self.decide = Decide(self.acceptance, validation.temperature, bool(self.ood_score))
        self.calibrated = self._is_calibrated(run)
        self.models = [self._load(run, "", validation.logits.shape[1])]
        """The round's own model, and then the fold models if they decide."""
        for fold in range(1, 1 + self.recipe.folds) if self.acceptance.by_folds else ():
            self.models.append(self._load(run, f"fold-{fold}", run.score(self.round).logits.shape[1]))

    def _is_calibrated(self, run: Run) -> bool:
        """Whether its confidences rest on held-out images: by a purity curve, or else by the paper's temperature."""
        if self.acceptance.by_folds:
            return self.acceptance.curve.size > 0
        fingerprint = run.info["fingerprint"]
        return fingerprint["validation"] != fingerprint["labelled"] and not self.recipe.learn_validation

    def _load(self, run: Run, folder: str, outputs: int) -> Model:
        weights = checkpoint.load(run.folder.round(self.round) / folder / "model.pt")
        with self.device.own_randomness():
            model = build_model(self.recipe, self.backbone, self.framing.size, outputs, _own_part(run, "network"))
            if any(name.startswith("detector.") for name in weights):
                find_method(run.method)(self.recipe).with_heads(model)
        model.load_state_dict(weights)
        return model.eval()

    def _embed(self, backbone: Backbone, size: int | None, images: Images, what: str) -> Features:
        return embedder_for(backbone, size, self.device).embed(images, what)

    def _decisions(self, images: Images, what: str = "images") -> Iterator[tuple[Tensor, ...]]:
        """Labels, scores, probabilities and acceptances, a block of images at a time."""
        size, frozen = self.recipe.last_look.image_size, self.recipe.kind == "frozen"
        stored = self._embed(self.backbone, size, images, what) if frozen else with_pixels(images)
        models, rows = list(map(self.device.place, self.models)), Rows(stored, self.device)
        with progress("Predicting", len(images), "images") as bar:
            for block in np.array_split(np.arange(len(images)), len(images) // 1024 + 1):
                own, *folds = (logits_of(model, rows, block, self.ood_score) for model in models)
                yield self.decide(own, folds)
                bar.update(len(block))

    def _decided(self, images: Images, what: str = "images") -> pd.DataFrame:
        decisions = self._decisions(images, what)
        parts = [(label, chances.amax(dim=1), accepted, score) for label, score, chances, accepted in decisions]
        columns = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
        return pd.DataFrame(dict(zip(("label", "confidence", "accepted", "score"), columns, strict=True)))

    def probabilities(self, images: Images) -> np.ndarray:
        """(images, classes), as the standalone model should give them."""
        found = torch.cat([chances for _, _, chances, _ in self._decisions(images)]).numpy()
        if self.first_look is None:
            return found
        features = self._embed(self.first_backbone, self.recipe.image_size, images, "images")
        first = self.first_look.scores(features).probabilities()[:, : len(self.classes)]
        return np.where(self.first_look.passes(features)[:, None], found, first)

    def _after_first_look(self, first_look: FirstLook, images: Images) -> pd.DataFrame:
        """An image that is filtered out has the first look's class, and no score or confidence."""
        features = self._embed(self.first_backbone, self.recipe.image_size, images, "images")
        passed = first_look.passes(features)
        second = self._decided(images.subset(passed), "images for a second look").set_index(np.flatnonzero(passed))
        first = pd.DataFrame({"label": first_look.scores(features).top()[0], "accepted": False})
        return pd.concat([second, first[~passed]]).sort_index().assign(second_look=passed)

    def predict(self, images: Images) -> pd.DataFrame:
        table = self._after_first_look(self.first_look, images) if self.first_look else self._decided(images)
        table.insert(0, "id", images.ids)
        confidence = table["confidence"].astype(float) if self.calibrated else np.nan
        return table.assign(label=[self.classes[number] for number in table["label"]], confidence=confidence)


def _own_part(run: Run, part: str) -> Any:
    """A part of a user's method, if they have replaced it."""
    return getattr(find_method(run.method)(run.recipe), part) if part in run.outline.replaced else None


def other_embeddings(trained_on: Backbone | None, file: str | Path) -> Precomputed:
    if not isinstance(trained_on, Precomputed):
        raise OdstError("This run has an encoder of its own, and takes no file of embeddings. Leave that out.")
    found = find_backbone(str(file))
    if not isinstance(found, Precomputed) or found.width != trained_on.width:
        raise OdstError(f"{file} must hold embeddings of {trained_on.width} numbers, made as those of the run were.")
    return found
