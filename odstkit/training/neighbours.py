"""Average an image's features with its nearest pool images', which steadies the score of an odd-looking one."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.training.rows import Rows

REFERENCE = 50_000
"""Neighbours are sought among at most this many pool images, so the cost grows with the pool only linearly."""


class Neighbours:
    def __init__(self, pool: Rows, count: int, among: np.ndarray) -> None:
        self.rows = among[np.unique(np.linspace(0, len(among) - 1, REFERENCE).round().astype(np.int64))]
        self.features = pool[self.rows]
        self.centre = self.features.mean(dim=0)
        self.directions = F.normalize(self.features - self.centre)
        self.count = min(count, len(self.rows) - 1)

    def of(self, features: Tensor, own_rows: np.ndarray | None = None) -> Tensor:
        """Each image's nearest reference images, as (N, count). `own_rows` keeps a pool image from finding itself."""
        own = np.full(len(features), -1) if own_rows is None else own_rows
        found = [features.new_empty((0, self.count), dtype=torch.long)]
        for start in range(0, len(features), 512):
            similarity = (features[start : start + 512] - self.centre) @ self.directions.T
            among = np.flatnonzero(np.isin(own[start : start + 512], self.rows))
            similarity[among, np.searchsorted(self.rows, own[start + among])] = -torch.inf
            found.append(similarity.topk(self.count).indices)
        return torch.cat(found)

    def smooth(self, features: Tensor, nearest: Tensor) -> Tensor:
        if not self.count:
            return features
        return (features + self.features[nearest.to(features.device).long()].mean(dim=1)) / 2
