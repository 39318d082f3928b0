"""Tiny videos, and photos with EXIF, made on the spot."""

from datetime import datetime, timedelta
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

START = datetime(2024, 6, 1, 9, 30)


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


def shot(path, when=None, image=None, **tags):
    """Save a photo that is unlike any other. `when` is seconds from START, or a date as EXIF has it."""
    if isinstance(when, int | float):
        moment = START + timedelta(seconds=when)
        when = f"{moment:%Y:%m:%d %H:%M:%S}"
        tags["SubsecTimeOriginal"] = f"{moment:%f}"[:2]
    exif = Image.Exif()
    for name, value in (({"Make": "Trap", "DateTimeOriginal": when} if when else {}) | tags).items():
        tag = ExifTags.Base[name]
        (exif if tag < 0x8000 else exif.get_ifd(ExifTags.IFD.Exif))[tag] = value
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(noise(24, 16, list(str(path).encode())))).save(path, exif=exif)


def scene(milliseconds):
    """A frame of 64 x 48, red in its top left corner. Elsewhere its brightness is 10 a second, from 0 every 25."""
    pixels = np.full((48, 64, 3), milliseconds // 100 % 250, np.uint8)
    pixels[:16, :16] = 255, 0, 0
    return pixels


def film(path, seconds=3, codec="libx264", rate=5, times=None, draw=scene, turn=0, aspect=1, tags=None, **options):
    """Write a video at a steady rate, or with frames at these milliseconds. Every tenth is a key frame."""
    import av

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = draw(0).shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.gop_size, stream.codec_context.sample_aspect_ratio = 10, Fraction(aspect)
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(turn)
        for time in times or range(0, 1000 * seconds, 1000 // rate):
            frame = av.VideoFrame.from_ndarray(draw(time), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)
