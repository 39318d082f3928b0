"""Scientific TIFF files: more than 8 bits, floats, stacks and bands. Each becomes one 8-bit picture."""

import io

import numpy as np
from PIL import ExifTags, Image

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DEPTHS = (8, 10, 12, 14, 16)
MAX_BYTES = 1 << 30


def read_scientific(content: bytes, notes: list[str]) -> Image.Image | None:
    """None for an ordinary picture, which Pillow reads. `notes` is given a line for each choice that was made."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        series = file.series[0]
        page, kind = series.keyframe, tifffile.PHOTOMETRIC
        grey = page.photometric in (kind.MINISBLACK, kind.MINISWHITE)
        alpha = any(page.extrasamples)
        bands = page.samplesperpixel - alpha > (1 if grey else 3)
        if len(file.series) > 1:
            notes.append("Only the first of the images in a TIFF file was read")
        single = series.axes.replace("S", "") == "YX"
        if not (grey or page.photometric == kind.RGB) or (single and page.bitspersample <= 8 and not bands):
            if not single:
                notes.append("Only the first page of a TIFF file was read")
            return None
        if series.nbytes > MAX_BYTES or page.imagelength * page.imagewidth > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
            raise ValueError("its values are past the limit of 1 GiB, or its pixels past Pillow's limit")
        values, axes, orientation = series.asarray(), series.axes, page.tags.valueof("Orientation", 1)
    values = _one_picture(values, axes, notes)
    opacity = _to_bytes(values[..., -1:], []) if alpha else None
    pixels = _to_bytes(_three_channels(values[..., :-1] if alpha else values, notes), notes)
    pixels = 255 - pixels if page.photometric == kind.MINISWHITE else pixels
    image = Image.fromarray(pixels if opacity is None else np.dstack([pixels, opacity]))
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    image.info["exif"] = image.getexif().tobytes()
    return image


def _one_picture(values: np.ndarray, axes: str, notes: list[str]) -> np.ndarray:
    """(height, width, channels)."""
    kept = [axes.index(name) for name in ("YXS" if "S" in axes else "YXC") if name in axes]
    values = np.moveaxis(values, kept, range(len(kept)))
    if stacked := tuple(range(len(kept), values.ndim)):
        notes.append("A TIFF stack became one image, with each pixel's highest value over its pages")
        values = np.fmax.reduce(values, axis=stacked)
    return np.atleast_3d(values)


def _three_channels(values: np.ndarray, notes: list[str]) -> np.ndarray:
    count = values.shape[2]
    if count == 2:
        notes.append("A TIFF file's two channels became red and green")
        return np.dstack([values, np.zeros_like(values[..., :1])])
    if count > 3:
        notes.append(f"The first three of a TIFF file's {count} channels became red, green and blue")
    return values[..., :3] if count > 1 else values.repeat(3, axis=2)


def _to_bytes(values: np.ndarray, notes: list[str]) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if values.dtype.kind in "ui" and low >= 0 and high < 1 << 16:
        depth = next(depth for depth in DEPTHS if high < 1 << depth)
        low, high = 0, (1 << depth) - 1
        notes.append(f"TIFF values that fit in {depth} bits were scaled from 0 to {high:,}")
    elif 0 <= low <= high <= 1:
        low, high = 0, 1
        notes.append("TIFF values were scaled from 0 to 1")
    else:
        notes.append("TIFF values were scaled from the file's lowest to its highest")
    scaled = (values.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)
