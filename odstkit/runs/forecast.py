"""What a run still needs: disk by counting, and time by trying a few steps."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from odstkit.files import cache_root, check_space, size_text
from odstkit.methods.supervised import Plain
from odstkit.stages.scores import COMPACT_FROM
from odstkit.training.loop import Trainer
from odstkit.training.rows import Data
from odstkit.training.scoring import logits_of

if TYPE_CHECKING:
    from odstkit.runs.run import Run

SAMPLE = 128


def time_text(seconds: float) -> str:
    unit, length = next(
        pair for pair in (("days", 86400), ("hours", 3600), ("minutes", 60), ("s", 0)) if seconds >= 2 * pair[1]
    )
    return f"{max(1, seconds / (length or 1)):,.0f} {unit}"


@dataclass(frozen=True, repr=False)
class Forecast:
    seconds: dict[str, float]
    """For embedding, training and scoring."""
    disk: int

    def __repr__(self) -> str:
        if not (parts := [f"{name} {time_text(each)}" for name, each in self.seconds.items() if each]):
            return "This is already done."
        total = time_text(sum(self.seconds.values()))
        return f"About {total} here ({', '.join(parts)}), and {size_text(self.disk)} of disk."


def _left(run: Run, last: int, name: str) -> list[int]:
    return [] if run.finished else [n for n in range(last + 1) if not (run.folder.round(n) / name).exists()]


def _unscored(run: Run, last: int) -> list[int]:
    return _left(run, last, "cross-fitted/pool.npy" if run.rule.cross_fitted else "scores/pool.npy")


def _unembedded(run: Run) -> int:
    if run.recipe.kind != "frozen" or run.finished:
        return 0
    missing = map(run.fitter.inputs.embedder.missing, run.task.sets.values())
    return sum(len(rows) for parts in missing for _, rows in parts)


def disk_need(run: Run, last: int) -> tuple[int, int]:
    """Bytes still to be written in the run's folder, and in the cache."""
    if not (rounds := _unscored(run, last)):
        return 0, 0
    inputs, pool, classes = run.fitter.inputs, len(run.task.pool), len(run.classes)
    weights = sum(value.nbytes for value in inputs.blank_model(run.recipe, classes).state_dict().values())
    scores = pool * (classes + run.rule.cross_fitted) * (2 if classes >= COMPACT_FROM else 4)
    a_round = scores + weights * (1 + run.recipe.folds * run.rule.cross_fitted)
    state = 3 * pool * run.procedure.base.state_bytes(run.recipe, classes)
    # Scores exist twice while their chunks are joined. A checkpoint holds five sets of weights, and is written anew.
    passing = scores + 10 * weights + state
    features = _unembedded(run) * 4 * (inputs.backbone.width if inputs.backbone else 0)
    return len(rounds) * a_round + passing, features + a_round * (0 in rounds and run.procedure.self_training)


def check_disk(run: Run) -> None:
    cache_root().mkdir(parents=True, exist_ok=True)
    disks: dict[int, tuple[Path, int]] = {}
    for folder, need in zip((run.path, cache_root()), disk_need(run, run.rounds), strict=True):
        first, so_far = disks.get(disk := folder.stat().st_dev, (folder, 0))
        disks[disk] = (first, so_far + need)
    for folder, need in disks.values():
        check_space(folder, need, "This run", "lower rounds, or choose another disk with --out and ODSTKIT_CACHE")


def _seconds(run: Run, work: Callable[[], object]) -> float:
    """The median of up to ten calls, after one that warms up."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < 1 and len(times) <= 10):
        start = time.perf_counter()
        work()
        run.fitter.inputs.device.wait()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def forecast(run: Run, last: int) -> Forecast:
    training, scoring = _left(run, last, "model.pt"), _unscored(run, last)
    seconds = {"embedding": 0.0, "training": 0.0, "scoring": 0.0}
    if not training and not scoring:
        return Forecast(seconds, 0)
    task, recipe, inputs = run.task, replace(run.recipe, compile=False), run.fitter.inputs
    pool, known = (each.subset(np.arange(min(SAMPLE, len(each)))) for each in (task.pool, task.labelled))
    if todo := _unembedded(run):
        few = pool.take(np.arange(min(16, len(pool))))
        seconds["embedding"] = todo * _seconds(run, partial(inputs.embedder.forward, few)) / len(few)
    rows, labels = inputs.rows(known, "sample"), known.labels.astype(np.int64)
    data = Data(rows, labels, rows, labels, inputs.rows(pool, "sample"), len(run.classes), inputs.device)
    model = inputs.blank_model(recipe, len(run.classes) + run.procedure.base.background)
    with inputs.device.own_randomness():
        method = run.procedure.base(model, data, replace(recipe, steps=30))  # A student's step costs the same.
        method = (
            method if hasattr(method, "streams") else Plain(model, data, method.recipe)
        )  # Those come from `prepare`.
        trainer, steps = Trainer(model, method, data, recipe.schedule, (0,), run.path), count(1 - method.warmup_steps)
        a_step = _seconds(run, lambda: trainer.step(next(steps)))
    models = 1 + recipe.folds * run.rule.cross_fitted
    seconds["training"] = a_step * models * sum(recipe.planned_steps(n, len(task.labelled)) for n in training)
    an_image = _seconds(run, partial(logits_of, model, data.pool)) / len(pool)
    seconds["scoring"] = an_image * len(scoring) * sum(map(len, task.sets.values()))
    return Forecast(seconds, sum(disk_need(run, last)))
