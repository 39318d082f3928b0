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

MAX_GPU_BATCH = 512


class Embedder:
    """Embeds images and caches them by content and framing. Each encoder, size and precision has its own store."""

    def __init__(self, backbone: Backbone, size: int | None, device: Device) -> None:
        self.backbone, self.size, self.device = backbone, size or backbone.size, device
        self.key = digest(backbone.version, self.size, device.precision)
        self.store = KeyedStore(cache_root() / "embeddings-1" / self.key)

    @cached_property
    def batch(self) -> int:
        """The batch size. On a GPU it fits the free memory, and on a CPU it is small, which is faster there."""
        most = max(1, min(256, 200_000 // self.size**2)) if self.device.type == "cpu" else MAX_GPU_BATCH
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
        missing = self.missing(images)
        if len(missing):
            self.device.announce()
            facts = {"model": self.backbone.name, "image_size": self.size, "precision": self.device.precision}
            facts["framing_key"] = framing_key(self.backbone.framing(self.size).geometry)
            write_json(self.store.folder / "encoder.json", facts)
            check_space(self.store.folder, 4 * len(missing) * self.backbone.width, f"Embedding the {what}")
            new = images.subset(missing)
            self._compute_on_all_ranks(new, what, len(images))
            left = self.missing(new)  # Other ranks may have caches of their own.
            if len(left):
                self._compute(new.subset(left), what, len(images))
        return self._features(self.store.snapshot(), self.keys(images))

    def cached(self, images: Images) -> Features:
        """The embeddings that are in the cache already. The other images are ABSENT."""
        snapshot, keys = self.store.snapshot(), self.keys(images)
        rows = np.flatnonzero(snapshot.has(keys))
        return self._features(snapshot, keys[rows]).spread(rows, len(images))

    def _features(self, snapshot: Snapshot, keys: np.ndarray) -> Features:
        width = self.backbone.width
        vectors = np.frombuffer(snapshot.values, np.float32, len(snapshot.values) // (4 * width) * width)
        return Features(vectors.reshape(-1, width), snapshot.entries(keys)["start"].astype(np.int64) // (4 * width))

    def _compute_on_all_ranks(self, images: Images, what: str, total: int) -> None:
        """Embed the images and store them. Under torchrun, each rank takes an equal share."""
        settings = self.backbone.name, self.backbone.version, self.size, self.device.precision
        with all_ranks(_embed_share, settings, images) as process:
            mine = np.array_split(np.arange(len(images)), process.world_size)[process.rank]
            self._compute(images.subset(mine), what, total // process.world_size)

    def _compute(self, images: Images, what: str, total: int) -> None:
        keys, framed = self.keys(images), images.reframed(self.backbone.framing(self.size))
        total = max(total, len(images))
        with progress(f"Embedding the {what}", total, "images", total - len(images)) as bar:
            for places, pixels in framed.stream(np.arange(len(images)), self.batch):
                vectors = self.forward(pixels)
                bad = places[~np.isfinite(vectors).all(axis=1)]
                if len(bad):
                    raise OdstError(
                        f"{self.backbone.name} gives numbers that are not finite for {some(images.ids_at(bad), 3)}. "
                        "Check its weights, or use another model."
                    )
                self.store.add(keys[places], vectors)
                bar.update(len(places))

    @cached_property
    def network(self) -> nn.Module:
        """The encoder with its preprocessing. It takes uint8 (N, H, W, 3), and gives (N, width)."""
        with self.device.own_randomness():
            parts = self.backbone.pixels(self.size), self.backbone.trunk(self.size)
        return nn.Sequential(*parts).eval().requires_grad_(False).to(self.device.name)

    def forward(self, pixels: np.ndarray) -> np.ndarray:
        """Embed uint8 (N, H, W, 3) without the cache. When memory runs out, the batch size is halved for good."""
        parts, start = [], 0
        while start < len(pixels):
            vectors = self._attempt(pixels[start : start + self.batch])
            if vectors is not None:
                parts.append(vectors)
                start += len(vectors)
        return np.concatenate(parts)

    def _attempt(self, pixels: np.ndarray) -> np.ndarray | None:
        """Embed one batch. If memory runs out, halve the batch size and return None."""
        try:
            vectors = self._run_network(pixels, self.device)
            if self.device.precision != "float32" and not np.isfinite(vectors).all():  # Half precision can overflow.
                vectors = self._run_network(pixels, replace(self.device, precision="float32"))
            return vectors
        except (AssertionError, MemoryError, RuntimeError, ValueError) as error:
            name = self.backbone.name
            if not is_out_of_memory(error):
                raise OdstError(f"{name} fails at image_size {self.size} ({first_line(error)}). Try another.") from None
        if len(pixels) == 1:
            raise OdstError(f"{name} runs out of memory on one image. Lower image_size, or use a smaller model.")
        self.batch = len(pixels) // 2
        say(f"Out of memory, so embedding goes on with batches of {self.batch}.")
        return None

    def _run_network(self, pixels: np.ndarray, device: Device) -> np.ndarray:
        with torch.no_grad(), device.own_randomness(), device.autocast():
            return self.network(send(pixels, device.name)).float().cpu().numpy()


def _embed_share(settings: tuple[str, str, int, str], images: Images) -> None:
    """Embed this rank's share of the images that rank 0 has broadcast."""
    name, version, size, precision = settings
    embedder = Embedder(find_backbone(name, version), size, choose_device(precision))
    embedder._compute_on_all_ranks(images, "images", len(images))


def embedder_for(backbone: Backbone, size: int | None, device: Device) -> Embedder | GivenEmbeddings:
    return GivenEmbeddings(backbone) if isinstance(backbone, Precomputed) else Embedder(backbone, size, device)
