"""A researcher's own module, from images to logits, as a `Model` that the loop can train."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from odstkit.compute.device import Device
from odstkit.errors import OdstError, first_line, is_out_of_memory
from odstkit.models.model import Model

Module = nn.Module | Callable[[], nn.Module]
"""A module, or its class, or a function that makes one."""


class ContiguousDevice(Device):
    """Keeps torch's usual memory layout. Under channels-last, a module's `x.view(len(x), -1)` would fail."""

    layout = torch.contiguous_format


def wrap_module(given: Module, prepare: Any, example: Tensor, classes: int, outputs: int) -> Model:
    """A new model around a copy of the module, which is first tried on the batch `example`.

    The head is fixed. It passes the logits on, and a background output is a constant 0 after them. That loses nothing,
    since a softmax depends only on the differences between its logits.
    """
    module, prepare = _new_module(given).to(example.device), prepare.to(example.device)
    inputs = prepare(example).contiguous()
    try:
        with torch.no_grad():
            logits = module.eval()(inputs)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        if is_out_of_memory(error):
            raise
        raise OdstError(
            f"The model fails on a float32 batch of shape {[*inputs.shape]}: {first_line(error).rstrip('.')}. "
            "Make the images and the model's first layer agree."
        ) from error
    if not isinstance(logits, Tensor) or logits.shape != (len(inputs), classes):
        gave = f"the shape {[*logits.shape]}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise OdstError(
            f"The labelled set has {classes} classes, so the model must give {classes} logits an image. "
            f"For {len(inputs)} images it gave {gave}. Change its last layer, or check the labels."
        )
    model = Model(prepare, module.train(), classes, outputs)
    model.by_user = True
    nn.init.eye_(model.head.requires_grad_(False).weight)
    nn.init.zeros_(model.head.bias)
    return model


def _new_module(given: Module) -> nn.Module:
    try:
        module = given if isinstance(given, nn.Module) else given()
    except TypeError as error:
        remedy = "Give a function of no arguments, such as lambda: MyNet(10)."
        raise OdstError(f"The model cannot be made: {first_line(error).rstrip('.')}. {remedy}") from error
    if not isinstance(module, nn.Module):
        raise OdstError(f"The function given as model gave a {type(module).__name__}. Return a torch.nn.Module.")
    return deepcopy(module)  # A function too may give a module that the caller holds.
