"""Choose how many images a device scores or embeds at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from odstkit.compute.device import Device

LIVE_TENSORS = 8
"""Room is left for this many of a pass's largest tensor: its neighbours, a residual, and the library's workspace."""


class _LargestTensor(TorchFunctionMode):
    """Records in `size` the bytes of the largest tensor that is made inside the `with` block."""

    size = 1

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        found = function(*args, **kwargs or {})
        if type(found) is Tensor and found._base is None:  # Neither a weight nor a view.
            self.size = max(self.size, found.nbytes)
        return found


def fitting_batch(device: Device, most: int, one_image: Callable[[], object]) -> int:
    """Halve `most` until a batch fits in half of a GPU's free memory. `one_image` makes a pass on one image.

    Halving gives few sizes, so the library seldom has to choose its kernels again.
    """
    free = device.free_memory()
    if free is None:
        return most
    with torch.no_grad(), device.own_randomness(), device.autocast(), _LargestTensor() as largest:
        one_image()
    while most > 1 and most * LIVE_TENSORS * largest.size > free // 2:
        most //= 2
    return most
