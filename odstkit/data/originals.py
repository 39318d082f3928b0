"""Back from a packed image to the file that it came from."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

from odstkit.data.decode import decode, encode
from odstkit.data.images import Images
from odstkit.data.pack import Content
from odstkit.data.readers.archives import Archive
from odstkit.data.readers.arrays import Array
from odstkit.data.readers.folders import Folder
from odstkit.data.readers.parquet import Parquet
from odstkit.data.readers.public_photos import Lmdb
from odstkit.data.shard import content_hash
from odstkit.files import cache_root

READERS = {reader.__name__: reader for reader in (Archive, Array, Folder, Lmdb, Parquet)}


class SourceGone(FileNotFoundError):
    """A whole folder, archive or table is missing, and not just one file in it."""


def originals(images: Images, rows: np.ndarray) -> Iterator[tuple[int, str, Content]]:
    """Each image's place in `rows`, its source and its content, in the order that reads each source once.

    Images from a program's memory come as they were packed. A file that has changed or gone gives an error.
    """
    wanted = []
    for shard, places, local in images.by_shard(rows):
        origin = shard.meta.get("origin", {"reader": "", "path": shard.meta["pixels"]})
        packed_only = origin["reader"] not in READERS or Path(origin["path"]).is_relative_to(cache_root())
        for place, row, name, known in zip(places, local, shard.names(local), shard.hashes(local), strict=True):
            if packed_only:
                yield int(place), images.ids_at(rows[[place]])[0], np.array(shard.pixels[row])
            else:
                wanted.append((origin["reader"], origin["path"], shard.path, row, int(place), name, known))
    for (reader, path), group in groupby(sorted(wanted), key=lambda item: item[:2]):
        items = [item[4:] for item in group]
        names = [name for _, name, _ in items]
        gone = [SourceGone(f"{path} is no longer there")] * len(names)
        contents = READERS[reader](Path(path)).read(names) if Path(path).exists() else gone
        for (place, name, known), content in zip(items, contents, strict=False):
            changed = not isinstance(content, Exception) and content_hash(content) != known
            yield place, str(Path(path) / name), ValueError("it has changed since it was read") if changed else content


def tiles(images: Images, rows: np.ndarray) -> list[bytes]:
    """Small encoded pictures in each image's true shape, without touching the originals."""
    thumbnails = images.gather(rows, lambda shard, local: shard.thumbnails(local))
    pairs = zip(thumbnails, rows, strict=True)
    pixels = iter(images.take(np.array([row for thumbnail, row in pairs if thumbnail is None])))
    return [thumbnail or encode(Image.fromarray(next(pixels))) for thumbnail in thumbnails]


def picture(images: Images, row: int, longest: int = 1600) -> tuple[bytes, str]:
    """The original at a size for a screen, and a line about it. The tile stands in if the original is gone."""
    [(_, source, content)] = originals(images, np.array([row]))
    if isinstance(content, Exception):
        return tiles(images, np.array([row]))[0], f"{source} cannot be opened ({content}), so this is its thumbnail"
    image = decode(content, longest // 2)
    return encode(image, "JPEG" if max(image.size) > 256 else "PNG", longest), source
