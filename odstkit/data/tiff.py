"""TIFF files: documents of several pages, and scientific files with more than 8 bits, floats, stacks or bands."""

import io
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DEPTHS = (8, 10, 12, 14, 16)
MAX_BYTES = 1 << 30
PAGE_NOTE = "A TIFF document was read as one image a page"
VALUES = (-1, -1)
"""The key under which an image's `info` has the values that it was scaled from. No file can set such a key."""

Ranges = Mapping[str, list[float]]
"""The values that become black and white, for each type of number, such as {"uint16": [0, 4095]}."""


class Survey(NamedTuple):
    """What must be known of every TIFF file of a source before any is decoded: its pages and its range of values."""

    more_pages: list[int]
    """If it is a document, the indices of its pages after the first."""
    ranges: Ranges


def widest(all_ranges: Iterable[Ranges]) -> Ranges:
    found: dict[str, list[float]] = {}
    for ranges in all_ranges:
        for kind, (low, high) in ranges.items():
            known = found.get(kind, [low, high])
            found[kind] = [min(low, known[0]), max(high, known[1])]
    return found


def survey(content: bytes) -> Survey:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        pages = _document_pages(file)
        if pages or not _is_scientific(file.series[0]):
            return Survey(pages[1:], {})
        colours, _ = _channels(file.series[0], [])
        found = None if colours.dtype == np.uint8 else _own_range(colours, _no_data(file.series[0]))
    return Survey([], {colours.dtype.name: found} if found else {})


def read_scientific(content: bytes, notes: list[str], ranges: Ranges) -> Image.Image | None:
    """Read a scientific TIFF as one 8-bit image, with `notes` on each choice. None for one that Pillow can read."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        series = file.series[0]
        if _document_pages(file):
            notes.append(PAGE_NOTE)
            return None
        if len(file.series) > 1:
            notes.append("Only the first of the images in a TIFF file was read")
        if not _is_scientific(series):
            if not _is_single(series):
                notes.append("Only the first page of a TIFF file was read")
            return None
        page, (colours, opacity) = series.keyframe, _channels(series, notes)
        orientation, profile = page.tags.valueof("Orientation", 1), page.tags.valueof("InterColorProfile")
        pixels = _to_bytes(colours, ranges.get(colours.dtype.name) or _own_range(colours, _no_data(series)), notes)
    pixels = 255 - pixels if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels
    if opacity is not None:
        pixels = np.dstack([pixels, _to_bytes(opacity, _own_range(opacity, None), [])])
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    image.info |= {"exif": image.getexif().tobytes(), "icc_profile": profile, VALUES: colours}
    return image


def _is_single(series: Any) -> bool:
    return series.axes.replace("S", "") == "YX"


def _is_grey(series: Any) -> bool:
    return series.keyframe.photometric in (0, 1)


def _is_scientific(series: Any) -> bool:
    page = series.keyframe
    bands = page.samplesperpixel - any(page.extrasamples) > (1 if _is_grey(series) else 3)
    return (_is_grey(series) or page.photometric == 2) and (not _is_single(series) or page.bitspersample > 8 or bands)


def _document_pages(file: Any) -> list[int]:
    """The indices of the pages, if there are several and they are not the slices or bands of one picture."""
    for series in file.series:
        from_instrument = series.kind not in ("generic", "uniform", "shaped") or set(series.axes) & set("ZC")
        is_measured = _is_grey(series) and (series.keyframe.bitspersample > 8 or series.kind == "shaped")
        if from_instrument or is_measured or series.keyframe.is_tiled:
            return []
    pages = [index for index, page in enumerate(file.pages) if not (page.keyframe.is_reduced or page.keyframe.is_mask)]
    return pages if len(pages) > 1 else []


def _channels(series: Any, notes: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """The colours (height, width, 3), and the opacity if there is one."""
    page = series.keyframe
    if series.nbytes > MAX_BYTES or page.imagelength * page.imagewidth > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
        raise ValueError("its values are past the limit of 1 GiB, or its pixels past Pillow's limit")
    values = _one_picture(series.asarray(), series.axes, notes)
    if any(page.extrasamples):
        return _three_channels(values[..., :-1], notes), values[..., -1:]
    return _three_channels(values, notes), None


def _one_picture(values: np.ndarray, axes: str, notes: list[str]) -> np.ndarray:
    """Reduce an array with these `axes` to (height, width, channels)."""
    kept = [axes.index(name) for name in ("YXS" if "S" in axes else "YXC") if name in axes]
    values = np.moveaxis(values, kept, range(len(kept)))
    stacked = tuple(range(len(kept), values.ndim))
    if stacked:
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


def _no_data(series: Any) -> float | None:
    """The value that marks the gaps in a map. It must not stretch the scale of a whole source."""
    return series.keyframe.nodata if "GDAL_NODATA" in series.keyframe.tags else None


def _own_range(values: np.ndarray, no_data: float | None) -> list[float] | None:
    """The range to scale by: the smallest usual bit depth that fits, else 0 to 1, else the values' own range."""
    measured = values[np.isfinite(values)]
    measured = measured if no_data is None else measured[measured != no_data]
    if not measured.size:
        return None
    low, high = float(measured.min()), float(measured.max())
    if values.dtype.kind in "ui" and low >= 0 and high < 1 << 16:
        return [0, next((1 << depth) - 1 for depth in DEPTHS if high < 1 << depth)]
    return [0, 1] if 0 <= low <= high <= 1 else [low, high]


def _to_bytes(values: np.ndarray, limits: list[float] | None, notes: list[str]) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    low, high = limits or (0, 1)
    notes.append(f"TIFF values were scaled from {low:,.7g} to {high:,.7g}")
    scaled = (values.astype(np.float32).clip(low, high) - low) * (255 / ((high - low) or 1))
    return np.rint(np.nan_to_num(scaled)).astype(np.uint8)
