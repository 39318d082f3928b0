"""Colour operations on uint8 images (N, H, W, 3), with a magnitude an image (N,). They follow torchvision's."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def _each(magnitude: Tensor) -> Tensor:
    return magnitude.view(-1, 1, 1, 1)


def _blend(images: Tensor, other: Tensor | float, factor: Tensor) -> Tensor:
    return (_each(factor) * images + (1 - _each(factor)) * other).clamp_(0, 255).to(torch.uint8)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=3)
    return (0.2989 * red + 0.587 * green + 0.114 * blue).floor_()


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(images, 0.0, factor)


def colour(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(images, _grey(images), factor)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return _blend(images, _grey(images).mean(dim=(1, 2), keepdim=True), factor)


def sharpness(images: Tensor, factor: Tensor) -> Tensor:
    smooth = images.float()
    columns = smooth[:, :-2] + smooth[:, 1:-1] + smooth[:, 2:]
    around = columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:]
    smooth[:, 1:-1, 1:-1] = ((around + 4 * smooth[:, 1:-1, 1:-1]) / 13).round_()
    return _blend(images, smooth, factor)


def posterise(images: Tensor, bits: Tensor) -> Tensor:
    return images & _each(256 - torch.exp2(8 - bits)).round().to(torch.uint8)


def solarise(images: Tensor, threshold: Tensor) -> Tensor:
    return torch.where(images >= _each(threshold), ~images, images)


def invert(images: Tensor, _: Tensor) -> Tensor:
    return ~images


def autocontrast(images: Tensor, _: Tensor) -> Tensor:
    planes = images.permute(0, 3, 1, 2).flatten(2).contiguous()
    low, high = (bound[:, None, None].float() for bound in (planes.amin(dim=2), planes.amax(dim=2)))
    flat = high == low
    scaled = (images - low.masked_fill(flat, 0)) * (255 / (high - low)).masked_fill(flat, 1)
    return scaled.clamp_(0, 255).to(torch.uint8)


def equalise(images: Tensor, _: Tensor) -> Tensor:
    count, height, width, _channels = images.shape
    planes = images.permute(0, 3, 1, 2).contiguous().flatten(2)
    values = planes.long()
    histogram = values.new_zeros(count, 3, 256).scatter_add_(2, values, values.new_ones(()).expand_as(values))
    step = (height * width - histogram.gather(2, planes.amax(dim=2, keepdim=True).long())) // 255
    table = F.pad((histogram.cumsum(dim=2) + step // 2) // step.clamp(min=1), (1, -1)).clamp_(max=255)
    table = torch.where(step == 0, torch.arange(256, device=images.device), table).to(torch.uint8)
    return table.gather(2, values).view(count, 3, height, width).permute(0, 2, 3, 1)


OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "AutoContrast": autocontrast,
    "Brightness": brightness,
    "Color": colour,
    "Contrast": contrast,
    "Equalize": equalise,
    "Invert": invert,
    "Posterize": posterise,
    "Sharpness": sharpness,
    "Solarize": solarise,
}
