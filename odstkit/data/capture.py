"""What a file's header says of an image: its upright size, and when and by which camera it was taken."""

import io
import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image
from PIL.ExifTags import Base as Tag

from odstkit.data.decode import FORMATS, decode, extensions
from odstkit.data.shard import content_hash

NO_TIME, ABSURD_TIME = 0, -1
YEARS = range(1990, 2060)
"""The years of a clock that was set. They are fixed, so that the same files always make the same events."""
RESET_SECONDS = 10
"""A time this soon after midnight on 1 January is that of a clock which has just been reset."""
DATE = re.compile(r"(\d{4})\D(\d\d?)\D(\d\d?)\D+(\d\d?)\D(\d\d?)\D(\d\d?)(?:\.(\d+))?", re.ASCII)
STILL = -1


class Capture(NamedTuple):
    width: int
    height: int
    time: int = NO_TIME
    """Milliseconds from 1970 on the camera's own clock, or NO_TIME, or ABSURD_TIME."""
    camera: int = 0
    """A key for the camera's make, model and serial number. For a video's frame, it is a key for the video."""
    offset: int = STILL
    """For a video's frame, its milliseconds from the start."""


CAPTURE = np.dtype(list(zip(Capture._fields, ("<i4", "<i4", "<i8", "<u8", "<i8"), strict=True)))


def capture_of(content: bytes | np.ndarray) -> Capture:
    """Read an image's header. The pixels are decoded only if Pillow cannot tell the size without them."""
    if isinstance(content, np.ndarray):
        return Capture(content.shape[1], content.shape[0])
    try:
        image = _opened(content)
        # Pillow decodes a whole PNG file to look for EXIF after the pixels, so first see whether there is any.
        exif = image.getexif() if image.format != "PNG" or b"eXIf" in content else Image.Image.getexif(image)
    except Exception:  # Codecs raise many kinds of error, as for a scientific TIFF file.
        return Capture(*decode(content).size)
    sideways = exif.get(Tag.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"  # Pillow turns a TIFF's size.
    width, height = image.size[::-1] if sideways else image.size
    with suppress(Exception):  # Damaged EXIF must not cost the image.
        return Capture(width, height, *_time_and_camera({**exif, **exif.get_ifd(ExifTags.IFD.Exif)}))
    return Capture(width, height)


def _opened(content: bytes) -> Image.Image:
    extensions()  # Loads Pillow's plugins.
    if content[4:8] == b"ftyp" and "HEIF" not in Image.OPEN:
        decode(content)  # Loads the HEIF plugin.
    return Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])


def _time_and_camera(tags: dict[int, object]) -> tuple[int, int]:
    def text(tag: int) -> str:
        value = tags.get(tag, "")
        return (value.decode("latin-1") if isinstance(value, bytes) else str(value)).partition("\0")[0].strip()

    camera = [text(tag) for tag in (Tag.Make, Tag.Model, Tag.BodySerialNumber, Tag.CameraSerialNumber)]
    dates = [(Tag.DateTimeOriginal, Tag.SubsecTimeOriginal), (Tag.DateTimeDigitized, Tag.SubsecTimeDigitized)]
    if any(camera):  # Some camera traps write only this tag. Without a camera, it tells when a program saved the file.
        dates.append((Tag.DateTime, Tag.SubsecTime))
    times = (parse_time(text(date), text(fraction)) for date, fraction in dates)
    time = next((time for time in times if time != NO_TIME), NO_TIME)
    return time, content_hash("\n".join(camera).encode(errors="replace"))


def parse_time(text: str, fraction: str = "") -> int:
    """A date and time as a `Capture.time`. `fraction` has the digits after the second. A time zone is ignored."""
    found = DATE.match(text)
    if not found:
        return ABSURD_TIME if text.strip(" :") else NO_TIME  # EXIF writes an unknown date as blanks and colons.
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    try:
        moment = datetime(
            year, month, day, 0 if hour == 24 else hour, minute, second
        )  # Some phones count from 1 to 24.
    except ValueError:
        return ABSURD_TIME
    if year not in YEARS or moment - datetime(year, 1, 1) < timedelta(seconds=RESET_SECONDS):
        return ABSURD_TIME
    digits = found[7] or (fraction if fraction.isdecimal() else "")
    return (moment - datetime(1970, 1, 1)) // timedelta(milliseconds=1) + int(digits[:3].ljust(3, "0"))
