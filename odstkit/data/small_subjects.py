"""Compare likely copies at a higher resolution, since a fixed camera's frames may differ in a few pixels only."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from odstkit.data.decode import decode
from odstkit.data.images import Images
from odstkit.data.originals import originals
from odstkit.progress import progress
from odstkit.storage.files import cache_root
from odstkit.storage.keyed import KeyedStore

LONGEST = 640
HELD_AT_ONCE = 256
MIN_GAP = 14
"""The smallest difference that counts as a subject, in levels of 255."""


def differ_in_a_spot(images: Images, rows: np.ndarray, others: Images, their_rows: np.ndarray) -> np.ndarray:
    """For each pair of rows, whether the originals show a subject in one only. False if one of them is gone."""
    if not len(rows):
        return np.empty(0, bool)
    store = KeyedStore(cache_root() / "signatures-1" / "spots")
    keys = images.pixel_keys(rows) * np.uint64(0x9E3779B97F4A7C15) ^ others.pixel_keys(their_rows)
    known = store.snapshot().read(keys)
    differ = np.array([value == b"\1" for value in known], bool)
    new = np.flatnonzero([value is None for value in known])
    distinct = np.unique(their_rows[new])
    with progress("Comparing near copies closely", len(new), "pairs") as bar:
        for start in range(0, len(distinct), HELD_AT_ONCE):
            theirs = dict(_pictures(others, distinct[start : start + HELD_AT_ONCE]))
            pairs: dict[int, list[int]] = {}
            for pair in new[np.isin(their_rows[new], list(theirs))].tolist():
                pairs.setdefault(int(rows[pair]), []).append(pair)
            for row, mine in _pictures(images, np.array(list(pairs), np.int64)):
                differ[pairs[row]] = [_has_spot(mine, theirs[their_rows[pair]]) for pair in pairs[row]]
                store.add(keys[pairs[row]], [bytes([each]) for each in differ[pairs[row]].tolist()])
                bar.update(len(pairs[row]))
    return differ


def _pictures(images: Images, rows: np.ndarray) -> Iterator[tuple[int, Image.Image]]:
    for place, _, content in originals(images, rows):
        if not isinstance(content, Exception):
            yield int(rows[place]), _reduced(decode(content, LONGEST, None, images.ranges))


def _reduced(picture: Image.Image) -> Image.Image:
    """Shrink a picture to at most half its size, which evens out noise."""
    scale = min(0.5, LONGEST / max(picture.size))
    width, height = (max(1, round(side * scale)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.BILINEAR)


def _has_spot(first: Image.Image, second: Image.Image) -> bool:
    """Whether one spot differs, as a subject does. Resizing, compression and shake differ along every edge instead."""
    size = min(first.size, second.size)
    mine, theirs = (np.asarray(each.resize(size, Image.Resampling.BILINEAR)) for each in (first, second))
    gap = np.max([_gap(mine[..., channel], theirs[..., channel]) for channel in range(3)], axis=0)
    usual, rare = np.quantile(gap[::2, ::2], [0.9, 0.998])
    # A tiny subject stands out from the `rare` gaps. A larger one raises those, but stands out from the `usual` ones.
    return bool(gap.max() > max(MIN_GAP, min(3 * rare, 20 + 10 * usual)))


def _gap(mine: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The difference in one channel that no change of exposure or contrast explains."""
    x, y = (each[::3, ::3].astype(np.float32) for each in (theirs, mine))
    gain = np.mean((x - x.mean()) * (y - y.mean())) / max(x.var(), 1)
    return np.abs(mine - ((theirs - x.mean()) * gain + y.mean()).clip(0, 255))
