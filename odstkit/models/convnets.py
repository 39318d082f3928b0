"""The networks that train from scratch. Each function returns a trunk and the width of its features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def norm_relu(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def pooled(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def layer(inputs: int, outputs: int, halve: bool = False) -> list[nn.Module]:
    """A convolution, batch norm and ReLU. Any pooling comes before the batch norm, which quarters its cost."""
    pooling = [nn.MaxPool2d(2)] if halve else []
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, *norm_relu(outputs)]


def small_cnn() -> tuple[nn.Module, int]:
    return pooled(*layer(3, 16, True), *layer(16, 32, True), *layer(32, 64, True), *layer(64, 64)), 64


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def resnet9() -> tuple[nn.Module, int]:
    """The ResNet of Page (2018). Few, wide layers keep a GPU busy, where a WRN-28-2 mostly waits for memory."""
    early, late = (Residual(*layer(width, width), *layer(width, width)) for width in (128, 512))
    middle = [*layer(128, 256, True), *layer(256, 512, True)]
    return pooled(*layer(3, 64), *layer(64, 128, True), early, *middle, late), 512


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(*norm_relu(inputs))
        self.branch = nn.Sequential(conv(inputs, outputs, 3, stride), *norm_relu(outputs), conv(outputs, outputs))
        self.project = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        return self.branch(active) + (x if self.project is None else self.project(active))


def wide_resnet(depth: int = 28, widen: int = 2) -> tuple[nn.Module, int]:
    """The wide ResNet of Zagoruyko and Komodakis (2016)."""
    layers: list[nn.Module] = [conv(3, 16)]
    width = 16
    for stage in range(3):
        for block in range((depth - 4) // 6):
            outputs = 16 * widen * 2**stage
            layers.append(WideBlock(width, outputs, stride=2 if stage and not block else 1))
            width = outputs
    return pooled(*layers, *norm_relu(width)), width


def resnet50() -> tuple[nn.Module, int]:
    """The ResNet-50 of He et al. (2016), in the CIFAR form: a 3x3 stem and no max-pool."""
    from torchvision import models

    net = models.resnet50()
    return pooled(conv(3, 64), *norm_relu(64), net.layer1, net.layer2, net.layer3, net.layer4), 2048


class ShakeDrop(nn.Module):
    """Scales a dropped branch per image, by U(-1, 1) forward and by U(0, 1) backward (Yamada et al., 2019)."""

    def __init__(self, drop: float) -> None:
        super().__init__()
        self.drop = drop

    def forward(self, branch: Tensor) -> Tensor:
        if not self.training:
            return branch * (1 - self.drop)
        dropped = torch.rand((), device=branch.device) < self.drop
        draws = torch.rand(2, len(branch), 1, 1, 1, device=branch.device)
        forward = torch.where(dropped, 2 * draws[0] - 1, 1).to(branch.dtype)
        backward = torch.where(dropped, draws[1], 1).to(branch.dtype)
        return branch.detach() * forward + (branch - branch.detach()) * backward


class PyramidBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, drop: float) -> None:
        super().__init__()
        self.stride = stride
        self.branch = nn.Sequential(
            *(nn.BatchNorm2d(inputs), conv(inputs, width, 1)),
            *(*norm_relu(width), conv(width, width, 3, stride)),
            *(*norm_relu(width), conv(width, 4 * width, 1)),
            *(nn.BatchNorm2d(4 * width), ShakeDrop(drop)),
        )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.branch(x)
        shortcut = F.avg_pool2d(x, 2, ceil_mode=True) if self.stride == 2 else x
        return branch + F.pad(shortcut, (0, 0, 0, 0, 0, branch.shape[1] - x.shape[1]))


def pyramidnet(depth: int = 272, widening: int = 200) -> tuple[nn.Module, int]:
    """The PyramidNet of Han et al. (2017), in the bottleneck form, with ShakeDrop."""
    blocks = (depth - 2) // 9 * 3
    layers: list[nn.Module] = [conv(3, 16), nn.BatchNorm2d(16)]
    inputs = 16
    for block in range(1, blocks + 1):
        width = round(16 + widening * block / blocks)
        stride = 2 if block - 1 in (blocks // 3, 2 * blocks // 3) else 1
        layers.append(PyramidBlock(inputs, width, stride, 0.5 * block / blocks))
        inputs = 4 * width
    return pooled(*layers, *norm_relu(inputs)), inputs
