"""A classifier with its preprocessing and calibration, as a `torch.export` program that needs only PyTorch."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from odstkit.data import Images
from odstkit.data.decode import LONG, Framing, decode
from odstkit.data.originals import originals, tiles
from odstkit.deploy.classifier import Classifier
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.metrics import top_score
from odstkit.models.backbone import Backbone
from odstkit.models.encoders.precomputed import Precomputed
from odstkit.training import Model
from odstkit.training.scoring import OodScore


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
        self.network = nn.Sequential(*([backbone.pixels(size), backbone.trunk(size)] if backbone else []))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(frame(images, self.framing))


def encoder_of(framing: Framing, backbone: Backbone | None, size: int | None) -> nn.Module:
    return nn.Identity() if isinstance(backbone, Precomputed) else Encode(framing, backbone, size)


class Outputs(nn.Module):
    """A model's logits, with a user's OOD score as one more column."""

    def __init__(self, model: Model, ood_score: OodScore | None) -> None:
        super().__init__()
        model = deepcopy(model).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.network, self.head, self.ood_score = nn.Sequential(model.prepare, model.trunk), model.head, ood_score

    def forward(self, inputs: Tensor) -> Tensor:
        logits = self.head(features := self.network(inputs))
        return torch.cat([logits, self.ood_score(logits, features)[:, None]], dim=1) if self.ood_score else logits


class Batches(nn.Module):
    """Upright uint8 RGB images (N, 3, H, W), of any size, to each class's probability and whether they are accepted.

    For a run on a file of embeddings, the inputs are embeddings instead.
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classes, self.decide, recipe = len(classifier.classes), classifier.decide, classifier.recipe
        frozen = classifier.backbone if recipe.kind == "frozen" else None
        self.encode = encoder_of(classifier.framing, frozen, recipe.last_look.image_size)
        self.networks = nn.ModuleList(Outputs(model, classifier.ood_score) for model in classifier.models)
        self.first_look = None
        if first_look := classifier.first_look:
            first, self.cut = first_look.head(), first_look.cut
            encode = Encode(classifier.framing, classifier.first_backbone, recipe.image_size)
            self.first_look = nn.Sequential(encode, first.prepare, first.head)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.encode(images)
        own, *folds = (network(inputs) for network in self.networks)
        _, _, probabilities, accepted = self.decide(own, folds)
        if self.first_look is None:
            return probabilities, accepted
        first = self.first_look(images)
        passed = top_score(first, self.classes)[0] >= self.cut
        return torch.where(passed[:, None], probabilities, first.softmax(dim=1)[:, : self.classes]), accepted & passed


class Standalone(Batches):
    """The same for one image (3, H, W)."""

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, accepted = super().forward(image[None])
        return probabilities[0], accepted[0]


def single_program(module: nn.Module, sample: Tensor) -> torch.export.ExportedProgram:
    """`module` for one input like `sample`: an image of any size, or an embedding."""
    if sample.ndim == 1:
        return _traced(module, torch.zeros(len(sample)), {})
    sides = {1: Dim("height", min=2), 2: Dim("width", min=2)}
    return _traced(module, torch.zeros(3, 48, 80, dtype=torch.uint8), sides)


def batch_program(module: nn.Module, sample: Tensor) -> torch.export.ExportedProgram:
    """`module` for any number of inputs like `sample`: images of any size, or embeddings."""
    if sample.ndim == 1:
        return _traced(module, torch.zeros(2, len(sample)), {0: Dim.DYNAMIC})
    return _traced(module, torch.zeros(2, 3, 48, 80, dtype=torch.uint8), dict.fromkeys((0, 2, 3), Dim.DYNAMIC))


def _traced(module: nn.Module, example: Tensor, sides: dict[int, Any]) -> torch.export.ExportedProgram:
    with warnings.catch_warnings(action="ignore"):  # About torch's own internals, which nobody here can act on.
        program = torch.export.export(module.eval().requires_grad_(False), (example,), dynamic_shapes=(sides,))
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        node.meta.pop("stack_trace", None)  # It has paths on the user's disk.
    return program


def inputs_of(images: Images, rows: np.ndarray, backbone: Backbone | None) -> list[Tensor]:
    """These images as a standalone model takes them, for checking it. A thumbnail stands in for a lost original."""
    if isinstance(backbone, Precomputed):
        return list(torch.from_numpy(GivenEmbeddings(backbone).embed(images.subset(rows)).take(np.arange(len(rows)))))
    found = {place: content for place, _, content in originals(images, rows) if not isinstance(content, Exception)}
    contents = (found.get(place, tile) for place, tile in enumerate(tiles(images, rows)))
    return [torch.tensor(np.asarray(decode(content, 512))).permute(2, 0, 1) for content in contents]
