"""Test a device in milliseconds, by comparing a tiny network's results with those of plain float32 on the CPU."""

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
    """Record gradients in this block, even if the caller is in inference mode."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def _random_tensors(device: str, layout: torch.memory_format, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    random = torch.Generator().manual_seed(0)
    drawn = [torch.randn(shape, generator=random).to(device) for shape in shapes]
    return [each.contiguous(memory_format=layout) if each.ndim == 4 else each for each in drawn]


def _pass(device: str, precision: str, layout: torch.memory_format) -> Results:
    images, weight, scale, upstream = _random_tensors(device, layout, (4, 8, 8, 8), (16, 8, 3, 3), (16,), (4, 16, 8, 8))
    leaves = [each.requires_grad_() for each in (images, weight, scale)]
    with autocast(device, precision):
        outputs = F.batch_norm(F.conv2d(images, weight, padding=1), None, None, scale, 0 * scale, True).tanh()
    names = ["outputs", "gradients of images", "gradients of weights", "gradients of batch norm"]
    return dict(zip(names, [outputs, *torch.autograd.grad(outputs.float(), leaves, upstream)], strict=True))


def try_pass(device: str, precision: str = "float32", layout: torch.memory_format = torch.contiguous_format) -> None:
    """Raise if a convolution and a batch norm give wrong outputs or gradients in this precision and layout."""
    with _with_gradients():
        require_close(_pass(device, precision, layout), _pass("cpu", "float32", torch.contiguous_format), TOLERANCE)


def try_fused(device: str, layout: torch.memory_format, optimizer: Any) -> None:
    """Raise if two fused steps differ from plain ones. `optimizer` takes the weights, `lr` and `fused`."""

    def moves(device: str, fused: bool) -> Results:
        start, *gradients = _random_tensors(device, layout, *[(4, 3, 3, 3)] * 3)
        weight = start.clone().requires_grad_()
        stepper = optimizer([weight], lr=0.1, fused=fused)
        for gradient in gradients:
            weight.grad = gradient
            stepper.step()
        return {"steps": weight - start}

    with _with_gradients():
        require_close(moves(device, True), moves("cpu", False), TOLERANCE)


def bfloat16_is_faster(device: str) -> bool:
    """Whether a convolution is a fifth faster in bfloat16. torch may call it supported and run it ten times slower."""

    def seconds(precision: str) -> float:
        start = time.perf_counter()
        with autocast(device, precision):
            total = torch.conv2d(images, weight, padding=1).sum()
        torch.autograd.grad(total, [images, weight])[0].cpu()
        return time.perf_counter() - start

    with _with_gradients():
        layout = torch.channels_last if device == "cpu" else torch.contiguous_format
        shapes = (16, 64, 16, 16), (64, 64, 3, 3)
        images, weight = (each.requires_grad_() for each in _random_tensors(device, layout, *shapes))
        try:
            full, half = seconds("float32"), seconds("bfloat16")
            if half > 10 * full + 0.1:
                return False
            full, half = map(min, zip(*[(seconds("float32"), seconds("bfloat16")) for _ in range(3)], strict=True))
        except (RuntimeError, TypeError):  # This device has no bfloat16 at all.
            return False
    return half < 0.8 * full
