"""What odstkit needs to know of a pretrained encoder, whichever library it comes from."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from odstkit.data.decode import Framing, Resample
from odstkit.errors import OdstError
from odstkit.models.model import Pixels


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

    def framing(self, size: int | None, keep_pixels: bool = False) -> Framing:
        return Framing(size or self.size, self.crop, self.resample, self.squash, self.round_margin, keep_pixels)

    def pixels(self, size: int | None) -> Pixels:
        return Pixels(size or self.size, self.mean, self.std, self.bgr)

    def trunk(self, size: int | None = None) -> nn.Module:
        """Load the network, which turns normalised images of that size into one vector each."""
        raise NotImplementedError

    def embed_texts(self, texts: list[str]) -> Tensor:
        raise OdstError(f"{self.name} has no text tower. Use a model such as google/siglip2-base-patch16-224.")
