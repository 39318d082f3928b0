"""The thumbnails of images whose pixels are not kept. They are keyed by content, so each is made once."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from odstkit.data.decode import LONG_NOTE, THUMBNAIL, decode, encode, is_long
from odstkit.data.shard import FORMAT
from odstkit.data.tiff import Ranges
from odstkit.files import cache_root
from odstkit.keyed import KeyedStore


class Thumbnail(NamedTuple):
    picture: bytes
    notes: list[str]
    """The choices that were made in decoding the image."""

    @classmethod
    def of(cls, image: Image.Image, notes: list[str]) -> "Thumbnail":
        picture = encode(image, "JPEG" if max(image.size) > 64 else "PNG", THUMBNAIL)
        return cls(picture, [*notes, LONG_NOTE] if is_long(image) else notes)

    @classmethod
    def read(cls, content: bytes | np.ndarray, ranges: Ranges) -> "Thumbnail":
        notes: list[str] = []
        return cls.of(decode(content, THUMBNAIL, notes, ranges), notes)

    @classmethod
    def parse(cls, value: memoryview) -> "Thumbnail":
        notes, _, picture = bytes(value).partition(b"\n")
        return cls(picture, json.loads(notes))


def thumbnail_store(format: int = FORMAT) -> KeyedStore:
    """Each format of shard has its own."""
    return KeyedStore(cache_root() / f"thumbnails-{format}")


def save_thumbnails(keys: Sequence[int], thumbnails: Sequence[Thumbnail], format: int = FORMAT) -> None:
    values = [json.dumps(each.notes).encode() + b"\n" + each.picture for each in thumbnails]
    thumbnail_store(format).add(np.array(keys, np.uint64), values)
