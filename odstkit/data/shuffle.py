"""A shuffle that takes no memory, however large the pool."""

import numpy as np


def shuffled(position: np.ndarray, count: int, key: int) -> np.ndarray:
    """Entries of an endless sequence of passes over range(count), each in a fresh order, with no table of that size.

    A Feistel network permutes the next power of four, and is applied again until the value falls inside the range.
    """
    half = np.uint64(max(1, ((count - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    salt = (position // count).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    value, todo = (position % count).astype(np.uint64), np.arange(len(position))
    while len(todo):
        left, right = value[todo] >> half, value[todo] & mask
        for turn in range(6):
            mixed = (salt[todo] + right * np.uint64(8) + np.uint64(turn)) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0x94D049BB133111EB)
            left, right = right, left ^ ((mixed >> np.uint64(32)) & mask)
        value[todo] = (left << half) | right
        todo = todo[value[todo] >= count]
    return value.astype(np.int64)
