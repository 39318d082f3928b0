"""Train one run, or go on with it."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from odstkit.api.results import as_run, write_first_report
from odstkit.compute.distributed import main_or_worker
from odstkit.curate.folder import is_search
from odstkit.curate.search import Search
from odstkit.data import Task
from odstkit.data.snapshot import restore_task
from odstkit.errors import OdstError
from odstkit.labels import LabelStore
from odstkit.labels.link import project_store
from odstkit.methods import MethodLike, name_of
from odstkit.progress import say
from odstkit.remedies import command, in_notebook
from odstkit.runs import notices, setup
from odstkit.runs.loading import load_task
from odstkit.runs.run import Run, RunLike
from odstkit.selftrain.evaluation import by_truth
from odstkit.training import Callback

T = TypeVar("T")


def label_store(task: Task) -> LabelStore:
    """The task's label store, in the working folder's labels/. The runs under runs/ use the same one."""
    return project_store(task)


def on_every_rank(work: Callable[[], T]) -> T:
    """Call `work`. Under torchrun only rank 0 does; the other ranks help with its steps, and return its result."""
    opened = lru_cache(1)(Run.open)
    return main_or_worker(work, lambda folder, step, *arguments: getattr(opened(folder).steps, step)(*arguments))


def run(
    task: Task | Search | str | Path | None = None,
    method: MethodLike = "odst",
    *,
    seed: int = 0,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> Run:
    """Train, or go on training, to the end, and write report.html.

    Without `out`, a change of data, settings, code or answers gives a new run beside the old one.

    `task` is a Task or a manifest. `method` is a name, or your own subclass of Method or Odst. `options` are recipe
    settings and, unless a Task is given, those of `load_task`. `callback` is as in `Run.fit`.

    `task` may also be a search, or its folder. Its examples and confirmed images are then the labelled set, and its
    rejections are known negatives.
    """
    name = name_of(method)

    def work() -> Run:
        if isinstance(task, Search) or is_search(task):
            search = Search.of(cast(Search | str, task))
            given = {key: value for key, value in options.items() if value is not None}
            made = Run(search.as_task(**given), name, seed=seed, out=out, labels=labels or search.labels.path)
        elif isinstance(task, Task):
            made = Run(task, name, seed=seed, out=out, labels=labels, **options)
        else:
            made = Run(load_task(task, seed=seed, **options), name, seed=seed, out=out, labels=labels)
        return finish(made, callback)

    return on_every_rank(work)


def finish(run: Run, callback: Callback | None, *further_warnings: str) -> Run:
    """Train what is left of a run, write its report, and print its outcome."""
    if run.finished:
        say(f"{run.path} is already finished.")
    with run.folder.locked():
        write_first_report(run.fit(callback))
    if run.stalled and len(run.metrics) <= run.rounds:
        say(f"Stopped after round {len(run.metrics) - 1}: its model is too weak for a further round to learn from.")
    if run.rule.selects:
        selects = f"It selects {len(run.select(run.best)):,} images by {run.rule}."
        sentences = [f"Round {run.best} is reported. {selects}", by_truth(run.evaluate(run.best))]
        say("\n".join(filter(None, [*sentences, notices.about_first_look(run)])))
    curated = run.curated()
    if curated.changed:
        say(str(curated))
    if len(curated.selection):
        say(run.result().how_pure())
    if np.isfinite(curated.selection.score).any():
        say(f"To audit it: {'`Auditor(run)`' if in_notebook() else command('curate', run.path)}")
    for warning in [*run.estimate().warnings, *notices.notices(run), *further_warnings]:
        say(f"Warning: {warning}")
    say(f"Report: {run.path / 'report.html'}")
    return run


def resume(
    run: RunLike,
    rounds: int | None = None,
    method: MethodLike | None = None,
    *,
    model: str | Path | None = None,
    second_look: str | Path | None = None,
    callback: Callback | None = None,
    **moved: str | Path | None,
) -> Run:
    """Finish a run from its folder alone. Raising `rounds` extends it, and the new rounds use any new labels.

    A run of your own method needs that `method` again. After a move, `model` and `second_look` are the new places
    of local encoders, and `pool`, `labelled` and so on are the new paths of its sources.
    """
    name = method and name_of(method)  # On every rank, since it imports a user's method.
    encoders: dict[str, Any] = {"model": model, "second_look": second_look}
    encoders = {key: str(Path(path).expanduser().absolute()) for key, path in encoders.items() if path}
    sources = {role: path for role, path in moved.items() if path is not None}

    def work() -> Run:
        found = as_run(run, method)
        if rounds is not None and not found.outline.self_training:
            raise OdstError(f"{found.method} has no rounds. For more steps, start a new run.")
        if rounds is not None and rounds < found.info.get("continued_from", found.rounds):
            raise OdstError(f"{found.path} already has {found.rounds} rounds, and resuming can only add to them.")
        if rounds is not None or encoders or sources or name or not found.finished:
            task = found.checked(restore_task(found.path, sources)) if sources else found.task
            recipe = found.recipe if rounds is None else replace(found.recipe, rounds=rounds)
            recipe = replace(recipe, **encoders)
            setup.prepare(found.folder, setup.Request(task, found.method, recipe, found.seed, resuming=True))
        if not found.finished:
            setup.continue_with_present_answers(found.folder)
        return finish(found, callback, *notices.about_sources(found))

    return on_every_rank(work)
