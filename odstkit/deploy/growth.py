"""Photos that came to a run's pool after it was trained. Its reported model scores them, and its export holds them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from odstkit.data import Images
from odstkit.data.copies import copies_of
from odstkit.data.images import join, new_and_gone
from odstkit.data.readers import read_source
from odstkit.deploy import contents
from odstkit.deploy.classifier import Classifier
from odstkit.deploy.contents import Contents
from odstkit.errors import OdstError
from odstkit.labels import Curated, Feedback
from odstkit.runs.run import Run
from odstkit.storage.files import check_format, read_json, write_csv, write_json

FORMAT = 1
RECORD, TABLE = "added.json", "added.csv"


def present_pool(run: Run) -> Images:
    """What the source of the run's pool holds now."""
    if not (source := (run.task.origin or {}).get("sources", {}).get("pool")):
        raise OdstError(
            f"The pool of {run.path} is no folder or file of yours, so it cannot grow. Use `odstkit predict`."
        )
    return read_source(source, run.task.framing).unlabelled()


def grow_run(run: Run) -> int:
    """Score every photo of the pool's source that the run did not begin with. Returns how many those are."""
    task, classifier, present = run.task, Classifier(run), present_pool(run)
    is_new, is_gone = new_and_gone(task.pool, present)
    new = present.subset(is_new)
    if len(new):  # As at the start, no copy of a labelled, validation or test image joins the pool.
        known = join([task.sets[role] for role in ("labelled", "validation", "test") if role in task.sets])
        new = new.subset(copies_of(known, new, task.copies) < 0)
    table = (
        classifier.predict(new)
        if len(new)
        else pd.DataFrame(columns=["id", "label", "confidence", "accepted", "score"])
    )
    write_csv(run.path / TABLE, list(table), table.itertuples(index=False))
    added = [f"{content:016x}" for content in new.pictures_at(np.arange(len(new))).tolist()]
    counts = {"accepted": int(table["accepted"].sum()), "removed": int(is_gone.sum())}
    write_json(run.path / RECORD, {"format": FORMAT, "hashes": added} | counts)
    run.notify()
    return len(table)


def added_summary(run: Run) -> str:
    """What `grow_run` last found, in words."""
    record = _record(run)
    if "removed" not in record:
        return ""
    return (
        f"Photos added since the run began: {len(record['hashes']):,}. The model accepts {record['accepted']:,} of "
        f"them, as {TABLE} shows, and an export holds those too. Photos removed: {record['removed']:,}."
    )


def _record(run: Run) -> dict[str, Any]:
    path = run.path / RECORD
    record = read_json(path) if path.exists() else {"format": FORMAT, "hashes": []}
    check_format(path, record.get("format"), FORMAT)
    return record


class Added(NamedTuple):
    photos: Images
    selected: Contents
    """Those that the model accepts, or that people confirmed."""
    rejected: Contents


def added_photos(run: Run, classifier: Classifier) -> Added | None:
    record = _record(run)
    if not record["hashes"]:
        return None
    present = present_pool(run)
    added = present.subset(present.find(np.array([int(each, 16) for each in record["hashes"]], np.uint64)))
    if not len(added):
        return None
    table = classifier.predict(added).query("accepted")
    labels = np.array([run.classes.index(name) for name in table["label"]], np.int64)
    columns = {"index": table.index.to_numpy(), "label": labels, "score": table["score"].to_numpy()}
    accepted = replace(run.select(classifier.round), **columns, curve=classifier.acceptance.curve)
    answers = Feedback.on(added, run.labels.history(), run.classes)
    new = Curated.of(accepted, answers).selection
    return Added(added, contents.selected(added, new, new.chance), contents.rejected(added, answers))
