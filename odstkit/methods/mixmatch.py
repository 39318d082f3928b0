"""MixMatch (Berthelot et al., 2019): guess sharpened labels for the pool, and train on mixtures of all images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import Consistency, guess, squared_error
from odstkit.training import Batch, Model


def sharpen(probabilities: Tensor) -> Tensor:
    return F.normalize(probabilities.square(), p=1)


def mixing_share(alpha: float = 0.75) -> float:
    """Draw MixUp's share on the host, from Beta(alpha, alpha) folded onto its upper half."""
    share = float(torch.distributions.Beta(alpha, alpha).sample())
    return max(share, 1 - share)


def mix(inputs: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    other = torch.randperm(len(inputs), device=inputs.device)
    return inputs.lerp(inputs[other], 1 - share), targets.lerp(targets[other], 1 - share)


class MixMatch(Consistency):
    weight: float = 75.0
    view: str = "weak"
    distributable = True

    def strength(self, step: int) -> float:
        return self.weight * min(step / max(1, self.ramp_share * self.steps), 1)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        [known], views = batch["known"].views, batch["pool"].views
        guessed = sharpen(guess(model, known, *views).unflatten(0, (2, -1)).mean(dim=0))
        labels = torch.eye(self.classes, device=known.device)[batch["known"].labels]
        inputs, targets = mix(torch.cat([known, *views]), torch.cat([labels, guessed, guessed]), mixing_share())
        logits, first = model(inputs), len(known)
        gap = squared_error(targets[first:], logits[first:]).mean()
        return {"labelled": F.cross_entropy(logits[:first], targets[:first]), "pool": self.strength(step) * gap}
