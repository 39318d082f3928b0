"""Making a search's folder, or changing what an existing one seeks. Everything is checked before anything is saved."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.compute.device import choose_device
from odstkit.curate.classes import Classes, class_name
from odstkit.curate.examples import ClassExamples, hashes_of, read_examples, warn_of_unused_boxes
from odstkit.curate.folder import Place, Record, SearchFolder, SearchLabels, is_search
from odstkit.curate.inputs import SearchInputs, backbone_of
from odstkit.curate.scope import Limit
from odstkit.curate.settings import Settings
from odstkit.curate.source import growth
from odstkit.curate.words import text_embedder
from odstkit.data.containers import skipped_note
from odstkit.data.readers.columns import split_source
from odstkit.data.user_task import name_of
from odstkit.embeddings import embedder_for
from odstkit.errors import OdstError
from odstkit.labels import Feedback, LabelStore, Shown
from odstkit.labels.link import LINK
from odstkit.progress import say
from odstkit.runs.loading import check_paths
from odstkit.storage.files import file_name, numbered


def read_texts(text: str | Mapping[Any, str] | None) -> dict[str, str]:
    """Words for each class. Words alone name their own class."""
    texts = {text: text} if isinstance(text, str) else text or {}
    if not isinstance(texts, Mapping) or not all(isinstance(words, str) and words.strip() for words in texts.values()):
        raise OdstError(f"Each class of `text` needs some words, as in {{'rose': 'a rose'}}, and not {text!r}.")
    return {class_name(name): words.strip() for name, words in texts.items()}


def with_given(classes: Classes, examples: Mapping[str, ClassExamples], texts: Mapping[str, str]) -> Classes:
    for name in dict.fromkeys([*examples, *texts]):
        hashes, boxes = (examples[name].hashes, examples[name].boxes) if name in examples else ([], ())
        classes = classes.given(name, hashes, texts.get(name), boxes)
    return classes.checked()


def confirm_examples(
    store: LabelStore, classes: Classes, examples: Mapping[str, ClassExamples], known: Mapping[int, str]
) -> None:
    """Take back any earlier rejection of the photos that are given as examples, apart from the `known` ones."""
    answers = []
    for images, _ in examples.values():
        rows = np.flatnonzero([content not in known for content in hashes_of(images)])
        said = Feedback.about_rows(store, images, rows, classes.names).verdicts
        for row, shown in zip(rows.tolist(), Shown.of(images, rows), strict=True):
            barred = sorted(said[row].barred) if row in said else []
            answers += shown.confirmed(
                "imported", [name for name in barred if shown.hash in classes.examples_of(name)], None
            )
    if answers:
        store.add(answers)


def start(
    pool: Any,
    like: Any,
    text: str | Mapping[Any, str] | None,
    out: str | Path | None,
    labels: str | Path | None,
    changes: Mapping[str, Any],
    run: Path | None = None,
    limit: Limit | None = None,
) -> tuple[SearchFolder, SearchInputs]:
    """Make or update a search's folder. It embeds the examples, and none of the pool. A `limit` replaces its own."""
    check_paths(pool)
    texts = read_texts(text)
    folder = SearchFolder(out) if out else _default_folder(pool, like, texts, Settings().changed(changes))
    folder.check_free()
    name = f"{run.parent.name}-search" if folder.path.parent == run and run else folder.path.name
    record = _with_settings(folder.record() if is_search(folder.path) else Record(name), changes)

    backbone, device = backbone_of(folder.path, record), choose_device(record.settings.precision, record.device)
    size = record.settings.image_size
    with_given(record.classes, read_examples(like, backbone.framing(size), quietly=True), texts)
    if set(texts.values()) - {part.words for part in record.classes.sought}:
        text_embedder(record.settings.text_model, embedder_for(backbone, size, device), device)
    _check_place(folder.path, pool)
    inputs = SearchInputs(folder.path, record, pool)
    if limit:
        limit.mask(inputs.images)
    examples = read_examples(like, inputs.framing)
    warn_of_unused_boxes(examples, backbone)

    def changed(present: Record) -> Record:
        before = present.classes
        present = replace(_with_settings(present, changes), classes=with_given(present.classes, examples, texts))
        present = replace(present, pool=None, run=Place.of(run, folder.path) if run else present.run)
        store = SearchLabels(folder, present)
        if labels:
            store.attach(labels)
        elif not (folder.path / LINK).exists():
            store.attach_new()
        store.claim()
        store.remember()
        for images, _ in examples.values():
            inputs.examples.keep(images)
        confirm_examples(store, present.classes, examples, known=before.examples)
        answers = len(store.history())
        present = present if limit is None else present.with_limit(limit, answers)
        return inputs.updated_record(present, answers, growth(folder.path, present, inputs.images))

    for images, _ in examples.values():
        inputs.embedder.embed(images, "examples")
    folder.edit(changed, record)
    for note in inputs.images.notes:
        say(note)
    skipped = inputs.images.skipped
    if skipped:
        say(skipped_note(skipped))
    return folder, inputs


def _with_settings(record: Record, changes: Mapping[str, Any]) -> Record:
    before, settings = record.settings, record.settings.changed(changes)
    return replace(
        record,
        settings=settings,
        backbone=record.backbone if settings.model == before.model else "",
        device=record.device if settings.precision == before.precision else None,
    )


def _check_place(folder: Path, pool: Any) -> None:
    if isinstance(pool, str | Path) and split_source(pool)[0].resolve().is_relative_to(folder.resolve()):
        raise OdstError(f"{folder} holds the pool. Choose another folder with --out.")


def _default_folder(pool: Any, like: Any, texts: Mapping[str, str], settings: Settings) -> SearchFolder:
    """A folder that is named for the pool and the first class, so that the same call finds it again."""
    framing = backbone_of(Path(), Record("", settings)).framing(settings.image_size)
    names = with_given(Classes(), read_examples(like, framing, quietly=True), texts).names
    stem = file_name(f"{name_of(pool)}-{names[0]}")
    folders = (SearchFolder(Path("searches", name)) for name in numbered(stem))
    return next(folder for folder in folders if not _has_other_pool(folder, pool))


def _has_other_pool(folder: SearchFolder, pool: Any) -> bool:
    place = folder.record().pool if is_search(folder.path) else None
    if not place or not isinstance(pool, str | Path):
        return False
    present = [path.resolve() for path in place.candidates(folder.path) if path.exists()]
    return bool(present) and Path(pool).expanduser().resolve() not in present
