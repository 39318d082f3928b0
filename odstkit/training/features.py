"""A frozen backbone's features: computed once an image, and kept beside its pixels in the cache."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import nn

from odstkit.data.images import Images
from odstkit.data.shard import Shard
from odstkit.errors import OdstError
from odstkit.files import digest
from odstkit.models.backbone import Backbone
from odstkit.progress import progress
from odstkit.training.device import Device, send

SAVE_EVERY = 512


class Features:
    """The features of a set of images, as rows for the loop."""

    def __init__(self, images: Images, width: int, column: Callable[[Shard], np.ndarray]) -> None:
        self.images, self.shape, self._column = images, (width,), column

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), *self.shape), np.float32)
        for shard, places, local in self.images.by_shard(rows):
            features[places] = self._column(shard)[local]
        return features


class Embedder:
    def __init__(self, backbone: Backbone, size: int | None, device: Device) -> None:
        self.backbone, self.size, self.device = backbone, size or backbone.size, device
        self.key = digest(backbone.version, self.size, device.precision)
        self._columns: dict[Shard, np.memmap] = {}

    @cached_property
    def network(self) -> nn.Module:
        """From uint8 (N, H, W, 3) to features."""
        with self.device.own_randomness():
            return nn.Sequential(self.backbone.pixels(self.size), self.backbone.trunk()).eval().to(self.device.name)

    def _column(self, shard: Shard) -> np.memmap:
        if shard not in self._columns:
            self._columns[shard] = shard.column(f"features-{self.key}", np.float32, self.backbone.width)
        return self._columns[shard]

    def missing(self, images: Images) -> list[tuple[Shard, np.ndarray]]:
        """The rows of each shard that have no features yet."""
        parts = (part for rows in images.blocks() for part in images.by_shard(rows))
        done = f"embedded-{self.key}"
        return [(shard, np.unique(local[~shard.column(done, np.bool_)[local]])) for shard, _, local in parts]

    def embed(self, images: Images, what: str = "images") -> Features:
        """Compute the features that the cache lacks. An interrupted call loses at most a few hundred images' work."""
        missing = self.missing(images)
        todo = sum(len(local) for _, local in missing)
        batch = 256 if self.device.type == "cuda" else max(1, min(64, 700_000 // self.size**2))
        with progress(f"Embedding the {what}", len(images), "images", len(images) - todo) as bar:
            for shard, local in missing:
                for start in range(0, len(local), SAVE_EVERY):
                    chunk = local[start : start + SAVE_EVERY]
                    for part in np.array_split(chunk, -(-len(chunk) // batch)):
                        self._column(shard)[part] = self.forward(shard.pixels[part])
                        bar.update(len(part))
                    self._column(shard).flush()
                    shard.column(f"embedded-{self.key}", np.bool_)[chunk] = True
        return Features(images, self.backbone.width, self._column)

    @torch.no_grad()
    def forward(self, pixels: np.ndarray) -> np.ndarray:
        try:
            with self.device.autocast():
                return self.network(send(pixels, self.device.name)).float().cpu().numpy()
        except (RuntimeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise OdstError(f"{self.backbone.name} fails at image_size {self.size} ({reason}). Try another.") from None
