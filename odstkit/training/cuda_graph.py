"""A network's forward and backward passes as two CUDA graphs, so that each takes one launch in place of hundreds.

Unlike `torch.cuda.make_graphed_callables`, this lets other threads pin memory meanwhile, as the rows' reader does, and
works under DistributedDataParallel, since it captures on aliases of the weights.
"""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call

WARM_UP = 3
"""Passes in which the libraries choose their kernels and allocate, which they may not do during a capture."""


class GraphedTrunk:
    """Call it with inputs of the example's shape, once before each backward pass. Making it runs the trunk."""

    def __init__(self, trunk: nn.Module, example: Tensor) -> None:
        named = {name: weight for name, weight in trunk.named_parameters() if weight.requires_grad}
        aliases = {name: weight.detach().requires_grad_() for name, weight in named.items()}
        self.weights, self.inputs = list(named.values()), example.detach().clone()
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

        def gradients(outputs: Tensor, slopes: Tensor) -> tuple[Tensor, ...]:
            with torch.autocast(example.device.type, enabled=False):
                return torch.autograd.grad(outputs, list(aliases.values()), slopes)

        stream = torch.cuda.Stream()
        options: dict[str, Any] = {"stream": stream, "capture_error_mode": "thread_local"}
        torch.cuda.synchronize()
        with _no_collection(), torch.cuda.stream(stream):  # This puts the usual stream back after a failed capture too.
            for _ in range(WARM_UP):
                outputs = functional_call(trunk, aliases, (self.inputs,))
                gradients(outputs, torch.zeros_like(outputs))
            self.slopes = torch.zeros_like(outputs)
            try:
                with torch.cuda.graph(self.forward, **options):
                    outputs = functional_call(trunk, aliases, (self.inputs,))
                with torch.cuda.graph(self.backward, pool=self.forward.pool(), **options):
                    self.gradients = gradients(outputs, self.slopes)
            except Exception:
                _end_failed_capture()
                raise
        torch.cuda.synchronize()
        self.outputs = outputs.detach()

    def __call__(self, inputs: Tensor) -> Tensor:
        return _Replay.apply(self, inputs, *self.weights)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collect garbage now, and not in the block. Freeing an earlier model's graph during a capture aborts it."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _end_failed_capture() -> None:
    """A failed capture leaves torch's generator refusing to draw, until another capture ends (pytorch issue 171263)."""
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        empty = torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local")
        with empty:
            pass


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphed: GraphedTrunk, inputs: Tensor, *weights: Tensor) -> Tensor:
        context.graphed = graphed
        graphed.inputs.copy_(inputs)
        graphed.forward.replay()
        return graphed.outputs.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        context.graphed.slopes.copy_(slopes)
        context.graphed.backward.replay()
        return None, None, *(gradient.detach() for gradient in context.graphed.gradients)
