"""The key of a picture. Unlike its file's hash, it stays the same when a photo manager adds a tag or changes a date."""

import io
import re
from collections.abc import Iterator

import numpy as np
from PIL import Image

from odstkit.data.decode import decode
from odstkit.data.shard import content_hash
from odstkit.data.tiff import VALUES

START_OF_SCAN, COMMENT, APPLICATION_DATA = 0xDA, 0xFE, range(0xE0, 0xF0)
SEGMENT = re.compile(rb"\xff+([^\x00\xff])(..)", re.DOTALL)
CODECS = (b"hvc1", b"av01")


def picture_key(content: bytes | np.ndarray, decoded: Image.Image | None = None) -> int:
    """A 64-bit hash of the pixels. Give the `decoded` image if it is at hand.

    JPEG and HEIF files are seldom decoded at full size, so their keys come from the compressed pixels. That of a
    scientific TIFF file comes from its values, whatever scale they are shown on.
    """
    if isinstance(content, bytes):
        compressed = _of_jpeg(content) if content.startswith(b"\xff\xd8\xff") else _of_heif(content)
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


def _of_jpeg(jpeg: bytes) -> bytes:
    """A JPEG's tables and scans, without the metadata before them and whatever follows the end marker."""
    tables, start = [], 2
    while (segment := SEGMENT.match(jpeg, start)) and segment[1][0] != START_OF_SCAN:
        start = segment.start(2) + int.from_bytes(segment[2])
        if segment[1][0] != COMMENT and segment[1][0] not in APPLICATION_DATA:
            tables.append(jpeg[segment.start(1) : start])
    return b"".join(tables) + jpeg[start:].partition(b"\xff\xd9")[0]


def _of_heif(heif: bytes) -> bytes:
    """A HEIF file's coded images, or nothing for another kind of file. See ISO 14496-12, section 8.11."""
    meta = dict(_boxes(dict(_boxes(heif)).get(b"meta", b"")[4:])) if heif[4:8] == b"ftyp" else {}
    if not (meta.get(b"iinf") and meta.get(b"iloc")):
        return b""
    coded = set()
    for _, entry in _boxes(meta[b"iinf"][8 if meta[b"iinf"][0] else 6 :]):
        end = 8 if entry[:1] == b"\3" else 6
        if entry[end + 2 : end + 6] in CODECS:
            coded.add(int.from_bytes(entry[4:end]))
    extents = sorted(extent for extent in _extents(meta[b"iloc"]) if extent[0] in coded)
    if sum(length for _, _, length in extents) > len(heif):
        return b""
    return b"".join(heif[start : start + length] for _, start, length in extents)


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each box's type and body, up to one that has no plain 32-bit size."""
    start = 0
    while (size := int.from_bytes(content[start : start + 4])) >= 8:
        yield content[start + 4 : start + 8], content[start + 8 : start + size]
        start += size


def _extents(iloc: bytes) -> Iterator[tuple[int, int, int]]:
    """The item, start and length of each piece that lies directly in the file."""
    file, version = io.BytesIO(iloc[4:]), iloc[0]

    def number(size: int) -> int:
        return int.from_bytes(file.read(size))

    offset_size, length_size = divmod(number(1), 16)
    base_size, index_size = divmod(number(1), 16)
    if not length_size:
        return
    id_size = 4 if version == 2 else 2
    for _ in range(min(number(id_size), len(iloc))):
        item, method, other_file, base = number(id_size), number(2 if version else 0), number(2), number(base_size)
        for _ in range(number(2)):
            _, offset, length = number(index_size if version else 0), number(offset_size), number(length_size)
            if not (method or other_file):
                yield item, base + offset, length
