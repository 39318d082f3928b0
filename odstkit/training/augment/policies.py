"""Draw each image's augmentation on the host, and apply each operation only to the images that drew it."""

from functools import cache

import numpy as np
from numpy.random import Generator
from torch import Tensor

from odstkit.compute.device import send
from odstkit.training.augment import geometry, tone

FACTORS = ("Brightness", "Color", "Contrast", "Sharpness")
RANDAUGMENT = {
    **dict.fromkeys(("", "AutoContrast", "Equalize"), (0.0, 0.0)),
    **dict.fromkeys(FACTORS, (0.05, 0.95)),
    **dict.fromkeys(("ShearX", "ShearY", "TranslateX", "TranslateY"), (-0.3, 0.3)),
    "Posterize": (4, 9),
    "Solarize": (0, 256),
    "Rotate": (-30, 30),
}
"""Each operation's range of magnitudes. A translation's is a share of the side."""


def apply(images: Tensor, names: np.ndarray, magnitude: np.ndarray) -> Tensor:
    """Apply one named operation to each image, in place. An empty name leaves that image alone."""
    moved = np.flatnonzero(np.isin(names, geometry.OPERATIONS))
    if len(moved):
        chosen = send(moved, images.device)
        matrix = geometry.matrices(names[moved], magnitude[moved], images.shape[1])
        images[chosen] = geometry.affine(images.index_select(0, chosen), matrix)
    for name, operation in tone.OPERATIONS.items():
        rows = np.flatnonzero(names == name)
        if len(rows):
            chosen, amount = send(rows, images.device), send(magnitude[rows].astype(np.float32), images.device)
            images[chosen] = operation(images.index_select(0, chosen), amount)
    return images


@cache
def cifar10_policy(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Names, chances and magnitudes (25, 2) of AutoAugment's CIFAR-10 policy (Cubuk et al., 2019), from torchvision."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy

    def magnitude(name: str, level: int | None) -> float:
        share = (level or 0) / 9
        largest = {"Rotate": 30, "ShearX": 0.3, "ShearY": 0.3} | dict.fromkeys(FACTORS, 0.9)
        unsigned = {"Posterize": 8 - round(4 * share), "Solarize": 255 * (1 - share)}
        return unsigned.get(name, share * largest.get(name, 150 / 331 * size))

    policy = AutoAugment(AutoAugmentPolicy.CIFAR10).policies
    rows = [[(name, chance, magnitude(name, level)) for name, chance, level in pair] for pair in policy]
    table = np.array(rows, object)
    return table[..., 0].astype(str), table[..., 1].astype(float), table[..., 2].astype(float)


def autoaugment(images: Tensor, random: Generator) -> Tensor:
    chosen = random.integers(25, size=len(images))
    for names, chance, magnitude in zip(*(part[chosen].T for part in cifar10_policy(images.shape[1])), strict=True):
        signed = np.isin(names, (*FACTORS, *geometry.OPERATIONS)) & (random.random(len(images)) < 0.5)
        magnitude = np.where(signed, -magnitude, magnitude) + np.isin(names, FACTORS)
        images = apply(images, np.where(random.random(len(images)) < chance, names, ""), magnitude)
    return images


def weak(images: Tensor, random: Generator, flip: bool) -> Tensor:
    """Shift each image by up to an eighth of its side, which is 4 pixels on CIFAR, and perhaps flip it."""
    border = round(images.shape[1] / 8)
    shift = random.integers(-border, border + 1, (len(images), 2))
    return geometry.crop_and_flip(images, shift, random.random(len(images)) < 0.5 * flip)


def strong(images: Tensor, random: Generator, flip: bool) -> Tensor:
    """The ODST paper's augmentation: the weak one, then AutoAugment, then Cutout."""
    size = images.shape[1]
    images = autoaugment(weak(images, random, flip), random)
    return geometry.cutout(images, random.integers(size, size=(len(images), 2)), size // 2)


def randaugment(images: Tensor, random: Generator, flip: bool) -> Tensor:
    """FixMatch's strong view: three operations of RandAugment (Cubuk et al., 2020), then a grey square."""
    count, size = images.shape[:2]
    images = weak(images, random, flip)
    names = np.array(list(RANDAUGMENT))
    low, high = np.array([*RANDAUGMENT.values()]).T
    for chosen in random.integers(len(names), size=(3, count)):
        magnitude = random.uniform(low[chosen], high[chosen])
        magnitude = np.where(np.char.startswith(names[chosen], "Translate"), magnitude * size, magnitude)
        images = apply(images, names[chosen], np.where(names[chosen] == "Posterize", magnitude // 1, magnitude))
    side = np.rint(random.uniform(0, size / 2, count)).astype(int)
    return geometry.cutout(images, random.integers(size, size=(count, 2)), side)


def handwriting(images: Tensor, random: Generator) -> Tensor:
    """Rotation, scaling, shear and shift, a smooth elastic field, and a gamma that thins or thickens strokes."""

    def uniform(limit: float) -> np.ndarray:
        return random.uniform(-limit, limit, len(images))

    angle, shear, zoom, stretch = uniform(0.3), uniform(0.3), uniform(0.2), uniform(0.15)
    cos, sin, wide, tall = np.cos(angle), np.sin(angle), np.exp(zoom + stretch), np.exp(zoom - stretch)
    matrix = np.array([[wide * cos, wide * (shear - sin), uniform(0.15)], [tall * sin, tall * cos, uniform(0.15)]])
    field = random.normal(0, 0.07, (len(images), 2, 5, 5))
    return geometry.warp(images, matrix.transpose(2, 0, 1), field, np.exp(uniform(0.5)))
