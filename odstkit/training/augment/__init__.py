"""Views of a batch, made on its device with independent draws for each image."""

from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import Tensor

from odstkit.errors import check_known
from odstkit.models.model import Model, Standardise
from odstkit.recipe import Training
from odstkit.training.augment import policies

FEATURE_NOISE = {"plain": 0, "weak": 0.25, "noisy": 0.5, "strong": 1, "randaugment": 1}
"""For each view, the share of the recipe's `noise` that a frozen backbone's features get in place of augmentation."""
PIXEL_NOISE = 0.15
"""The standard deviation of the noise on normalised pixels in the view "noisy"."""
Augment = Callable[[Tensor, str, Generator], Tensor]


def augment(images: Tensor, view: str, kind: str, random: Generator) -> Tensor:
    """One view of uint8 images (N, H, W, 3). Features pass through unchanged. `kind` is the recipe's `augment`."""
    check_known("view", [view], FEATURE_NOISE)
    if view == "plain" or kind == "none" or images.ndim == 2:
        return images
    if (view, kind) == ("strong", "digits"):
        return policies.handwriting(images, random)
    policy = {"strong": policies.strong, "randaugment": policies.randaugment}.get(view, policies.weak)
    return policy(images, random, flip=kind == "photos")


def to_inputs(rows: Tensor, view: str, model: Model, recipe: Training) -> Tensor:
    """The model's inputs for augmented rows, with the view's Gaussian noise."""
    pixel_noise = PIXEL_NOISE if view == "noisy" else 0
    noise = recipe.noise * FEATURE_NOISE[view] if rows.ndim == 2 else pixel_noise
    noise *= model.prepare.noise if isinstance(model.prepare, Standardise) else 1
    inputs = model.prepare(rows)
    return inputs.add_(torch.randn_like(inputs), alpha=noise) if noise else inputs
