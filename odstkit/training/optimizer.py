"""The optimiser that a recipe names."""

from typing import Any

import torch

from odstkit.device import Device
from odstkit.models.model import Model
from odstkit.training.method import Method


def make_optimizer(model: Model, method: Method, device: Device) -> torch.optim.Optimizer:
    recipe = method.recipe
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in model.parameters() if recipe.decay_biases or weight.ndim > 1]},
        {"params": [weight for weight in model.parameters() if not recipe.decay_biases and weight.ndim <= 1]},
    ]
    groups[1]["weight_decay"] = 0
    groups = [group for group in (*groups, *method.param_groups()) if group["params"]]
    # Fused SGD leaves its momentum unset if float16's loss scaler skips the first step, as it often does, or if a
    # parameter gets its first gradient late, as after a warm-up.
    fused = device.type in ("cpu", "cuda") and device.precision != "float16" and not method.warmup_steps
    shared: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay, "fused": fused}
    if recipe.optimizer == "adamw":
        return torch.optim.AdamW(groups, betas=(recipe.momentum, 0.999), **shared)
    return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.nesterov and recipe.momentum > 0, **shared)
