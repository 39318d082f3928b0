"""The classes' heads on regions as torch modules, which `predict` and a standalone model share."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.models.regions import REGIONS, region_products, subject_boxes

SHARPNESS = 3.0
"""The factor on the regions' scores, before a softmax turns them into weights."""
SUBJECT_NOISE = 3.0
"""How many times the recipe's noise a subject takes. Damped regions vary in more directions, and overfit sooner."""


def as_buffer(values: Any) -> nn.Buffer:
    return nn.Buffer(torch.tensor(np.array(values), dtype=torch.float32))


class RegionHeads(nn.Module):
    """Every class's head on regions, with its share in the class's score."""

    def __init__(self, centre: Any, damping: Any, shares: Any, weight: Any, bias: Any) -> None:
        """`centre` and `damping` are those of the pool's `RegionScaling`. The others have a row for each class."""
        super().__init__()
        self.centre, self.damping, self.shares = as_buffer(centre), as_buffer(damping), as_buffer(shares)
        self.weight, self.bias = as_buffer(weight), as_buffer(bias)

    def with_best(self, frame_scores: Tensor, regions: Tensor) -> Tensor:
        best = region_products(regions, self.centre, self.damping, self.weight).amax(dim=2) + self.bias
        return frame_scores + self.shares * (best - frame_scores)

    def boxes(self, regions: Tensor, boxes: Tensor, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Where each image shows the class of its label. `labels` is (N, 1), and `allowed` a mask of the regions."""
        products = region_products(regions, self.centre, self.damping, self.weight)
        own = products.gather(1, labels[..., None].expand(-1, -1, REGIONS))[:, 0]
        return subject_boxes(own if allowed is None else own.where(allowed, -torch.inf), boxes, self.shares[labels])


class Focus(RegionHeads):
    """Turns an image's embedding and regions into the row that a run's models read: its frame beside its subject.

    The subject is the region that the classes' heads like best, or a blend of those that they like about as well.
    """

    def __init__(self, frame_centre: Any, share: Any, **heads: Any) -> None:
        """`share` is the subject's in a row. At 0 a row is the embedding itself, and at 1 it is the subject alone."""
        super().__init__(**heads)
        self.frame_centre, self.share = as_buffer(frame_centre), float(share)

    @property
    def width(self) -> int:
        return len(self.frame_centre) * (self.share < 1) + len(self.centre) * (self.share > 0)

    @property
    def noise(self) -> float:
        """The factor on the recipe's noise for these rows."""
        return 1 + self.share * (SUBJECT_NOISE - 1)

    def scaled(self, regions: Tensor) -> Tensor:
        return F.normalize((regions - self.centre) @ self.damping, dim=2)

    def subjects(self, regions: Tensor) -> Tensor:
        scaled = self.scaled(regions)
        return blend(scaled, (scaled @ self.weight.T + self.bias).amax(dim=2))

    def joined(self, vectors: Tensor, subjects: Tensor) -> Tensor:
        parts = zip((1 - self.share, self.share), (F.normalize(vectors - self.frame_centre), subjects), strict=True)
        return torch.cat([share**0.5 * part for share, part in parts if share], dim=1)

    def forward(self, vectors: Tensor, regions: Tensor) -> Tensor:
        return self.joined(vectors, self.subjects(regions)) if self.share else vectors


def blend(scaled: Tensor, scores: Tensor) -> Tensor:
    """One unit vector for each image's regions (N, REGIONS, width), in which those with the best scores weigh most.

    Unlike the best region alone, it changes little when two regions swap ranks, as they may in a resized image.
    """
    return F.normalize(((SHARPNESS * scores).softmax(dim=1)[:, None] @ scaled)[:, 0])
