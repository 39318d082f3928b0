"""What the command line, the widgets and the notebooks call. Plotting is imported only when a page is written."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeGuard, TypeVar, cast

import pandas as pd

from odstkit.api.datasets import check_not_input, tell_skipped
from odstkit.compute.distributed import main_or_worker
from odstkit.curate.folder import is_search
from odstkit.curate.search import Search as Search
from odstkit.curate.search import SearchLike as SearchLike
from odstkit.data import Task
from odstkit.data.readers import read_source
from odstkit.data.snapshot import restore_task, saved_sources
from odstkit.deploy.acceptance import Accept
from odstkit.deploy.classifier import Classifier
from odstkit.deploy.runs import export_run
from odstkit.deploy.searches import SearchClassifier, export_search
from odstkit.errors import OdstError
from odstkit.labels import LabelStore
from odstkit.labels.audit import Audit as Audit
from odstkit.labels.link import project_store
from odstkit.methods import MethodLike, name_of
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.runs import comparison, notices, setup
from odstkit.runs.loading import load_task
from odstkit.runs.run import ON_CHANGE, ON_FINISH, Run
from odstkit.runs.run import RunLike as RunLike
from odstkit.selftrain.evaluation import by_truth
from odstkit.storage.files import write_csv, write_text
from odstkit.training import Callback

T = TypeVar("T")
MOST_CLASSES_SHOWN = 20


def as_run(run: RunLike, method: MethodLike | None = None) -> Run:
    """Naming a user's `method` makes its code available to the run."""
    found = Run.of(run)
    if method and name_of(method) != found.method:
        raise OdstError(f"{found.path} is a run of {found.method}, not of {name_of(method)}.")
    return found


def _names_search(given: object) -> TypeGuard[SearchLike]:
    return isinstance(given, Search) or is_search(given)


def _without_rounds(search: SearchLike, round: int | None) -> Search:
    if round is not None:
        raise OdstError("Only a run has rounds. Leave the round out for a search.")
    return Search.of(search)


def label_store(task: Task) -> LabelStore:
    """The task's store in the working folder's labels/, which runs under runs/ use."""
    return project_store(task)


def _update_report(run: Run) -> Path:
    from odstkit.figures.report import update_report

    return update_report(run)


def _follow(run: Run) -> None:
    """Keep an existing report up to date. What changed is saved by now, so a failure here is only mentioned."""
    if (run.path / "report.html").exists() and not run.metrics.empty:
        try:
            _update_report(run)
        except (OdstError, OSError) as error:
            say(f"The report is out of date: {error}")


def _write_first_report(run: Run) -> None:
    """`_follow` has brought an existing one up to date."""
    if not (run.path / "report.html").exists():
        with suppress(ModuleNotFoundError):  # A bare GPU node has no matplotlib.
            _update_report(run)


ON_CHANGE.append(_follow)
ON_FINISH.append(_write_first_report)


def on_every_rank(work: Callable[[], T]) -> T:
    """Under torchrun, only rank 0 carries out the work. The others share its jobs, and get its result."""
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
        if _names_search(task):
            search = Search.of(task)
            given = {key: value for key, value in options.items() if value is not None}
            made = Run(search.as_task(**given), name, seed=seed, out=out, labels=labels or search.labels.path)
            return finish(made, callback)
        manifest = cast(str | Path | None, task)
        loaded, settings = (
            (task, options) if isinstance(task, Task) else (load_task(manifest, seed=seed, **options), {})
        )
        return finish(Run(loaded, name, seed=seed, out=out, labels=labels, **settings), callback)

    return on_every_rank(work)


def finish(run: Run, callback: Callback | None, *further_warnings: str) -> Run:
    if run.finished:
        say(f"{run.path} is already finished.")
    with run.folder.locked():
        _update_report(run.fit(callback))
    estimate = run.estimate()
    if run.stalled and len(run.metrics) <= run.rounds:
        say(f"Stopped after round {len(run.metrics) - 1}: its model is too weak for a further round to learn from.")
    if run.rule.selects:
        selects = f"It selects {len(run.select(run.best)):,} images by {run.rule}."
        sentences = [f"Round {run.best} is reported. {selects}", by_truth(run.evaluate(run.best)), str(estimate)]
        say("\n".join(filter(None, [*sentences, notices.about_first_look(run)])))
    if 1 < len(estimate.classes) <= MOST_CLASSES_SHOWN and run.task.truth is None:
        header, rows = estimate.class_table()
        say(pd.DataFrame(rows, columns=header).to_string(index=False))
    if (curated := run.curated()).changed:
        say(str(curated))
    for warning in [*estimate.warnings, *notices.notices(run), *further_warnings]:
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


def report(run: RunLike | Search) -> Path:
    """Write report.html: of a search as it stands, or of a run's finished rounds."""
    from odstkit.figures.report import write_report
    from odstkit.figures.searches import search_report

    if _names_search(run):
        search = Search.of(run)
        write_text(search.path / "report.html", search_report(search))
        return search.path / "report.html"
    found = as_run(cast(RunLike, run))
    if found.metrics.empty:
        raise OdstError(f"{found.path} has no finished round yet. Go on with: {command('resume', found.path)}")
    return write_report(found)


