"""Match images with embeddings that were computed elsewhere, by their ids."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from odstkit.data import Images
from odstkit.data.shard import Shard, as_text
from odstkit.embeddings.features import ABSENT, Features
from odstkit.errors import Damaged, OdstError, some
from odstkit.models.backbone import Backbone
from odstkit.models.encoders import find_backbone
from odstkit.models.encoders.precomputed import Precomputed
from odstkit.storage.files import cache_root, digest, map_array, read_json, stamp, write_array, write_json

COPIED_IDS = ".ids.json"
"""This file lies beside odstkit's own copies of images. It maps each copy's stem to the id of its original."""


class GivenEmbeddings:
    """An Embedder that looks images up in a file. An id there may have more of the image's path in front."""

    def __init__(self, backbone: Precomputed) -> None:
        self.backbone, self.key = backbone, backbone.version
        self._rows, self._vectors = backbone.table()
        self._stamp = stamp(Path(backbone.folder))
        self._owners = np.zeros((len(self._vectors), 2), np.uint64)

    def keys(self, images: Images) -> np.ndarray:
        return images.hashes()

    def embed(self, images: Images, what: str = "images") -> Features:
        slots = np.full(len(images), ABSENT)
        contents = np.column_stack([self.keys(images), images.pictures_at(np.arange(len(images)))])
        for shard, places, local in images.by_shard(np.arange(len(images))):
            for ids in _possible_ids(shard, local):
                found = np.array([self._rows.get(id, ABSENT) for id in ids])
                slots[places] = np.where(slots[places] == ABSENT, found, slots[places])
        absent = np.flatnonzero(slots == ABSENT)
        if len(absent):
            raise OdstError(
                f"{self.backbone.name} has no embedding for {len(absent):,} of the {what}, such as "
                f"{images.ids_at(absent[:1])[0]!r}. Its ids look like {next(iter(self._rows))!r}. Add those images."
            )
        self._check_unchanged(images, slots, contents)
        shared = np.flatnonzero(_is_other_picture(self._owners[slots], contents))
        if len(shared):
            raise OdstError(
                f"Two sources each have an image with the id {some(images.ids_at(shared[:3]))}. In "
                f"{self.backbone.name}, put each source's name and a slash before its ids."
            )
        self._owners[slots] = contents
        return Features(self._vectors, slots)

    def cached(self, images: Images) -> Features:
        return self.embed(images)

    def _check_unchanged(self, images: Images, slots: np.ndarray, contents: np.ndarray) -> None:
        """Raise if an id names another picture than when its embedding was first used. The cache records those."""
        sources: dict[Path, list[np.ndarray]] = {}
        for shard, places, _ in images.by_shard(np.arange(len(images))):
            sources.setdefault(_source(shard), []).append(places)
        for source, parts in sources.items():
            path = cache_root() / "owners-1" / f"{digest(self.key, self._stamp, source)}.npy"
            rows = np.hstack(parts)
            owners = np.zeros_like(self._owners)
            with suppress(Damaged, ValueError):
                owners[:] = map_array(path)
            before = owners[slots[rows]]
            changed = rows[_is_other_picture(before, contents[rows])]
            if len(changed):
                raise OdstError(
                    f"{some(images.ids_at(changed), 3)} in {source} changed after {self.backbone.name} was made, so "
                    "the embedding is of another picture. Compute the embeddings again, or put the old file back."
                )
            if not np.array_equal(before, contents[rows]):
                owners[slots[rows]] = contents[rows]
                write_array(path, owners)

    def name_copies(self, folder: Path, vectors: Mapping[str, np.ndarray]) -> None:
        """Let the copies in `folder` be found under their originals' ids. `vectors` has each copy's embedding."""
        likely = np.isin(self._vectors[:, 0], [vector[0] for vector in vectors.values()])
        ids = {self._vectors[row].tobytes(): id for id, row in self._rows.items() if likely[row]}
        found = {name: ids[vector.tobytes()] for name, vector in vectors.items() if vector.tobytes() in ids}
        write_json(folder / COPIED_IDS, _copied_ids(folder) | found)


def _is_other_picture(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """True where both the content hash and the picture key differ. A row of zeros in `before` is not yet known."""
    return before.any(axis=1) & (before != now).all(axis=1)


def _copied_ids(folder: Path) -> dict[str, str]:
    return read_json(folder / COPIED_IDS) if (folder / COPIED_IDS).is_file() else {}


def _source(shard: Shard) -> Path:
    return Path(shard.meta["origin"]["path"] if "origin" in shard.meta else shard.meta["pixels"])


def _possible_ids(shard: Shard, rows: np.ndarray) -> Iterator[list[str]]:
    """Yield the ids that the images may have in the file: with their source's whole path in front, then with less."""
    if "origin" in shard.meta or "stamp" in shard.meta:
        path, names = _source(shard), list(map(as_text, shard.names(rows)))
        copied = _copied_ids(path)
        if copied:
            yield [copied.get(name.partition(".")[0], name) for name in names]
        for start in range(len(path.parts)):
            prefix = as_text(Path(*path.parts[start:]).as_posix())
            yield [f"{prefix}/{name}" for name in names]
    yield shard.ids(rows)


def other_embeddings(trained_on: Backbone | None, file: str | Path) -> Precomputed:
    """The file with new images' embeddings, for a model that was trained on such a file."""
    if not isinstance(trained_on, Precomputed):
        raise OdstError("This model has an encoder of its own, and takes no file of embeddings. Leave that out.")
    found = find_backbone(str(file))
    if not isinstance(found, Precomputed) or found.width != trained_on.width:
        raise OdstError(
            f"{file} must hold embeddings of {trained_on.width} numbers, made as those that it learnt from were."
        )
    return found
