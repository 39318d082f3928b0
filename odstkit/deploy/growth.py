"""Photos that came to a run's pool after it was trained. Its reported model scores them, and its export holds them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odstkit.data import Images
from odstkit.data.copies import copies_of
from odstkit.data.images import join
from odstkit.data.readers import read_source
from odstkit.deploy import contents
from odstkit.deploy.classifier import Classifier
from odstkit.deploy.contents import Contents
from odstkit.errors import OdstError
from odstkit.files import check_format, read_json, write_csv, write_json
from odstkit.labels import Curated, Feedback
from odstkit.runs.run import Run

FORMAT = 1
RECORD, TABLE = "added.json", "added.csv"


def _source(run: Run) -> Images:
    if not (source := (run.task.origin or {}).get("sources", {}).get("pool")):
        raise OdstError(
            f"The pool of {run.path} is no folder or file of yours, so it cannot grow. Use `odstkit predict`."
        )
    return read_source(source, run.task.framing).unlabelled()


def grow_run(run: Run) -> pd.DataFrame:
    """Score every photo of the pool's source that the run did not begin with. Nothing is trained."""
    task, classifier, present = run.task, Classifier(run), _source(run)
    hashes = present.hashes_at(np.arange(len(present)))
    new = present.subset(~np.isin(hashes, task.pool.hashes_at(np.arange(len(task.pool)))))
    if len(new):  # As at the start, no copy of a labelled, validation or test image joins the pool.
        known = join([task.sets[role] for role in ("labelled", "validation", "test") if role in task.sets])
        new = new.subset(copies_of(known, new, task.copies) < 0)
    table = (
        classifier.predict(new)
        if len(new)
        else pd.DataFrame(columns=["id", "label", "confidence", "accepted", "score"])
    )
    write_csv(run.path / TABLE, list(table), table.itertuples(index=False))
    added = [f"{content:016x}" for content in new.hashes_at(np.arange(len(new))).tolist()]
    write_json(run.path / RECORD, {"format": FORMAT, "hashes": added})
    return table


class Added(NamedTuple):
    photos: int
    selected: Contents
    """Those that the model accepts, or that people confirmed."""
    rejected: Contents


def added_photos(run: Run, classifier: Classifier) -> Added | None:
    path = run.path / RECORD
    record: dict[str, Any] = read_json(path) if path.exists() else {"format": FORMAT, "hashes": []}
    check_format(path, record.get("format"), FORMAT)
    if not record["hashes"]:
        return None
    present = _source(run)
    added = present.subset(present.find(np.array([int(each, 16) for each in record["hashes"]], np.uint64)))
    if not len(added):
        return None
    table = classifier.predict(added).query("accepted")
    labels = np.array([run.classes.index(name) for name in table["label"]], np.int64)
    columns = {"index": table.index.to_numpy(), "label": labels, "score": table["score"].to_numpy()}
    accepted = replace(run.select(classifier.round), **columns, curve=classifier.acceptance.curve)
    answers = Feedback.of(run.labels.history(), replace(run.task, pool=added, truth=None))
    new = Curated.of(accepted, answers).selection
    return Added(len(added), contents.selected(added, new, new.chance), contents.rejected(added, answers))
