"""Trainers on made-up images, for timing only."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.compute.device import Device
from odstkit.data.images import Images
from odstkit.data.shard import map_in_place
from odstkit.methods import find_method
from odstkit.methods.settings import recipe_for
from odstkit.models import build_model
from odstkit.stages import Scores, Targets, select
from odstkit.stages.scores import NOTHING
from odstkit.training.fast_trunk import CHECKED_STEPS
from odstkit.training.loop import Trainer
from odstkit.training.rows import Rows, TrainingSet

FILE_NUMBERS = count()


def pool_file(path: Path, number: int, pixels: np.ndarray) -> Images:
    """Write a pool of `number` images and map it from disk. Past `pixels` the file is sparse, so those are black."""
    with path.open("wb") as file:
        file.write(pixels.tobytes())
        file.truncate(number * 3072)
    return Images((map_in_place(path, (number, 32, 32, 3)),), np.arange(number), NOTHING).unlabelled()


def logits_file(path: Path, number: int) -> Scores:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, number, 1 << 20):
            file.write((3 * random.standard_normal((min(1 << 20, number - start), 10), np.float32)).tobytes())
    return Scores(np.memmap(path, np.float32, "r", shape=(number, 10)), 10)


def trainer_on(pool: Images, method: str, device: Device, folder: Path, **settings: Any) -> Trainer:
    """Make a method's trainer, or its student's. The pool's first 4,000 images serve as the labelled ones too."""
    recipe = recipe_for(method, {}, {"lr": 0.01, "steps": 1 << 20} | settings, 4000)
    known, labels = Rows(pool.subset(np.arange(4000)), device), np.arange(4000) % 10
    data = TrainingSet(known, labels, known, labels, Rows(pool, device), 10, device)
    if method == "odst":
        scores = logits_file(folder / f"logits-{len(pool)}-{next(FILE_NUMBERS)}", len(pool))
        selection = select(scores, np.zeros(10), quota=min(2000, len(pool) // 50))
        data = replace(data, targets=Targets(scores, selection), selected=selection.index)
    model = build_model(recipe, None, 32, 10)
    trained = find_method(method).student or find_method(method).base
    return Trainer(model, trained(model, data, recipe), data, recipe.schedule, (0,), folder)


def block_of_steps(trainer: Trainer, length: int | None = None) -> Callable[[], None]:
    """Make a function that takes `length` steps, or a whole block. Each call pays for augmenting a whole block."""
    blocks = count(trainer.loader.at_once * CHECKED_STEPS + 1, trainer.loader.at_once)
    for step in range(1, CHECKED_STEPS + 1):
        trainer.step(step)

    def turn() -> None:
        first = next(blocks)
        for step in range(first, first + (length or trainer.loader.at_once)):
            trainer.step(step)
        trainer.device.wait()

    return turn
