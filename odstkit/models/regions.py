"""Pool an encoder's patches into a few regions an image, and score an image by its best one.

All of it is in operations that `torch.export` and ONNX can hold. A box is (x0, y0, x1, y1), as shares of the image.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

REGIONS, K_MEANS_STEPS = 24, 3
PLACE_WEIGHT = 3.0
"""How much a patch's place counts beside its unit vector. It keeps a region in one piece, which a box can show."""
BYTES_AN_IMAGE, FEWEST_NUMBERS, MOST_NUMBERS = 11_000, 128, 384
"""An image's embedding and regions share this much of the cache, unless a region would have too few numbers."""
SHORTFALL, TOUCHING = 0.3, 0.02
"""A small subject's box takes in the regions within this share of the best one's score, and this distance of it."""


def region_width(patch_width: int, embedding_width: int) -> int:
    """How many numbers a region has. Each takes a byte."""
    return min(patch_width, MOST_NUMBERS, max(FEWEST_NUMBERS, (BYTES_AN_IMAGE - 4 * embedding_width) // REGIONS - 4))


def as_patch_map(states: Tensor) -> Tensor:
    """A square image's states as (N, width, side, side). Of a list of tokens, any that come before the patches go."""
    if states.ndim == 4:
        return states
    side = math.isqrt(int(states.shape[1]))
    return states[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


class RegionPooling(nn.Module):
    """Turns a map of patches (N, patch_width, h, w) into unit vectors (N, REGIONS, width) and boxes (N, REGIONS, 4).

    The regions are k-means clusters of one image's patches. Each starts from the patch that is least like all earlier
    starts, so that a small, odd subject keeps a region to itself.
    """

    def __init__(self, patch_width: int, width: int) -> None:
        super().__init__()
        signs = np.random.RandomState(0).choice([-1.0, 1.0], (patch_width, width))  # NumPy never changes this stream.
        self.projection = nn.Buffer(torch.tensor(signs, dtype=torch.float32)) if width < patch_width else None

    def forward(self, patch_map: Tensor) -> tuple[Tensor, Tensor]:
        patches, places = _patches(patch_map)
        unusual = F.normalize(patches - patches.mean(dim=1, keepdim=True), dim=2)
        members = _clusters(torch.cat([unusual, (PLACE_WEIGHT * places).expand(patches.shape[0], -1, -1)], dim=2))
        middles = members @ places
        # An even spread over a box has a variance of a third of its half side squared.
        halves = (3 * (members @ places**2 - middles**2).clamp(min=0) + places[0] ** 2).sqrt()
        return self._pooled(members, patches), torch.cat([middles - halves, middles + halves], dim=2).clamp(0, 1)

    def in_boxes(self, patch_map: Tensor, boxes: Tensor) -> Tensor:
        """A region (N, width) of just the patches in each image's box (N, 4). A click takes the patches around it."""
        patches, places = _patches(patch_map)
        half = places[0]
        middles, halves = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2, (boxes[:, None, 2:] - boxes[:, None, :2]) / 2
        overlaps = (halves.maximum(half) + half - (places - middles).abs()).clamp(min=0).minimum(2 * half).prod(dim=2)
        return self._pooled(overlaps[:, None], patches)[:, 0]

    def _pooled(self, weights: Tensor, patches: Tensor) -> Tensor:
        vectors = weights @ patches
        return F.normalize(vectors if self.projection is None else vectors @ self.projection, dim=2)


def _patches(patch_map: Tensor) -> tuple[Tensor, Tensor]:
    """A map's unit vectors (N, P, patch_width), and the x and y of each one's middle (P, 2)."""
    down, across = ((torch.arange(side, device=patch_map.device) + 0.5) / side for side in patch_map.shape[2:])
    places = torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=2).flatten(0, 1)
    return F.normalize(patch_map.float().flatten(2).transpose(1, 2), dim=2), places


def _clusters(points: Tensor) -> Tensor:
    """For points (N, P, D), each cluster's weights (N, REGIONS, P), which sum to 1. An empty cluster takes them all."""
    squares = points.square().sum(dim=2, keepdim=True)

    def distances(centres: Tensor) -> Tensor:
        return squares - 2 * points @ centres.transpose(1, 2) + centres.square().sum(dim=2)[:, None]

    nearest, starts = distances(points.mean(dim=1, keepdim=True)), list[Tensor]()
    for _ in range(REGIONS):
        start = points.gather(1, nearest.argmax(dim=1, keepdim=True).expand(-1, -1, points.shape[2]))
        nearest = torch.minimum(nearest, distances(start)) if starts else distances(start)
        starts.append(start)
    centres, numbers = torch.cat(starts, dim=1), torch.arange(REGIONS, device=points.device)[:, None]
    for _ in range(K_MEANS_STEPS):
        members = (distances(centres).argmin(dim=2)[:, None] == numbers).float() + 1e-6
        members = members / members.sum(dim=2, keepdim=True)
        centres = members @ points
    return members


def region_products(regions: Tensor, centre: Tensor, damping: Tensor, weight: Tensor) -> Tensor:
    """Each linear head's score for each region, without its bias, as (N, heads, REGIONS). An image's is the highest.

    `centre` and `damping` are those of the pool's `embeddings.region_scaling`, and `weight` is (heads, width).
    """
    return weight @ F.normalize((regions - centre) @ damping, dim=2).transpose(1, 2)


def subject_boxes(products: Tensor, boxes: Tensor, share: Tensor | float) -> Tensor:
    """Each image's box (N, 4) around its best region and the nearly as good ones that touch it.

    `products` (N, REGIONS) are one head's for each image, and `boxes` (N, REGIONS, 4) are the regions'. `share`, a
    number or (N, 1), is the regions' share in the class's score. The lower it is, the wider the box reaches.
    """
    best, place = products.max(dim=1, keepdim=True)
    box = boxes.gather(1, place[..., None].expand(-1, -1, 4))
    gaps = torch.maximum(boxes[..., :2] - box[..., 2:], box[..., :2] - boxes[..., 2:]).amax(dim=2)
    joins = (gaps <= TOUCHING + 1 - share) & (products >= best - (2 - share) * SHORTFALL * best.abs())
    parts = torch.where(joins[..., None], boxes, box)
    return torch.cat([parts[..., :2].amin(dim=1), parts[..., 2:].amax(dim=1)], dim=1)
