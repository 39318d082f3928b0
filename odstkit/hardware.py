"""Which device this process computes on."""

import os

import torch

from odstkit.errors import OdstError


def device_name() -> str:
    """CUDA, then Apple's MPS, then the CPU, unless ODSTKIT_DEVICE names one. Under torchrun, each rank's own GPU."""
    found = [*(name for name in ("cuda", "mps") if getattr(torch, name).is_available()), "cpu"]
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    name = os.environ.get("ODSTKIT_DEVICE") or found[0]
    if name not in [*found, *cards]:
        raise OdstError(f"ODSTKIT_DEVICE is {name!r}, but this machine offers {', '.join(found)}. Change or unset it.")
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        if (rank := int(os.environ["LOCAL_RANK"])) >= len(cards):
            raise OdstError(f"This machine has {len(cards)} GPUs. Lower torchrun's --nproc-per-node to that.")
        return cards[rank]
    return name
