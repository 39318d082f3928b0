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
from odstkit.models.backbone import Backbone
from odstkit.models.encoders.precomputed import Precomputed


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
    """From one image of any size to a batch of one for the head: its embedding, or its framed pixels."""

    def __init__(self, classifier: Classifier, backbone: Backbone, size: int | None) -> None:
        super().__init__()
        frozen, framing = classifier.recipe.kind == "frozen", classifier.framing
        self.framing = framing if framing.keep_pixels else backbone.framing(size)
        self.network = nn.Sequential(*([backbone.pixels(size), backbone.trunk(size)] if frozen else []))

    def forward(self, image: Tensor) -> Tensor:
        return self.network(frame(image[None], self.framing))


class Standalone(nn.Module):
    """One upright uint8 RGB image (3, H, W), of any size, to each class's probability and whether it is accepted.

    For a run on a file of embeddings, the input is one embedding instead.
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classes, self.temperature, recipe = len(classifier.classes), classifier.temperature, classifier.recipe
        self.thresholds = nn.Buffer(torch.tensor(classifier.thresholds, dtype=torch.float32))
        self.encode: nn.Module = nn.Unflatten(0, (1, -1))
        if not isinstance(classifier.backbone, Precomputed):
            self.encode = Encode(classifier, classifier.backbone, recipe.last_look.image_size)
        model = deepcopy(classifier.model).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.network = nn.Sequential(model.prepare, model.trunk)
        self.head, self.ood_score, self.first_look = model.head, classifier.ood_score, None
        if first_look := classifier.first_look:
            first, self.cut = first_look.head(), first_look.cut
            encode = Encode(classifier, classifier.first_backbone, recipe.image_size)
            self.first_look = nn.Sequential(encode, first.prepare, first.head)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network(self.encode(image))
        uncalibrated = self.head(features)
        logits = uncalibrated / self.temperature
        score, label = top_score(logits, self.classes)
        if self.ood_score:
            score = self.ood_score(uncalibrated, features)
        probabilities, accepted = logits.softmax(dim=1)[0, : self.classes], (score >= self.thresholds[label])[0]
        if self.first_look is None:
            return probabilities, accepted
        first = self.first_look(image)
        passed = top_score(first, self.classes)[0][0] >= self.cut
        return torch.where(passed, probabilities, first.softmax(dim=1)[0, : self.classes]), accepted & passed


def standalone_file(classifier: Classifier) -> bytes:
    """The content of a `.pt2` file."""
    module, example = Standalone(classifier).eval().requires_grad_(False), torch.zeros(3, 48, 80, dtype=torch.uint8)
    sides = {1: Dim("height", min=2), 2: Dim("width", min=2)}
    if isinstance(classifier.backbone, Precomputed):
        example, sides = torch.zeros(classifier.backbone.width), {}
    with warnings.catch_warnings(action="ignore"):  # About torch's own internals, which nobody here can act on.
        program = torch.export.export(module, (example,), dynamic_shapes=(sides,))
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()
