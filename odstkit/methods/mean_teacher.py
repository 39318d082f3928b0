"""Mean Teacher (Tarvainen and Valpola, 2017): the Pi-model with targets from an average of past weights."""

from copy import deepcopy

import torch
from torch import Tensor

from odstkit.methods.pi import Pi
from odstkit.training import Model, Recipe, TrainingSet


class MeanTeacher(Pi):
    weight: float = 8.0
    decay: float = 0.95

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.teacher = deepcopy(model).requires_grad_(False).train()

    def target(self, model: Model, known: Tensor, pool: Tensor) -> Tensor:
        return self.teacher.together(known, pool)[1].softmax(dim=1)

    @torch.no_grad()
    def after_step(self, model: Model, step: int) -> None:
        kept = min(1 - 1 / (step + 1), self.decay)
        torch._foreach_lerp_(list(self.teacher.parameters()), list(model.parameters()), 1 - kept)
