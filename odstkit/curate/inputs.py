"""What a search works on: its encoder, its pool with the embeddings so far, its examples and its words' matches."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.compute.device import choose_device
from odstkit.curate.background import FIRST, Embedding
from odstkit.curate.classes import Classes
from odstkit.curate.examples import Examples
from odstkit.curate.folder import Place, Record
from odstkit.curate.pool import EmbeddedPool, HashIndex
from odstkit.curate.scope import Limit, Scope
from odstkit.curate.seeds import Seeds
from odstkit.curate.source import read_pool, remember_pool, reread_pool
from odstkit.curate.words import SavedMatches, best_matches, text_embedder
from odstkit.data import Framing
from odstkit.data.events import Timeline
from odstkit.data.user_task import state_of
from odstkit.embeddings import Embedder, embedder_for
from odstkit.errors import OdstError
from odstkit.models.backbone import Backbone
from odstkit.models.encoders import find_backbone
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.result import Growth

RELOAD_FACTOR = 1.05
"""While the pool is being embedded, it is reloaded once it has grown by this factor."""


def backbone_of(folder: Path, record: Record) -> Backbone:
    model = record.settings.model
    if record.backbone and Path(model).is_absolute() and not Path(model).exists():
        remedy = f"{command('find', 'POOL', out=folder)} with --set model=PATH"
        raise OdstError(f"The search's encoder is no longer at {model}. If it has moved, give its new place: {remedy}")
    local = Path(model).is_absolute()  # Other weights there only mean other embeddings, so its version is not pinned.
    return find_backbone(model, None if local else record.backbone or None).viewing(record.settings.field_of_view)


class SearchInputs:
    def __init__(self, folder: Path, record: Record, source: Any = None) -> None:
        """Without a `source`, the pool is read from where `record` says."""
        self.folder, self.settings, backbone = folder, record.settings, backbone_of(folder, record)
        self.device = choose_device(self.settings.precision, record.device)
        self.embedder = embedder_for(backbone, self.settings.image_size, self.device)
        self.framing = backbone.framing(self.settings.image_size)
        if source is None:
            self.images, self.source = reread_pool(folder, record, self.framing)
        else:
            self.images = read_pool(source, self.framing)
            self.source = Path(source).expanduser().absolute() if isinstance(source, str | Path) else None
        if self.images.has_pixels and self.images.shape[0] != self.framing.size:
            # Other images get the size that the pool was packed at.
            self.framing = Framing(self.images.shape[0], squash=self.settings.field_of_view == "frame")
        self.framing = replace(self.framing, ranges=self.images.ranges)
        self.by_hash = HashIndex(self.images)
        self.examples = Examples(folder, self.embedder, self.framing)
        self.embedding = Embedding(folder)
        self._matches = SavedMatches(folder, self.settings.text_model)
        self._pool: EmbeddedPool | None = None
        self._stored = 0
        self._scope: tuple[Limit, Scope] | None = None

    def scope(self, limit: Limit) -> Scope:
        """The pool's events, and its images within the limit. One that no longer fits the pool leaves no image."""
        if not self._scope or self._scope[0] != limit:
            try:
                inside = limit.mask(self.images)
            except OdstError as error:
                say(f"Warning: The search is limited to the images {limit}. {error} Or lift the limit.")
                inside = np.zeros(len(self.images), bool)
            timeline = Timeline(self.images)
            self._scope = limit, Scope(self.by_hash, timeline.events(self.settings.event_gap), timeline.rows, inside)
        return self._scope[1]

    def updated_record(self, record: Record, answers: int, growth: Growth) -> Record:
        """The record with this encoder and this pool. `answers` is how many there are now."""
        remember_pool(self.folder, self.images)
        return replace(
            record,
            backbone=self.embedder.backbone.version,
            device=asdict(self.device),
            pool=Place.of(self.source, self.folder) if self.source else record.pool,
            state=tuple(state_of(self.images)),
            grown_at=answers if growth.added != 0 else record.grown_at,
        )

    def pool_is_embedded(self) -> bool:
        return (self._pool or self._reload_pool()).complete

    def embed(self, wait: bool) -> None:
        """Embed what is missing: all of it now, or enough for a first page, and the rest in another process."""
        pool = self._pool or self._reload_pool()
        if pool.complete:
            return
        if wait or len(pool) - pool.count <= FIRST or not self._can_embed_elsewhere:
            self.embedding.here(self.embedder, self.images, self.by_hash)
        else:
            self.embedding.elsewhere()
        self.embedder.embed(self.images.subset(self.by_hash.distinct[:FIRST]), "pool's first images")
        self._reload_pool()

    @property
    def _can_embed_elsewhere(self) -> bool:
        """Whether another process can load the encoder."""
        return bool(self.embedder.backbone.folder)

    def _reload_pool(self) -> EmbeddedPool:
        self._stored = len(self.embedder.store.snapshot()) if isinstance(self.embedder, Embedder) else 0
        self._pool = EmbeddedPool(self.images, self.by_hash, self.embedder)
        return self._pool

    def pool(self) -> EmbeddedPool:
        """The pool with the embeddings so far. If the process that made the rest has ended, another is started."""
        pool = self._pool or self._reload_pool()
        if pool.complete or not isinstance(self.embedder, Embedder):
            return pool
        under_way = self.embedding.under_way
        new = len(self.embedder.store.snapshot()) - self._stored
        if new and (not under_way or pool.count + new >= RELOAD_FACTOR * pool.count):
            pool = self._reload_pool()
        if not pool.complete and not under_way and self._can_embed_elsewhere:
            self.embedding.elsewhere()
        return pool

    def match(self, texts: Iterable[str]) -> None:
        """Find the best matches of those `texts` that have none yet, or only from a part of the whole pool."""
        pool = self.pool()
        enough = pool.count / RELOAD_FACTOR if pool.complete else 1
        due = [words for words in texts if self._matches.load(words, pool)[1] < enough]
        if due:
            embedder = text_embedder(self.settings.text_model, self.embedder, self.device)
            for words in due:
                self._matches.save(words, pool, best_matches(words, pool, embedder, embedder is self.embedder))

    def seeds(self, classes: Classes, pool: EmbeddedPool) -> Seeds:
        matches = {}
        for name in classes.names:
            lists = [self._matches.load(words, pool)[0] for words in classes.words(name)]
            if lists:
                ranks = np.concatenate([np.arange(len(each)) for each in lists])
                matches[name] = np.concatenate(lists)[np.argsort(ranks, kind="stable")]
        examples = list(classes.examples)
        pictures, vectors = self.examples.pictures(examples), self.examples.vectors(examples)
        regions = self.examples.regions(examples)
        boxed = {name: self.examples.in_boxes(boxes) for name, boxes in classes.boxes.items()}
        return Seeds(classes.names, classes.examples, pictures, vectors, matches, regions, classes.boxes, boxed)
