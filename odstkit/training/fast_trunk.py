"""Run the trunk's training pass through `torch.compile`, if that gives the plain pass's results on this machine.

The head, the loss and the optimiser are not compiled, so a method may compute with the step's number or on the host.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from odstkit.compute.device import Device
from odstkit.compute.fast_paths import Results, gap, joined, passes, require_close
from odstkit.models.model import Model, Trunk
from odstkit.training.method import Method

COMPILED = "torch.compile"
COMPILE_FROM = 20_000
"""From this many steps on, compiling on CUDA is taken to repay the minute or so that it costs."""
CHECKED_STEPS = 3
TOLERANCE = {"features": 0.01, "statistics": 0.01, "gradients": 0.1}
"""The compiled pass may be this far off, and further by 1.5 times the error of the plain pass's own precision."""


def compile_trunk(trunk: nn.Module, device: Device) -> Trunk:
    """Compile the trunk with torch's usual random numbers, so that it can be compared with the plain one."""
    options: dict[str, Any] = {"fallback_random": True, "triton.cudagraphs": device.type == "cuda"}
    return torch.compile(trunk.forward, dynamic=False, options=options)


def should_compile(model: Model, method: Method, device: Device) -> bool:
    """Follow the recipe's `compile`. If it is unset, compile a built-in network for a long schedule on CUDA."""
    if not (device.fast and method.one_pass):
        return False
    if method.recipe.compile is not None:
        return method.recipe.compile
    built_in = method.recipe.kind == "scratch" and not model.by_user
    return built_in and _declares_one_pass(method) and device.type == "cuda" and method.steps >= COMPILE_FROM


def _declares_one_pass(method: Method) -> bool:
    """False for a subclass that has a loss of its own and only inherits `one_pass`."""
    declaring = next(kind for kind in type(method).__mro__ if vars(kind).keys() & {"loss", "one_pass"})
    return "one_pass" in vars(declaring)


class FastTrunk:
    """Stands in for the trunk in the first pass of each step. Its checks leave no trace in the training."""

    def __init__(self, model: Model, method: Method, device: Device) -> None:
        self.model, self.device = model, device
        self.path = COMPILED if should_compile(model, method, device) else None
        """The name of the fast path, or None if the plain trunk runs."""
        self._compiled: Trunk | None = None
        self._shape: torch.Size | None = None
        self._tolerance = TOLERANCE
        self._checks_left = CHECKED_STEPS
        self._first_pass = False

    @contextmanager
    def one_step(self) -> Iterator[None]:
        self._first_pass = True
        with self.model.running_on(self if self.path else None):
            yield

    def __call__(self, inputs: Tensor) -> Tensor:
        training = self.model.training and torch.is_grad_enabled() and not inputs.requires_grad
        if not (self._first_pass and training and self._shape in (None, inputs.shape)):
            return self.model.trunk(inputs)
        self._first_pass = False
        self._shape = inputs.shape
        if self._checks_left:
            self._checks_left -= 1
            if not passes(COMPILED, partial(self._check, inputs)):
                self._give_up()
        return (self._compiled or self.model.trunk)(inputs)

    def _give_up(self) -> None:
        """Go back to the plain trunk, and free the compiler's memory, which a small GPU needs for the plain pass."""
        self.path = self._compiled = None
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()

    def _check(self, inputs: Tensor) -> None:
        """Compile the trunk if that is still to do, and raise if it differs from the plain one on `inputs`."""
        plain = self._trial(self.model.trunk, inputs)
        if self._compiled is None:
            with self.model.exact():
                exact = self._trial(self.model.trunk, inputs)
            self._tolerance = {name: TOLERANCE[name] + 1.5 * gap(plain[name], exact[name]) for name in plain}
            self._compiled = compile_trunk(self.model.trunk, self.device)
        require_close(self._trial(self._compiled, inputs), plain, self._tolerance)

    def _trial(self, trunk: Trunk, inputs: Tensor) -> Results:
        """Make a forward and a backward pass, and put batch norm's statistics and the random generators back."""
        weights = [weight for weight in self.model.trunk.parameters() if weight.requires_grad]
        saved = [(buffer, buffer.clone()) for buffer in self.model.trunk.buffers()]
        try:
            with self.device.own_randomness():
                features = trunk(inputs)
                found = {"features": joined([features]), "statistics": joined(self.model.trunk.buffers())}
                upstream = torch.randn(features.shape, generator=torch.Generator().manual_seed(0)) / len(features)
                with torch.autocast(inputs.device.type, enabled=False):
                    gradients = torch.autograd.grad(features, weights, upstream.to(features), materialize_grads=True)
                return found | {"gradients": joined(gradients)}
        finally:
            for buffer, value in saved:
                buffer.copy_(value)
