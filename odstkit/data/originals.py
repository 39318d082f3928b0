"""Get images in other forms: as their source has them, as tiles for a screen, and as packed pixels."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from odstkit.data.containers import Container, Content
from odstkit.data.decode import decode, encode
from odstkit.data.fetch import fetch
from odstkit.data.identity import picture_key
from odstkit.data.images import Images
from odstkit.data.readers.folders import is_image
from odstkit.data.shard import content_hash, map_in_place
from odstkit.progress import progress
from odstkit.storage.cache import cached_folder
from odstkit.storage.files import cache_root, check_space, digest

SIGNATURES = {b"\xff\xd8": ".jpg", b"\x89PNG": ".png", b"RIFF": ".webp", b"GIF8": ".gif", b"BM": ".bmp"}


def originals(images: Images, rows: np.ndarray) -> Iterator[tuple[int, str, Content]]:
    """Each image's place in `rows`, its source and its content, in the order that reads each source once.

    Images from a program's memory come as they were packed. A file that is gone or replaced gives an error.
    """
    from_files = []
    for shard, places, local in images.by_shard(rows):
        if Container.at(shard.meta.get("origin")):
            from_files.append((shard, places, local))
        else:
            yield from zip(places.tolist(), shard.ids(local), map(np.array, shard.pixels[local]), strict=True)
    for asked, source, content in fetch(from_files):
        yield from ((place, source, content) for place in asked)


def picture_keys_by_hash(images: Images | None, hashes: list[int]) -> dict[int, int]:
    """The picture keys that differ from these file hashes. Where a shard lacks keys, its originals are read."""
    if images is None or not hashes:
        return {}
    rows = images.find(np.array(hashes, np.uint64))
    keys = images.pictures_at(rows)
    older = (part for part in images.by_shard(rows) if not part[0].knows_pictures)
    for places, _, content in fetch(part for part in older if Container.at(part[0].meta.get("origin"))):
        if not isinstance(content, Exception):
            with suppress(Exception):  # Codecs raise many kinds of error.
                keys[places] = picture_key(content)
    return {file: key for file, key in zip(images.hashes_at(rows).tolist(), keys.tolist(), strict=True) if key != file}


def as_file(name: str, content: bytes | np.ndarray) -> tuple[bytes, str]:
    """An original as a file's bytes, and the ending that suits them: that of `name`, if it is an image's."""
    data = content if isinstance(content, bytes) else encode(Image.fromarray(content))
    if is_image(PurePosixPath(name).name):
        return data, PurePosixPath(name).suffix
    return data, next((ending for start, ending in SIGNATURES.items() if data.startswith(start)), ".img")


def tiles(images: Images, rows: np.ndarray) -> list[bytes]:
    """Small encoded pictures in each image's true shape, without touching the originals."""
    thumbnails = images.thumbnails(rows)
    pairs = zip(thumbnails, rows, strict=True)
    pixels = iter(images.take(np.array([row for thumbnail, row in pairs if thumbnail is None])))
    return [thumbnail or encode(Image.fromarray(next(pixels))) for thumbnail in thumbnails]


def with_pixels(images: Images) -> Images:
    """The same images with their pixels packed, for a network that trains on a task which was loaded without them."""
    if images.has_pixels:
        return images
    rows, size = np.arange(len(images)), int(np.prod(images.shape))

    def fill(folder: Path) -> None:
        check_space(folder, len(images) * size, f"Packing {len(images):,} images")
        with (folder / "pixels.bin").open("wb") as file, progress("Packing", len(images), "images") as bar:
            for places, pixels in images.stream(rows, 64):
                for place, image in zip(places.tolist(), pixels, strict=True):
                    file.seek(place * size)
                    file.write(image.tobytes())
                bar.update(len(places))

    folder = cached_folder(cache_root() / "pixels-1" / digest(content_hash(images.pixel_keys(rows))), fill)
    return replace(images, shards=(map_in_place(folder / "pixels.bin", (len(images), *images.shape)),), index=rows)


def picture(images: Images, row: int, longest: int = 1600) -> tuple[bytes, str]:
    """The original at a size for a screen, and a caption. The tile stands in if the original is gone."""
    [(_, source, content)] = originals(images, np.array([row]))
    if isinstance(content, Exception):
        return tiles(images, np.array([row]))[0], f"{source} cannot be opened ({content}), so this is its thumbnail"
    image = decode(content, longest // 2, None, images.ranges)
    return encode(image, "JPEG" if max(image.size) > 256 else "PNG", longest), source
