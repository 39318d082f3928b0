"""A run's reported model, for new images. It needs no task, and a user's code only for their network or OOD score."""

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from odstkit.data import Framing, Images
from odstkit.deploy.acceptance import Accept, thresholds
from odstkit.errors import OdstError
from odstkit.methods import find_method
from odstkit.models import build_model
from odstkit.models.backbone import find_backbone
from odstkit.progress import progress
from odstkit.remedies import command
from odstkit.runs.run import Run
from odstkit.stages import Scores
from odstkit.training import Rows, checkpoint, choose_device, logits_of
from odstkit.training.features import Embedder


class Classifier:
    def __init__(self, run: Run, accept: Accept = "selection") -> None:
        if run.metrics.empty:
            raise OdstError(f"{run.path} has no finished model yet. Go on with: {command('resume', run.path)}")
        self.round, self.recipe, self.classes = run.best, run.recipe, run.classes
        self.framing = Framing(**run.info["framing"])
        self.device = choose_device("auto", run.info["device"])
        self.backbone = run.info["backbone"] and find_backbone(self.recipe.model, run.info["backbone"])
        validation = run.score(self.round, "validation")
        self.temperature = validation.temperature
        self.thresholds: np.ndarray = thresholds(run, accept)
        network, self.ood_score = (
            getattr(find_method(run.method)(self.recipe), part) if part in run.outline.replaced else None
            for part in ("network", "ood_score")
        )
        with self.device.own_randomness():
            outputs = validation.logits.shape[1]
            self.model = build_model(self.recipe, self.backbone, self.framing.size, outputs, network).eval()
        self.model.load_state_dict(checkpoint.load(run.folder.round(self.round) / "model.pt"))

    def predict(self, images: Images) -> pd.DataFrame:
        frozen = self.recipe.kind == "frozen"
        stored = Embedder(self.backbone, self.recipe.image_size, self.device).embed(images) if frozen else images
        model, rows = self.device.place(self.model), Rows(stored, self.device)
        parts = []
        with progress("Predicting", len(images), "images") as bar:
            for block in images.blocks(1024):
                parts.append(logits_of(model, rows, block, self.ood_score))
                bar.update(len(block))
        label, score = Scores.of(
            torch.cat(parts).numpy(), len(self.classes), self.temperature, bool(self.ood_score)
        ).top()
        names = [self.classes[number] for number in label]
        return pd.DataFrame(
            {"id": images.ids, "label": names, "confidence": expit(score), "accepted": score >= self.thresholds[label]}
        )
