"""Batches for the loop. Several are read and augmented at once, since each operation has a fixed cost to launch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from odstkit.compute.device import send
from odstkit.compute.distributed import Process
from odstkit.models.model import Model
from odstkit.recipe import Training
from odstkit.training.augment import Augment, augment, to_inputs
from odstkit.training.rows import LiveRows, TrainingSet
from odstkit.training.streams import Batch, Part, Sampler, Stream

INITIALISATION, ORDER, NOISE, AUGMENTATION = range(4)
"""Each use of randomness has its own stream of numbers, so that methods which share a seed see the same data."""
VALUES_AT_ONCE = {"cpu": 3 << 20, "other": 48 << 20}
"""How many numbers of one view are made together: 1,024 CIFAR images, which fit a CPU's cache, or 16,384."""
MOST_BATCHES = 64

Block = tuple[np.ndarray, Tensor, Tensor, list[Tensor]]
"""Several batches of one stream: their indices on the host and on the device, their labels and their views."""


class BatchLoader:
    """A batch follows from the key, its number and the rank, whichever batch is asked for first."""

    def __init__(
        self,
        streams: Mapping[str, Stream],
        data: TrainingSet,
        model: Model,
        recipe: Training,
        key: Sequence[int],
        process: Process,
        own_augment: Augment | None = None,
    ) -> None:
        self.data, self.model, self.recipe = data, model, recipe
        self.key, self.rank = key, process.rank
        self.augment = own_augment or (lambda images, view, random: augment(images, view, recipe.augment, random))
        samplers = {
            name: Sampler(stream, data, recipe.batch_size, [*key, ORDER, place], process)
            for place, (name, stream) in enumerate(streams.items())
        }
        self.samplers = {name: sampler for name, sampler in samplers.items() if sampler.size}
        values = recipe.batch_size * math.prod(data.pool.stored.shape)
        room = VALUES_AT_ONCE["cpu" if data.device.type == "cpu" else "other"]
        self.live = isinstance(data.pool, LiveRows)
        self.at_once = 1 if self.live else max(1, min(MOST_BATCHES, room // values))
        for stream in streams.values():
            if isinstance(data.pool, LiveRows) and stream.source == "pool":
                data.pool.check_views(stream.views)
        self._made: tuple[int, bool] | None = None
        self._blocks: dict[str, Block] = {}

    def batch(self, number: int, strong: bool = True) -> Batch:
        """The batch of this number. It also seeds torch for the step. Without `strong`, strong views become weak."""
        block, place = divmod(number, self.at_once)
        if self._made != (block, strong):
            self._blocks = {name: self._block(name, block, strong) for name in self.samplers}
            self._made = (block, strong)
        self.data.device.reseed(*self.key, NOISE, number, *([self.rank] if self.rank else []))
        batch = {}
        for name, (rows, index, labels, views) in self._blocks.items():
            pairs = zip(views, self._views(name, strong), strict=True)
            inputs = [to_inputs(view[place], kind, self.model, self.recipe) for view, kind in pairs]
            batch[name] = Part(rows[place], index[place], labels[place], self.samplers[name].stream.views, inputs)
        return batch

    def _views(self, name: str, strong: bool) -> list[str]:
        return ["weak" if view == "strong" and not strong else view for view in self.samplers[name].stream.views]

    def _block(self, name: str, block: int, strong: bool) -> Block:
        sampler = self.samplers[name]
        rows, following = np.split(sampler.rows(block * self.at_once, 2 * self.at_once), 2)
        stored = None if self.live else sampler.fetch(rows.ravel())
        sampler.prefetch(following.ravel())
        key = [*self.key, AUGMENTATION, block, self.rank, *name.encode()]
        self.data.device.reseed(*key)  # A user's augmentation may draw from torch.
        random = np.random.default_rng(key)
        views = []
        for view in self._views(name, strong):
            images = sampler.fetch(rows.ravel(), view) if stored is None else stored
            views.append(self.augment(images, view, random).unflatten(0, rows.shape))
        return rows, send(rows, self.data.device.name), sampler.labels(rows), views
