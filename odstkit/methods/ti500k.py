"""500k-Ti (Carmon et al., 2019): select once with a classifier that has a background class, and train on that."""

from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from odstkit.methods.consistency import confident
from odstkit.methods.supervised import Plain
from odstkit.stages import NOTHING, Scores, select
from odstkit.training import Helpers, Method, Model, Recipe, Relevance, TrainingSet, logits_of, send
from odstkit.training.streams import Batch, Stream, shuffled
from odstkit.validation import build

SIDES: tuple[Literal["labelled", "pool"], ...] = ("labelled", "pool")


class Selector(Method):
    """A classifier of K + 1 classes, which learns the training set's pool as the background class."""

    background = one_pass = True
    weights: Tensor

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.streams = {name: Stream(name, [recipe.options["view"]]) for name in SIDES}
        self.register_buffer("weights", torch.tensor([1.0] * data.classes + [0.1]), persistent=False)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        logits = model(torch.cat([part.views[0] for part in batch.values()]))
        labels = torch.cat([part.labels for part in batch.values()]) % (self.classes + 1)  # The pool's -1 becomes K.
        return {"labelled": F.cross_entropy(logits, labels, self.weights)}


def keep(selector: Scores, per_class: int, barred: np.ndarray = NOTHING) -> np.ndarray:
    """Each class's `per_class` likeliest rows, among those whose argmax over all K + 1 outputs is that class."""
    outputs = Scores(selector.logits, selector.classes + 1)
    threshold = np.append(np.full(selector.classes, -np.inf), np.nan)  # Nothing passes NaN.
    return select(outputs, threshold, quota=per_class, barred=barred).index


class Ti500k(Method):
    per_class: int | None = None
    """How many images of each class are kept. By default it is the number of labelled images."""
    background_ids: str | None = None
    """A file that lists the background's pool ids, one a line. Without it, the background is drawn at random."""
    background_size: int = 1_000_000
    test_distance: float = 0.0
    """Pool images within this L2 distance of a test image, on the 0..255 scale at 32x32, are dropped."""
    selector: dict[str, Any] = {}
    """Recipe settings for the selector alone."""
    selector_view: str = "weak"
    one_pass = True

    def __init__(self, model: Model, data: TrainingSet, recipe: Recipe) -> None:
        super().__init__(model, data, recipe)
        self.rule = "the top of a selector with a background class" + ("" if self.background_ids else ", keyword-free")
        self.helper_steps = max(1, self.steps // 3) if self.steps else None
        self.steps = self.steps and max(1, self.steps - 2 * (self.steps // 3))

    def prepare(self, helpers: Helpers, data: TrainingSet) -> None:
        everything = len(data.pool)
        stage = replace(self.recipe, steps=self.helper_steps, options={})
        chosen = shuffled(np.arange(min(self.background_size, everything)), everything, key=0)
        chosen = helpers.listed(self.background_ids) if self.background_ids else chosen
        own = build(Recipe, asdict(stage) | self.selector | {"options": {"view": self.selector_view}})
        others = np.delete(np.arange(everything), chosen)
        selector = helpers.train("selector", Selector, own, replace(data, withheld=others))
        self.scores = helpers.score("selector", selector)
        barred = helpers.near_test(self.test_distance) if self.test_distance else NOTHING
        self.kept = np.sort(keep(self.scores, self.per_class or len(data.labelled), barred))
        labels = logits_of(helpers.train("labeller", Plain, stage, data), data.pool, self.kept).argmax(dim=1)
        self.known = np.concatenate([np.arange(len(data.labelled)), len(data.labelled) + self.kept])
        self.labels = np.concatenate([data.labels, labels.numpy()])
        self.streams, self.epoch_size = {"known": Stream("both", rows=self.known)}, len(self.known)

    def loss(self, model: Model, batch: Batch, step: int) -> dict[str, Tensor]:
        logits = model(batch["known"].strong)
        labels = self.labels[np.searchsorted(self.known, batch["known"].rows)]
        return {"labelled": F.cross_entropy(logits, send(labels, logits.device))}

    def relevance(self, model: Model, data: TrainingSet, pool: Scores) -> Relevance:
        selected = np.zeros(len(pool), bool)
        selected[self.kept] = True
        return Relevance(confident(self.scores, 1).score, selected)
