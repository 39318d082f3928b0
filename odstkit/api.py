"""What the command line, the widgets and the notebooks call. Plotting is imported only when a page is written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from odstkit.data.readers import read_source
from odstkit.data.task import Task
from odstkit.datasets import check_not_input, tell_skipped
from odstkit.errors import OdstError
from odstkit.files import write_csv
from odstkit.methods import MethodLike, name_of
from odstkit.progress import say
from odstkit.runs import comparison, setup
from odstkit.runs.asking import unused_labels
from odstkit.runs.classifier import Classifier
from odstkit.runs.labels import LabelStore
from odstkit.runs.loading import load_task
from odstkit.runs.run import Run
from odstkit.runs.serving import on_every_rank

RunLike = Run | str | Path


def as_run(run: RunLike) -> Run:
    return run if isinstance(run, Run) else Run.open(run)


def label_store(task: Task) -> LabelStore:
    """The task's labels/<task>.sqlite in the working folder, which runs under runs/ use."""
    return LabelStore(setup.labels_path(task.name))


def run(
    task: Task | str | Path | None = None,
    method: MethodLike = "odst",
    *,
    seed: int = 0,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    **options: Any,
) -> Run:
    """Train, or go on training, to the end, and write report.html.

    `task` is a Task or a manifest. `method` is a name, or your own subclass of Method. `options` are recipe settings
    and, unless a Task is given, those of `load_task`.
    """
    name = name_of(method)

    def lead() -> Run:
        loaded, settings = (task, options) if isinstance(task, Task) else (load_task(task, seed=seed, **options), {})
        return finish(Run(loaded, name, seed=seed, out=out, labels=labels, **settings))

    return on_every_rank(lead)


def finish(run: Run) -> Run:
    if run.finished:
        say(f"{run.path} is already finished.")
    with run.folder.locked():
        report(run.fit())
    estimate = run.estimate()
    if run.rule.selects:
        selects = f"It selects {len(run.select(run.best)):,} images by {run.rule}."
        say(f"Round {run.best} is reported. {selects}\n{estimate}".strip())
    for warning in [*estimate.warnings, *unused_labels(run)]:
        say(f"Warning: {warning}")
    say(f"Report: {run.path / 'report.html'}")
    return run


def resume(run: RunLike, rounds: int | None = None, method: MethodLike | None = None) -> Run:
    """Finish a run from its folder alone. Raising `rounds` extends it, and the new rounds use any new labels.

    A run of your own method needs that `method` again.
    """
    name = method and name_of(method)

    def lead() -> Run:
        found = as_run(run)
        if name not in (None, found.method):
            raise OdstError(f"{found.path} is a run of {found.method}, not of {name}.")
        if rounds is not None and found.rule.name == "own":
            raise OdstError(f"{found.method} has no rounds. For more steps, start a new run.")
        if rounds is not None or not found.finished:
            recipe = found.recipe if rounds is None else replace(found.recipe, rounds=rounds)
            setup.prepare(found.folder, found.task, found.method, recipe, found.seed, found.labels.path)
        return finish(found if rounds is None else found.reopened())

    return on_every_rank(lead)


def report(run: RunLike) -> Path:
    """Write report.html from the rounds that are finished."""
    from odstkit.figures.report import write_report

    found = as_run(run)
    if found.metrics.empty:
        raise OdstError(f"{found.path} has no finished round yet. Go on with: odstkit resume {found.path}")
    return write_report(found)


def compare(
    task: Task | str | Path | None = None,
    methods: Sequence[MethodLike] = ("plain", "oe", "nsst", "odst"),
    *,
    seeds: int | Sequence[int] = 3,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run every method with every seed, reusing what is finished, and write compare.csv and compare.html.

    `sweep` gives settings several values each, and every method runs with every combination. Returns a row for each,
    with each column's mean and, under `<column>_std`, its standard deviation over the seeds.
    """
    variants = comparison.variants(methods.split(",") if isinstance(methods, str) else methods, sweep or {})
    numbers = range(seeds) if isinstance(seeds, int) else seeds

    def lead() -> pd.DataFrame:
        from odstkit.figures.table import summarise, write_comparison

        root, runs = comparison.open_runs(task, variants, numbers, out, labels, options)
        for variant, found in runs.items():
            for place, each in enumerate(found):
                say(f"{variant}, seed {each.seed}" + ": already finished" * each.finished)
                if each.pending or not (each.path / "report.html").exists():
                    report(each.fit())
                found[place] = each.reopened()  # Lets go of its pool on the device.
        table = summarise(runs)
        write_csv(root / "compare.csv", list(table), table.itertuples(index=False))
        say(f"Comparison: {write_comparison(runs, table, root.absolute() / 'compare.html')}")
        return table

    return on_every_rank(lead)


def predict(run: RunLike, path: Any, out: str | Path | None = None) -> pd.DataFrame:
    """Each image's id, label and confidence, and whether it scores as high as 95% of validation images do."""
    classifier = Classifier(run.path if isinstance(run, Run) else run)
    check_not_input(out, path)
    images = read_source(path, classifier.framing)
    tell_skipped(images.skipped, out)
    if not len(images):
        raise OdstError("Found no images to predict. Check the path.")
    table = classifier.predict(images)
    if out is not None:
        write_csv(Path(out), list(table), table.itertuples(index=False))
    return table


def export(run: RunLike, out: str | Path) -> Path:
    """Write the selected originals in class folders, a table of them, and a model that runs with PyTorch alone."""
    from odstkit.runs.export import export

    export(as_run(run), path := Path(out).expanduser().absolute())
    return path
