"""Operations that move or cover pixels of uint8 images (N, H, W, 3). Their arguments are drawn on the host."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.compute.device import send

GREY = 128
OPERATIONS = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY")


def crop_and_flip(images: Tensor, shift: np.ndarray, flip: np.ndarray) -> Tensor:
    """Move each image's window by `shift` (N, 2) pixels down and right over a mirrored border, then flip if asked."""
    count, size = images.shape[:2]
    places = np.abs(np.arange(size) + shift[:, :, None])
    rows, columns = np.where(places < size, places, 2 * size - 2 - places).transpose(1, 0, 2)
    columns = np.where(flip[:, None], columns[:, ::-1], columns)
    rows = send((rows + size * np.arange(count)[:, None]).ravel(), images.device)
    channels = send((3 * columns[:, :, None] + np.arange(3)).reshape(count, 1, -1), images.device)
    lines = images.reshape(count * size, -1).index_select(0, rows).view(count, size, -1)
    return lines.gather(2, channels.expand(-1, size, -1)).view_as(images)


def matrices(names: np.ndarray, magnitude: np.ndarray, size: int) -> np.ndarray:
    """For each of OPERATIONS, the map (N, 2, 3) from an output position (x, y, 1) back to the input's."""
    rotate, shear_x, shear_y, move_x, move_y = (np.where(names == name, magnitude, 0) for name in OPERATIONS)
    cos, sin, middle = np.cos(np.radians(rotate)), np.sin(np.radians(rotate)), size / 2
    across = [cos, shear_x - sin, middle * (1 - cos + sin) - np.trunc(move_x)]
    down = [shear_y + sin, cos, middle * (1 - cos - sin) - np.trunc(move_y)]
    return np.array([across, down], np.float32).transpose(2, 0, 1)


def affine(images: Tensor, matrix: np.ndarray) -> Tensor:
    """Map each image by its `matrix`, to the nearest pixel, with grey where the input ends."""
    centres = torch.arange(images.shape[1], device=images.device) + 0.5
    a, b, c = send(matrix, images.device)[..., None, None].unbind(dim=2)
    return _look_up(images, a * centres + (b * centres[:, None] + c + 0.5), GREY)


def cutout(images: Tensor, centre: np.ndarray, side: np.ndarray | int) -> Tensor:
    """Grey out a square about each `centre` (N, 2), cut short at the border (DeVries and Taylor, 2017)."""
    side = np.reshape(side, (-1, 1, 1))
    offset = np.arange(images.shape[1]) - centre[:, :, None] + side // 2
    inside = ((offset >= 0) & (offset < side)).astype(np.uint8) * np.uint8(255)
    rows, columns = send(inside[:, 0, :, None], images.device), send(inside[:, 1:].repeat(3, axis=2), images.device)
    mask = (rows & columns).view_as(images)
    return (images & ~mask) | (mask & GREY)


def warp(images: Tensor, matrix: np.ndarray, field: np.ndarray, gamma: np.ndarray) -> Tensor:
    """Warp images on black by `matrix` (N, 2, 3) and a coarse `field` (N, 2, h, w), in half-widths, and apply `gamma`.

    It takes the nearest pixel. Interpolating would blur every training image, and hide how a pen differs from print.
    """
    size = images.shape[1]
    theta, bend, power = (send(each.astype(np.float32), images.device) for each in (matrix, field, gamma))
    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    a, b, c = theta[..., None, None].unbind(dim=2)
    down, across = (send(_enlarging(side, size), images.device) for side in field.shape[2:])
    grid = (down @ bend @ across.T).add_(a * centres + (b * centres[:, None] + c))
    moved = _look_up(images, grid.mul_(size / 2).add_((size + 1) / 2), 0)
    tones = (torch.arange(256, device=images.device) / 255).pow(power[:, None]).mul_(255).round_().to(torch.uint8)
    return tones.gather(1, moved.flatten(1).long()).view_as(images)


@cache
def _enlarging(side: int, size: int) -> np.ndarray:
    """Bicubic interpolation along one axis, as a matrix (size, side)."""
    return F.interpolate(torch.eye(side)[None, None], (size, side), mode="bicubic", align_corners=True)[0, 0].numpy()


def _look_up(images: Tensor, places: Tensor, border: int) -> Tensor:
    """The pixels nearest to `places` (N, 2, H, W): x and y, counted from 1, with `border` outside."""
    count, size = images.shape[:2]
    x, y = places.round_().clamp_(0, size + 1).unbind(dim=1)
    framed = F.pad(images, (0, 0, 1, 1, 1, 1), value=border).view(-1, 3)
    starts = (size + 2) ** 2 * torch.arange(count, device=x.device, dtype=torch.int32)
    index = x.add(y, alpha=size + 2).int() + starts[:, None, None]
    return framed.index_select(0, index.flatten()).view_as(images)
