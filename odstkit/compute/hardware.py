"""Find the device that this process computes on, and explain why a GPU is unused."""

import os
import platform
import re
import shutil
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from odstkit.errors import OdstError, first_line

GET_TORCH = "Install a build for it from https://pytorch.org/get-started/locally"


def device_name() -> str:
    """Choose CUDA, then Apple's MPS, then the CPU, unless ODSTKIT_DEVICE names a device.

    Under torchrun, each rank gets its own GPU. A GPU that cannot compute is passed over, unless it was asked for.
    """
    found = [*_gpu_types(), "cpu"]
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count() if "cuda" in found else 0)]
    asked = os.environ.get("ODSTKIT_DEVICE")
    name = asked or found[0]
    if name not in [*found, *cards]:
        offer = f"ODSTKIT_DEVICE is {name!r}, but this machine offers {', '.join(found)}. Change or unset it."
        raise OdstError(f"{offer} {_why_torch_sees_no_gpu()}".strip())
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        rank = int(os.environ["LOCAL_RANK"])
        if rank >= len(cards):
            raise OdstError(f"This machine has {len(cards)} GPUs. Lower torchrun's --nproc-per-node to that.")
        name = asked = cards[rank]
    fault = _fault(name)
    if fault and asked:
        raise OdstError(f"{fault} Or set ODSTKIT_DEVICE=cpu.")
    return "cpu" if fault else name


def _gpu_types() -> list[str]:
    return [name for name in ("cuda", "mps") if getattr(torch, name).is_available()]


@cache
def _fault(name: str) -> str:
    """Why a device cannot compute, or "". torch calls a card available even if it is full or has no kernels."""
    try:
        torch.ones(2, device=name).sum().item()
    except RuntimeError as error:
        remedy = GET_TORCH if "kernel image" in str(error) else "Check its driver, and what else is using it"
        return f"The GPU cannot compute: {first_line(error).rstrip('.')}. {remedy}."
    return ""


def unused_gpu() -> str:
    """Why the CPU was chosen although the machine has a GPU. Empty if it shows no sign of one."""
    gpus = _gpu_types()
    if not gpus:
        return _why_torch_sees_no_gpu()
    return "The GPU is unused, since ODSTKIT_DEVICE is 'cpu'." if os.environ.get("ODSTKIT_DEVICE") else _fault(gpus[0])


def _why_torch_sees_no_gpu() -> str:
    if _gpu_types():
        return ""
    unused, build = "GPU is unused, since", f"torch {torch.__version__}"
    if shutil.which("nvidia-smi"):  # It comes with the driver.
        if not torch.version.cuda:
            return f"The NVIDIA {unused} {build} was built without CUDA. {GET_TORCH}."
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible in ("", "-1"):
            return f"The NVIDIA {unused} CUDA_VISIBLE_DEVICES is {visible!r}."
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.init()
        except (AssertionError, RuntimeError) as error:
            reason = first_line(error).partition(". ")[0].rstrip(".")
            return f"The NVIDIA {unused} CUDA {torch.version.cuda} does not start: {reason}. See what nvidia-smi says."
    if Path("/dev/kfd").exists() and not torch.version.hip:
        return f"The AMD {unused} {build} was built without ROCm. {GET_TORCH}."
    if platform.system() == "Darwin":
        return f"The Mac's {unused} {build} has no MPS here. That needs macOS 14 or newer, and an arm64 Python."
    return ""


def cpu_name() -> str:
    with suppress(OSError):
        found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
        if found:
            return found[1]
    return platform.processor() or platform.machine()
