"""What a run still needs: disk by counting, and time by trying a few steps."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from odstkit.embeddings import Embedder
from odstkit.methods.supervised import Plain
from odstkit.recipe import Recipe
from odstkit.selftrain.first_look import shortlist_size
from odstkit.selftrain.models import Models
from odstkit.stages.scores import COMPACT_FROM
from odstkit.storage.files import cache_root, check_space, size_text
from odstkit.training import Device, TrainingSet, logits_of
from odstkit.training.loop import Trainer

SAMPLE = 128
"""How many labelled and how many pool images the timings use."""


def time_text(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(1, seconds):,.0f} s"


@dataclass(frozen=True, repr=False)
class Cost:
    seconds: dict[str, float]
    """The seconds that embedding, training and scoring each take."""
    disk: int

    def __repr__(self) -> str:
        parts = [f"{name} {time_text(each)}" for name, each in self.seconds.items() if each]
        if not parts:
            return "This is already done."
        total = time_text(sum(self.seconds.values()))
        return f"About {total} here ({', '.join(parts)}), and {size_text(self.disk)} of disk."


def _unembedded(models: Models, rounds: list[int]) -> list[tuple[Embedder, int]]:
    """Each encoder, and how many images it has yet to embed. For a second look, that number is a guess."""
    task, recipe, found = models.task, models.recipe, []
    first = models.first_inputs.embedder if recipe.kind == "frozen" else None
    second = models.inputs.embedder if recipe.second_look and 0 in rounds else None
    if isinstance(first, Embedder):
        found.append((first, sum(len(first.missing(images)) for images in task.sets.values())))
    if isinstance(second, Embedder):
        missing = {role: len(second.missing(images)) for role, images in task.sets.items()}
        filtered = len(task.pool) - shortlist_size(len(task.pool), recipe.second_look_share)
        found.append((second, max(0, missing.pop("pool") - filtered) + sum(missing.values())))
    return [(embedder, count) for embedder, count in found if count]


def _passes(recipe: Recipe) -> int:
    """How often a round scores the pool: for its selection, for new images without neighbours, and for a quota."""
    return 1 + recipe.smooths + (recipe.train_on == "quota") if recipe.purity else 1


def disk_need(models: Models, rounds: list[int]) -> tuple[int, int]:
    """The bytes that scoring these rounds adds to the run's folder, and to the cache."""
    recipe, pool, classes = models.recipe, len(models.task.pool), len(models.task.classes)
    model = models.with_heads(models.inputs.without_focus().blank_model(recipe, classes))
    weights = sum(value.nbytes for value in model.state_dict().values())
    scores = pool * (classes + bool(recipe.purity)) * (2 if classes >= COMPACT_FROM else 4)
    a_round = scores * _passes(recipe) + weights * recipe.models_a_round
    # Scores exist twice while their chunks are joined. A checkpoint holds five sets of weights, and is written anew.
    temporary = scores + 10 * weights + 3 * pool * models.procedure.base.state_bytes(recipe, classes)
    features = sum(embedder.bytes_an_image * count for embedder, count in _unembedded(models, rounds))
    shared = a_round if 0 in rounds and models.procedure.outline().self_training else 0
    return len(rounds) * a_round + temporary, features + shared


def check_disk(models: Models, rounds: list[int], out: Path) -> None:
    """Refuse to start if the run's folder or the cache lacks the room for these rounds."""
    cache_root().mkdir(parents=True, exist_ok=True)
    needs = dict(zip((out, cache_root()), disk_need(models, rounds), strict=True))
    for folder in needs:
        need = sum(each for other, each in needs.items() if other.stat().st_dev == folder.stat().st_dev)
        check_space(folder, need, "This run", "lower rounds, or choose another disk with --out and ODSTKIT_CACHE")


def _seconds(device: Device, work: Callable[[], object]) -> float:
    """The median time of up to ten calls of `work`, after one that warms up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 1 and len(times) <= 10):
        times.append(device.seconds(work))
    return statistics.median(times[1:])


def estimate_cost(models: Models, training: list[int], scoring: list[int]) -> Cost:
    """The cost of training the rounds in `training`, and of scoring the pool in those of `scoring`."""
    task, inputs = models.task, models.first_inputs.without_focus()
    recipe = replace(models.recipe, compile=False)
    pool, known = (each.subset(np.arange(min(SAMPLE, len(each)))) for each in (task.pool, task.labelled))
    timed = partial(_seconds, inputs.device)
    seconds = {"embedding": 0.0}
    for embedder, todo in _unembedded(models, scoring):
        few = pool.take(np.arange(min(embedder.batch, len(pool))))
        seconds["embedding"] += todo * timed(partial(embedder.forward, few)) / len(few)
    rows, labels = inputs.rows(known, "sample"), known.labels.astype(np.int64)
    base = models.spec(0).method
    data = TrainingSet(rows, labels, rows, labels, inputs.rows(pool, "sample"), len(task.classes), inputs.device)
    model = models.with_heads(inputs.blank_model(recipe, len(task.classes) + base.background))
    with inputs.device.own_randomness():
        method = base(model, data, replace(recipe, steps=30))  # A student's step costs the same.
        if not hasattr(method, "streams"):  # Its `prepare` would set them, but that trains other models.
            method = Plain(model, data, method.recipe)
        method.round_length = 0  # In so few steps, `on_round` would run far more often than in the real training.
        trainer = Trainer(model, method, data, recipe.schedule, (0,), augment=models.procedure.augment)
        steps = count(1 - method.warmup_steps)
        a_step = timed(lambda: trainer.step(next(steps)))
    planned = sum(recipe.planned_steps(round, len(task.labelled)) for round in training)
    seconds["training"] = a_step * planned * recipe.models_a_round
    an_image = timed(partial(logits_of, model, data.pool)) / len(pool)
    seconds["scoring"] = an_image * len(scoring) * _passes(recipe) * sum(map(len, task.sets.values()))
    return Cost(seconds, sum(disk_need(models, scoring)) if scoring else 0)
