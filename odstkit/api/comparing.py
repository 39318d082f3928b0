"""Compare methods over seeds, in one process or as a cluster's jobs that are gathered afterwards."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from odstkit.api.results import REPORT, write_first_report
from odstkit.api.training import on_every_rank
from odstkit.data import Task
from odstkit.errors import OdstError
from odstkit.methods import MethodLike
from odstkit.progress import say
from odstkit.runs import notices
from odstkit.runs.comparison import Comparison, Job, name_for, variants
from odstkit.runs.run import Run
from odstkit.training import Callback


def compare(
    task: Task | str | Path | None = None,
    methods: Sequence[MethodLike] = ("plain", "oe", "nsst", "odst"),
    *,
    seeds: int | Sequence[int] = 3,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    callback: Callback | None = None,
    job: int | None = None,
    list_jobs: bool = False,
    train: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Run every method with every seed, reusing what is finished. Write the table as CSV, LaTeX, Markdown and a page.

    Each comparison has files of its own, and compare.csv, .tex, .md and .html are copies of the latest.

    `sweep` gives settings several values each, and every method runs with every combination. Returns a row for each,
    with each column's mean and, under `<column>_std`, its standard deviation over the seeds. `folder` is the first
    seed's run.

    Nobody's answers are used, unless `labels` names their store. `answers` then counts the answered images.

    Each run is a job, numbered from 0, and `list_jobs=True` only returns their list. `job=N` trains that run alone,
    writes no table and no report, and returns the run's metrics. The same call without `job` gathers them. With
    `train=False` it names any unfinished jobs in an error, and does not train them.
    """
    if (job is not None) + list_jobs + (not train) > 1:
        raise OdstError("Give only one of job, list_jobs and train=False.")
    rows = variants(methods.split(",") if isinstance(methods, str) else methods, sweep or {})
    comparison = Comparison(task, rows, range(seeds) if isinstance(seeds, int) else seeds, out, labels, options)
    if list_jobs:
        listed = [(each.number, str(each.variant), each.seed) for each in comparison.jobs]
        return pd.DataFrame(listed, columns=["job", "method", "seed"])
    if job is not None:
        return on_every_rank(lambda: _run_job(comparison, comparison.job(job), callback))
    if not train:
        comparison.check_finished()
    return on_every_rank(lambda: _gather(comparison, callback))


def _run_job(comparison: Comparison, job: Job, callback: Callback | None) -> pd.DataFrame:
    run = comparison.open(job)
    _train(job, run, callback)
    say(f"Job {job.number} is done: {run.path}")
    return run.metrics


def _gather(comparison: Comparison, callback: Callback | None) -> pd.DataFrame:
    from odstkit.figures.table import announce, summarise, write_comparison

    opened = {job: comparison.open(job) for job in comparison.jobs}  # A mistake shows before hours of training.
    runs: dict[str, list[Run]] = {}
    for job in comparison.jobs:
        run = opened.pop(job)
        _train(job, run, callback)
        if not (run.path / REPORT).exists():
            write_first_report(run.fit().reopened())  # `fit` completes the files of a job killed at its very end.
        runs.setdefault(str(job.variant), []).append(run.reopened(answers=bool(comparison.labels)))  # Frees the device.
    table = summarise(runs)
    announce(write_comparison(runs, table, run.path.parent, name_for(runs)))
    return table


def _train(job: Job, run: Run, callback: Callback | None) -> None:
    say(f"{job}{': already finished' if run.finished else ''}")
    if run.pending:
        run.fit(callback, report=False)
    for warning in notices.notices(run):
        say(f"Warning: {warning}")
