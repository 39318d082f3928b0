"""Find the images that are nearest to a query by cosine, exactly, in one pass over their embeddings."""

import numpy as np
import torch
import torch.nn.functional as F

from odstkit.embeddings.features import Features

BLOCK = 20_000


def nearest_rows(features: Features, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For `queries` (Q, width), return the rows (Q, count) with the nearest first, and their cosines."""
    directions = F.normalize(torch.tensor(queries, dtype=torch.float32))
    cosines = torch.empty(len(queries), 0)
    best = torch.empty(len(queries), 0, dtype=torch.long)
    for block in torch.arange(len(features)).split(BLOCK):
        vectors = F.normalize(torch.from_numpy(features.take(block.numpy())))
        cosines = torch.cat([cosines, directions @ vectors.T], dim=1)
        cosines, kept = cosines.topk(min(count, cosines.shape[1]))
        best = torch.cat([best, block.expand(len(queries), -1)], dim=1).gather(1, kept)
    return best.numpy(), cosines.numpy()
