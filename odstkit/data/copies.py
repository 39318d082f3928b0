"""Copies of one photo: identical, resized, saved again, or shot a moment later.

A coarse colour signature finds the candidates. A pair counts as copies only if its fine detail also lines up, under
some small shift, so images that are merely alike in colour or layout do not.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from odstkit.data.images import Images
from odstkit.progress import progress

CANDIDATES = 8
COARSE_MATCH = 0.85
DETAIL_MATCH = 0.93
COLOUR_GAP = 0.12
SIDE, SHIFT = 48, 3


def _small(pixels: np.ndarray, side: int) -> Tensor:
    return F.interpolate(torch.from_numpy(pixels).permute(0, 3, 1, 2), side, mode="bilinear", antialias=True) / 255


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors - vectors.mean(dim=-1, keepdim=True), dim=-1)


def signatures(images: Images, rows: np.ndarray) -> Tensor:
    """(N, 192), kept in the cache so that each image's pixels are read once."""
    found = np.empty((len(rows), 192), np.uint8)
    for shard, places, local in images.by_shard(rows):
        known, done = shard.column("signature-1", np.uint8, 192), shard.column("signed-1", np.bool_)
        missing = local[~done[local]]
        for part in np.array_split(missing, len(missing) // 256 + 1) if len(missing) else ():
            known[part] = (255 * _small(shard.pixels[part], 8)).round().flatten(1).numpy()
            done[part] = True
        found[places] = known[local]
    return torch.from_numpy(found) / 255


def detail_match(first: np.ndarray, second: np.ndarray) -> Tensor:
    """For pairs of images, the best correlation of their band-passed brightness over small shifts."""

    def detail(pixels: np.ndarray) -> Tensor:
        grey = _small(pixels, SIDE).mean(dim=1, keepdim=True)
        fine, broad = (F.avg_pool2d(grey, size, 1, size // 2, count_include_pad=False) for size in (3, 9))
        return (fine - broad)[:, 0]

    inner = SIDE - 2 * SHIFT
    centre = _unit(detail(first)[:, SHIFT:-SHIFT, SHIFT:-SHIFT].flatten(1))
    windows = _unit(detail(second).unfold(1, inner, 1).unfold(2, inner, 1).flatten(3).flatten(1, 2))
    return (windows @ centre[:, :, None]).amax(dim=(1, 2))


def _pairs(images: Images, others: Images) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of `images` and rows of `others` that are copies, a block at a time."""
    theirs = signatures(others, np.arange(len(others)))
    their_shapes, their_hashes = _unit(theirs), others.hashes_at(np.arange(len(others)))
    by_hash = np.argsort(their_hashes, kind="stable")
    with progress("Looking for copies", len(images), "images") as bar:
        for rows in images.blocks(1024):
            hashes = images.hashes_at(rows)
            twin = by_hash[np.searchsorted(their_hashes, hashes, sorter=by_hash).clip(max=len(others) - 1)]
            yield rows[their_hashes[twin] == hashes], twin[their_hashes[twin] == hashes]

            mine = signatures(images, rows)
            match, near = (_unit(mine) @ their_shapes.T).topk(min(CANDIDATES, len(others)))
            close = (match >= COARSE_MATCH) & ((mine[:, None] - theirs[near]).abs().mean(dim=2) <= COLOUR_GAP)
            first, second = rows[close.nonzero()[:, 0].numpy()], near[close].numpy()
            distinct = images.hashes_at(first) != their_hashes[second]
            first, second = first[distinct], second[distinct]
            for start in range(0, len(first), 32):
                a, b = first[start : start + 32], second[start : start + 32]
                same = (detail_match(images.take(a), others.take(b)) >= DETAIL_MATCH).numpy()
                yield a[same], b[same]
            bar.update(len(rows))


def copies_of(others: Images, images: Images) -> np.ndarray:
    """A mask of those `images` that are copies of one of `others`."""
    mask = np.zeros(len(images), bool)
    for rows, _ in _pairs(images, others) if len(others) else ():
        mask[rows] = True
    return mask


def copy_groups(images: Images) -> np.ndarray:
    """A number for each image, shared by all copies of one photo."""
    first, second = map(np.concatenate, zip(*_pairs(images, images), strict=True))
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(images), len(images)))
    return connected_components(links, directed=False)[1]
