"""The device that a run computes on, its precision, and the fast paths that it may take."""

import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from odstkit.compute import fast_paths, probes
from odstkit.compute.hardware import cpu_name, device_name, unused_gpu
from odstkit.errors import Damaged
from odstkit.progress import say
from odstkit.remedies import on_page
from odstkit.storage.cache import sole_maker
from odstkit.storage.files import cache_root, digest, read_json, write_json

M = TypeVar("M", bound=nn.Module)
_PASSED: set[tuple[str, str]] = set()
_ANNOUNCED: set["Device"] = set()


@dataclass(frozen=True)
class Device:
    name: str = "cpu"
    precision: str = "float32"

    @property
    def type(self) -> str:
        return self.name.partition(":")[0]

    @property
    def fast(self) -> bool:
        """Whether fast paths are tried."""
        return fast_paths.enabled() and self.type != "meta"

    def trusts(self, path: str, trial: Callable[[], object]) -> bool:
        """Whether to take a fast path. `trial` raises if the path is faulty, and runs once in each process."""
        if self.fast and (self.name, path) not in _PASSED and fast_paths.passes(path, trial):
            _PASSED.add((self.name, path))
        return self.fast and (self.name, path) in _PASSED

    @property
    def layout(self) -> torch.memory_format:
        """Channels-last if it works. Never on MPS, where some versions get batch norm's gradients wrong in it."""
        trial = partial(probes.try_pass, self.name, layout=torch.channels_last)
        fast = self.type != "mps" and self.trusts("the channels-last layout", trial)
        return torch.channels_last if fast else torch.contiguous_format

    def autocast(self) -> AbstractContextManager[Any]:
        return probes.autocast(self.name, self.precision)

    def place(self, module: M) -> M:
        """Move a module to this device and layout. Each `Model` in it is told to lay its inputs out to match."""
        for part in module.modules():
            if hasattr(part, "input_layout"):
                vars(part)["input_layout"] = self.layout
        return module.to(self.name, memory_format=self.layout)  # type: ignore[call-overload]

    def wait(self) -> None:
        """Wait until all queued work is done, for timing."""
        if self.type in ("cuda", "mps"):
            getattr(torch, self.type).synchronize()

    def seconds(self, work: Callable[[], object]) -> float:
        """The time that `work` takes, including what it queues on the device."""
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def free_memory(self) -> int | None:
        """The bytes that a GPU has left, counting those that torch holds for reuse. None for the CPU."""
        if self.type == "cuda":
            held = torch.cuda.memory_reserved(self.name) - torch.cuda.memory_allocated(self.name)
            return torch.cuda.mem_get_info(self.name)[0] + held
        if self.type == "mps":
            return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
        return None

    def describe(self) -> str:
        if self.type == "cuda":
            return torch.cuda.get_device_name(self.name)
        count = torch.get_num_threads()
        threads = f", {count} thread{'' if count == 1 else 's'}" if self.type == "cpu" else ""
        return f"{platform.machine()} {self.type.upper()}{threads}"

    def summary(self) -> str:
        """A line that names the device and the precision, and says why any GPU is unused."""
        return f"Device: {self.describe()}, in {self.precision}. {unused_gpu() if self.type == 'cpu' else ''}".strip()

    def announce(self, again: bool = False) -> None:
        """Print the summary, once a process unless `again` is true. The page without code has no place for it."""
        if again or not (self in _ANNOUNCED or on_page()):
            _ANNOUNCED.add(self)
            say(self.summary())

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
        """Restore torch's random generators when the block ends, so that the calling program's draws are unchanged."""
        devices = [torch.device(self.name).index or 0] if self.type in ("cuda", "mps") else []
        with torch.random.fork_rng(devices, device_type="mps" if self.type == "mps" else "cuda"):
            yield


class PlainDevice(Device):
    """A device that takes no fast path. It is the reference that fast paths are compared with."""

    fast = False


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep float32 convolutions exact in this block. By default cuDNN rounds their inputs to 10 bits."""
    cudnn = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = cudnn.fp32_precision
    cudnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.fp32_precision = before


def send(array: np.ndarray, device: torch.device | str) -> Tensor:
    """Copy an array to the device. On CUDA the copy runs in the background, from pinned memory."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def choose_device(precision: str = "auto", before: Mapping[str, str] | None = None) -> Device:
    """Choose this process's device. A resumed run keeps the precision that it had `before`, if its card has that."""
    name = device_name()
    if name.startswith("cuda"):
        torch.cuda.set_device(torch.device(name).index or 0)
        torch.backends.cudnn.benchmark = True
    if before and Device(before["name"]).type == Device(name).type:
        if precision != "auto" or before["precision"] != "bfloat16" or not _emulates_bfloat16(name):
            return Device(name, before["precision"])
        say("This run began in bfloat16, which this GPU only emulates, so it changes precision.")
    return Device(name, _fastest_precision(name) if precision == "auto" else precision)


def _emulates_bfloat16(name: str) -> bool:
    return name.startswith("cuda") and not torch.cuda.is_bf16_supported(including_emulation=False)


@cache
def _fastest_precision(name: str) -> str:
    if not name.startswith("cuda") and not _bfloat16_is_faster(name):
        return "float32"
    half = "float16" if _emulates_bfloat16(name) else "bfloat16"
    return half if fast_paths.passes(half, partial(probes.try_pass, name, half)) else "float32"


def _bfloat16_is_faster(name: str) -> bool:
    """Time bfloat16 once for each kind of processor. Embeddings are cached by precision, so the choice must last."""
    record = cache_root() / "precision" / f"{digest(name, cpu_name(), torch.backends.cpu.get_cpu_capability())}.json"
    with sole_maker(record):  # Processes that start together must not each find another answer.
        with suppress(Damaged, KeyError, OSError, TypeError):
            return read_json(record)["precision"] == "bfloat16"
        precision = "bfloat16" if probes.bfloat16_is_faster(name) else "float32"
        with suppress(OSError):  # The cache may be read-only.
            write_json(record, {"format": 1, "device": name, "cpu": cpu_name(), "precision": precision})
    return precision == "bfloat16"
