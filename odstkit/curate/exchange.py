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
from odstkit.data.readers import read_labelled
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
    places = places_of(task)
    known = _without_rivals(task.known, places)
    like = {
        name: _examples(known.subset(known.labels == label), label, places) for label, name in enumerate(known.classes)
    }
    pool = (task.origin or {}).get("sources", {}).get("pool", task.pool)
    settings = dict(changes) if is_search(folder.path) else settings | dict(changes)
    started = start(pool, like, None, folder.path, run.labels.path, settings, run.path)
    run.labels.remember()
    return started


def _without_rivals(known: Images, places: Places) -> Images:
    """The images with just their first class, unless they have a box for each. A search's examples must be so."""
    keys = list(zip(known.hashes().tolist(), known.labels.tolist(), strict=True))
    unboxed = {content for content, label in keys if (content, label) not in places}
    firsts: dict[object, int] = {}
    for row, (content, label) in enumerate(keys):
        firsts.setdefault(content if content in unboxed else (content, label), row)
    return known.subset(np.array(list(firsts.values())))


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
    rows = state.feedback.confirmed[0]
    hashes = pool.hashes_at(rows).tolist()
    named = _labelled(state, hashes)
    counts = np.array([sum(each in own for own in named.values()) for each in state.classes])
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
    kept = {content: [each for each in named[content] if each not in few] for content in sorted(named)}
    lines = [{"file_name": files[content].name, "label": names} for content, names in kept.items() if names]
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
        given |= {"labelled": read_labelled(folder, inputs.framing), "pool": pool}  # That pool has one size only.
        task = replace(load_task(**given | dict(options)), framing=inputs.framing)
    return _with_boxes(task, {files[content].name: own for content, own in named.items()})


def _labelled(state: SearchState, hashes: list[int]) -> dict[int, dict[str, Sequence[Box]]]:
    """The classes of each example and confirmed image, each with its boxes. `hashes` are the confirmed images'."""
    named: dict[int, dict[str, Sequence[Box]]] = {content: {name: ()} for content, name in state.seeds.examples.items()}
    for content, row, label in zip(hashes, *(each.tolist() for each in state.feedback.confirmed), strict=True):
        box = state.feedback.boxes.get((row, label))
        named[content] = {state.classes[label]: [box] if box else ()}
    for name, boxed in state.seeds.boxes.items():
        for content, boxes in boxed.items():
            named[content][name] = boxes
    return named


def _with_boxes(task: Task, by_file: Mapping[str, Mapping[str, Sequence[Box]]]) -> Task:
    """Give the labelled images their boxes. They go by file, since a copy may have other bytes than its original."""
    boxes, known = list(task.boxes), task.known
    for id, content, label in zip(known.ids, known.hashes().tolist(), known.labels.tolist(), strict=True):
        name = task.classes[label]
        boxes += [LabelledBox(content, name, *box) for box in by_file.get(id, {}).get(name, ())]
    return replace(task, boxes=tuple(boxes))
