"""A frozen backbone's features: computed once an image, and kept beside its pixels in the cache."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from odstkit.cache import Column
from odstkit.data import Images
from odstkit.data.shard import Shard
from odstkit.errors import Damaged, OdstError
from odstkit.files import check_space, digest, map_array
from odstkit.models.backbone import Backbone
from odstkit.progress import progress
from odstkit.training.device import Device, send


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
        self._columns: dict[Shard, Column] = {}

    @cached_property
    def network(self) -> nn.Module:
        """From uint8 (N, H, W, 3) to features."""
        with self.device.own_randomness():
            return nn.Sequential(self.backbone.pixels(self.size), self.backbone.trunk()).eval().to(self.device.name)

    def _column(self, shard: Shard) -> Column:
        if shard not in self._columns:
            column = self._columns[shard] = shard.column(f"features-{self.key}", np.float32, self.backbone.width)
            _adopt(column, shard.path / f"embedded-{self.key}.npy")
        return self._columns[shard]

    def missing(self, images: Images) -> list[tuple[Shard, np.ndarray]]:
        """The rows of each shard whose features are absent or damaged."""
        parts = [part for rows in images.blocks() for part in images.by_shard(rows)]
        for shard, _, _ in parts:
            self._columns.pop(shard, None)  # Its file may have been deleted or cut short since it was mapped.
        return [(shard, self._column(shard).missing(local)) for shard, _, local in parts]

    def embed(self, images: Images, what: str = "images") -> Features:
        """Compute the features that the cache lacks. An interrupted call loses one batch's work."""
        missing = [(shard, local) for shard, local in self.missing(images) if len(local)]
        todo = sum(len(local) for _, local in missing)
        check_space(images.shards[0].path, 4 * todo * self.backbone.width, f"Embedding the {what}")
        batch = 256 if self.device.type == "cuda" else max(1, min(64, 700_000 // self.size**2))
        with progress(f"Embedding the {what}", len(images), "images", len(images) - todo) as bar:
            for shard, local in missing:
                for part in np.array_split(local, -(-len(local) // batch)):
                    self._column(shard).write(part, self.forward(shard.pixels[part]))
                    bar.update(len(part))
        return Features(images, self.backbone.width, lambda shard: self._column(shard).values)

    @torch.no_grad()
    def forward(self, pixels: np.ndarray) -> np.ndarray:
        try:
            with self.device.autocast():
                return self.network(send(pixels, self.device.name)).float().cpu().numpy()
        except (RuntimeError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise OdstError(f"{self.backbone.name} fails at image_size {self.size} ({reason}). Try another.") from None


def _adopt(column: Column, flags: Path) -> None:
    """Release 0.1 kept a flag for each embedded row, and no checksum. Keep those rows that are not all zeros."""
    with suppress(Damaged):
        rows = np.flatnonzero(map_array(flags) & (column.checksums == 0))
        for part in np.array_split(rows, len(rows) // 8192 + 1):
            part = part[column.values[part].any(axis=1)]
            column.write(part, column.values[part])
