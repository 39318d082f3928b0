"""The key of a picture. Unlike its file's hash, it stays the same when a photo manager adds a tag or changes a date."""

import numpy as np
from PIL import Image

from odstkit.data.compressed import compressed_pixels
from odstkit.data.decode import decode
from odstkit.data.shard import content_hash
from odstkit.data.tiff import VALUES


def picture_key(content: bytes | np.ndarray, decoded: Image.Image | None = None) -> int:
    """A 64-bit hash of the pixels. Give the `decoded` image if it is at hand.

    JPEG and HEIF files are seldom decoded at full size, so their keys come from the compressed pixels. That of a
    scientific TIFF file comes from its values, whatever scale they are shown on.
    """
    compressed = compressed_pixels(content) if isinstance(content, bytes) else b""
    if compressed:
        return content_hash(compressed)
    image = decode(content) if decoded is None else decoded
    return content_hash(np.asarray(image.info.get(VALUES, image)))


def shows(content: bytes | np.ndarray, picture: int) -> bool:
    """Whether the content is the picture with this key. Content that cannot be decoded is not."""
    try:
        return picture_key(content) == picture
    except Exception:  # Codecs raise many kinds of error.
        return False
