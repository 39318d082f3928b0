"""From a task and a recipe to what training needs: rows on the device, and fresh models."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property

import numpy as np
import torch

from odstkit.compute.device import Device
from odstkit.data import Images, Task
from odstkit.data.live import live_shards
from odstkit.data.originals import with_pixels
from odstkit.embeddings import Embedder, Features, embedder_for
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.heads.focus import FittedFocus, Places, places_of
from odstkit.models import Network, build_model
from odstkit.models.backbone import Backbone
from odstkit.models.encoders import find_backbone
from odstkit.models.model import Model, Pixels, Standardise
from odstkit.recipe import Recipe
from odstkit.training.loader import INITIALISATION
from odstkit.training.own_module import Module, wrap_module
from odstkit.training.rows import LiveRows, Rows, TrainingSet

MEAN_OF = 20_000
"""How many pool images the mean of a frozen backbone's features is taken over."""


class Inputs:
    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        device: Device,
        backbone_version: str | None,
        network: Network | None = None,
        passed: Callable[[str], np.ndarray] | None = None,
        module: Module | None = None,
        focus: Callable[[], FittedFocus | None] = lambda: None,
    ) -> None:
        """`module` is a user's own, which takes the place of the recipe's model.

        For a second look, `passed` gives the mask of a set's images that the first look passed on. `focus` gives
        where a frozen encoder's rows look in each image, or None if they hold only its embedding.
        """
        self.task, self.recipe, self.device = task, recipe, device
        self._version, self._network, self._passed = backbone_version, network, passed
        self.module, self._focus = module, focus
        self._features: dict[str, Features] = {}

    @cached_property
    def backbone(self) -> Backbone | None:
        if self.recipe.kind == "scratch":
            return None
        return find_backbone(self.recipe.model, self._version).viewing(self.recipe.field_of_view)

    @cached_property
    def embedder(self) -> Embedder | GivenEmbeddings:
        assert self.backbone is not None
        return embedder_for(self.backbone, self.recipe.image_size, self.device)

    def looked_at(self, role: str) -> np.ndarray:
        """The rows of a set that this encoder embeds. They include every labelled and validation image."""
        if self._passed is None or role in ("labelled", "validation"):
            return np.arange(len(self.task.sets[role]))
        return np.flatnonzero(self._passed(role))

    def features(self, role: str) -> Features:
        if role not in self._features:
            images, rows = self.task.sets[role], self.looked_at(role)
            what = "pool" if role == "pool" else f"{role} images"
            found = self.embedder.embed(images.subset(rows), f"{what} for a second look" if self._passed else what)
            self._features[role] = found.spread(rows, len(images))
        return self._features[role]

    def without_focus(self) -> "Inputs":
        """Inputs whose rows and models can be made before the pool is embedded."""
        plain = copy(self)
        plain._focus = lambda: None
        return plain

    def rows(self, images: Images, what: str, places: Places | None = None) -> Rows:
        """`places` makes them rows to learn from, whose subjects are where people have put them."""
        if live_shards(images):
            return LiveRows(images, self.device)
        if self.recipe.kind == "frozen":
            return self._focused(images, self.embedder.embed(images, what), places)
        return Rows(with_pixels(images), self.device)

    def _focused(self, images: Images, features: Features, places: Places | None = None) -> Rows:
        focus = self._focus()
        return Rows(focus.rows(images, features, places) if focus else features, self.device)

    @cached_property
    def pool(self) -> Rows:
        return self._rows_of("pool")

    def rows_of(self, role: str) -> Rows:
        return self.pool if role == "pool" else self._rows_of(role)

    def _rows_of(self, role: str) -> Rows:
        if self.recipe.kind == "frozen":
            return self._focused(self.task.sets[role], self.features(role))
        return self.rows(self.task.sets[role], role)

    def training_set(self, labelled: Images, answered: Places | None = None) -> TrainingSet:
        """`answered` has the boxes of the confirmed pool images among the `labelled` ones."""
        validation = self.task.validation
        return TrainingSet(
            labelled=self.rows(labelled, "labelled images", {**places_of(self.task), **(answered or {})}),
            labels=labelled.labels.astype(np.int64),
            validation=self.rows(validation, "validation images"),
            validation_labels=validation.labels.astype(np.int64),
            pool=self.pool,
            classes=len(self.task.classes),
            device=self.device,
        )

    def blank_model(self, recipe: Recipe, outputs: int, key: Sequence[int] = (0,)) -> Model:
        """A newly initialised model, whose features are not centred yet. It serves to load weights into."""
        fitted = self._focus()
        with self.device.own_randomness():
            self.device.reseed(*key, INITIALISATION)
            if self.module is None:
                size, focus = self.task.framing.size, fitted.focus if fitted else None
                return build_model(recipe, self.backbone, size, outputs, self._network, focus)
            live = isinstance(self.pool, LiveRows)
            prepare = torch.nn.Identity() if live else Pixels(recipe.image_size or self.task.framing.size)
            return wrap_module(self.module, prepare, self.pool[np.zeros(2, np.int64)], len(self.task.classes), outputs)

    def new_model(self, recipe: Recipe, outputs: int, key: Sequence[int]) -> Model:
        """A model that is ready to train."""
        model = self.blank_model(recipe, outputs, key)
        if isinstance(model.prepare, Standardise):
            model.prepare.mean.copy_(self._pool_mean)
        return model

    @cached_property
    def _pool_mean(self) -> torch.Tensor:
        rows = self.looked_at("pool")
        return self.pool[rows[np.unique(np.linspace(0, len(rows) - 1, MEAN_OF).astype(np.int64))]].mean(dim=0)
