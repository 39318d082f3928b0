"""Decode a file's bytes to upright RGB pixels that look as they do in a viewer."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np
from PIL import Image, ImageOps, ImageStat

from odstkit.data import tiff
from odstkit.data.colour import to_rgb, to_srgb

THUMBNAIL = 128
LONG = 2.5
"""The aspect ratio from which an image is squeezed into the square whole, since a crop would lose most of it."""
LONG_NOTE = "A long image was squeezed into the square whole, since a crop would lose most of it"
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
MAX_FRAMES, MAX_FRAME_PIXELS = 60, 30_000_000
"""The limits on how much of an animation is searched for a frame to show."""
# EPS is left out, because Pillow would hand it to Ghostscript to run.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "QOI", "PCX", "ICO", "TGA")


Resample = Literal["nearest", "bilinear", "bicubic"]


@dataclass(frozen=True)
class Framing:
    """How an image becomes a square: resize its short side to `size / crop`, then keep the centre. See `LONG`.

    With `squash` and a `crop` of 1, the square holds the whole frame.
    """

    size: int = 32
    crop: float = 1.0
    resample: Resample = "bicubic"
    squash: bool = False
    """Resize both sides to that length, whatever the image's shape."""
    round_margin: bool = False
    """Whether half of an odd margin around the crop is rounded, as in torchvision, or floored, as in transformers."""
    keep_pixels: bool = field(default=True, compare=False)
    """Whether to pack the pixels. If only a frozen backbone needs them, they are decoded on demand instead."""
    ranges: tiff.Ranges = field(default_factory=dict, hash=False)
    """The scale of TIFF files with more than 8 bits. Where it is not given, each source's own values decide."""

    @property
    def short_side(self) -> int:
        return round(self.size / self.crop)

    @property
    def geometry(self) -> list[object]:
        """The settings that decide which pixels are kept, for cache keys."""
        return [self.size, float(self.crop), self.resample, self.squash, *(["rounded"] if self.round_margin else [])]

    def read(self, content: bytes | np.ndarray) -> np.ndarray:
        return self.apply(self.decode(content))

    def decode(self, content: bytes | np.ndarray, notes: list[str] | None = None) -> Image.Image:
        return decode(content, max(self.short_side, THUMBNAIL), notes, self.ranges)

    def apply(self, image: Image.Image) -> np.ndarray:
        resample = Image.Resampling[self.resample.upper()]
        if is_long(image) and not self.squash:
            return np.asarray(image.resize((self.size, self.size), resample))
        # Resizing only the box that the crop keeps gives the same pixels with less work.
        width, height = (self.short_side * side // (side if self.squash else min(image.size)) for side in image.size)
        left, top = ((round if self.round_margin else int)((side - self.size) / 2) for side in (width, height))
        box = (
            left * image.width / width,
            top * image.height / height,
            (left + self.size) * image.width / width,
            (top + self.size) * image.height / height,
        )
        return np.asarray(image.resize((self.size, self.size), resample, box))


def is_long(image: Image.Image) -> bool:
    return max(image.size) >= LONG * min(image.size)


@cache
def extensions() -> frozenset[str]:
    """The file endings that count as images, in lower case."""
    return frozenset({".heic", ".heif", ".hif", ".mpo"}).union(
        ending for ending, name in Image.registered_extensions().items() if name in FORMATS
    )


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def decode(
    content: bytes | np.ndarray,
    at_least: int | None = None,
    notes: list[str] | None = None,
    ranges: tiff.Ranges | None = None,
) -> Image.Image:
    """Decode in full, so a truncated file fails now. A JPEG may come back smaller, but no side under `at_least`.

    `notes` is given a line for each choice that had to be made about the values. The lines are part of the key under
    which the image's embedding is cached, so a new treatment of some images needs a new line.
    """
    notes = [] if notes is None else notes
    if isinstance(content, np.ndarray):
        return to_rgb(Image.fromarray(content))
    image = tiff.read_scientific(content, notes, ranges or {}) if content.startswith(tiff.SIGNATURES) else None
    if image:
        viewed = as_viewed(image, notes)
        viewed.info[tiff.VALUES] = image.info[tiff.VALUES]
        return viewed
    if content[4:8] == b"ftyp":
        _register_heif()
    image = _open(content, at_least)
    try:
        image.load()
    except OSError:
        image = _without_end_marker(content, at_least) if image.format in ("JPEG", "MPO") else None
        if image is None:
            raise
    if image.format in ANIMATED and getattr(image, "is_animated", False):
        image = _representative_frame(image, notes)
    return as_viewed(image, notes)


def as_viewed(image: Image.Image, notes: list[str]) -> Image.Image:
    """Turn the image upright and convert it to sRGB, as a viewer does."""
    ImageOps.exif_transpose(image, in_place=True)
    return to_srgb(image, notes)


def _representative_frame(animation: Image.Image, notes: list[str]) -> Image.Image:
    """The first frame, unless that is nearly blank. Then it is the frame with the most contrast."""

    def contrast(frame: Image.Image) -> float:
        return sum(ImageStat.Stat(to_rgb(frame.resize((64, 64), Image.Resampling.NEAREST))).stddev)

    first = best = animation.copy()
    at_first = most = contrast(first)
    with suppress(EOFError, OSError, SyntaxError, ValueError):  # The animation ends, or is cut off.
        for index in range(1, min(MAX_FRAMES, MAX_FRAME_PIXELS // (first.width * first.height))):
            animation.seek(index)
            found = contrast(animation)
            if found > most:
                best, most = animation.copy(), found
    if 2 * at_first >= most:
        return first
    notes.append("An animation that begins nearly blank is shown by a later frame")
    return best


def _open(content: bytes, at_least: int | None) -> Image.Image:
    extensions()  # Loads Pillow's plugins.
    image = Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])
    if at_least:
        image.draft(None, (at_least, at_least))  # This saves work only before the pixels are loaded.
    return image


def _without_end_marker(content: bytes, at_least: int | None) -> Image.Image | None:
    """Decode a JPEG whose end marker a phone has overwritten with its own data. None if pixels are missing too.

    The scan is closed with two different paddings, which give the same picture only if the decoder needs neither.
    """
    file = io.BytesIO(content)
    if Image.open(file, formats=["JPEG"]).info.get("progressive"):
        return None
    marker = re.compile(rb"\xff[^\x00\xd0-\xd7]").search(content, file.tell())
    scan = content[: marker.start()] if marker else content
    first, second = (_open(scan + padding * 256 + b"\xff\xd9", at_least) for padding in (b"\x00", b"\x55"))
    return first if first.tobytes() == second.tobytes() else None


def encode(image: Image.Image, kind: str = "PNG", longest: int | None = None) -> bytes:
    """Encode an image to show or to save, without the source's metadata."""
    if longest and max(image.size) > longest:
        width, height = (max(1, round(side * longest / max(image.size))) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=1.5)
    file = io.BytesIO()
    image.save(file, kind, quality=85, compress_level=1, icc_profile=None)
    return file.getvalue()
