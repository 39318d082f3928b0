"""The trunk's training pass by the fastest path that gives the plain one's results on this machine.

The head, the loss and the optimiser stay outside, so a method may compute with the step's number or on the host.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from odstkit.compute.device import Device
from odstkit.compute.fast_paths import Results, gap, joined, passes, require_close
from odstkit.models import winograd
from odstkit.models.model import Model, Trunk
from odstkit.training.cuda_graph import GraphedTrunk
from odstkit.training.method import Method

COMPILE_FROM = 20_000
"""Steps from which compiling on CUDA is taken to repay its minute or so."""
CHECKED_STEPS = 3
TOLERANCE = {"features": 0.01, "statistics": 0.01, "gradients": 0.1}
"""A path may be this far off, and further by 1.5 times what the plain pass's own precision costs."""
COMPILED, GRAPHED = "torch.compile", "CUDA graphs"

Build = Callable[[nn.Module, Tensor], Trunk]


def compiled(trunk: nn.Module, example: Tensor) -> Trunk:
    """Its random numbers are torch's usual ones, so that it can be compared."""
    return torch.compile(
        trunk.forward, dynamic=False, options={"fallback_random": True, "triton.cudagraphs": example.is_cuda}
    )


def calls_once(method: Method) -> bool:
    """A subclass with a loss of its own does not inherit the promise."""
    declaring = next(each for each in type(method).__mro__ if vars(each).keys() & {"loss", "one_pass"})
    return method.one_pass and "one_pass" in vars(declaring)


def paths_for(model: Model, method: Method, device: Device) -> dict[str, Build]:
    """The paths that are worth trying, the fastest first. Only odstkit's own networks are known to be fit for all."""
    recipe, found = method.recipe, dict[str, Build]()
    ours = recipe.kind == "scratch" and not model.by_user and calls_once(method)
    pays = ours and device.type == "cuda" and method.steps >= COMPILE_FROM
    if method.one_pass and (pays if recipe.compile is None else recipe.compile):
        found[COMPILED] = compiled
    if ours and device.type == "cuda":
        found[GRAPHED] = GraphedTrunk
    if ours and winograd.pays(model.trunk, device):
        found[winograd.NAME] = lambda trunk, _: winograd.for_training(trunk)
    return found if device.fast else {}


class FastTrunk:
    """Takes the place of the trunk for the first pass of each step. The checks leave no trace in the training."""

    checked_steps = CHECKED_STEPS

    def __init__(self, model: Model, device: Device, paths: dict[str, Build]) -> None:
        self.model, self.device, self.paths = model, device, dict(paths)
        self._built: Trunk | None = None
        self._checked, self._free = 0, False
        self._shape: torch.Size | None = None
        self._tolerance = dict(TOLERANCE)

    @property
    def path(self) -> str | None:
        """The one in use, or the next to be tried."""
        return next(iter(self.paths), None)

    @contextmanager
    def one_step(self) -> Iterator[None]:
        self._free = True
        with self.model.running_on(self if self.paths else None):
            yield

    def __call__(self, inputs: Tensor) -> Tensor:
        usual = self._free and self.model.training and torch.is_grad_enabled() and not inputs.requires_grad
        if not usual or inputs.shape != (self._shape or inputs.shape):
            return self.model.trunk(inputs)
        self._free, self._shape = False, inputs.shape
        while self._checked < self.checked_steps and self.path and not passes(self.path, partial(self._check, inputs)):
            self._drop(self.path)
        self._checked += 1
        return (self._built or self.model.trunk)(inputs)

    def _drop(self, path: str) -> None:
        """Give back all the memory that the path took, since a small GPU needs it for the plain pass."""
        del self.paths[path]
        self._built, self._checked = None, 0
        if path == COMPILED:
            torch.compiler.reset()  # The compiler keeps its own graphs.
        gc.collect()
        torch.cuda.empty_cache()

    def _check(self, inputs: Tensor) -> None:
        trunk = self.model.trunk
        plain = self._trial(trunk, inputs)
        if self._built is None:
            with self.model.exact():
                exact = self._trial(trunk, inputs)
            self._tolerance = {name: TOLERANCE[name] + 1.5 * gap(plain[name], exact[name]) for name in plain}
            with self._undone():
                self._built = self.paths[str(self.path)](trunk, inputs)
        require_close(self._trial(self._built, inputs), plain, self._tolerance)

    def _trial(self, trunk: Trunk, inputs: Tensor) -> Results:
        weights = [weight for weight in self.model.trunk.parameters() if weight.requires_grad]
        with self._undone():
            features = trunk(inputs)
            found = {"features": joined([features]), "statistics": joined(self.model.trunk.buffers())}
            slopes = torch.randn(features.shape, generator=torch.Generator().manual_seed(0)) / len(features)
            with torch.autocast(inputs.device.type, enabled=False):
                gradients = torch.autograd.grad(features, weights, slopes.to(features), materialize_grads=True)
            return found | {"gradients": joined(gradients)}

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Put batch norm's statistics and the random generators back afterwards."""
        before = [(buffer, buffer.clone()) for buffer in self.model.trunk.buffers()]
        try:
            with self.device.own_randomness():
                yield
        finally:
            for buffer, was in before:
                buffer.copy_(was)
