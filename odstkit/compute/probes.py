"""Trials of a device that take milliseconds: a tiny network's results, against those of plain float32 on the CPU."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F

from odstkit.compute.fast_paths import Results, require_close

TOLERANCE = 0.1
"""Rounding to bfloat16 gives a tenth of this, and a faulty kernel ten times as much."""


def autocast(device: str, precision: str) -> AbstractContextManager[Any]:
    if precision == "float32":
        return nullcontext()
    # A weight that was cast and cached under no_grad would get no gradient from a later pass of the same step.
    return torch.autocast(device.partition(":")[0], getattr(torch, precision), cache_enabled=False)


@contextmanager
def _with_gradients() -> Iterator[None]:
    """Whatever mode the caller is in."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _draws(device: str, layout: torch.memory_format, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    random = torch.Generator().manual_seed(0)
    drawn = [torch.randn(shape, generator=random).to(device) for shape in shapes]
    return [each.contiguous(memory_format=layout) if each.ndim == 4 else each for each in drawn]


def _pass(device: str, precision: str, layout: torch.memory_format) -> Results:
    images, weight, scale, slope = _draws(device, layout, (4, 8, 8, 8), (16, 8, 3, 3), (16,), (4, 16, 8, 8))
    leaves = [each.requires_grad_() for each in (images, weight, scale)]
    with autocast(device, precision):
        outputs = F.batch_norm(F.conv2d(images, weight, padding=1), None, None, scale, 0 * scale, True).tanh()
    names = ["outputs", "gradients of images", "gradients of weights", "gradients of batch norm"]
    return dict(zip(names, [outputs, *torch.autograd.grad(outputs.float(), leaves, slope)], strict=True))


def try_pass(device: str, precision: str = "float32", layout: torch.memory_format = torch.contiguous_format) -> None:
    """A convolution and a batch norm, forward and backward."""
    with _with_gradients():
        require_close(_pass(device, precision, layout), _pass("cpu", "float32", torch.contiguous_format), TOLERANCE)


def try_fused(device: str, layout: torch.memory_format, optimizer: Any) -> None:
    """Two steps of an optimiser, which is made from the weights and `fused`."""

    def moves(device: str, fused: bool) -> Results:
        start, *slopes = _draws(device, layout, *[(4, 3, 3, 3)] * 3)
        stepper = optimizer([weight := start.clone().requires_grad_()], lr=0.1, fused=fused)
        for weight.grad in slopes:
            stepper.step()
        return {"steps": weight - start}

    with _with_gradients():
        require_close(moves(device, True), moves("cpu", False), TOLERANCE)


def bfloat16_is_faster(device: str) -> bool:
    """torch may call bfloat16 supported and run it ten times slower, so this times a convolution."""

    def seconds(precision: str) -> float:
        start = time.perf_counter()
        with autocast(device, precision):
            total = torch.conv2d(images, weight, padding=1).sum()
        torch.autograd.grad(total, [images, weight])[0].cpu()
        return time.perf_counter() - start

    with _with_gradients():
        layout = torch.channels_last if device == "cpu" else torch.contiguous_format
        images, weight = (each.requires_grad_() for each in _draws(device, layout, (16, 64, 16, 16), (64, 64, 3, 3)))
        try:
            full, half = seconds("float32"), seconds("bfloat16")
            if half > 10 * full + 0.1:
                return False
            full, half = map(min, zip(*[(seconds("float32"), seconds("bfloat16")) for _ in range(3)], strict=True))
        except (RuntimeError, TypeError):  # This device has no bfloat16 at all.
            return False
    return half < 0.8 * full
