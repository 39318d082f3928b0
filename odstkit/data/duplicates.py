"""Near-duplicates by the ODST paper's appendix B.5: L2 distance first, then SSIM and LPIPS for the borderline pairs."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from odstkit.compute.hardware import device_name
from odstkit.data.images import Images
from odstkit.data.shard import content_hash
from odstkit.errors import Damaged, OdstError
from odstkit.progress import progress
from odstkit.storage.files import cache_root, digest, read_arrays, write_arrays

SURE, BORDERLINE = 3.0, 2000 / 255
MAX_LPIPS, MIN_SSIM = 0.025, 0.6
DISTINCT, UNDECIDED, DUPLICATE = "distinct", "undecided", "duplicate"
BLOCK, AGAINST_BLOCK = 10_000, 2048
"""How many images of each side are compared at once, so that the memory depends on neither set's size."""
EXACT_TERMS = 1024
"""Products of centred pixels reach 2**14, so a sum of this many is a whole number that float32 holds exactly."""
ALEXNET = "alexnet-owt-7be5be79.pth"


@dataclass(frozen=True, eq=False)
class Pairs:
    """Images and their nearest neighbours. A measure that was not needed, or cannot be had, is NaN."""

    row: np.ndarray
    match: np.ndarray
    distance: np.ndarray
    ssim: np.ndarray
    lpips: np.ndarray

    @property
    def verdict(self) -> np.ndarray:
        alike = (self.distance < BORDERLINE) & (self.ssim > MIN_SSIM)
        sure = (self.distance < SURE) | (alike & (self.lpips < MAX_LPIPS))
        return np.where(sure, DUPLICATE, np.where(alike & np.isnan(self.lpips), UNDECIDED, DISTINCT))


def _centred(pixels: np.ndarray, device: str) -> tuple[Tensor, Tensor]:
    """The images as (N, values) floats from -128 to 127, and each one's squared length."""
    values = torch.from_numpy(pixels).to(device).flatten(1).float() - 128
    return values, sum(part.square().sum(dim=1).int() for part in values.split(EXACT_TERMS, dim=1))  # type: ignore[return-value]


def nearest(queries: np.ndarray, against: Images, device: str) -> tuple[np.ndarray, np.ndarray]:
    """For uint8 (N, 32, 32, 3), the nearest row (the lowest on a tie) and its L2 distance, in 0..1 pixels."""
    mine, lengths = _centred(queries, device)
    best = torch.full_like(lengths, torch.iinfo(torch.int32).max)
    match = torch.zeros_like(best, dtype=torch.long)
    step = AGAINST_BLOCK if device.startswith("cuda") else 512
    for rows in against.blocks(AGAINST_BLOCK):
        theirs, squares = _centred(against.take(rows), device)
        for start in range(0, len(mine), step):
            span, gaps = slice(start, start + step), squares
            for left, right in zip(mine[span].split(EXACT_TERMS, dim=1), theirs.split(EXACT_TERMS, dim=1), strict=True):
                gaps = gaps.sub((left @ right.T).int(), alpha=2)
            gap, place = gaps.min(dim=1)
            match[span] = torch.where(gap < best[span], place + int(rows[0]), match[span])
            best[span] = torch.minimum(gap, best[span])
    return match.cpu().numpy(), np.sqrt((best + lengths).cpu().numpy().astype(np.float64)) / 255


def lpips_weights() -> Path:
    """Where torchvision keeps the AlexNet that LPIPS is built on."""
    return Path(torch.hub.get_dir()) / "checkpoints" / ALEXNET


def undecided_note(count: int) -> str:
    return (
        f"{count:,} borderline pairs pass the SSIM test, and are undecided because LPIPS's weights are not at "
        f"{lpips_weights()}. They count as duplicates. `odstkit download lpips` fetches the weights."
    )


@cache
def _lpips(weights: Path, device: str) -> Callable[[Tensor, Tensor], Tensor]:
    from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
            return LearnedPerceptualImagePatchSimilarity("alex").net.to(device).eval()
    except Exception as error:  # Torch raises many kinds of error for a damaged file.
        raise OdstError(
            f"{weights} is damaged ({type(error).__name__}). Delete it, and run `odstkit download lpips`."
        ) from None


@torch.no_grad()
def _similarities(images: Images, against: Images, row: np.ndarray, match: np.ndarray, device: str) -> np.ndarray:
    """The pairs' SSIM and LPIPS, as (2, N). LPIPS is NaN unless SSIM passes and its weights are there."""
    from torchmetrics.functional.image import structural_similarity_index_measure

    found = np.full((2, len(row)), np.nan)
    for part in np.array_split(np.arange(len(row)), -(-len(row) // 256)):
        sides = (images.take(row[part]), against.take(match[part]))
        left, right = (torch.from_numpy(side).to(device).permute(0, 3, 1, 2) / 255 for side in sides)
        found[0, part] = structural_similarity_index_measure(left, right, data_range=1.0, reduction="none").cpu()  # type: ignore[union-attr]
        alike = found[0, part] > MIN_SSIM
        if alike.any() and lpips_weights().exists():
            lpips = _lpips(lpips_weights(), device)
            found[1, part[alike]] = lpips(2 * left[alike] - 1, 2 * right[alike] - 1).flatten().cpu()
    return found


def close_pairs(images: Images, against: Images, within: float = BORDERLINE) -> Iterator[Pairs]:
    """Yield the images whose nearest neighbour is closer than `within`, a block at a time. Blocks are cached."""
    if images.shape != (32, 32, 3) or against.shape != (32, 32, 3):
        raise OdstError("The paper's distances are for 32x32 images. Look for duplicates at that size.")
    theirs = [content_hash(against.pixel_keys(rows)) for rows in against.blocks()]
    device, home = device_name(), cache_root() / "duplicates-1" / digest(theirs, within, lpips_weights().exists())
    with progress("Looking for duplicates", len(images), "images") as bar:
        for rows in images.blocks(BLOCK):
            path = home / f"{content_hash(images.pixel_keys(rows)):016x}.npz"
            try:
                saved = read_arrays(path)
            except Damaged:
                match, distance = nearest(images.take(rows), against, device)
                close, measures = distance < within, np.full((2, len(rows)), np.nan)
                unsure = close & (distance >= SURE) & (distance < BORDERLINE)
                if unsure.any():
                    measures[:, unsure] = _similarities(images, against, rows[unsure], match[unsure], device)
                columns = [np.flatnonzero(close), match[close], distance[close], *measures[:, close]]
                saved = {f"arr_{number}": column for number, column in enumerate(columns)}
                write_arrays(path, saved)
            place, *rest = saved.values()
            bar.update(len(rows))
            yield Pairs(rows[place], *rest)


def without_duplicates(pool: Images, against: Images) -> tuple[Images, list[str]]:
    """The pool without its duplicates and undecided images, and notes on what was left out."""
    kept, undecided = np.ones(len(pool), bool), 0
    for pairs in close_pairs(pool, against):
        kept[pairs.row[pairs.verdict != DISTINCT]] = False
        undecided += int(np.sum(pairs.verdict == UNDECIDED))
    notes = [] if kept.all() else [f"{np.sum(~kept):,} near-duplicates of held-out images were left out."]
    return pool.subset(kept), notes + ([undecided_note(undecided)] if undecided else [])
