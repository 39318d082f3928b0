"""Answers from a COCO or MegaDetector file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from odstkit.data import Images
from odstkit.data.annotation_formats import AnnotatedImage, Annotation
from odstkit.data.annotations import EMPTY, Annotations, has_shape, shape_notes
from odstkit.data.names import class_called
from odstkit.data.readers.annotated import image_folder, largest_first
from odstkit.errors import OdstError, some
from odstkit.labels.answers import Answer, Shown
from odstkit.labels.boxes import Box
from odstkit.labels.matching import rows_by_content, rows_by_path, rows_by_time
from odstkit.progress import say


def annotated_answers(file: Annotations, pool: Images | None, classes: Sequence[str]) -> list[Answer]:
    """Confirm each image as the classes that it is annotated with, and reject a complete one for the file's others.

    What a detector said is saved as unmarked, so that it never overrides an answer that a person marked.
    """
    if pool is None:
        raise OdstError(f"{file.path} names its images only by their paths. Give the pool that they are in.")
    known = _classes_by_category(file, classes)
    telling = [each for each in file.images if any(map(file.counts, each.annotations)) or file.is_complete(each)]
    entries, absent = _by_picture(file, telling, pool)
    rows = np.array(list(entries), np.int64)
    pictures = list(zip(Shown.of(pool, rows), entries.values(), pool.sizes_at(rows).tolist(), strict=True))
    answers = [answer for picture in pictures for answer in _answers(file, known, *picture)]
    reshaped = sum(not all(has_shape(image, size) for image in images) for _, images, size in pictures)
    notes = [*file.notes(), *_left_out(file, known, absent), *shape_notes(reshaped)]
    if not answers:
        raise OdstError(" ".join([f"{file.path} has no answers about the pool, so nothing was imported.", *notes]))
    for note in notes:
        say(note)
    return answers


def _classes_by_category(file: Annotations, classes: Sequence[str]) -> dict[str, str]:
    named = {category: class_called(category, classes) for category in file.categories}
    if not any(named.values()):
        raise OdstError(
            f"The categories of {file.path} are {some(file.categories) or 'none'}, and the classes are "
            f"{some(classes)}. Rename a class or a category, so that they match."
        )
    return {category: name for category, name in named.items() if name}


def _by_picture(
    file: Annotations, images: list[AnnotatedImage], pool: Images
) -> tuple[dict[int, list[AnnotatedImage]], list[str]]:
    """The file's entries for each picture, under one of its pool rows, and the paths that are not in the pool."""
    folder = image_folder(file.path)
    paths = {path for image in images for path in image.paths}
    rows = rows_by_path(pool, paths, folder)
    rows |= rows_by_time(pool, paths - rows.keys())
    rows |= rows_by_content(pool, {each.paths[0] for each in images if rows.keys().isdisjoint(each.paths)}, folder)
    pictures = dict(zip(rows, pool.pictures_at(np.array(list(rows.values()), np.int64)).tolist(), strict=True))
    row_of = {pictures[path]: row for path, row in rows.items()}
    entries: dict[int, list[AnnotatedImage]] = {}
    absent = []
    for image in images:
        path = next((path for path in image.paths if path in rows), None)
        if path is None:
            absent.append(image.paths[0])
        else:
            entries.setdefault(row_of[pictures[path]], []).append(image)
    return entries, absent


def _classes(annotations: Iterable[Annotation], known: Mapping[str, str]) -> set[str]:
    return {known[name] for each in annotations for name in each.names if name in known}


def _answers(
    file: Annotations, known: Mapping[str, str], shown: Shown, images: list[AnnotatedImage], size: Sequence[int]
) -> Iterator[Answer]:
    """The answers about one picture. `known` has the class of each category that is one."""
    found = [(image, each) for image in images for each in image.annotations]
    mentioned = _classes((each for _, each in found), known)
    lacking = frozenset(known.values()) - mentioned
    if lacking and any(map(file.is_complete, images)):
        by_people = all(each.confidence is None for _, each in found) and file.threshold is None
        yield shown.answer("imported", "ood", marked=by_people)._replace(about=lacking)
    for name in sorted(mentioned):
        counting = [(image, each) for image, each in found if file.counts(each) and name in _classes([each], known)]
        people = [(image, each) for image, each in counting if each.confidence is None]
        if counting:
            boxes = largest_first([file.corners(image, each, size) for image, each in people or counting])
            box = Box(*boxes[0]) if boxes else None
            yield shown.answer("imported", "relevant", name, bool(people))._replace(about=frozenset([name]), box=box)


def _left_out(file: Annotations, known: Mapping[str, str], absent: list[str]) -> Iterator[str]:
    """Sentences on the parts of the file that give no answer."""
    annotations = (each for image in file.images for each in image.annotations if file.counts(each))
    others = {each.names[0] for each in annotations if not _classes([each], known)}
    others = {name for name in others if name.casefold() not in EMPTY}
    bare = sum(not image.annotations and not file.is_complete(image) for image in file.images)
    if others:
        yield f"Categories that are no class, or were not chosen, are left out: {some(sorted(others))}."
    if bare:
        yield (
            f"Images without annotations give no answer: {bare:,}. If a person has checked every image for every "
            f"category, give '{file.path.name}#complete=yes' to reject them."
        )
    if absent:
        yield (
            f"Images that are not one image of the pool are left out: {len(absent):,}, such as {absent[0]}. If they "
            "are copies under other names, put the file in the folder where their paths start."
        )
