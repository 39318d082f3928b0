"""Embed the images that the cache lacks, a batch at a time."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from odstkit.compute.batching import fitting_batch
from odstkit.compute.device import Device, choose_device, send
from odstkit.compute.distributed import all_ranks
from odstkit.data import Images
from odstkit.data.shard import framing_key
from odstkit.embeddings.features import Features
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.errors import OdstError, first_line, is_out_of_memory, some
from odstkit.models.backbone import Backbone
from odstkit.models.encoders import find_backbone
from odstkit.models.encoders.precomputed import Precomputed
from odstkit.progress import progress, say
from odstkit.storage.files import cache_root, check_space, digest, write_json
from odstkit.storage.keyed import KeyedStore, Snapshot

MOST_ON_A_GPU = 512


class Embedder:
    """An image's embedding is keyed by its content and framing, in a store for each encoder, size and precision."""

    def __init__(self, backbone: Backbone, size: int | None, device: Device) -> None:
        self.backbone, self.size, self.device = backbone, size or backbone.size, device
        self.key = digest(backbone.version, self.size, device.precision)
        self.store = KeyedStore(cache_root() / "embeddings-1" / self.key)

    @cached_property
    def batch(self) -> int:
        """On a CPU a larger one is slower."""
        most = max(1, min(256, 200_000 // self.size**2)) if self.device.type == "cpu" else MOST_ON_A_GPU
        blank = np.zeros((1, self.size, self.size, 3), np.uint8)
        if self.device.free_memory() is not None:
            self._attempt(blank)  # The weights take their memory first, and a fault gets its usual message.
        return fitting_batch(self.device, most, lambda: self.network(send(blank, self.device.name)))

    def keys(self, images: Images) -> np.ndarray:
        return images.reframed(self.backbone.framing(self.size)).pixel_keys(np.arange(len(images)))

    def missing(self, images: Images) -> np.ndarray:
        """The rows whose embeddings are absent or damaged, with one row for all copies of an image."""
        keys = self.keys(images)
        rows = np.flatnonzero(~self.store.snapshot().has(keys))
        return np.sort(rows[np.unique(keys[rows], return_index=True)[1]])

    def embed(self, images: Images, what: str = "images") -> Features:
        """Compute the embeddings that the cache lacks. An interrupted call loses one batch's work."""
        if len(missing := self.missing(images)):
            self.device.announce()
            facts = {"model": self.backbone.name, "image_size": self.size, "precision": self.device.precision}
            facts["framing_key"] = framing_key(self.backbone.framing(self.size).geometry)
            write_json(self.store.folder / "encoder.json", facts)
            check_space(self.store.folder, 4 * len(missing) * self.backbone.width, f"Embedding the {what}")
            self._fill(images.subset(missing), what, len(images))
            if len(left := self.missing(images.subset(missing))):  # Other ranks may have caches of their own.
                self._compute(images.subset(missing[left]), what, len(images))
        return self._features(self.store.snapshot(), self.keys(images))

    def cached(self, images: Images) -> Features:
        """The embeddings that are there now. The others are ABSENT."""
        snapshot, keys = self.store.snapshot(), self.keys(images)
        rows = np.flatnonzero(snapshot.has(keys))
        return self._features(snapshot, keys[rows]).spread(rows, len(images))

    def _features(self, snapshot: Snapshot, keys: np.ndarray) -> Features:
        width = self.backbone.width
        vectors = np.frombuffer(snapshot.values, np.float32, len(snapshot.values) // (4 * width) * width)
        return Features(vectors.reshape(-1, width), snapshot.entries(keys)["start"].astype(np.int64) // (4 * width))

    def _fill(self, images: Images, what: str, total: int) -> None:
        """Under torchrun, each rank takes one stretch of the images."""
        settings = self.backbone.name, self.backbone.version, self.size, self.device.precision
        with all_ranks(_join_in, settings, images) as process:
            mine = np.array_split(np.arange(len(images)), process.world_size)[process.rank]
            self._compute(images.subset(mine), what, total // process.world_size)

    def _compute(self, images: Images, what: str, total: int) -> None:
        keys, framed = self.keys(images), images.reframed(self.backbone.framing(self.size))
        total = max(total, len(images))
        with progress(f"Embedding the {what}", total, "images", total - len(images)) as bar:
            for places, pixels in framed.stream(np.arange(len(images)), self.batch):
                vectors = self.forward(pixels)
                if len(bad := places[~np.isfinite(vectors).all(axis=1)]):
                    raise OdstError(
                        f"{self.backbone.name} gives numbers that are not finite for {some(images.ids_at(bad), 3)}. "
                        "Check its weights, or use another model."
                    )
                self.store.add(keys[places], vectors)
                bar.update(len(places))

    @cached_property
    def network(self) -> nn.Module:
        """From uint8 (N, H, W, 3) to embeddings."""
        with self.device.own_randomness():
            parts = self.backbone.pixels(self.size), self.backbone.trunk(self.size)
        return nn.Sequential(*parts).eval().requires_grad_(False).to(self.device.name)

    def forward(self, pixels: np.ndarray) -> np.ndarray:
        """When memory runs out, the batch is halved, and stays so."""
        parts, start = [], 0
        while start < len(pixels):
            if (vectors := self._attempt(pixels[start : start + self.batch])) is not None:
                parts.append(vectors)
                start += len(vectors)
        return np.concatenate(parts)

    def _attempt(self, pixels: np.ndarray) -> np.ndarray | None:
        try:
            return self._forward(pixels)
        except (AssertionError, MemoryError, RuntimeError, ValueError) as error:
            self._back_off(error, len(pixels))
        return None

    def _forward(self, pixels: np.ndarray) -> np.ndarray:
        for device in dict.fromkeys([self.device, replace(self.device, precision="float32")]):
            with torch.no_grad(), self.device.own_randomness(), device.autocast():
                vectors = self.network(send(pixels, device.name)).float().cpu().numpy()
            if np.isfinite(vectors).all():  # Half precision can overflow where float32 does not.
                break
        return vectors

    def _back_off(self, error: Exception, tried: int) -> None:
        name, reason = self.backbone.name, first_line(error)
        if not is_out_of_memory(error):
            raise OdstError(f"{name} fails at image_size {self.size} ({reason}). Try another.") from None
        if tried == 1:
            raise OdstError(
                f"{name} runs out of memory on one image. Lower image_size, or use a smaller model."
            ) from None
        self.batch = tried // 2
        say(f"Out of memory, so embedding goes on with batches of {self.batch}.")


def _join_in(settings: tuple[str, str, int, str], images: Images) -> None:
    """Embed this rank's share of the images that rank 0 has broadcast."""
    name, version, size, precision = settings
    Embedder(find_backbone(name, version), size, choose_device(precision))._fill(images, "images", len(images))


def embedder_for(backbone: Backbone, size: int | None, device: Device) -> Embedder | GivenEmbeddings:
    return GivenEmbeddings(backbone) if isinstance(backbone, Precomputed) else Embedder(backbone, size, device)
