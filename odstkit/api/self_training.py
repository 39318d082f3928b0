"""`odstkit.self_train`: self-training in memory, on a researcher's own module and data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import nn

from odstkit import selftrain
from odstkit.compute.device import choose_device
from odstkit.data import Task
from odstkit.data.live import live_shards, live_task, own_host_randomness, seed_host
from odstkit.errors import OdstError
from odstkit.methods import MethodLike, find_method, name_of
from odstkit.methods.procedure import Procedure
from odstkit.methods.settings import check_compatible, recipe_for
from odstkit.progress import say
from odstkit.recipe import SCRATCH_MODELS
from odstkit.selftrain import evaluation, stopping
from odstkit.selftrain.estimate import estimate
from odstkit.selftrain.models import Models, ScoreSpec
from odstkit.selftrain.steps import Round, Steps
from odstkit.stages import Scores, Selection
from odstkit.training import Callback
from odstkit.training.own_module import ContiguousDevice, Module


@dataclass(frozen=True, eq=False)
class RoundResult:
    """One round of `self_train`. Round 0 is the base model's."""

    number: int
    teacher: nn.Module = field(repr=False)
    """A copy of the round's model, in eval mode. If a module was given as `model`, it is of that module's class."""
    prepare: nn.Module = field(repr=False)
    """Turns a batch of the task's images into the teacher's inputs. Tensors and datasets pass through unchanged."""
    scores: Scores
    """The pool's scores that the selection was made on."""
    selection: Selection
    metrics: dict[str, Any]
    """Accuracy, calibration and, if the pool has a truth, the selection's quality. None is what cannot be known."""


def self_train(
    task: Task | Mapping[str, Any],
    method: MethodLike = "odst",
    *,
    model: Module | str | None = None,
    seed: int = 0,
    callback: Callback | None = None,
    **settings: Any,
) -> Iterator[RoundResult]:
    """Yield the base model's round and then each student's, without saving anything. `settings` are a recipe's.

    `task` is from `load_task`, or is a dict with the sets "labelled" and "pool", and perhaps "validation", "test",
    "ood_validation" and "ood_test". Each is a torch dataset, a tensor of images, a pair (images, labels), or a dict
    of these for the views "plain", "weak" and "strong". The pool's labels, if it has any, reach only the metrics.

    `model` is a module from images to logits, or its class, or a function that makes one. Every round starts from a
    new one, or from a copy of the given one. With a task from `load_task`, it may also be a model's name.
    """
    if not isinstance(seed, int) or not 0 <= seed < 1 << 32:
        raise OdstError(f"The seed must be a whole number from 0 to {(1 << 32) - 1}, not {seed!r}.")
    module = model if callable(model) else None
    if isinstance(task, Mapping):
        if module is None:
            raise OdstError("Tensors and datasets need a model of your own. Give a torch module or its class as model.")
        with own_host_randomness():
            seed_host(seed)
            task = live_task(task)
    if not isinstance(task, Task):
        raise OdstError('The task must be a dict such as {"labelled": ..., "pool": ...}, or from odstkit.load_task.')
    if module is not None:  # The recipe is that of a network which trains from scratch.
        settings = {"model": SCRATCH_MODELS[0], "precision": "float32"} | settings
    elif model is not None:
        settings["model"] = model
    name = name_of(method)
    procedure = find_method(name)(recipe_for(name, task.defaults, settings, len(task.labelled)))
    _check(task, name, procedure, module is not None)
    device = choose_device(procedure.recipe.precision)
    if module is not None:
        device = ContiguousDevice(device.name, device.precision)
    steps = Steps(Models(task, procedure, seed, device, module=module))
    steps.models.callback = callback
    return _results(steps)


def _check(task: Task, name: str, procedure: Procedure, own_module: bool) -> None:
    """Refuse a method or a setting that cannot work in memory, or with this task or module."""
    recipe = procedure.recipe
    if live_shards(task.pool):
        if recipe.augment != "none" or recipe.image_size:
            raise OdstError("Your datasets are read as they are. In place of augment or image_size, give transforms.")
        if recipe.simulates:
            raise OdstError("review and ood_labels would train on the pool's truth. They need odstkit.load_task.")
    if procedure.ood_threshold and task.ood_validation is None and not recipe.ood_labels:
        raise OdstError(f"{name} sets a threshold on images of none of the classes. Give some as ood_validation.")
    if own_module and procedure.base.needs_features:
        raise OdstError(
            f"{name} trains further heads on a network's features, and your model gives only logits. Subclass the "
            "method, give your network's trunk as its `network`, and use it on a task from odstkit.load_task."
        )
    if own_module and "network" in procedure.outline().replaced:
        raise OdstError(f"{name} has a network of its own, and a model was given too. Leave one of them out.")
    check_compatible(task, name, recipe)


def _results(steps: Steps) -> Iterator[RoundResult]:
    rounds, rows = selftrain.self_train(steps), []
    for number in range(steps.rounds + 1):
        with _isolated(steps.models, number):
            finished = next(rounds)
            rows.append(_metrics(steps, finished))
        model = deepcopy(finished.teacher.models[0])
        teacher = model if steps.models.inputs.module is None else model.trunk
        yield RoundResult(number, teacher, model.prepare, finished.candidates.pool, finished.selection, dict(rows[-1]))
        if stopping.accuracy_fell(rows, steps.recipe):
            return


@contextmanager
def _isolated(models: Models, round: int) -> Iterator[None]:
    """A block that neither reads nor changes the caller's random generators and gradient mode."""
    with own_host_randomness(), models.inputs.device.own_randomness(), torch.enable_grad():
        seed_host(int(models.inputs.device.reseed(models.seed, round).integers(1 << 62)))
        yield


def _metrics(steps: Steps, finished: Round) -> dict[str, Any]:
    """The round's row of measures. Under the purity rule it holds the estimate, whose warnings are printed."""
    teacher, candidates, selection = finished.teacher, finished.candidates, finished.selection

    @cache
    def score(role: str) -> Scores:
        scores = steps.models.scores(ScoreSpec(teacher.round, role), teacher.models[:1])
        return replace(scores, temperature=finished.calibration.temperature)

    parts = [
        evaluation.classifier_measures(steps.task, score, steps.recipe),
        evaluation.selection_measures(selection, candidates.relevance, steps.task.truth),
    ]
    if steps.recipe.purity and "select" not in steps.procedure.outline().replaced:
        random = np.random.default_rng([steps.models.seed, teacher.round])
        found = estimate(selection, steps.task.classes, steps.held_out(candidates, finished.answers), random)
        parts.append(found.measures())
        for warning in found.warnings:
            say(f"Round {teacher.round}: {warning}")
    return evaluation.metrics_row(teacher.round, *parts)
