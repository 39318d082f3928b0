"""Predict, export, report and grow, for a run and a search alike. Plotting is imported only to write a page."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from odstkit.api.datasets import check_not_input, tell_skipped
from odstkit.curate.search import Search as Search
from odstkit.data.readers import read_source
from odstkit.deploy.export import write_export
from odstkit.errors import OdstError
from odstkit.methods import MethodLike, name_of
from odstkit.progress import say
from odstkit.result import Accept, ResultLike
from odstkit.result import Result as Result
from odstkit.runs import RunResult
from odstkit.runs.run import ON_CHANGE, ON_FINISH, RunLike
from odstkit.runs.run import Run as Run
from odstkit.storage.files import write_csv, write_text

REPORT = "report.html"


def as_run(run: RunLike, method: MethodLike | None = None) -> Run:
    """Open a run. Naming a user's `method` makes its code available to the run."""
    found = Run.of(run)
    if method and name_of(method) != found.method:
        raise OdstError(f"{found.path} is a run of {found.method}, not of {name_of(method)}.")
    return found


def _open(given: ResultLike, round: int | None, method: MethodLike | None) -> Result:
    result = Result.of(given, round)
    if isinstance(result, RunResult):
        as_run(result.run, method)
    return result


def report(run: ResultLike) -> Path:
    """Write report.html in the folder of a run or a search, and return its path."""
    from odstkit.figures.report import report_page

    result = Result.of(run)
    result.check_scored()
    write_text(result.path / REPORT, report_page(result, for_owner=True))
    return result.path / REPORT


def _update_report(run: Run) -> None:
    """Keep an existing report up to date. What changed is saved by now, so a failure here is only mentioned."""
    if (run.path / REPORT).exists() and not run.metrics.empty:
        try:
            report(run)
        except (OdstError, OSError) as error:
            say(f"The report is out of date: {error}")


def write_first_report(run: Run) -> None:
    if not (run.path / REPORT).exists():
        with suppress(ModuleNotFoundError):  # A bare GPU node has no matplotlib.
            report(run)


ON_CHANGE.append(_update_report)
ON_FINISH.append(write_first_report)


def grow(search: ResultLike) -> int:
    """Embed and score the photos that are new in the pool of a search or a run. Returns how many those are.

    A run is not trained again: its reported model scores them. The gallery, the report and the export then hold them.
    """
    growth = Result.of(search).grow()
    say(str(growth))
    return growth.added or 0


def predict(
    run: ResultLike,
    path: Any,
    out: str | Path | None = None,
    *,
    accept: Accept = "selection",
    method: MethodLike | None = None,
    embeddings: str | Path | None = None,
    round: int | None = None,
) -> pd.DataFrame:
    """Each image's id, label, confidence and score, and whether it is accepted. `run` may be a search, or a folder.

    An image is accepted as strictly as the pool's were selected. With `accept="recall"`, it is accepted if it scores
    as high as 95% of the held-out labelled images do, which keeps more relevant images and far more outliers. A run
    with your own network or OOD score needs its `method` again. A result on a file of embeddings takes the new images'
    as `embeddings`. `round` chooses a run's round other than the reported one.

    A result with regions adds x0, y0, x1 and y1: where the label seems to be, in the upright photo's pixels.

    `confidence` is the model's own belief, and no promise: it is too high for outliers that look like a class.
    """
    result = _open(run, round, method)
    check_not_input(out, path, *result.sources())
    model = result.model(accept, embeddings)
    images = read_source(path, model.framing)
    for note in images.notes:
        say(note)
    tell_skipped(images.skipped, out)
    if not len(images):
        raise OdstError("Found no images to predict. Check the path.")
    table = model.predict(images)
    if out is not None:
        write_csv(Path(out), list(table), table.itertuples(index=False))
    return table


def export(
    run: ResultLike,
    out: str | Path | None = None,
    *,
    format: str | Sequence[str] = "folders",
    accept: Accept = "selection",
    method: MethodLike | None = None,
    onnx: bool | None = None,
    embeddings: bool = False,
    round: int | None = None,
    training_set: bool = False,
) -> Path:
    """Write the curated originals in class folders, their table, the report, and a model that runs with PyTorch alone.

    `run` may be a search, or a folder. `out` is by default a folder of its own under exports/. `format` names further
    files, such as "scores" or "embeddings" for the whole pool's. The model is also written as ONNX where that is
    possible: `onnx=True` insists, and `onnx=False` leaves it out. A `training_set` also holds the labelled images, and
    the rejected ones as the class "none", in split folders. The other options are as in `predict`.
    """
    result = _open(run, round, method)
    result.check_scored()
    formats = [*(format.split(",") if isinstance(format, str) else format), "torch"]
    formats += [name for name, wanted in (("onnx", onnx is not False), ("embeddings", embeddings)) if wanted]
    page = ""
    with suppress(ModuleNotFoundError):  # A bare GPU node has no matplotlib.
        from odstkit.figures.report import report_page

        page = report_page(result, for_owner=False)
        formats.append("report")
    place = Path(out).expanduser().absolute() if out else None
    return write_export(result, place, formats, accept, page, needs_onnx=bool(onnx), training_set=training_set)
