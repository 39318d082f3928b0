"""The thumbnails of images whose pixels are not kept. They are keyed by content, so each is made once."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from odstkit.data.decode import LONG_NOTE, THUMBNAIL, decode, encode, is_long
from odstkit.data.identity import picture_key
from odstkit.data.shard import FORMAT
from odstkit.data.tiff import Ranges
from odstkit.storage.files import cache_root
from odstkit.storage.keyed import KeyedStore


class Thumbnail(NamedTuple):
    picture: bytes
    notes: list[str]
    """The choices that were made in decoding the image."""
    key: int
    """The original's picture key, so that a file which has only moved needs no decoding. Format 3 has 0."""

    @classmethod
    def of(cls, image: Image.Image, notes: list[str], key: int) -> "Thumbnail":
        picture = encode(image, "JPEG" if max(image.size) > 64 else "PNG", THUMBNAIL)
        return cls(picture, [*notes, LONG_NOTE] if is_long(image) else notes, key)

    @classmethod
    def read(cls, content: bytes | np.ndarray, ranges: Ranges) -> "Thumbnail":
        notes: list[str] = []
        image = decode(content, THUMBNAIL, notes, ranges)
        return cls.of(image, notes, picture_key(content, image))

    @classmethod
    def parse(cls, value: memoryview) -> "Thumbnail":
        header, _, picture = bytes(value).partition(b"\n")
        notes, _, key = header.partition(b"\t")
        return cls(picture, json.loads(notes), int(key or 0))


def thumbnail_store(format: int = FORMAT) -> KeyedStore:
    """Each format of shard has its own."""
    return KeyedStore(cache_root() / f"thumbnails-{format}")


def save_thumbnails(keys: Sequence[int], thumbnails: Sequence[Thumbnail], format: int = FORMAT) -> None:
    values = [f"{json.dumps(each.notes)}\t{each.key}\n".encode() + each.picture for each in thumbnails]
    thumbnail_store(format).add(np.array(keys, np.uint64), values)
