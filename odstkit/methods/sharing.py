"""CAFA's parts: how likely an image's class is on both sides, and the discriminators that tell the sides apart."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.models.model import Model, Pixels

PIXEL_STEP = 0.0014
VALUES_AT_ONCE = 128 * 3 * 32 * 32
"""How many input values get their gradient together: 128 CIFAR images, or about 3 GB in a ResNet-50."""


def scale(values: Tensor) -> Tensor:
    """Rescale the values to run from 0 to 1. Equal values give ones."""
    low, high = values.aminmax()
    return torch.where(high > low, (values - low) / (high - low).clamp(min=torch.finfo(values.dtype).tiny), 1)


def norm(values: Tensor) -> Tensor:
    """Rescale the values to start at 0 and have a mean of 1."""
    return scale(values) / scale(values).mean()


def labelled_weights(pool_like: Tensor, shift: Tensor) -> Tensor:
    return norm(pool_like - scale(shift))


def pool_weights(pool_like: Tensor, shift: Tensor) -> Tensor:
    return norm(scale(shift) - pool_like)


def prediction_shift(model: Model, inputs: Tensor) -> Tensor:
    """How far each image's confidence moves under a tiny step that favours its predicted class."""
    return torch.cat([_shift(model, piece) for piece in inputs.split(max(16, VALUES_AT_ONCE // inputs[0].numel()))])


def _shift(model: Model, inputs: Tensor) -> Tensor:
    # Features have no pixel scale, so they take the step that pixels of the usual spread would.
    size = PIXEL_STEP / (model.prepare.std if isinstance(model.prepare, Pixels) else 0.25)
    with model.evaluating(), model.exact():
        with torch.enable_grad():
            probe = inputs.detach().requires_grad_()
            logits = model(probe)
            [gradient] = torch.autograd.grad(F.cross_entropy(logits, logits.argmax(dim=1)), probe)
        with torch.no_grad():
            moved = model(inputs - size * gradient.sign())
            return (moved.softmax(dim=1).amax(dim=1) - logits.softmax(dim=1).amax(dim=1)).abs()


def partners(labels: Tensor, probabilities: Tensor) -> Tensor:
    """Pair each labelled image with the surest unused pool image of its class. The rest are paired in order."""
    confidence, predicted = probabilities.max(dim=1)
    place = torch.arange(len(predicted), device=labels.device)
    surer = (confidence > confidence[:, None]) | ((confidence == confidence[:, None]) & (place < place[:, None]))
    pool_turn = ((predicted == predicted[:, None]) & surer).sum(dim=1)
    turn = (labels == labels[:, None]).tril(-1).sum(dim=1)
    match = (labels[:, None] == predicted) & (turn[:, None] == pool_turn)
    single, unused = ~match.any(dim=1), ~match.any(dim=0)
    match |= single[:, None] & unused & (single.cumsum(dim=0)[:, None] == unused.cumsum(dim=0))
    return match.int().argmax(dim=1)


def reverse(features: Tensor, strength: float) -> Tensor:
    """Gradient reversal: the same values, with their gradient multiplied by -strength."""
    return features.detach() - strength * (features - features.detach())


def discriminator(width: int, hidden: int) -> nn.Module:
    """A network from features to the logit that they come from the pool."""
    layers = [[nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(0.5)] for inputs in (width, hidden)]
    return nn.Sequential(*layers[0], *layers[1], nn.Linear(hidden, 1), nn.Flatten(0))


def side_loss(logits: Tensor, side: float, weights: Tensor | float = 1) -> Tensor:
    """The weighted mean binary cross-entropy to `side`: 0 for labelled, and 1 for the pool."""
    logits = logits.float()
    return (weights * (F.softplus(logits) - side * logits)).mean()
