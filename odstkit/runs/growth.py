"""Photos that came to a run's pool after it was trained. A round's model scores them, and is not trained again."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odstkit.data import Images
from odstkit.data.copies import copies_of
from odstkit.data.images import join, new_and_gone
from odstkit.data.readers import read_source
from odstkit.errors import Damaged, OdstError
from odstkit.result import Growth
from odstkit.runs.classifier import RunClassifier
from odstkit.runs.run import Run
from odstkit.storage.files import check_format, read_arrays, read_json, write_arrays, write_csv, write_json

FORMAT = 1
RECORD, TABLE = "added.json", "added.csv"


class Added(NamedTuple):
    """The added photos that are still there, and what a round's model says of each."""

    images: Images
    label: np.ndarray
    score: np.ndarray
    accepted: np.ndarray


def present_pool(run: Run) -> Images:
    """What the source of the run's pool holds now."""
    source = (run.task.origin or {}).get("sources", {}).get("pool")
    if not source:
        raise OdstError(
            f"The pool of {run.path} is no folder or file of yours, so it cannot grow. Use `odstkit predict`."
        )
    return read_source(source, run.task.framing).unlabelled()


def grow(run: Run, round: int) -> Growth:
    """Take in every photo of the pool's source that the run did not begin with."""
    task, present, before = run.task, present_pool(run), _record(run)
    is_new, is_gone = new_and_gone(task.pool, present)
    new = present.subset(is_new)
    if len(new):  # As at the start, no copy of a labelled, validation or test image joins the pool.
        known = join([task.sets[role] for role in ("labelled", "validation", "test") if role in task.sets])
        new = new.subset(copies_of(known, new, task.copies) < 0)
    table = _predict(run, round, new)
    write_csv(run.path / TABLE, list(table), table.itertuples(index=False))
    keys, gone = [f"{key:016x}" for key in _pictures(new).tolist()], int(is_gone.sum())
    write_json(run.path / RECORD, {"format": FORMAT, "hashes": keys, "removed": gone})
    run.notify()
    now, earlier = set(keys), set(before["hashes"])
    return Growth(sum(key not in earlier for key in keys), len(earlier - now) + max(0, gone - before.get("removed", 0)))


def added_photos(run: Run, round: int) -> Added:
    """The photos that `grow` took in. There are none while the pool's source cannot be read."""
    keys = np.array([int(each, 16) for each in _record(run)["hashes"]], np.uint64)
    images = run.task.pool.subset(np.arange(0))
    if len(keys):
        with suppress(OdstError):
            present = present_pool(run)
            images = present.subset(present.find(keys))
    if not len(images):
        return Added(images, np.empty(0, np.int64), np.empty(0), np.empty(0, bool))
    saved = _saved_predictions(run, round, images)
    if saved is None:
        _predict(run, round, images)
        saved = _saved_predictions(run, round, images)
    assert saved is not None
    return saved


def _record(run: Run) -> dict[str, Any]:
    path = run.path / RECORD
    record = read_json(path) if path.exists() else {"format": FORMAT, "hashes": []}
    check_format(path, record.get("format"), FORMAT)
    return record


def _pictures(images: Images) -> np.ndarray:
    return images.pictures_at(np.arange(len(images)))


def _predict(run: Run, round: int, images: Images) -> pd.DataFrame:
    """Predict, and save the outcome with the round, since the report reads it after every answer."""
    if not len(images):
        return pd.DataFrame(columns=["id", "label", "confidence", "accepted", "score"])
    table = RunClassifier(run, round).predict(images)
    columns = {name: table[name].to_numpy(kind) for name, kind in (("score", float), ("accepted", bool))}
    labels = [run.classes.index(name) for name in table["label"]]
    write_arrays(run.folder.round(round) / "added.npz", columns | {"label": labels, "pictures": _pictures(images)})
    return table


def _saved_predictions(run: Run, round: int, images: Images) -> Added | None:
    with suppress(Damaged, KeyError):
        saved = read_arrays(run.folder.round(round) / "added.npz")
        places = {key: place for place, key in enumerate(saved["pictures"].tolist())}
        rows = [places[key] for key in _pictures(images).tolist()]
        return Added(images, saved["label"][rows], saved["score"][rows], saved["accepted"][rows])
    return None
