"""A bit for each number of each region, by which a large pool's likeliest images are found without reading it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from odstkit.progress import progress
from odstkit.storage.cache import cached_folder
from odstkit.storage.files import cache_root, map_array

BLOCK, AT_ONCE = 2048, 32
"""Images in a block of the index, and in one step of making it. Either stays in the processor's cache."""


class RegionSigns:
    def __init__(self, scaled: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, key: str | None) -> None:
        """`scaled` gives the regions of some of the `rows`. With a `key`, the index is kept in the cache."""
        self._count = len(rows)
        if key is None:
            self._blocks = _index(scaled, rows)
            return

        def write(folder: Path) -> None:
            np.save(folder / "signs.npy", _index(scaled, rows))

        self._blocks = map_array(cached_folder(cache_root() / "signs-1" / key, write) / "signs.npy")

    def agreements(self, weight: np.ndarray) -> np.ndarray:
        """For each row, on how many of the larger half of the weights its best region has the weight's sign."""
        wrong_signs, larger = _as_words(weight < 0), _as_words(np.abs(weight) >= np.median(np.abs(weight)))
        found = []
        for block in np.asarray(self._blocks):
            counts = np.zeros(block.shape[1:], np.uint8)  # Half of a region's numbers are fewer than 256.
            for words, wrong, kept in zip(block, wrong_signs, larger, strict=True):
                counts += np.bitwise_count((words ^ wrong) & kept)
            found.append(counts.max(axis=0))
        return np.concatenate(found)[: self._count]


def _index(scaled: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """The signs as uint64 (blocks, words, regions, BLOCK)."""
    _, regions, words = _as_words(scaled(rows[:1]) > 0).shape
    blocks = np.zeros((-(-len(rows) // BLOCK), words, regions, BLOCK), np.uint64)
    with progress("Indexing the regions", len(rows), "images") as bar:
        for start in range(0, len(rows), AT_ONCE):
            signs, (block, place) = _as_words(scaled(rows[start : start + AT_ONCE]) > 0), divmod(start, BLOCK)
            blocks[block, ..., place : place + len(signs)] = signs.T
            bar.update(len(signs))
    return blocks


def _as_words(mask: np.ndarray) -> np.ndarray:
    """Pack the last axis into 64-bit words."""
    packed = np.packbits(mask, axis=-1)
    words = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    words[..., : packed.shape[-1]] = packed
    return words.view(np.uint64)
