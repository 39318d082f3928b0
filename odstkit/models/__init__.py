"""Networks."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from odstkit.models import convnets
from odstkit.models.backbone import Backbone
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
"""Gives a user's own module for the shape of one input and the number of outputs, or None for the recipe's."""


def build_model(
    recipe: Recipe, backbone: Backbone | None, packed_size: int, outputs: int, network: Network | None = None
) -> Model:
    """The part that trains. With a frozen backbone that is only a head, whose inputs are cached features."""
    prepare: Pixels | Standardise = Pixels(recipe.image_size or packed_size)
    if backbone is not None:
        prepare = Standardise(backbone.width) if recipe.kind == "frozen" else backbone.pixels(recipe.image_size)
    shape = (3, prepare.size, prepare.size) if isinstance(prepare, Pixels) else tuple(prepare.mean.shape)
    if network and (module := network(shape, outputs)) is not None:
        return _around(module, prepare, shape, outputs)
    if backbone is None:
        return Model(prepare, *TRUNKS[recipe.model](), outputs)
    if recipe.kind == "frozen":
        layer = [nn.Linear(backbone.width, recipe.hidden), nn.ReLU()] if recipe.hidden else []
        return Model(prepare, nn.Sequential(*layer), recipe.hidden or backbone.width, outputs)
    model = Model(prepare, backbone.trunk(recipe.image_size), backbone.width, outputs)
    nn.init.zeros_(model.head.weight)  # A random head would send noise into the pretrained weights.
    return model


def _around(module: nn.Module, prepare: Pixels | Standardise, shape: tuple[int, ...], outputs: int) -> Model:
    """A module that gives features gets a linear head. One that gives the logits gets a fixed identity as its head."""
    trunk = nn.Sequential(module, nn.Flatten())
    with torch.no_grad():
        width = trunk.eval()(torch.zeros(2, *shape)).shape[1]
    model = Model(prepare, trunk.train(), width, outputs)
    model.by_user = True
    if width == outputs:
        nn.init.eye_(model.head.requires_grad_(False).weight)
        nn.init.zeros_(model.head.bias)
    return model
