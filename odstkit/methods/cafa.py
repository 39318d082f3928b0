"""CAFA (Huang et al., 2021): find the classes that both sides share, align their features, and weight by that."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odstkit.errors import OdstError
from odstkit.methods.consistency import Consistency, pseudo_label_loss, ramp, squared_error
from odstkit.methods.mixmatch import mixing_share
from odstkit.models.model import Pixels
from odstkit.progress import progress
from odstkit.stages import Scores
from odstkit.training import Batch, Model, Recipe, Relevance, Stream, TrainingSet, batches

CALIBRATE_AFTER = 100
"""The step after which class weights correct the pool's targets."""
SHORTEST_PERIOD = 50
"""Steps over which a class's weight is averaged, or a pass over the labelled images if that takes longer."""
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


def _add_class_sums(method: "CafaPi", state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Load a state from before `class_sums` was saved. Such a run always ruled out the lightest class."""
    if prefix + "class_sums" not in state:
        state[prefix + "class_sums"], method.zero_lightest = method.class_sums, True


class CafaPi(Consistency):
    detect: bool = True
    adapt: bool = True
    calibrate: bool = True
    zero_lightest: bool = False
    """Scale the class weights to start at 0, as the authors' code does. That rules one class out as a target."""
    weigh_pool: bool = True
    """Weight each pool image's loss. In the authors' code those weights cancel."""
    discriminator_width: int = 1024
    discriminator_lr: float = 0.2
    """The discriminators' learning rate, as a share of the network's."""
    needs_features = True
    on_features = {"hidden": 256}
    rule = "a sharing weight of at least the pool's mean"
    stored: Tensor
    class_weights: Tensor
    class_sums: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.adversary, self.judge = (discriminator(model.width, self.discriminator_width) for _ in range(2))
        self.first_pool = len(data.labelled)
        self.period = max(SHORTEST_PERIOD, len(data.labelled) // recipe.batch_size)
        self.register_buffer("stored", torch.full([self.first_pool + len(data.pool)], float(not self.detect)))
        self.register_buffer("class_weights", torch.ones(data.classes))
        self.register_buffer("class_sums", torch.zeros(data.classes, 2))  # The weights of this period, and their count.
        self.register_load_state_dict_pre_hook(_add_class_sums)

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe.kind == "frozen" and recipe.options["adapt"] and not recipe.hidden:
            raise OdstError(
                "CAFA adapts features, and frozen ones cannot change. Use --set hidden=256, or --set finetune=true."
            )

    def param_groups(self) -> list[dict[str, Any]]:
        used = [module for module, on in ((self.adversary, self.adapt), (self.judge, self.detect)) if on]
        return [{"params": list(each.parameters()), "lr": self.discriminator_lr * self.recipe.lr} for each in used]

    def pool_loss(self, target: Tensor, logits: Tensor) -> Tensor:
        return squared_error(target, logits)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        known = batch["known"]
        [inputs], (first, second) = known.views, batch["pool"].views
        sizes = [len(inputs), len(first)]
        index = torch.cat([known.index, self.first_pool + batch["pool"].index])
        features, logits = model.both(torch.cat([inputs, first]))
        with model.quiet():
            other = model.together(inputs, second)[1]
        terms = {"labelled": F.cross_entropy(logits[: len(inputs)], known.labels)}
        own, weights = logits[len(inputs) :].detach(), torch.ones_like(other[:, 0])
        gamma = ramp(step, 0.8 * self.steps)
        if self.adapt:
            sides = self.adversary(reverse(features, math.tanh(step / self.steps))).split(sizes)
            earlier = self.stored[index].split(sizes)
            terms["adaptation"] = gamma * (side_loss(sides[0], 0, earlier[0]) + side_loss(sides[1], 1, earlier[1]))
        if self.detect:
            sides = self.judge(features.detach()).split(sizes)
            pool_like = [side.detach().float().sigmoid() for side in sides]
            shifts = prediction_shift(model, torch.cat([inputs, first])).split(sizes)
            shared = labelled_weights(pool_like[0], shifts[0]), pool_weights(pool_like[1], shifts[1])
            self.stored[index] = torch.cat(shared)
            weights = shared[1] if self.weigh_pool else weights
            self.class_sums.index_add_(0, known.labels, F.pad(shared[0][:, None], (0, 1), value=1))
            mixed = self._mixed_loss(features.detach(), partners(known.labels, own.softmax(dim=1)))
            terms["similarity"] = gamma * (side_loss(sides[0], 0) + side_loss(sides[1], 1) + mixed)
            own = own + self.class_factors().log() if self.calibrate and step > CALIBRATE_AFTER else own
        return terms | {"pool": self.strength(step) * (weights * self.pool_loss(own.softmax(dim=1), other)).mean()}

    def _mixed_loss(self, features: Tensor, partner: Tensor) -> Tensor:
        known, pool = features[: len(partner)], features[len(partner) + partner]
        share, closeness = mixing_share(), scale(F.cosine_similarity(known, pool))
        return side_loss(self.judge(known.lerp(pool, 1 - share)), 1 - share, closeness)

    def after_step(self, model: Model, step: int) -> None:
        if step % self.period == 0:
            total, count = self.class_sums.T
            self.class_weights.copy_(torch.where(count > 0, total / count, self.class_weights))
            self.class_sums.zero_()

    def class_factors(self) -> Tensor:
        """What each class's probability is multiplied by in the pool's targets. Their mean is 1."""
        return norm(self.class_weights) if self.zero_lightest else self.class_weights / self.class_weights.mean()

    @torch.no_grad()
    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance | None:
        if not self.detect:
            return None
        found = []
        with progress("Weighing the pool", len(data.pool), "images") as bar:
            for inputs in batches(model, data.pool):
                pool_like = self.judge(model.both(inputs)[0]).sigmoid()
                found.append(torch.stack([pool_like, prediction_shift(model, inputs)]))
                bar.update(len(inputs))
        score = pool_weights(*torch.cat(found, dim=1)).cpu().numpy()
        return Relevance(score, score >= 1)


class CafaFm(CafaPi):
    view: str = "weak"
    strong_view: str = "randaugment"
    threshold: float = 0.95

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.streams = {**self.streams, "pool": Stream("pool", [self.view, self.strong_view], self.ratio)}

    def pool_loss(self, target: Tensor, logits: Tensor) -> Tensor:
        return pseudo_label_loss(target, logits, self.threshold)


class WithoutDetection(CafaPi):
    detect: bool = False


class WithoutAdaptation(CafaPi):
    adapt: bool = False
