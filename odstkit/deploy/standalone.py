"""A classifier with its preprocessing and calibration, as a `torch.export` program that needs only PyTorch."""

import io
import warnings
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.export import Dim

from odstkit.data.decode import LONG, Framing
from odstkit.deploy.classifier import Classifier
from odstkit.metrics import top_score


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
        kept = torch.arange(framing.size, device=images.device) + ((resized - framing.size) / 2).floor()
        gap = (position[:, None] - (kept + 0.5) * side / resized).abs() / (side / resized).clamp(min=1)
        weight = (1 - gap).clamp(min=0)
        if framing.resample == "bicubic":
            outer = -0.5 * (((gap - 5) * gap + 8) * gap - 4) * (gap < 2)
            weight = torch.where(gap < 1, (1.5 * gap - 2.5) * gap * gap + 1, outer)
        pixels = (pixels @ (weight / weight.sum(dim=0)) + 0.5).floor().clamp(0, 255).transpose(2, 3)
    return pixels.permute(0, 2, 3, 1)


class Standalone(nn.Module):
    """One upright uint8 RGB image (3, H, W), of any size, to each class's probability and whether it is accepted."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.framing, self.classes = classifier.framing, len(classifier.classes)
        self.temperature = classifier.temperature
        self.thresholds = nn.Buffer(torch.tensor(classifier.thresholds, dtype=torch.float32))
        backbone, frozen = classifier.backbone, classifier.recipe.kind == "frozen"
        embed = [backbone.pixels(classifier.recipe.image_size), backbone.trunk()] if frozen else []
        model = deepcopy(classifier.model).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.network = nn.Sequential(*embed, model.prepare, model.trunk)
        self.head, self.ood_score = model.head, classifier.ood_score

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network(frame(image[None], self.framing))
        uncalibrated = self.head(features)
        logits = uncalibrated / self.temperature
        score, label = top_score(logits, self.classes)
        if self.ood_score:
            score = self.ood_score(uncalibrated, features)
        return logits.softmax(dim=1)[0, : self.classes], (score >= self.thresholds[label])[0]


def standalone_file(classifier: Classifier) -> bytes:
    """The content of a `.pt2` file."""
    module = Standalone(classifier).eval().requires_grad_(False)
    with warnings.catch_warnings(action="ignore"):  # About torch's own internals, which nobody here can act on.
        sides = {1: Dim("height", min=2), 2: Dim("width", min=2)}
        program = torch.export.export(module, (torch.zeros(3, 48, 80, dtype=torch.uint8),), dynamic_shapes=(sides,))
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
