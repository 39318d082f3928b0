"""What the command line, the widgets and the notebooks call. Plotting is imported only when a page is written."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.data.readers import read_source
from odstkit.data.task import Task
from odstkit.errors import OdstError
from odstkit.files import write_csv
from odstkit.methods import find_method
from odstkit.progress import say
from odstkit.runs import setup
from odstkit.runs.asking import unused_labels
from odstkit.runs.classifier import Classifier
from odstkit.runs.folder import file_name
from odstkit.runs.labels import LabelStore
from odstkit.runs.loading import load_task
from odstkit.runs.run import Run

RunLike = Run | str | Path


def as_run(run: RunLike) -> Run:
    return run if isinstance(run, Run) else Run.open(run)


def read_images(path: Any, size: int = 32) -> Images:
    """The images of a source, each with its short side resized to `size` and its centre kept.

    `path` is a folder, an archive, a table, a Parquet or NumPy file, or a pattern for several shards. From Python it
    may also be an array, an (images, labels) pair, a DataFrame or a torch dataset.
    """
    if not 1 <= size <= 1024:
        raise OdstError(f"The size must be from 1 to 1024, not {size}.")
    return read_source(path, Framing(size))


def inspect(path: Any) -> dict[str, Any]:
    """What a source holds: its number of images, that of each class, and every skipped file with the reason."""
    images = read_images(path)
    return {"images": len(images), "classes": images.counts(), "skipped": [entry._asdict() for entry in images.skipped]}


def label_store(task: Task) -> LabelStore:
    """The task's labels/<task>.sqlite in the working folder, which runs under runs/ use."""
    return LabelStore(setup.labels_path(task.name))


def run(
    task: Task | str | Path | None = None,
    method: str = "odst",
    *,
    seed: int = 0,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    **options: Any,
) -> Run:
    """Train, or go on training, to the end, and write report.html.

    `task` is a Task or a manifest. `options` are recipe settings and, unless a Task is given, those of `load_task`.
    """
    find_method(method)
    if not isinstance(task, Task):
        task, options = load_task(task, seed=seed, **options), {}
    return finish(Run(task, method, seed=seed, out=out, labels=labels, **options))


def finish(run: Run) -> Run:
    if run.finished:
        say(f"{run.path} is already finished.")
    with run.folder.locked():
        report(run.fit())
    estimate = run.estimate()
    say(f"Round {run.best} is reported. It selects {len(run.select(run.best)):,} images by {run.rule}.\n{estimate}")
    for warning in [*estimate.warnings, *unused_labels(run)]:
        say(f"Warning: {warning}")
    say(f"Report: {run.path / 'report.html'}")
    return run


def resume(run: RunLike, rounds: int | None = None) -> Run:
    """Finish a run from its folder alone. Raising `rounds` extends it, and the new rounds use any new labels."""
    found = as_run(run)
    if rounds is not None:
        settings = found.info["recipe"] | {"rounds": rounds}
        found = Run(found.task, found.method, seed=found.seed, out=found.path, labels=found.labels.path, **settings)
    return finish(found)


def report(run: RunLike) -> Path:
    """Write report.html from the rounds that are finished."""
    from odstkit.figures.report import write_report

    found = as_run(run)
    if found.metrics.empty:
        raise OdstError(f"{found.path} has no finished round yet. Go on with: odstkit resume {found.path}")
    return write_report(found)


def compare(
    task: Task | str | Path | None = None,
    methods: Sequence[str] = ("plain", "oe", "nsst", "odst"),
    *,
    seeds: int | Sequence[int] = 3,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run every method with every seed, reusing what is finished, and write compare.csv and compare.html.

    Returns a row a method, with each column's mean and, under `<column>_std`, its standard deviation over the seeds.
    """
    from odstkit.figures.table import summarise, write_comparison

    seeds = range(seeds) if isinstance(seeds, int) else seeds
    runs: dict[str, list[Run]] = {
        method: [] for method in (methods.split(",") if isinstance(methods, str) else methods)
    }
    if not runs or not seeds:
        raise OdstError("A comparison needs at least one method and one seed.")
    for method in runs:
        find_method(method)
    for seed in seeds:  # Open every folder first, so that a clash shows before hours of training.
        loaded, settings = (task, options) if isinstance(task, Task) else (load_task(task, seed=seed, **options), {})
        root = Path(out or setup.default_folder(loaded, "", seed).parent)
        for method, found in runs.items():
            found.append(
                Run(loaded, method, seed=seed, out=root / f"{file_name(method)}-{seed}", labels=labels, **settings)
            )
    for method, found in runs.items():
        for place, each in enumerate(found):
            say(f"{method}, seed {each.seed}" + ": already finished" * each.finished)
            if not (each.finished and (each.path / "report.html").exists()):
                report(each.fit())
            found[place] = Run.open(each.path)  # Lets go of its pool on the device.
    table = summarise(runs)
    write_csv(root / "compare.csv", list(table), table.itertuples(index=False))
    say(f"Comparison: {write_comparison(runs, table, root.absolute() / 'compare.html')}")
    return table


def predict(run: RunLike, path: Any, out: str | Path | None = None) -> pd.DataFrame:
    """Each image's id, label and confidence, and whether it scores as high as 95% of validation images do."""
    classifier = Classifier(run.path if isinstance(run, Run) else run)
    if out is not None and isinstance(path, str | Path) and Path(out).resolve() == Path(path).resolve():
        raise OdstError(f"{out} is the input, and would be overwritten. Choose another file with --out.")
    images = read_source(path, classifier.framing)
    listed = Path(out).with_suffix(".skipped.csv") if out is not None else None
    if images.skipped:
        first = images.skipped[0]
        say(
            f"Files skipped: {len(images.skipped):,}, such as {first.path} ({first.reason})."
            + f" See {listed}." * bool(listed)
        )
        if listed:
            write_csv(listed, ["path", "reason"], images.skipped)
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
