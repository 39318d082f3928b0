"""Searches and runs feed each other. They share a label store, so every answer counts for both."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.curate.examples import copy_originals
from odstkit.curate.folder import SearchFolder, is_search
from odstkit.curate.inputs import SearchInputs
from odstkit.curate.start import start
from odstkit.curate.state import SearchState
from odstkit.data import Images, Task
from odstkit.data.readers import read_source
from odstkit.data.task import LabelledBox
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.errors import OdstError, some
from odstkit.heads.focus import Places, places_of
from odstkit.labels import Box
from odstkit.progress import say
from odstkit.runs.loading import load_task
from odstkit.runs.run import Run
from odstkit.storage.files import file_name, write_text

TINY, TINY_SIZE = 64, 98
"""Images that were packed this small are embedded at seven patches a side."""


def is_run(given: object) -> bool:
    return isinstance(given, Run) or (isinstance(given, str | Path) and Path(given, "run.json").expanduser().is_file())


def search_of(run: Run, out: str | Path | None, changes: Mapping[str, Any]) -> tuple[SearchFolder, SearchInputs | None]:
    """Open a run as a search, whose examples are its labelled images. A frozen backbone's embeddings are shared."""
    folder = SearchFolder(out or run.path / "search")
    if is_search(folder.path) and not changes:
        return folder, None
    task, recipe = run.task, run.recipe
    settings: dict[str, Any] = {"field_of_view": recipe.field_of_view} | (
        {"purity": recipe.purity} if recipe.purity else {}
    )
    if recipe.kind != "scratch":
        settings |= {"model": recipe.model, "image_size": recipe.image_size}
        settings |= {"precision": run.info["device"]["precision"]}
    elif task.framing.size <= TINY and "model" not in changes:
        settings |= {"image_size": TINY_SIZE}
    if "model" in changes:
        settings.pop("image_size", None)
    known, places = _one_class_each(task.known), places_of(task)
    like = {
        name: _examples(known.subset(known.labels == label), label, places) for label, name in enumerate(known.classes)
    }
    pool = (task.origin or {}).get("sources", {}).get("pool", task.pool)
    settings = dict(changes) if is_search(folder.path) else settings | dict(changes)
    started = start(pool, like, None, folder.path, run.labels.path, settings, run.path)
    run.labels.remember()
    return started


def _one_class_each(known: Images) -> Images:
    """Each photo once, since an example has one class. One of several goes to the class that has the fewest so far."""
    by_photo: dict[int, list[int]] = {}
    for row, content in enumerate(known.hashes().tolist()):
        by_photo.setdefault(content, []).append(row)
    counts, kept = np.zeros(len(known.classes), int), []
    for rows in sorted(by_photo.values(), key=len):
        kept.append(rows[counts[known.labels[rows]].argmin()])
        counts[known.labels[kept[-1]]] += 1
    return known.subset(np.sort(kept))


def _examples(images: Images, label: int, places: Places) -> Any:
    """One class's images as `find` takes them: all of them, and then each again with each of its boxes, in pixels."""
    examples: list[Any] = [images]
    for row, content in enumerate(images.hashes().tolist()):
        for box in places.get((content, label), ()):
            pixels = np.reshape(box, (2, 2)) * images.sizes_at(np.array([row]))
            examples.append((images.subset(np.array([row])), pixels[0] if box.is_click else pixels.ravel()))
    return examples if len(examples) > 1 else images


def task_of(inputs: SearchInputs, state: SearchState, name: str, options: Mapping[str, Any]) -> Task:
    """A task whose labelled set is the examples and confirmed images. They are copied, so that its run opens later."""
    pool, examples = inputs.images, state.seeds.examples
    folder = inputs.folder / "labelled" / file_name(name)
    rows, labels = state.feedback.confirmed
    hashes = pool.hashes_at(rows).tolist()
    named = dict(examples) | dict(zip(hashes, (state.classes[label] for label in labels), strict=True))
    counts = np.array([list(named.values()).count(each) for each in state.classes])
    if counts.max() < 2:
        raise OdstError("A run needs two images of a class at the least. Confirm some in the search first.")
    few = [each for each, count in zip(state.classes, counts, strict=True) if count < 2]
    if few:
        say(f"The class {some(few)} has fewer than two images, and is left out of the run.")
    copy_originals(inputs.examples.images(list(examples)), list(examples), folder)
    files = copy_originals(pool.subset(rows), hashes, folder)
    if isinstance(inputs.embedder, GivenEmbeddings):
        confirmed = inputs.embedder.embed(pool.subset(rows)).take(np.arange(len(rows)))
        vectors = np.concatenate([inputs.examples.vectors(list(examples)), confirmed])
        inputs.examples.name_copies(folder, [*examples, *hashes], vectors)
    kept = [each for each in sorted(named) if named[each] not in few]
    lines = [{"file_name": files[each].name, "label": [named[each]]} for each in kept]  # A list holds any name whole.
    write_text(folder / "metadata.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    ours = inputs.settings
    given: dict[str, Any] = {"labelled": folder, "pool": inputs.source, "name": name, "purity": ours.purity}
    given |= {"field_of_view": ours.field_of_view}
    if "model" not in options:
        given |= {"model": ours.model, "image_size": ours.image_size}
        given |= {"precision": inputs.device.precision}
    if inputs.source or "pool" in options:
        task = load_task(**given | dict(options))
    else:
        given |= {"labelled": read_source(folder, inputs.framing), "pool": pool}  # That pool has one size only.
        task = replace(load_task(**given | dict(options)), framing=inputs.framing)
    answered = zip(hashes, rows.tolist(), labels.tolist(), strict=True)
    boxes = state.feedback.boxes
    places = {content: [boxes[row, label]] for content, row, label in answered if (row, label) in boxes}
    places |= {content: list(own) for content, own in state.seeds.boxes.items() if examples[content] == named[content]}
    return _with_boxes(task, {files[content].name: own for content, own in places.items()})


def _with_boxes(task: Task, by_file: Mapping[str, Sequence[Box]]) -> Task:
    """Give the labelled images their boxes. They go by file, since a copy may have other bytes than its original."""
    known = zip(task.known.ids, task.known.hashes().tolist(), task.known.labels.tolist(), strict=True)
    boxes = [
        LabelledBox(content, task.classes[label], *box) for id, content, label in known for box in by_file.get(id, ())
    ]
    return replace(task, boxes=(*task.boxes, *boxes))
