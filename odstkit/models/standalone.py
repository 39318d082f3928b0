"""The parts that every standalone model shares, in operations that `torch.export` and ONNX can hold."""

import torch
from torch import Tensor, nn

from odstkit.data.decode import LONG, Framing
from odstkit.models.backbone import Backbone
from odstkit.models.encoders.precomputed import Precomputed

ROUNDING = 1e-4
"""An image's score differs by about this much from one batch to another."""


def interpolate(values: Tensor, knots: Tensor, levels: Tensor) -> Tensor:
    """`numpy.interp` along the last axis of `knots` and `levels`, in operations that can be exported."""
    steps = ((values[..., None] - knots[..., :-1]) / knots.diff().clamp(min=1e-9)).clamp(0, 1)
    return levels[..., 0] + (steps * levels.diff()).sum(dim=-1)


def frame(images: Tensor, framing: Framing) -> Tensor:
    """`Framing.apply` for uint8 (N, 3, H, W), giving (N, size, size, 3).

    Pillow's resampling is written out as one matrix an axis, so that one exported program fits every image size.
    """
    positions = [torch.arange(side, device=images.device) + 0.5 for side in images.shape[2:]]
    height, width = (position[-1] + 0.5 for position in positions)
    shorter = torch.minimum(height, width)
    long = torch.maximum(height, width) >= LONG * shorter
    pixels = images.float()
    for position, side in ((positions[1], width), (positions[0], height)):
        resized = torch.where(long, framing.size, (framing.short_side * side).div(shorter, rounding_mode="floor"))
        resized = torch.full_like(resized, framing.short_side) if framing.squash else resized
        margin = (resized - framing.size) / 2
        kept = torch.arange(framing.size, device=images.device) + (
            margin.round() if framing.round_margin else margin.floor()
        )
        gap = (position[:, None] - (kept + 0.5) * side / resized).abs() / (side / resized).clamp(min=1)
        weight = (1 - gap).clamp(min=0)
        if framing.resample == "nearest":
            weight = (position[:, None].floor() == ((kept + 0.5) * side / resized).floor()).float()
        elif framing.resample == "bicubic":
            outer = -0.5 * (((gap - 5) * gap + 8) * gap - 4) * (gap < 2)
            weight = torch.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, outer)
        pixels = (pixels @ (weight / weight.sum(dim=0)) + 0.5).floor().clamp(0, 255).transpose(2, 3)
    return pixels.permute(0, 2, 3, 1)


class Encode(nn.Module):
    """From images of any one size to a head's inputs: their embeddings or, without a backbone, their framed pixels."""

    def __init__(self, framing: Framing, backbone: Backbone | None, size: int | None) -> None:
        super().__init__()
        self.framing = framing if framing.keep_pixels or not backbone else backbone.framing(size)
        self.network = nn.Sequential(*(self.parts(backbone, backbone.side(size)) if backbone else []))

    def parts(self, backbone: Backbone, side: int) -> list[nn.Module]:
        return [backbone.pixels(side), backbone.trunk(side)]

    def forward(self, images: Tensor) -> Tensor:
        return self.network(frame(images, self.framing))


class EncodeWithRegions(Encode):
    """From images of any one size to their embeddings, their regions and the regions' boxes."""

    def __init__(self, framing: Framing, backbone: Backbone, size: int | None) -> None:
        super().__init__(framing, backbone, size)
        self.pooling = backbone.region_pooling()

    def parts(self, backbone: Backbone, side: int) -> list[nn.Module]:
        return [backbone.pixels(side), backbone.trunk_with_patches(side)]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        vectors, patch_map = super().forward(images)
        regions, boxes = self.pooling(patch_map)
        return vectors, regions, boxes


def encoder_of(framing: Framing, backbone: Backbone | None, size: int | None) -> nn.Module:
    """`Encode`, unless the inputs are embeddings already."""
    return nn.Identity() if isinstance(backbone, Precomputed) else Encode(framing, backbone, size)
