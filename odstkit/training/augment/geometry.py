"""Operations that move or cover pixels of uint8 images (N, H, W, 3). Their arguments are drawn on the host."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.training.device import send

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
    """Nearest-neighbour, with grey where the input ends."""
    count, size = images.shape[:2]
    centres = torch.arange(size, device=images.device) + 0.5
    a, b, c = send(matrix, images.device)[..., None, None].unbind(dim=2)
    x, y = (a * centres + (b * centres[:, None] + c + 0.5)).round_().clamp_(0, size + 1).long().unbind(dim=1)
    framed = F.pad(images, (0, 0, 1, 1, 1, 1), value=GREY).view(count, -1, 3)
    return framed.gather(1, (y * (size + 2) + x).view(count, -1, 1).expand(-1, -1, 3)).view_as(images)


def cutout(images: Tensor, centre: np.ndarray, side: np.ndarray | int) -> Tensor:
    """Grey out a square about each `centre` (N, 2), cut short at the border (DeVries and Taylor, 2017)."""
    side = np.reshape(side, (-1, 1, 1))
    offset = np.arange(images.shape[1]) - centre[:, :, None] + side // 2
    inside = ((offset >= 0) & (offset < side)).astype(np.uint8) * np.uint8(255)
    rows, columns = send(inside[:, 0, :, None], images.device), send(inside[:, 1:].repeat(3, axis=2), images.device)
    mask = (rows & columns).view_as(images)
    return (images & ~mask) | (mask & GREY)


def warp(images: Tensor, matrix: np.ndarray, field: np.ndarray, gamma: np.ndarray) -> Tensor:
    """On black, by `matrix` (N, 2, 3) and a coarse `field` (N, 2, h, w), both in half-widths; then a gamma.

    It takes the nearest pixel. Interpolating would blur every training image, and hide how a pen differs from print.
    """
    count, size = images.shape[:2]
    theta, bend, power = (send(each.astype(np.float32), images.device) for each in (matrix, field, gamma))
    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    a, b, c = theta[..., None, None].unbind(dim=2)
    grid = a * centres + b * centres[:, None] + c + F.interpolate(bend, size, mode="bicubic", align_corners=True)
    planes = images.permute(0, 3, 1, 2).float() / 255
    warped = F.grid_sample(planes, grid.permute(0, 2, 3, 1), "nearest", align_corners=False)
    toned = warped.clamp_(min=1e-12).log_().mul_(power.view(count, 1, 1, 1)).exp_()
    return toned.mul_(255).round_().to(torch.uint8).permute(0, 2, 3, 1).contiguous()
