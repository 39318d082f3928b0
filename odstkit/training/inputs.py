"""From a task and a recipe to what training needs: rows on the device, and fresh models."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from odstkit.data import Images, Task
from odstkit.models import Network, build_model
from odstkit.models.backbone import Backbone, find_backbone
from odstkit.models.model import Model, Standardise
from odstkit.recipe import Recipe
from odstkit.training.device import Device
from odstkit.training.features import Embedder
from odstkit.training.loader import INITIALISATION
from odstkit.training.rows import Rows, TrainingSet

MEAN_OF = 20_000


class Inputs:
    def __init__(
        self, task: Task, recipe: Recipe, device: Device, backbone_version: str | None, network: Network | None = None
    ) -> None:
        self.task, self.recipe, self.device, self._version, self._network = (
            task,
            recipe,
            device,
            backbone_version,
            network,
        )

    @cached_property
    def backbone(self) -> Backbone | None:
        return None if self.recipe.kind == "scratch" else find_backbone(self.recipe.model, self._version)

    @cached_property
    def embedder(self) -> Embedder:
        assert self.backbone is not None
        return Embedder(self.backbone, self.recipe.image_size, self.device)

    def rows(self, images: Images, what: str) -> Rows:
        return Rows(self.embedder.embed(images, what) if self.recipe.kind == "frozen" else images, self.device)

    @cached_property
    def pool(self) -> Rows:
        return self.rows(self.task.pool, "pool")

    def rows_of(self, role: str) -> Rows:
        return self.pool if role == "pool" else self.rows(self.task.sets[role], f"{role} images")

    def training_set(self, labelled: Images) -> TrainingSet:
        validation = self.task.validation
        return TrainingSet(
            labelled=self.rows(labelled, "labelled images"),
            labels=labelled.labels.astype(np.int64),
            validation=self.rows(validation, "validation images"),
            validation_labels=validation.labels.astype(np.int64),
            pool=self.pool,
            classes=len(self.task.classes),
            device=self.device,
        )

    def blank_model(self, recipe: Recipe, outputs: int, key: Sequence[int] = (0,)) -> Model:
        with self.device.own_randomness():
            self.device.reseed(*key, INITIALISATION)
            return build_model(recipe, self.backbone, self.task.framing.size, outputs, self._network)

    def new_model(self, recipe: Recipe, outputs: int, key: Sequence[int]) -> Model:
        model = self.blank_model(recipe, outputs, key)
        if isinstance(model.prepare, Standardise):
            model.prepare.mean.copy_(self._pool_mean)
        return model

    @cached_property
    def _pool_mean(self) -> torch.Tensor:
        spread = np.unique(np.linspace(0, len(self.pool) - 1, MEAN_OF).astype(np.int64))
        return self.pool[spread].mean(dim=0)
