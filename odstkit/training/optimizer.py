"""The optimiser that a recipe names."""

from functools import partial
from typing import Any

import torch

from odstkit.compute import probes
from odstkit.compute.device import Device
from odstkit.models.model import Model
from odstkit.training.method import Method

IMPLEMENTATION = ("fused", "foreach", "capturable")
"""The keys of a parameter group that choose a kernel, and so belong to the device."""


def make_optimizer(model: Model, method: Method, device: Device) -> torch.optim.Optimizer:
    recipe = method.recipe
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in model.parameters() if recipe.decay_biases or weight.ndim > 1]},
        {"params": [weight for weight in model.parameters() if not recipe.decay_biases and weight.ndim <= 1]},
    ]
    groups[1]["weight_decay"] = 0
    groups = [group for group in (*groups, *method.param_groups()) if group["params"]]
    make: Any = partial(torch.optim.SGD, momentum=recipe.momentum, nesterov=recipe.nesterov and recipe.momentum > 0)
    if recipe.optimizer == "adamw":
        make = partial(torch.optim.AdamW, betas=(recipe.momentum, 0.999))
    trial = partial(probes.try_fused, device.name, device.layout, make)
    fused = device.type != "mps" and device.trusts(f"fused {make.func.__name__}", trial)
    # With False in place of None, torch would also give up stepping all parameters together.
    optimizer = make(groups, lr=recipe.lr, weight_decay=recipe.weight_decay, fused=fused or None)
    _fit_state(optimizer)
    return optimizer


def load_optimizer(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Load an optimiser's state, which may come from a device with other kernels and another layout."""
    pairs = zip(state["param_groups"], optimizer.param_groups, strict=True)
    groups = [saved | {key: own[key] for key in IMPLEMENTATION if key in own} for saved, own in pairs]
    optimizer.load_state_dict(state | {"param_groups": groups})
    _fit_state(optimizer)


def _fit_state(optimizer: torch.optim.Optimizer) -> None:
    """Give each parameter's state that parameter's layout, as fused kernels need, and create SGD's momentum.

    SGD would leave it unset if float16's loss scaler skips the first step, or if a parameter's first gradient comes
    late.
    """
    for group in optimizer.param_groups:
        for weight in (weight for weight in group["params"] if weight.requires_grad):
            state = optimizer.state[weight]
            if group.get("momentum") and state.get("momentum_buffer") is None:
                state["momentum_buffer"] = torch.zeros_like(weight)
            for name in state.keys() - {"step"}:
                if state[name].stride() != weight.stride():
                    state[name] = torch.empty_like(weight).copy_(state[name])
