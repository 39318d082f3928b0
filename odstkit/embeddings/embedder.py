"""Embed the images that the cache lacks, a batch at a time."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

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
from odstkit.embeddings.regions import Regions, as_records
from odstkit.errors import OdstError, first_line, is_out_of_memory, some
from odstkit.models.backbone import Backbone
from odstkit.models.encoders import find_backbone
from odstkit.models.encoders.precomputed import Precomputed
from odstkit.models.regions import REGIONS, RegionPooling
from odstkit.progress import progress, say
from odstkit.recipe import View
from odstkit.storage.files import cache_root, check_space, digest, write_json
from odstkit.storage.keyed import KeyedStore, Snapshot

MAX_GPU_BATCH = 512


class Embedded(NamedTuple):
    """What one forward pass gives for some images."""

    vectors: np.ndarray
    regions: np.ndarray
    """Their records, which are empty where the encoder or the view gives no regions."""


class Embedder:
    """Embeds images and caches them by content and framing. Each encoder, size, view and precision has its own store.

    The regions of the same forward pass go to a second store.
    """

    def __init__(self, backbone: Backbone, size: int | None, device: Device) -> None:
        self.backbone, self.image_size, self.device = backbone, size or backbone.size, device
        self.framing = backbone.framing(size)
        self.size = self.framing.size
        """The side of the network's input."""
        view = [] if backbone.view == "centre" else [backbone.view]
        self.key = digest(backbone.version, self.size, device.precision, *view)
        self.store = KeyedStore(cache_root() / "embeddings-1" / self.key)
        self.region_store = KeyedStore(cache_root() / "regions-1" / self.key) if backbone.region_width else None

    @property
    def bytes_an_image(self) -> int:
        return 4 * self.backbone.width + (REGIONS * (self.backbone.region_width + 4) if self.region_store else 0)

    @property
    def _stores(self) -> list[KeyedStore]:
        return [self.store, self.region_store] if self.region_store else [self.store]

    @cached_property
    def batch(self) -> int:
        """The batch size. On a GPU it fits the free memory, and on a CPU it is small, which is faster there."""
        most = max(1, min(256, 200_000 // self.size**2)) if self.device.type == "cpu" else MAX_GPU_BATCH
        blank = np.zeros((1, self.size, self.size, 3), np.uint8)
        if self.device.free_memory() is not None:
            self._attempt(blank)  # The weights take their memory first, and a fault gets its usual message.
        return fitting_batch(self.device, most, lambda: self.network(send(blank, self.device.name)))

    def keys(self, images: Images) -> np.ndarray:
        return images.reframed(self.framing).pixel_keys(np.arange(len(images)))

    def missing(self, images: Images) -> np.ndarray:
        """The rows whose embeddings are absent or damaged, with one row for all copies of an image."""
        keys = self.keys(images)
        rows = np.flatnonzero(~np.all([store.snapshot().has(keys) for store in self._stores], axis=0))
        return np.sort(rows[np.unique(keys[rows], return_index=True)[1]])

    def embed(self, images: Images, what: str = "images") -> Features:
        """Compute the embeddings that the cache lacks. An interrupted call loses one batch's work."""
        missing = self.missing(images)
        if len(missing):
            self.device.announce()
            check_space(self._described_folder(), len(missing) * self.bytes_an_image, f"Embedding the {what}")
            new = images.subset(missing)
            self._compute_on_all_ranks(new, what, len(images))
            left = self.missing(new)  # Other ranks may have caches of their own.
            if len(left):
                self._compute(new.subset(left), what, len(images))
        return self._features([store.snapshot() for store in self._stores], self.keys(images))

    def _described_folder(self) -> Path:
        """Say in each store's folder what it holds, for the survey of the cache. Returns that of the embeddings."""
        facts = {"model": self.backbone.name, "image_size": self.image_size, "precision": self.device.precision}
        facts |= {"view": self.backbone.view, "framing_key": framing_key(self.framing.geometry)}
        for store in self._stores:
            write_json(store.folder / "encoder.json", facts)
        return self.store.folder

    def cached(self, images: Images) -> Features:
        """The embeddings that are in the cache already. The other images are ABSENT."""
        snapshots, keys = [store.snapshot() for store in self._stores], self.keys(images)
        rows = np.flatnonzero(np.all([snapshot.has(keys) for snapshot in snapshots], axis=0))
        return self._features(snapshots, keys[rows]).spread(rows, len(images))

    def _features(self, snapshots: list[Snapshot], keys: np.ndarray) -> Features:
        regions = None
        if self.region_store:
            shape = (REGIONS, self.backbone.region_width + 4)
            regions = Regions(*_as_array(snapshots[1], keys, np.dtype((np.int8, shape))), snapshots[1].release)
        return Features(*_as_array(snapshots[0], keys, np.dtype((np.float32, (self.backbone.width,)))), regions)

    def save(self, keys: np.ndarray, found: Embedded) -> None:
        """Add to the cache. The regions go first, so that a reader who sees a new embedding finds them too."""
        if self.region_store:
            self.region_store.add(keys, found.regions)
        self.store.add(keys, found.vectors)

    def _compute_on_all_ranks(self, images: Images, what: str, total: int) -> None:
        """Embed the images and store them. Under torchrun, each rank takes an equal share."""
        settings = self.backbone.name, self.backbone.version, self.backbone.view, self.image_size, self.device.precision
        with all_ranks(_embed_share, settings, images) as process:
            mine = np.array_split(np.arange(len(images)), process.world_size)[process.rank]
            self._compute(images.subset(mine), what, total // process.world_size)

    def _compute(self, images: Images, what: str, total: int) -> None:
        keys, framed = self.keys(images), images.reframed(self.framing)
        total = max(total, len(images))
        with progress(f"Embedding the {what}", total, "images", total - len(images)) as bar:
            for places, pixels in framed.stream(np.arange(len(images)), self.batch):
                found = self.forward(pixels)
                bad = places[~np.isfinite(found.vectors).all(axis=1)]
                if len(bad):
                    raise OdstError(
                        f"{self.backbone.name} gives numbers that are not finite for {some(images.ids_at(bad), 3)}. "
                        "Check its weights, or use another model."
                    )
                self.save(keys[places], found)
                bar.update(len(places))

    @cached_property
    def network(self) -> nn.Module:
        """The encoder with its preprocessing. From uint8 (N, H, W, 3), it gives (N, width) and any map of patches."""
        trunk = self.backbone.trunk_with_patches if self.region_store else self.backbone.trunk
        with self.device.own_randomness():
            parts = self.backbone.pixels(self.size), trunk(self.size)
        return nn.Sequential(*parts).eval().requires_grad_(False).to(self.device.name)

    @cached_property
    def _pooling(self) -> RegionPooling:
        return self.backbone.region_pooling().to(self.device.name)

    @torch.no_grad()
    def in_boxes(self, images: Images, boxes: np.ndarray) -> np.ndarray:
        """A region (images, width) of just what is in each image's box. It takes a forward pass, and is not cached."""
        found = np.empty((len(images), self.backbone.region_width), np.float32)
        for places, pixels in images.reframed(self.framing).stream(np.arange(len(images)), self.batch):
            with self.device.own_randomness():
                _, patch_map = self.network(send(pixels, self.device.name))
            corners = send(boxes[places].astype(np.float32), self.device.name)
            found[places] = self._pooling.in_boxes(patch_map, corners).cpu().numpy()
        return found

    def forward(self, pixels: np.ndarray) -> Embedded:
        """Embed uint8 (N, H, W, 3) without the cache. When memory runs out, the batch size is halved for good."""
        parts, start = [], 0
        while start < len(pixels):
            found = self._attempt(pixels[start : start + self.batch])
            if found is not None:
                parts.append(found)
                start += len(found.vectors)
        return Embedded(*map(np.concatenate, zip(*parts, strict=True)))

    def _attempt(self, pixels: np.ndarray) -> Embedded | None:
        """Embed one batch. If memory runs out, halve the batch size and return None."""
        try:
            found = self._run_network(pixels, self.device)
            if self.device.precision != "float32" and not np.isfinite(found.vectors).all():  # Halves can overflow.
                found = self._run_network(pixels, replace(self.device, precision="float32"))
            return found
        except (AssertionError, MemoryError, RuntimeError, ValueError) as error:
            name = self.backbone.name
            if not is_out_of_memory(error):
                reason = first_line(error)
                raise OdstError(f"{name} fails at image_size {self.image_size} ({reason}). Try another.") from None
        if len(pixels) == 1:
            raise OdstError(f"{name} runs out of memory on one image. Lower image_size, or use a smaller model.")
        self.batch = len(pixels) // 2
        say(f"Out of memory, so embedding goes on with batches of {self.batch}.")
        return None

    @torch.no_grad()
    def _run_network(self, pixels: np.ndarray, device: Device) -> Embedded:
        with device.own_randomness(), device.autocast():
            output = self.network(send(pixels, device.name))
        if not self.region_store:
            return Embedded(output.float().cpu().numpy(), np.empty((len(pixels), 0), np.int8))
        return Embedded(output[0].float().cpu().numpy(), as_records(*self._pooling(output[1])))


def _as_array(snapshot: Snapshot, keys: np.ndarray, row: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """A store's values as an array of such rows, and each key's place in it."""
    values = np.frombuffer(snapshot.values, row, len(snapshot.values) // row.itemsize)
    return values, snapshot.entries(keys)["start"].astype(np.int64) // row.itemsize


def _embed_share(settings: tuple[str, str, View, int, str], images: Images) -> None:
    """Embed this rank's share of the images that rank 0 has broadcast."""
    name, version, view, size, precision = settings
    embedder = Embedder(find_backbone(name, version).viewing(view), size, choose_device(precision))
    embedder._compute_on_all_ranks(images, "images", len(images))


def embedder_for(backbone: Backbone, size: int | None, device: Device) -> Embedder | GivenEmbeddings:
    return GivenEmbeddings(backbone) if isinstance(backbone, Precomputed) else Embedder(backbone, size, device)
