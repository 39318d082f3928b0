"""What odstkit needs to know of a pretrained encoder, whichever library it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from odstkit.data.decode import Framing, Resample
from odstkit.errors import OdstError
from odstkit.models.model import Pixels
from odstkit.models.regions import RegionPooling, region_width
from odstkit.recipe import View

ENLARGEMENT = 1.25
"""A whole frame is embedded at this multiple of `image_size`, so that a subject keeps about the patches of its crop."""


@dataclass(frozen=True)
class Backbone:
    """An encoder's version and preprocessing, which are needed before its weights are. A subclass loads the weights."""

    name: str
    folder: str
    version: str
    width: int
    size: int
    crop: float = 1.0
    resample: Resample = "bicubic"
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    squash: bool = False
    round_margin: bool = False
    bgr: bool = False
    has_text: bool = False
    patch_width: int = 0
    """How many numbers the encoder gives for each patch, or 0 if it gives none."""
    stride: int = 0
    """The pixels from one patch to the next, or 0 if the encoder has to keep its size."""
    view: View = "frame"

    def viewing(self, view: View) -> "Backbone":
        return replace(self, view=view)

    def side(self, size: int | None) -> int:
        """The side of the square that a frozen encoder gets for the setting `image_size`."""
        size = size or self.size
        if self.view == "centre" or not self.stride:
            return size
        return max(size, int(ENLARGEMENT * size / self.stride) * self.stride)

    def framing(self, size: int | None, keep_pixels: bool = False, frozen: bool = True) -> Framing:
        side = self.side(size) if frozen else size or self.size
        if self.view == "frame":
            return Framing(side, resample=self.resample, squash=True, keep_pixels=keep_pixels)
        return Framing(side, self.crop, self.resample, self.squash, self.round_margin, keep_pixels)

    @property
    def region_width(self) -> int:
        """How many numbers a region has, or 0 if there are no regions. Only the whole frame has them."""
        return region_width(self.patch_width, self.width) if self.view == "frame" else 0

    def region_pooling(self) -> RegionPooling:
        return RegionPooling(self.patch_width, self.region_width)

    def pixels(self, size: int | None) -> Pixels:
        return Pixels(size or self.size, self.mean, self.std, self.bgr)

    def trunk(self, size: int | None = None) -> nn.Module:
        """Load the network, which turns normalised images of that size into one vector each."""
        raise NotImplementedError

    def trunk_with_patches(self, size: int) -> nn.Module:
        """Like `trunk`, but it gives a pair: the vectors, and the map of patches (N, patch_width, h, w)."""
        raise NotImplementedError

    def embed_texts(self, texts: list[str]) -> Tensor:
        raise OdstError(f"{self.name} has no text tower. Use a model such as google/siglip2-base-patch16-224.")
