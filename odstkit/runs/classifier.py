"""A run's reported model, for new images. It needs the run folder, but neither the task nor the method's code."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.errors import OdstError
from odstkit.fields import build
from odstkit.files import read_json
from odstkit.metrics import threshold95
from odstkit.models import build_model
from odstkit.models.backbone import find_backbone
from odstkit.progress import progress
from odstkit.recipe import Recipe
from odstkit.runs.folder import RunFolder
from odstkit.stages import Scores
from odstkit.training import checkpoint
from odstkit.training.device import choose_device
from odstkit.training.features import Embedder
from odstkit.training.rows import Rows
from odstkit.training.scoring import logits_of


class Classifier:
    def __init__(self, run: str | Path) -> None:
        folder = RunFolder(run)
        info = folder.info()
        if not (folder.path / "metrics.csv").exists():
            raise OdstError(f"{folder.path} has no finished model yet. Go on with: odstkit resume {folder.path}")
        self.round = int(
            pd.read_csv(folder.path / "metrics.csv", usecols=["round", "best"]).query("best == 1").iloc[0, 0]
        )
        home = folder.round(self.round)
        self.recipe, self.framing = build(Recipe, info["recipe"]), Framing(**info["framing"])
        self.classes: list[str] = info["fingerprint"]["classes"]
        self.device = choose_device("auto", info["device"])
        self.backbone = info["backbone"] and find_backbone(self.recipe.model, info["backbone"])
        self.temperature: float = read_json(home / "calibration.json")["temperature"]
        validation = Scores(np.load(home / "scores" / "validation.npy"), len(self.classes), self.temperature)
        self.threshold = threshold95(torch.from_numpy(validation.top()[1])) - 1e-4  # Room for rounding between batches.
        """The log-odds that 95% of the validation images reach."""
        with self.device.own_randomness():
            self.model = build_model(self.recipe, self.backbone, self.framing.size, validation.logits.shape[1]).eval()
        self.model.load_state_dict(checkpoint.load(home / "model.pt"))

    def predict(self, images: Images) -> pd.DataFrame:
        frozen = self.recipe.kind == "frozen"
        stored = Embedder(self.backbone, self.recipe.image_size, self.device).embed(images) if frozen else images
        model, rows = self.device.place(self.model), Rows(stored, self.device)
        parts = []
        with progress("Predicting", len(images), "images") as bar:
            for block in images.blocks(1024):
                parts.append(logits_of(model, rows, block))
                bar.update(len(block))
        label, score = Scores(torch.cat(parts).numpy(), len(self.classes), self.temperature).top()
        names = [self.classes[number] for number in label]
        return pd.DataFrame(
            {"id": images.ids, "label": names, "confidence": expit(score), "accepted": score >= self.threshold}
        )
