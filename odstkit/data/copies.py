"""Find copies of a photo: identical, resized, saved again, or shot a moment later.

A coarse colour signature finds the candidates. A pair counts as copies only if its fine detail also lines up, under
some small shift, so images that are merely alike in colour or layout do not. Nor do frames from a fixed camera, which
agree everywhere but in the one place where the subject is.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from odstkit.data.images import Images
from odstkit.data.small_subjects import differ_in_a_spot
from odstkit.progress import progress
from odstkit.storage.files import cache_root
from odstkit.storage.keyed import KeyedStore, Snapshot

CANDIDATES = 8
PAIRS_AT_ONCE = 256
COARSE_MATCH = 0.85
DETAIL_MATCH = 0.93
COLOUR_GAP = 0.12
SIDE, SHIFT = 48, 3
LOCAL_GAP, LOCAL_RATIO = 0.06, 6

Rule = Literal["near", "similar", "exact", "off"]
"""What counts as a copy. "similar" overlooks a local difference, and "exact" wants identical content."""


def _small(pixels: np.ndarray, side: int) -> Tensor:
    return F.interpolate(torch.from_numpy(pixels).permute(0, 3, 1, 2), side, mode="bilinear", antialias=True) / 255


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(vectors - vectors.mean(dim=-1, keepdim=True), dim=-1)


def _previews(images: Images, rows: np.ndarray) -> np.ndarray:
    """Pixels that are good enough to compare. Where none are packed, they come from the thumbnails."""
    if images.has_pixels:
        return images.take(rows)
    framing = next(shard.framing for shard in images.shards if not shard.has_pixels)
    framing, thumbnails = replace(framing, size=min(framing.size, SIDE)), images.thumbnails(rows)
    return np.stack([framing.read(each or images[row]) for each, row in zip(thumbnails, rows, strict=True)])


def _signatures(images: Images, rows: np.ndarray, store: KeyedStore, cached: Snapshot) -> Tensor:
    """The rows' colours at 8 x 8, as (N, 192) values from 0 to 1. Those that are not `cached` are added to `store`."""
    keys, found = images.pixel_keys(rows), np.empty((len(rows), 192), np.uint8)
    values = cached.read(keys)
    known = np.array([value is not None for value in values], bool)
    found[known] = np.frombuffer(b"".join(filter(None, values)), np.uint8).reshape(-1, 192)
    missing = np.flatnonzero(~known)
    for start in range(0, len(missing), 256):
        part = missing[start : start + 256]
        found[part] = (255 * _small(_previews(images, rows[part]), 8)).round().flatten(1).numpy()
        store.add(keys[part], found[part])
    return torch.from_numpy(found) / 255


def _details(images: Images, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """For each row, the image at SIDE and its band-passed brightness. A row that is repeated is worked out once."""
    distinct, places = np.unique(rows, return_inverse=True)
    small = _small(_previews(images, distinct), SIDE)
    near = (torch.arange(SIDE) - torch.arange(SIDE)[:, None]).abs()
    fine, broad = (F.normalize((near <= reach).double(), p=1) for reach in (1, 4))  # Means of 3 and of 9 pixels.
    grey = small.mean(dim=1).double()
    return small[places], (fine @ grey @ fine.T - broad @ grey @ broad.T)[places]


def _correlations(first: Tensor, second: Tensor) -> Tensor:
    """Correlate the middle of each of `first` with each shifted window of its `second`: (N, shifts x shifts)."""
    inner, shifts = SIDE - 2 * SHIFT, 2 * SHIFT + 1
    middle = _unit(first[:, SHIFT:-SHIFT, SHIFT:-SHIFT].flatten(1)).view(-1, inner, inner)
    spectrum = torch.fft.rfft2(second) * torch.fft.rfft2(middle, (SIDE, SIDE)).conj()
    place = torch.arange(SIDE) - torch.arange(shifts)[:, None]
    window = ((place >= 0) & (place < inner)).double()
    sums, squares = (window @ each @ window.T for each in (second, second.square()))
    lengths = (squares - sums.square() / inner**2).clamp(min=1e-18).sqrt()
    return (torch.fft.irfft2(spectrum)[:, :shifts, :shifts] / lengths).flatten(1)


def _are_copies(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor], rule: Rule) -> np.ndarray:
    """For each pair of images, whether their details correlate under the best of the small shifts."""
    (mine, my_detail), (theirs, their_detail) = first, second
    match, best = _correlations(my_detail, their_detail).max(dim=1)
    same = match >= DETAIL_MATCH
    if rule == "near":
        for pair in same.nonzero()[:, 0].tolist():
            down, right = (place - SHIFT for place in divmod(int(best[pair]), 2 * SHIFT + 1))
            same[pair] = not _differs_locally(mine[pair], theirs[pair], down, right)
    return same.numpy()