def compare(
    task: Task | str | Path | None = None,
    methods: Sequence[MethodLike] = ("plain", "oe", "nsst", "odst"),
    *,
    seeds: int | Sequence[int] = 3,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    callback: Callback | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run every method with every seed, reusing what is finished, and write the table as CSV and as a page.

    Each comparison has files of its own, and compare.csv and compare.html are copies of the latest.

    `sweep` gives settings several values each, and every method runs with every combination. Returns a row for each,
    with each column's mean and, under `<column>_std`, its standard deviation over the seeds. `folder` is the first
    seed's run.

    Nobody's answers are used, unless `labels` names their store. `answers` then counts the images that they are about.
    """
    variants = comparison.variants(methods.split(",") if isinstance(methods, str) else methods, sweep or {})
    numbers = range(seeds) if isinstance(seeds, int) else seeds

    def work() -> pd.DataFrame:
        from odstkit.figures.table import announce, summarise, write_comparison

        root, runs = comparison.open_runs(task, variants, numbers, out, labels, options)
        for variant, found in runs.items():
            for place, each in enumerate(found):
                say(
                    f"{variant.removeprefix('__main__:')}, seed {each.seed}"
                    + (": already finished" if each.finished else "")
                )
                if each.pending or not (each.path / "report.html").exists():
                    _update_report(Run.reopened(each.fit(callback)))
                for warning in notices.notices(each):
                    say(f"Warning: {warning}")
                found[place] = each.reopened()  # Lets go of its pool on the device.
        table = summarise(runs)
        page = write_comparison(runs, table, root / f"{comparison.name_for(runs)}.html")
        write_text(root / "compare.html", page.read_text(encoding="utf-8"))
        for path in (page.with_suffix(".csv"), root / "compare.csv"):
            write_csv(path, list(table), table.itertuples(index=False))
        announce(page)
        return table

    return on_every_rank(work)


def predict(
    run: RunLike | Search,
    path: Any,
    out: str | Path | None = None,
    *,
    accept: Accept = "selection",
    method: MethodLike | None = None,
    embeddings: str | Path | None = None,
    round: int | None = None,
) -> pd.DataFrame:
    """Each image's id, label, confidence and score, and whether it is accepted. `run` may be a search, or its folder.

    An image is accepted as strictly as the run selected. With `accept="recall"`, it is accepted if it scores as high
    as 95% of the validation images do, which keeps more relevant images and far more outliers. A run with your own
    network or OOD score needs its `method` again. A run on a file of embeddings takes new images' as `embeddings`.
    `round` is one other than the reported round.
    """
    classifier: Classifier | SearchClassifier
    if _names_search(run):
        search = _without_rounds(run, round)
        check_not_input(out, path, *search.folder.sources())
        classifier = SearchClassifier(search, accept, embeddings)
    else:
        found = as_run(cast(RunLike, run), method)
        check_not_input(out, path, *saved_sources(found.path))
        classifier = Classifier(found, accept, embeddings, round)
    images = read_source(path, classifier.framing)
    for note in images.notes:
        say(note)
    tell_skipped(images.skipped, out)
    if not len(images):
        raise OdstError("Found no images to predict. Check the path.")
    table = classifier.predict(images)
    if out is not None:
        write_csv(Path(out), list(table), table.itertuples(index=False))
    return table


def export(
    run: RunLike | Search,
    out: str | Path | None = None,
    *,
    accept: Accept = "selection",
    method: MethodLike | None = None,
    onnx: bool | None = None,
    scores: bool = False,
    embeddings: bool = False,
    round: int | None = None,
    training_set: bool = False,
) -> Path:
    """Write the curated originals in class folders, a table of them, and a model that runs with PyTorch alone.

    `run` may be a search, or its folder. Its export also has the report, the model as ONNX unless `onnx` is false, and
    the whole pool's `scores` and `embeddings` if asked. A run's has ONNX if `onnx` is true.

    A `training_set` also holds the labelled images, and the rejected ones as the class "none", in split folders.

    `out` is by default the run's or the search's own name under exports/. The other options are as in `predict`.
    """
    path = Path(out).expanduser().absolute() if out else None
    if _names_search(run):
        from odstkit.figures.searches import search_report

        search = _without_rounds(run, round)
        options: dict[str, Any] = {"scores": scores, "embeddings": embeddings, "onnx": onnx}
        return export_search(search, path, accept, search_report(search), training_set=training_set, **options)
    found = as_run(cast(RunLike, run), method)
    if embeddings:
        raise OdstError(
            f"Only a search exports embeddings. For a run's, use {command('embed', 'POOL', out='FILE.npz')}."
        )
    if scores:
        raise OdstError(
            f"Only a search exports scores. For a run's, use {command('predict', found.path, 'POOL', out='FILE')}."
        )
    return export_run(found, path, accept, bool(onnx), round, training_set)
