"""Parts of the originals, at a size for a tile."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil

import numpy as np

from odstkit.data.containers import Content
from odstkit.data.decode import decode, encode
from odstkit.data.images import Images
from odstkit.data.originals import originals

CLOSE_UP = 320
"""The longest side of a close-up, in pixels."""
THREADS = 4
Window = tuple[int, int, int, int]
"""The left, top, right and bottom of a part, in the upright original's pixels."""


def close_ups(images: Images, rows: np.ndarray, windows: Sequence[Window]) -> list[bytes | None]:
    """Each row's window as a JPEG, or None if its original is gone. A JPEG is decoded only as finely as that needs."""
    sizes = images.sizes_at(rows)

    def cut(place: int, content: Content) -> bytes | None:
        if isinstance(content, Exception):
            return None
        corners, size = np.reshape(windows[place], (2, 2)), sizes[place]
        longest = np.max(corners[1] - corners[0])
        image = decode(content, ceil(size.min() * CLOSE_UP / longest), None, images.ranges)
        left, top, right, bottom = (corners / size * image.size).ravel().tolist()
        return encode(image.crop((int(left), int(top), ceil(right), ceil(bottom))), "JPEG", CLOSE_UP)

    with ThreadPoolExecutor(THREADS) as threads:
        work = {place: threads.submit(cut, place, content) for place, _, content in originals(images, rows)}
    return [work[place].result() for place in range(len(rows))]
