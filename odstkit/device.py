"""Where a run computes, and in what precision."""

import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from odstkit.hardware import device_name

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Device:
    name: str = "cpu"
    precision: str = "float32"

    @property
    def type(self) -> str:
        return self.name.partition(":")[0]

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision == "float32":
            return nullcontext()
        # A weight that was cast and cached under no_grad would get no gradient from a later pass of the same step.
        return torch.autocast(self.type, getattr(torch, self.precision), cache_enabled=False)

    def place(self, module: M) -> M:
        return module.to(self.name, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def wait(self) -> None:
        """Wait until all queued work is done, for timing."""
        if self.type in ("cuda", "mps"):
            getattr(torch, self.type).synchronize()

    def describe(self) -> str:
        if self.type == "cuda":
            return torch.cuda.get_device_name(self.name)
        count = torch.get_num_threads()
        threads = f", {count} thread{'' if count == 1 else 's'}" if self.type == "cpu" else ""
        return f"{platform.machine()} {self.type.upper()}{threads}"

    def reseed(self, *key: int) -> np.random.Generator:
        """Make all randomness from here on follow from `key`. Returns the generator for draws on the host."""
        random = np.random.default_rng(key)
        seed = int(random.integers(1 << 62))
        torch.default_generator.manual_seed(seed)
        if self.type in ("cuda", "mps"):
            getattr(torch, self.type).manual_seed(seed)
        return random

    @contextmanager
    def own_randomness(self) -> Iterator[None]:
        """Leave the calling program's generators as they were."""
        devices = [torch.device(self.name).index or 0] if self.type == "cuda" else []
        with torch.random.fork_rng(devices):
            yield


def send(array: np.ndarray, device: torch.device | str) -> Tensor:
    """To the device without waiting for it: CUDA copies pinned memory in the background."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def choose_device(precision: str = "auto", before: Mapping[str, str] | None = None) -> Device:
    """This process's device. A resumed run keeps the precision that it had `before`."""
    name = device_name()
    if name.startswith("cuda"):
        torch.cuda.set_device(torch.device(name).index or 0)
        torch.backends.cudnn.benchmark = True
    if before and Device(before["name"]).type == Device(name).type:
        return Device(name, before["precision"])
    return Device(name, _fastest_precision(name) if precision == "auto" else precision)


@cache
def _fastest_precision(name: str) -> str:
    if name.startswith("cuda"):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    # Elsewhere torch may call bfloat16 supported and run it ten times slower, so time a convolution.
    inputs = torch.ones(16, 64, 16, 16, device=name).contiguous(memory_format=torch.channels_last).requires_grad_()
    weight = torch.ones(64, 64, 3, 3, device=name, requires_grad=True)

    def seconds(precision: str) -> float:
        start = time.perf_counter()
        with torch.enable_grad(), Device(name, precision).autocast():
            torch.conv2d(inputs, weight, padding=1).sum().backward()
        float(inputs.grad[0, 0, 0, 0])  # type: ignore[index]
        return time.perf_counter() - start

    try:
        full, half = seconds("float32"), seconds("bfloat16")
        if half > 10 * full + 0.1:
            return "float32"
        full, half = np.min([(seconds("float32"), seconds("bfloat16")) for _ in range(3)], axis=0)
    except (RuntimeError, TypeError):  # This device has no bfloat16 at all.
        return "float32"
    return "bfloat16" if half < 0.8 * full else "float32"
