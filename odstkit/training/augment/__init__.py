"""Views of a batch, made on its device with independent draws for each image."""

import torch
from numpy.random import Generator
from torch import Tensor

from odstkit.errors import unknown
from odstkit.models.model import Model
from odstkit.recipe import Training
from odstkit.training.augment import policies

VIEWS = ("plain", "weak", "noisy", "strong")


def augment(images: Tensor, view: str, kind: str, random: Generator) -> Tensor:
    """uint8 (N, H, W, 3) in and out. `kind` is the recipe's `augment`."""
    if view == "plain" or kind == "none":
        return images
    if view != "strong":
        return policies.weak(images, random, flip=kind == "photos")
    if kind == "digits":
        return policies.handwriting(images, random)
    return policies.strong(images, random, flip=kind == "photos")


def make_view(rows: Tensor, view: str, model: Model, recipe: Training, random: Generator) -> Tensor:
    """The model's inputs for stored rows. A frozen backbone's features get Gaussian noise in place of augmentation."""
    if view not in VIEWS:
        raise unknown("view", view, VIEWS)
    if rows.ndim == 2:
        inputs, noise = model.prepare(rows), recipe.noise * {"plain": 0, "weak": 0.25, "noisy": 0.5, "strong": 1}[view]
    else:
        inputs, noise = model.prepare(augment(rows, view, recipe.augment, random)), 0.15 * (view == "noisy")
    return inputs.add_(torch.randn_like(inputs), alpha=noise) if noise else inputs
