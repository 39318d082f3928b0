"""DS3L (Guo et al., 2020): learn which pool images to weight by looking one step ahead at the labelled loss."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from odstkit.methods.consistency import Consistency, guess, squared_error
from odstkit.stages import Scores
from odstkit.training import Batch, Model, Recipe, Relevance, TrainingSet, send


class PoolByIndex(TorchFunctionMode):
    """A block in which max-pooling is done by indexing, since MPS's own has no second derivative."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not F.max_pool2d:
            return function(*args, **kwargs or {})
        _, index = F.max_pool2d(args[0].detach(), *args[1:], **(kwargs or {}) | {"return_indices": True})
        return args[0].flatten(-2).gather(-1, index.flatten(-2)).view(index.shape)


class Ds3l(Consistency):
    """An image's weight is a small network's output on its prediction, so nothing is stored for each image."""

    weight: float = 10.0
    ramp_share: float = 1.0
    weigher_lr: float = 6e-5
    virtual_lr: float = 1e-3
    rule = "a learnt weight of at least the pool's mean"

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.weigher = nn.Sequential(
            nn.Linear(data.classes, 100), nn.ReLU(), nn.Linear(100, 1), nn.Sigmoid(), nn.Flatten(0)
        )
        self.in_float16 = data.device.precision == "float16"
        self.pooling = PoolByIndex if data.device.type == "mps" else nullcontext
        self.adam = torch.optim.Adam(self.weigher.parameters(), self.weigher_lr)

    def get_extra_state(self) -> dict[str, Any]:
        return self.adam.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.adam.load_state_dict(state)

    def weigh(self, probabilities: Tensor) -> Tensor:
        with torch.autocast(probabilities.device.type, enabled=False):  # Weights differ by less than half precision.
            return self.weigher(probabilities)

    def objective(self, labelled: Tensor, gaps: Tensor, weights: Tensor, step: int) -> dict[str, Tensor]:
        pool = (weights * gaps).sum() / weights.sum().clamp(min=1e-12)
        return {"labelled": 0.5 * labelled, "pool": self.strength(step) * pool}

    def look_ahead(self, model: Model, terms: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
        """The labelled loss after a virtual step on `terms`, as a function of the weigher's parameters."""
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(
            terms["labelled"] + terms["pool"], list(weights.values()), create_graph=True, materialize_grads=True
        )
        pairs = zip(weights.items(), gradients, strict=True)
        moved = {name: weight - self.virtual_lr * gradient for (name, weight), gradient in pairs}
        with model.quiet():
            return F.cross_entropy(functional_call(model, moved, inputs)[: len(labels)], labels)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        [inputs], (first, second), labels = batch["known"].views, batch["pool"].views, batch["known"].labels
        target = guess(model, inputs, first)
        # In float16 these unscaled gradients would underflow, and fused attention has no second derivative.
        with model.exact() if self.in_float16 else nullcontext(), sdpa_kernel(SDPBackend.MATH), self.pooling():
            known, pool = model.together(inputs, second)  # The virtual and the real step share this pass.
            labelled, gaps = F.cross_entropy(known, labels), squared_error(target, pool)
            virtual = self.objective(labelled, gaps, self.weigh(target), step)
            ahead = self.look_ahead(model, virtual, torch.cat([inputs, second]), labels)
            self.adam.zero_grad()
            ahead.backward(inputs=list(self.weigher.parameters()), retain_graph=True)
            self.adam.step()
            return self.objective(labelled, gaps, self.weigh(target).detach(), step)

    @torch.no_grad()
    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        blocks = (send(pool.probabilities(rows).astype(np.float32), data.device.name) for rows, _, _ in pool.blocks())
        score = np.concatenate([self.weigh(block).cpu().numpy() for block in blocks])
        return Relevance(score, score >= score.mean(dtype=np.float64))
