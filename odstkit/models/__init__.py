"""Networks."""

from collections.abc import Callable
from functools import partial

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


def build_model(recipe: Recipe, backbone: Backbone | None, packed_size: int, outputs: int) -> Model:
    """The part that trains. With a frozen backbone that is only a head, whose inputs are cached features."""
    if backbone is None:
        return Model(Pixels(recipe.image_size or packed_size), *TRUNKS[recipe.model](), outputs)
    if recipe.kind == "frozen":
        layer = [nn.Linear(backbone.width, recipe.hidden), nn.ReLU()] if recipe.hidden else []
        return Model(Standardise(backbone.width), nn.Sequential(*layer), recipe.hidden or backbone.width, outputs)
    model = Model(backbone.pixels(recipe.image_size), backbone.trunk(), backbone.width, outputs)
    nn.init.zeros_(model.head.weight)  # A random head would send noise into the pretrained weights.
    return model
