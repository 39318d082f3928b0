"""A set of images: an index into packed shards. Splits and mixtures never copy a pixel."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from odstkit.data.capture import CAPTURE, capture_of
from odstkit.data.containers import Skipped
from odstkit.data.decode import Framing
from odstkit.data.fetch import Part, decoded
from odstkit.data.names import class_names, name_key
from odstkit.data.shard import Shard, as_text
from odstkit.data.shard_captures import captures_of
from odstkit.data.thumbnails import Thumbnail, save_thumbnails, thumbnail_store
from odstkit.data.tiff import Ranges, widest
from odstkit.progress import progress

UNLABELLED = -1
BLOCK = 50_000


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort class names without regard to case, and numbers by value: 0, 1, 2, 10, ant, Bee."""

    def key(name: str) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]{1,18})", name.casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], name

    return tuple(sorted({as_text(name) for name in names}, key=key))


def number_labels(labels: list[str | None], order: Sequence[str] | None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each label as an index into the class names, and those names. The classes in the source's `order` come first."""
    names = class_names({*(order or ()), *filter(None, labels)})
    classes = tuple(dict.fromkeys([*(names[name] for name in order or ()), *class_order(names.values())]))
    places = {name: place for place, name in enumerate(classes)}
    return np.array([places[names[label]] if label else UNLABELLED for label in labels], np.int32), classes


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """`images[i]` is a uint8 array (H, W, 3). `labels[i]` indexes `classes`, and is -1 for an unlabelled image."""

    shards: tuple[Shard, ...]
    index: np.ndarray
    """For each image, its row in the shards laid end to end."""
    labels: np.ndarray
    classes: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    """The source's files that could not be read, each with the reason."""
    notes: tuple[str, ...] = ()
    """The choices that were made in reading the source, in words."""
    splits: tuple[tuple[str, str], ...] = ()
    """If the source has train, validation and test folders: each one's role, and how its ids begin."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.take(np.array([row]))[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<Images: {len(self):,} in {len(self.classes)} classes, {len(self.skipped):,} skipped>"

    @property
    def why_empty(self) -> str:
        """A sentence about the first skipped file, if any, to follow a message that no image was found."""
        return "".join(f" {path} was skipped: {reason}." for path, reason in self.skipped[:1])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.shards[0].shape

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.shards)])

    def by_shard(self, rows: np.ndarray) -> Iterator[Part]:
        """Each shard that holds some of `rows`, their places in `rows`, and their rows in the shard."""
        wanted = self.index[np.asarray(rows, np.int64)]
        owner = np.searchsorted(self._starts, wanted, side="right") - 1
        for number in np.unique(owner):
            places = np.flatnonzero(owner == number)
            yield self.shards[number], places, wanted[places] - self._starts[number]

    def _gather(self, rows: np.ndarray, read: Callable[[Shard, np.ndarray], Any], dtype: DTypeLike) -> np.ndarray:
        """One value for each of `rows`, which `read` gets from the shards."""
        found: np.ndarray = np.empty(len(rows), dtype)
        for shard, places, local in self.by_shard(rows):
            found[places] = read(shard, local)
        return found

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The pixels of these rows, as uint8 (len(rows), H, W, 3)."""
        pixels = np.empty((len(rows), *self.shape), np.uint8)
        for places, part in self.stream(rows, max(1, len(rows))):
            pixels[places] = part
        return pixels

    def stream(self, rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Places in `rows` and their pixels, at most `size` at a time, in the order that is quickest to read."""
        unpacked: dict[Framing, list[Part]] = {}
        for shard, places, local in self.by_shard(rows):
            if shard.has_pixels:
                for at in range(0, len(local), size):
                    yield places[at : at + size], shard.take(local[at : at + size])
            else:
                unpacked.setdefault(shard.decoding, []).append((shard, places, local))
        for framing, parts in unpacked.items():
            images = decoded(parts, framing.read)
            while batch := list(islice(images, size)):
                yield np.array([place for place, _ in batch]), np.stack([pixels for _, pixels in batch])

    @property
    def has_pixels(self) -> bool:
        return all(shard.has_pixels for shard in self.shards)

    @property
    def ranges(self) -> Ranges:
        """The scale that its TIFF files of more than 8 bits were read on. Images to compare need the same scale."""
        return widest(shard.meta.get("ranges", {}) for shard in self.shards)

    def reframed(self, framing: Framing) -> Images:
        """The images with this framing for those that are decoded on demand. Packed ones keep their own."""
        shards = tuple(each if each.has_pixels else replace(each, framing=framing) for each in self.shards)
        return replace(self, shards=shards)

    def thumbnails(self, rows: np.ndarray) -> list[bytes | None]:
        """Small pictures in each photo's true shape. None where the packed pixels are the whole image."""
        return self._gather(rows, _thumbnails, object).tolist()

    def captures_at(self, rows: np.ndarray) -> np.ndarray:
        """A record for each row, with the fields of `Capture`."""
        return self._gather(rows, captures_of, CAPTURE)

    def sizes_at(self, rows: np.ndarray) -> np.ndarray:
        """The width and height of each upright original, as int64 (len(rows), 2).

        Where no size was recorded and there is no original, it is that of the thumbnail or of the packed pixels.
        """
        captures = self.captures_at(rows)
        sizes = np.stack([captures["width"], captures["height"]], axis=1).astype(np.int64)
        unknown = np.flatnonzero(captures["width"] == 0)
        for place, thumbnail in zip(unknown, self.thumbnails(np.asarray(rows)[unknown]), strict=True):
            sizes[place] = capture_of(thumbnail)[:2] if thumbnail else self.shape[1::-1]
        return sizes

    def ids_at(self, rows: np.ndarray) -> list[str]:
        return self._gather(rows, lambda shard, local: shard.ids(local), object).tolist()

    @cached_property
    def ids(self) -> list[str]:
        """Every id. For a few images of a huge set, use `ids_at`."""
        return self.ids_at(np.arange(len(self)))

    def folders_at(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """For each row a place in a list of folders, and that list. Each ends with a slash, or is "" for the top."""
        places: dict[str, int] = {}

        def numbers(shard: Shard, local: np.ndarray) -> np.ndarray:
            own, folders = shard.folders(local)
            return np.array([places.setdefault(folder, len(places)) for folder in folders])[own]

        return self._gather(rows, numbers, np.int64), list(places)

    def hashes_at(self, rows: np.ndarray) -> np.ndarray:
        """uint64 content hashes, which depend on neither the name nor the size that an image is packed at."""
        return self._gather(rows, lambda shard, local: shard.hashes(local), np.uint64)

    def hashes(self) -> np.ndarray:
        return self.hashes_at(np.arange(len(self)))

    def pictures_at(self, rows: np.ndarray) -> np.ndarray:
        """uint64 picture keys, which a new tag or date leaves alone. Shards before format 4 give content hashes."""
        return self._gather(rows, lambda shard, local: shard.pictures(local), np.uint64)

    def pixel_keys(self, rows: np.ndarray) -> np.ndarray:
        """uint64 keys for what is computed from the images' pixels. They depend on content and framing alone."""
        return self._gather(rows, Shard.pixel_keys, np.uint64)

    def blocks(self, size: int = BLOCK) -> Iterator[np.ndarray]:
        return (np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The rows whose content hash or picture key is among `keys`, in order."""
        found = [np.empty(0, np.int64)]
        if not len(keys):
            return found[0]
        with progress("Checking the images' content", len(self), "images") as bar:
            for rows in self.blocks():
                found.append(rows[np.isin([self.hashes_at(rows), self.pictures_at(rows)], keys).any(axis=0)])
                bar.update(len(rows))
        return np.concatenate(found)

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.labels[self.labels >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def subset(self, rows: np.ndarray) -> Images:
        """The images at these row numbers, or under this mask."""
        return replace(self, index=self.index[rows], labels=self.labels[rows])

    def once(self) -> Images:
        """Each photo once. A photo of several classes has consecutive rows, of which the first is kept."""
        if len(self.classes) < 2:
            return self
        again = np.flatnonzero((self.index[1:] == self.index[:-1]) & (self.labels[1:] != self.labels[:-1])) + 1
        return self.subset(np.delete(np.arange(len(self)), again)) if len(again) else self

    def unlabelled(self) -> Images:
        return replace(self, labels=np.broadcast_to(np.int32(UNLABELLED), len(self)), classes=())

    def relabelled(self, classes: Sequence[str]) -> Images:
        """Map the labels by name onto `classes`. An image of another class becomes unlabelled."""
        exact = {name: place for place, name in enumerate(classes)}
        alike = {name_key(name): place for name, place in exact.items()}
        places = (exact.get(name, alike.get(name_key(name), UNLABELLED)) for name in self.classes)
        table = np.array([*places, UNLABELLED], np.int32)
        return replace(self, labels=table[self.labels], classes=tuple(classes))

    def prefixed(self, prefix: str) -> Images:
        shards = tuple(replace(shard, prefix=prefix + shard.prefix) for shard in self.shards)
        skipped = tuple(Skipped(prefix + path, reason) for path, reason in self.skipped)
        splits = tuple((role, prefix + start) for role, start in self.splits)
        return replace(self, shards=shards, skipped=skipped, splits=splits)


def _thumbnails(shard: Shard, rows: np.ndarray) -> Sequence[bytes | None]:
    """The thumbnails of a shard's rows. Any that the cache has lost are made again."""
    if shard.has_pixels:
        return shard.thumbnails(rows)
    keys = shard.thumbnail_keys(rows)
    values = thumbnail_store(shard.format).snapshot().read(keys)
    found = {place: Thumbnail.parse(value) for place, value in enumerate(values) if value is not None}
    lost = np.flatnonzero([value is None for value in values])
    if len(lost):
        again = dict(decoded([(shard, lost, rows[lost])], partial(Thumbnail.read, ranges=shard.decoding.ranges)))
        save_thumbnails(keys[list(again)].tolist(), list(again.values()), shard.format)
        found |= again
    return [found[place].picture for place in range(len(rows))]


def new_and_gone(before: Images, now: Images) -> tuple[np.ndarray, np.ndarray]:
    """A mask over `now` of the pictures that are new, and one over `before` of those that are gone."""

    def absent(images: Images, others: Images) -> np.ndarray:
        mine, theirs = (each.pictures_at(np.arange(len(each))) for each in (images, others))
        same_file = np.isin(images.hashes(), others.hashes())
        return ~np.isin(mine, np.concatenate([theirs, mine[same_file]]))

    return absent(now, before), absent(before, now)


def join(parts: Sequence[Images]) -> Images:
    """Concatenate image sets. Classes are matched by name, and keep their order if every part agrees on it."""
    orders = {part.classes for part in parts if part.classes}
    names = class_names(name for order in orders for name in order)
    classes = orders.pop() if len(orders) == 1 else class_order(names.values())
    starts = np.cumsum([0, *(sum(map(len, part.shards)) for part in parts)])
    return Images(
        shards=tuple(shard for part in parts for shard in part.shards),
        index=np.concatenate([part.index + start for part, start in zip(parts, starts, strict=False)]),
        labels=np.concatenate([part.relabelled(classes).labels for part in parts]),
        classes=classes,
        skipped=tuple(dict.fromkeys(entry for part in parts for entry in part.skipped)),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        splits=tuple(split for part in parts for split in part.splits),
    )
