"""Each image's nearest neighbour in another set: exact, and with memory that depends on neither set's size."""

import numpy as np
import torch
from torch import Tensor

from odstkit.data.images import Images

BLOCK = 2048
EXACT_TERMS = 1024
"""Products of centred pixels reach 2**14, so a sum of this many is a whole number that float32 holds exactly."""


def centred(pixels: np.ndarray, device: str) -> tuple[Tensor, Tensor]:
    """The images as (N, values) floats from -128 to 127, and each one's squared length."""
    values = torch.from_numpy(pixels).to(device).flatten(1).float() - 128
    return values, sum(part.square().sum(dim=1).int() for part in values.split(EXACT_TERMS, dim=1))  # type: ignore[return-value]


def nearest(queries: np.ndarray, against: Images, device: str) -> tuple[np.ndarray, np.ndarray]:
    """For uint8 (N, 32, 32, 3), the nearest row (the lowest on a tie) and its L2 distance, in 0..1 pixels."""
    mine, lengths = centred(queries, device)
    best = torch.full_like(lengths, torch.iinfo(torch.int32).max)
    match = torch.zeros_like(best, dtype=torch.long)
    step = BLOCK if device.startswith("cuda") else 512
    for rows in against.blocks(BLOCK):
        theirs, squares = centred(against.take(rows), device)
        for start in range(0, len(mine), step):
            span, gaps = slice(start, start + step), squares
            for left, right in zip(mine[span].split(EXACT_TERMS, dim=1), theirs.split(EXACT_TERMS, dim=1), strict=True):
                gaps = gaps.sub((left @ right.T).int(), alpha=2)
            gap, place = gaps.min(dim=1)
            match[span] = torch.where(gap < best[span], place + int(rows[0]), match[span])
            best[span] = torch.minimum(gap, best[span])
    return match.cpu().numpy(), np.sqrt((best + lengths).cpu().numpy().astype(np.float64)) / 255
