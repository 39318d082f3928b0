"""The networks that odstkit trains, and the pretrained encoders that they may start from."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from odstkit.models import convnets
from odstkit.models.backbone import Backbone
from odstkit.models.focus import Focus
from odstkit.models.model import Model, Pixels, Standardise
from odstkit.recipe import Recipe

TRUNKS: dict[str, Callable[[], tuple[nn.Module, int]]] = {
    "small-cnn": convnets.small_cnn,
    "resnet9": convnets.resnet9,
    "wrn-28-2": convnets.wide_resnet,
    "wrn-28-10": partial(convnets.wide_resnet, widen=10),
    "resnet50": convnets.resnet50,
    "pyramidnet272": convnets.pyramidnet,
}


Network = Callable[[tuple[int, ...], int], nn.Module | None]
"""Given one input's shape and the number of outputs, it returns a user's own module, or None for the recipe's."""


def build_model(
    recipe: Recipe,
    backbone: Backbone | None,
    packed_size: int,
    outputs: int,
    network: Network | None = None,
    focus: Focus | None = None,
) -> Model:
    """Build the model that trains. With a frozen backbone it is only a head, whose inputs are cached embeddings.

    With a `focus`, the head's inputs are that one's rows.
    """
    prepare: Pixels | Standardise = Pixels(recipe.image_size or packed_size)
    if focus is not None:
        prepare = Standardise(focus.width, focus.noise)
    elif backbone is not None:
        prepare = Standardise(backbone.width) if recipe.kind == "frozen" else backbone.pixels(recipe.image_size)
    shape = (3, prepare.size, prepare.size) if isinstance(prepare, Pixels) else tuple(prepare.mean.shape)
    module = network(shape, outputs) if network else None
    if module is not None:
        return _wrap(module, prepare, shape, outputs)
    if backbone is None:
        return Model(prepare, *TRUNKS[recipe.model](), outputs)
    if recipe.kind == "frozen":
        layer = [nn.Linear(shape[0], recipe.hidden), nn.ReLU()] if recipe.hidden else []
        return Model(prepare, nn.Sequential(*layer), recipe.hidden or shape[0], outputs)
    model = Model(prepare, backbone.trunk(recipe.image_size), backbone.width, outputs)
    nn.init.zeros_(model.head.weight)  # A random head would send noise into the pretrained weights.
    return model


def _wrap(module: nn.Module, prepare: Pixels | Standardise, shape: tuple[int, ...], outputs: int) -> Model:
    """Make a Model of a user's module. Its head is linear, or a fixed identity if the module gives the logits."""
    trunk = nn.Sequential(module, nn.Flatten())
    with torch.no_grad():
        width = trunk.eval()(torch.zeros(2, *shape)).shape[1]
    model = Model(prepare, trunk.train(), width, outputs)
    model.by_user = True
    if width == outputs:
        nn.init.eye_(model.head.requires_grad_(False).weight)
        nn.init.zeros_(model.head.bias)
    return model
