"""3x3 convolutions with a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016), as matrix products.

Images and filters are transformed into 6x6 tiles, in which a convolution is one product for each of the 36 places.
It is for float32 on a CPU with AVX2, where torch convolves directly, and the multiplications are the limit.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode

from odstkit.compute.device import Device

NAME = "Winograd's convolution"
IMAGE = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
FILTER = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
OUTPUT = [[1, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]]
"""The paper's B transposed, 24 G, and A."""
PIXELS_AT_ONCE = 4096
"""So that their tiles stay in the cache."""


LEAST_CHANNELS = 64
"""With fewer, the transforms cost more than they save."""


def _both_ways(matrix: Tensor, tiles: Tensor) -> Tensor:
    """`matrix` (m, n) along each of the first two axes of (n, n, ...), as (m x m, the rest)."""
    rows, columns = matrix.shape
    down = (matrix @ tiles.reshape(columns, -1)).view(rows, columns, -1)
    return torch.bmm(matrix.expand(rows, -1, -1), down).flatten(0, 1)


def _tiles(images: Tensor, matrix: list[list[int]]) -> Tensor:
    """Transformed windows of (N, C, H, W), 4 pixels apart, as (36, windows, C). Those of 6 pixels overlap."""
    size, (channels, height, width) = len(matrix[0]), images.shape[1:]
    edge = (size - 4) // 2
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, edge, edge + -width % 4, edge, edge + -height % 4))
    windows = padded.unfold(1, size, 4).unfold(2, size, 4).permute(4, 5, 0, 1, 2, 3).contiguous()
    return _both_ways(images.new_tensor(matrix), windows).view(36, -1, channels)


def _filters(weight: Tensor) -> Tensor:
    """(36, inputs, outputs)."""
    return _both_ways(weight.new_tensor(FILTER) / 24, weight.permute(2, 3, 1, 0)).view(36, -1, len(weight))


def _chunks(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = max(1, PIXELS_AT_ONCE // batches[0].shape[2:].numel())
    return zip(*(batch.split(size) for batch in batches), strict=True)


def convolve(images: Tensor, filters: Tensor, bias: Tensor | None = None) -> Tensor:
    """With a stride and a padding of 1. The result is channels-last."""
    count, _, height, width = images.shape
    shape, back = (count, filters.shape[2], height + -height % 4, width + -width % 4), images.new_tensor(OUTPUT).T
    outputs = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
    for chunk, out in _chunks(images, outputs):
        products = _tiles(chunk, IMAGE) @ filters
        if bias is not None:
            products[7] += bias  # The place (1, 1) adds to each of a tile's outputs alike.
        blocks = out.unfold(2, 4, 4).unfold(3, 4, 4).permute(4, 5, 0, 2, 3, 1)
        blocks.copy_(_both_ways(back.contiguous(), products).view(blocks.shape))
    return outputs[:, :, :height, :width].contiguous(memory_format=torch.channels_last).detach()


class Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        return convolve(images, _filters(weight))

    @staticmethod
    @once_differentiable
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, Tensor]:
        images, weight = context.saved_tensors
        sums = weight.new_zeros(36, *weight.shape[:2])
        for chunk, slope in _chunks(images, slopes):
            sums.baddbmm_(_tiles(slope, OUTPUT).mT, _tiles(chunk, IMAGE))
        of_weight = _both_ways(weight.new_tensor(FILTER).T / 24, sums).view(3, 3, *weight.shape[:2])
        return convolve(slopes, _filters(weight.transpose(0, 1).flip(2, 3))), of_weight.permute(2, 3, 0, 1)


def pays(network: nn.Module, device: Device) -> bool:
    """A narrow network would gain less than the checks cost. On other kinds of CPU, the gain has not been measured."""
    wide = any(isinstance(layer, nn.Conv2d) and layer.in_channels >= 128 for layer in network.modules())
    suited = (device.type, device.precision, torch.backends.cpu.get_cpu_capability()) == ("cpu", "float32", "AVX2")
    return wide and suited


def _suits(weight: Tensor, *geometry: Any) -> bool:
    """`geometry` is the stride, padding, dilation and groups."""
    usual = geometry == ((1, 1), (1, 1), (1, 1), 1) and weight.shape[2:] == (3, 3)
    return usual and weight.shape[1] >= LEAST_CHANNELS


class _Rerouted(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.conv2d and len(args) == 7 and args[2] is None and _suits(args[1], *args[3:]):
            return Convolution.apply(*args[:2])
        return function(*args, **kwargs or {})


def for_training(network: nn.Module) -> Callable[[Tensor], Tensor]:
    def forward(inputs: Tensor) -> Tensor:
        with _Rerouted():
            return network(inputs)

    return forward


class _Fixed(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.filters, self.bias = _filters(layer.weight), layer.bias

    def forward(self, images: Tensor) -> Tensor:
        return convolve(images, self.filters, self.bias)


@torch.no_grad()
def for_scoring(network: nn.Module) -> nn.Module:
    """A copy of a network in eval mode, with its filters transformed once, and batch norms folded into them."""
    copy = deepcopy(network)
    for parent in list(copy.modules()):
        children: list[tuple[str, Any]] = list(parent.named_children())
        for (first, layer), (second, norm) in pairwise(children) if isinstance(parent, nn.Sequential) else ():
            if (type(layer), type(norm)) == (nn.Conv2d, nn.BatchNorm2d):
                parent.add_module(first, fuse_conv_bn_eval(layer, norm))
                parent.add_module(second, nn.Identity())
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Conv2d and _suits(
                layer.weight, layer.stride, layer.padding, layer.dilation, layer.groups
            ):
                parent.add_module(name, _Fixed(layer))
    return copy