def _differs_locally(first: Tensor, second: Tensor, down: int, right: int) -> bool:
    """Whether one large difference, such as a subject, stands out from the small ones of compression and shake."""

    def overlap(image: Tensor, down: int, right: int) -> Tensor:
        return image[:, max(0, down) : SIDE + min(0, down), max(0, right) : SIDE + min(0, right)]

    first, second = overlap(first, -down, -right), overlap(second, down, right)
    first, second = (image - image.mean(dim=(1, 2), keepdim=True) for image in (first, second))
    gain = (first * second).sum() / second.square().sum().clamp(min=1e-9)  # The gain undoes a change of exposure.
    gap = F.avg_pool2d(first - gain * second, 2, 1).abs().amax(dim=0)
    return bool(gap.max() > max(LOCAL_GAP, LOCAL_RATIO * float(gap.quantile(0.9))))


def _pairs(images: Images, others: Images, rule: Rule) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of `images` and rows of `others` that are copies, a block at a time."""
    if rule == "off" or not len(others):
        return
    store = KeyedStore(cache_root() / "signatures-1")
    cached = store.snapshot()
    theirs = _signatures(others, np.arange(len(others)), store, cached)
    their_shapes, their_hashes = _unit(theirs), others.hashes()
    by_hash = np.argsort(their_hashes, kind="stable")
    alike = [np.empty((2, 0), np.int64)]
    with progress("Looking for copies", len(images), "images") as bar:
        for rows in images.blocks(1024):
            hashes = images.hashes_at(rows)
            twin = by_hash[np.searchsorted(their_hashes, hashes, sorter=by_hash).clip(max=len(others) - 1)]
            yield rows[their_hashes[twin] == hashes], twin[their_hashes[twin] == hashes]
            bar.update(len(rows))
            if rule == "exact":
                continue

            mine = _signatures(images, rows, store, cached)
            match, near = (_unit(mine) @ their_shapes.T).topk(min(CANDIDATES, len(others)))
            close = (match >= COARSE_MATCH) & ((mine[:, None] - theirs[near]).abs().mean(dim=2) <= COLOUR_GAP)
            first, second = rows[close.nonzero()[:, 0].numpy()], near[close].numpy()
            distinct = images.hashes_at(first) != their_hashes[second]
            first, second = first[distinct], second[distinct]
            for start in range(0, len(first), PAIRS_AT_ONCE):
                a, b = first[start : start + PAIRS_AT_ONCE], second[start : start + PAIRS_AT_ONCE]
                same = _are_copies(_details(images, a), _details(others, b), rule)
                alike.append(np.stack([a[same], b[same]]))
    first, second = np.hstack(alike)
    same = ~differ_in_a_spot(images, first, others, second) if rule == "near" else np.ones(len(first), bool)
    yield first[same], second[same]


def copies_of(others: Images, images: Images, rule: Rule = "near") -> np.ndarray:
    """For each of `images`, the row of one of `others` that it is a copy of, or -1."""
    match = np.full(len(images), -1)
    for rows, found in _pairs(images, others, rule):
        match[rows[match[rows] < 0]] = found[match[rows] < 0]
    return match


def copy_groups(images: Images, rule: Rule = "near") -> np.ndarray:
    """A number for each image, shared by all copies of one photo."""
    itself = np.arange(len(images))
    first, second = map(np.concatenate, zip((itself, itself), *_pairs(images, images, rule), strict=True))
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(images), len(images)))
    return connected_components(links, directed=False)[1]
