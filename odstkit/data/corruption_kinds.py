"""The 15 common corruptions of Hendrycks and Dietterich (2019), with the parameters that they give for CIFAR.

These imitate CIFAR-10-C, and are not it: the random draws and the resampling differ, and frost is drawn here where
theirs is cut from photos. Each function takes square float32 images (N, side, side, 3) with values from 0 to 1, a
random generator, and the parameters of one severity. Lengths are in pixels, and grow with a side of more than 32.
"""

import io
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from PIL import Image
from scipy import ndimage, signal

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
ICE_COLOUR = np.array([0.82, 0.92, 1.0], np.float32)


def _scale(images: np.ndarray) -> float:
    return max(1, images.shape[1] / 32)


def _to_bytes(images: np.ndarray) -> np.ndarray:
    return np.rint(images.clip(0, 1) * 255).astype(np.uint8)


def _pixels_at(images: np.ndarray, down: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Replace each pixel by the one at a whole offset. Offsets broadcast to (N, side, side), and edges repeat."""
    count, side = images.shape[:2]
    rows = (np.arange(side)[:, None] + down).clip(0, side - 1)
    columns = (np.arange(side) + right).clip(0, side - 1)
    places = (np.arange(count)[:, None, None] * side + rows) * side + columns
    return images.reshape(-1, images.shape[3]).take(places, axis=0)


def _resampled(images: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Sample bilinearly at `grid` (N, side, side, 2), which holds x and y in pixels. Edges are mirrored."""
    places = torch.from_numpy((grid * (2 / (images.shape[1] - 1)) - 1).astype(np.float32))
    found = F.grid_sample(torch.from_numpy(images).permute(0, 3, 1, 2), places, "bilinear", "reflection", True)
    return found.permute(0, 2, 3, 1).numpy()


def zoomed(images: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge about the centre, bilinearly, and keep the size."""
    count, side = images.shape[:2]
    pixels, centre = np.arange(side, dtype=np.float32), (side - 1) / 2
    sources = centre + (pixels - centre) / float(factor)
    weights = np.maximum(0, 1 - abs(sources[:, None] - pixels))
    tall = (weights @ images.reshape(count, side, -1)).reshape(images.shape)
    return weights @ tall


def streaked(images: np.ndarray, degrees: np.ndarray, radius: float, sigma: float) -> np.ndarray:
    """Smear each image one way along its own angle, with weights that fall off as a Gaussian does."""
    distances = np.arange(math.ceil(min(2 * radius, 4 * sigma)) + 1)
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    angles = np.radians(degrees)[:, None, None]
    found = np.zeros_like(images)
    for distance, weight in zip(distances, (weights / weights.sum()).tolist(), strict=True):
        down, right = (np.rint(distance * part(angles)).astype(int) for part in (np.sin, np.cos))
        found += weight * _pixels_at(images, down, right)
    return found


def clouds(count: int, side: int, random: Generator, decay: float) -> np.ndarray:
    """Diamond-square fractals (count, side, side, 1), from 0 to 1. Each finer level is `decay` times fainter."""
    corners, strength = np.zeros((count, 1, 1), np.float32), 1.0

    def between(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return (one + other) / 4 + random.uniform(-strength, strength, one.shape)

    while corners.shape[1] < side:
        across, down = corners + np.roll(corners, -1, 2), corners + np.roll(corners, -1, 1)
        centres = between(across, np.roll(across, -1, 1))
        finer = corners.repeat(2, 1).repeat(2, 2)
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = between(across, centres + np.roll(centres, 1, 1))
        finer[:, 1::2, ::2] = between(down, centres + np.roll(centres, 1, 2))
        corners, strength = finer, strength / decay
    heights = corners[:, :side, :side, None]
    return (heights - heights.min((1, 2), keepdims=True)) / np.ptp(heights, (1, 2), keepdims=True)


def _with_pillow(images: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    return np.stack([np.asarray(change(Image.fromarray(each))) for each in _to_bytes(images)]) / np.float32(255)


def gaussian_noise(images: np.ndarray, random: Generator, sigma: float) -> np.ndarray:
    return images + sigma * random.standard_normal(images.shape, np.float32)


def shot_noise(images: np.ndarray, random: Generator, photons: float) -> np.ndarray:
    """Count the photons of each value, where white has `photons` on average."""
    return random.poisson(images * photons).astype(np.float32) / photons


def impulse_noise(images: np.ndarray, random: Generator, share: float) -> np.ndarray:
    """Set a share of the values to 0 or to 1, half to each."""
    draws = random.random(images.shape, np.float32)
    return np.where(draws < share, draws < share / 2, images)


def defocus_blur(images: np.ndarray, random: Generator, radius: float, softness: float) -> np.ndarray:
    """Average over a disc whose rim is softened by a Gaussian."""
    scale = _scale(images)
    rim = math.ceil(scale)
    reach = int(radius * scale) + rim
    offsets = np.arange(-reach, reach + 1)
    disc = (np.hypot(offsets[:, None], offsets) <= radius * scale).astype(np.float32)
    kernel = ndimage.gaussian_filter(disc / disc.sum(), softness * scale, mode="constant", radius=rim)
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "reflect")
    return signal.fftconvolve(padded, kernel[None, :, :, None], "valid", axes=(1, 2))


def glass_blur(images: np.ndarray, random: Generator, sigma: float, passes: int) -> np.ndarray:
    """Blur, let each pixel take the colour of a random neighbour above or left of it, and blur again."""
    scale = _scale(images)
    images = ndimage.gaussian_filter(images, sigma * scale, mode="nearest", axes=(1, 2))
    for _ in range(passes):
        down, right = random.integers(-math.ceil(scale), 1, (2, *images.shape[:3]))
        images = _pixels_at(images, down, right)
    return ndimage.gaussian_filter(images, sigma * scale, mode="nearest", axes=(1, 2))


def motion_blur(images: np.ndarray, random: Generator, radius: float, sigma: float) -> np.ndarray:
    return streaked(images, random.uniform(-45, 45, len(images)), radius * _scale(images), sigma * _scale(images))


def zoom_blur(images: np.ndarray, random: Generator, percent: int) -> np.ndarray:
    """Average the image with its enlargements by 0%, 1% and so on up to `percent`."""
    return sum((zoomed(images, 1 + step / 100) for step in range(percent + 1)), images) / (percent + 2)


def snow(
    images: np.ndarray,
    random: Generator,
    mean: float,
    spread: float,
    flake_size: float,
    threshold: float,
    radius: float,
    sigma: float,
    haze: float,
) -> np.ndarray:
    """Whiten the image by `haze`, and add falling flakes: the peaks of enlarged noise, streaked downwards."""
    scale = _scale(images)
    noise = mean + spread * random.standard_normal((*images.shape[:3], 1), np.float32)
    noise = zoomed(noise, flake_size * scale)
    flakes = np.where(noise < threshold, 0, noise.clip(0, 1))
    flakes = streaked(flakes, random.uniform(-135, -45, len(images)), radius * scale, sigma * scale)
    whitened = np.maximum(images, 1.5 * (images @ LUMA)[..., None] + 0.5)
    return (1 - haze) * images + haze * whitened + flakes + flakes[:, ::-1, ::-1]


def frost(images: np.ndarray, random: Generator, kept: float, added: float) -> np.ndarray:
    """Blend in a stand-in for a photo of frost: a rough bluish film, with needles of ice in three directions."""
    count, side, scale = len(images), images.shape[1], _scale(images)
    ice = 0.3 + 0.45 * clouds(count, side, random, 1.4)
    first = random.uniform(0, 360, count)
    for turn in (0, 120, 240):
        seeds = (random.random((count, side, side, 1)) < 0.015).astype(np.float32)
        ice += 1.5 * streaked(zoomed(seeds, scale), first + turn, 4 * scale, 4 * scale)
    return kept * images + added * ICE_COLOUR * ice.clip(0, 1)


def fog(images: np.ndarray, random: Generator, density: float, smoothness: float) -> np.ndarray:
    """Add clouds, and dim the sum so that it stays within the image's brightest value."""
    brightest = images.max((1, 2, 3), keepdims=True)
    foggy = images + density * clouds(len(images), images.shape[1], random, smoothness**2)
    return foggy * (brightest / (brightest + density))


def brightness(images: np.ndarray, random: Generator, added: float) -> np.ndarray:
    """Raise the value in HSV, and keep the hue and the saturation."""
    value = np.maximum.reduce(np.split(images, 3, axis=3))
    colour = np.divide(images, value, out=np.ones_like(images), where=value > 0)
    return colour * np.minimum(1, value + added)


def contrast(images: np.ndarray, random: Generator, kept: float) -> np.ndarray:
    mean = images.mean((1, 2), keepdims=True)
    return mean + kept * (images - mean)


def elastic_transform(images: np.ndarray, random: Generator, strength: float, sigma: float, skew: float) -> np.ndarray:
    """Skew by moving three points at random, then displace by smoothed noise. Parameters are shares of the side."""
    count, side = images.shape[:2]
    grid = np.stack(np.meshgrid(np.arange(side), np.arange(side)), axis=-1)
    points = side // 2 + side // 3 * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = points + random.uniform(-skew * side, skew * side, (count, 3, 2))
    back = np.linalg.inv(np.dstack([moved, np.ones((count, 3))])) @ points  # From a moved point to its origin.
    images = _resampled(images, grid @ back[:, None, :2] + back[:, None, 2:])
    noise = random.uniform(-1, 1, (count, side, side, 2))
    return _resampled(
        images, grid + strength * side * ndimage.gaussian_filter(noise, sigma * side, truncate=3, axes=(1, 2))
    )


def pixelate(images: np.ndarray, random: Generator, kept: float) -> np.ndarray:
    side = images.shape[1]
    small, box = int(min(side, 32) * kept), Image.Resampling.BOX
    return _with_pillow(images, lambda image: image.resize((small, small), box).resize((side, side), box))


def jpeg_compression(images: np.ndarray, random: Generator, quality: int) -> np.ndarray:
    def compressed(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file)

    return _with_pillow(images, compressed)


_PARAMETERS: dict[Callable[..., np.ndarray], list[Any]] = {
    gaussian_noise: [0.04, 0.06, 0.08, 0.09, 0.1],
    shot_noise: [500, 250, 100, 75, 50],
    impulse_noise: [0.01, 0.02, 0.03, 0.05, 0.07],
    defocus_blur: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    glass_blur: [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)],
    motion_blur: [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    zoom_blur: [5, 10, 15, 20, 25],
    snow: [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.05),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.1),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.1),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.15),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.2),
    ],
    frost: [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    fog: [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    brightness: [0.05, 0.1, 0.15, 0.2, 0.3],
    contrast: [0.75, 0.5, 0.4, 0.3, 0.15],
    elastic_transform: [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)],
    pixelate: [0.95, 0.9, 0.85, 0.75, 0.65],
    jpeg_compression: [80, 65, 58, 50, 40],
}
"""Each corruption's parameters at the severities 1 to 5."""
KINDS = {function.__name__: function for function in _PARAMETERS}


def corrupt(pixels: np.ndarray, kind: str, severity: int) -> np.ndarray:
    """Corrupt uint8 images (N, side, side, 3) at a severity from 1 to 5. The same call gives the same images."""
    given = _PARAMETERS[KINDS[kind]][severity - 1]
    parameters = given if isinstance(given, tuple) else (given,)
    random = np.random.default_rng([zlib.crc32(kind.encode()), severity])
    return _to_bytes(KINDS[kind](pixels / np.float32(255), random, *parameters))
