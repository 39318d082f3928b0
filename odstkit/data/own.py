"""Build a task from a user's own sources, with no copy of a photo on both sides of a split."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.copies import copies_of, copy_groups
from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.readers import read_source
from odstkit.data.shard import as_text
from odstkit.data.task import Task, in_classes
from odstkit.errors import OdstError, some

DEFAULTS = {"model": "facebook/dinov2-small", "purity": 0.9}
VALIDATION_SHARE = 0.25


def name_of(source: Any) -> str:
    if not isinstance(source, str | PathLike):
        return "images"
    path = Path(source).expanduser().absolute()
    return as_text(path.resolve().name if path.is_dir() else re.sub(r"(\.tar)?\.\w+$", "", path.name)) or "images"


def split(images: Images, share: float = VALIDATION_SHARE) -> np.ndarray:
    """A mask of validation images: about `share` of each class, in whole groups of copies.

    Groups are taken in the order of their content hashes, so the split depends on neither names nor the seed.
    """
    group, hashes = copy_groups(images), images.hashes_at(np.arange(len(images)))
    counts = np.zeros((group.max() + 1, len(images.classes)), np.int64)
    np.add.at(counts, (group, images.labels), 1)
    total, taken = counts.sum(axis=0), np.zeros(len(images.classes), np.int64)
    wanted, chosen = np.maximum(1, np.round(share * total)), []
    order = list(dict.fromkeys(group[np.argsort(hashes, kind="stable")].tolist()))
    for number in order:
        if np.all(taken + counts[number] <= np.minimum(wanted, total - 1)):
            taken += counts[number]
            chosen.append(number)
    for number in sorted(order, key=lambda number: counts[number].sum()):  # A class made of large groups only.
        if np.any(counts[number][taken == 0]) and np.all(taken + counts[number] < total):
            taken += counts[number]
            chosen.append(number)
    if small := [name for name, count in zip(images.classes, taken, strict=True) if not count]:
        raise OdstError(
            f"The class {some(small)} is too small to spare a validation image: it needs two photos that are not "
            "copies of each other. Add images to it, or give --validation."
        )
    return np.isin(group, chosen)


def own_task(sources: Mapping[str, Any], framing: Framing) -> Task:
    """`sources` has a labelled set and a pool, and may have validation, test, ood_validation and ood_test."""
    sources = {role: source for role, source in sources.items() if source is not None}
    paths = {role: Path(source).expanduser() for role, source in sources.items() if isinstance(source, str | PathLike)}
    for role, path in paths.items():  # Before any slow decoding.
        if not path.exists() and not re.search(r"[*?[]", str(path)):
            raise OdstError(f"The {role} source {path} does not exist. Check the path.")
    notes: list[str] = []

    def keep(images: Images, dropped: np.ndarray, note: str) -> Images:
        if dropped.any():
            examples = some(images.ids_at(np.flatnonzero(dropped)[:3])) + ", ..." * (int(dropped.sum()) > 3)
            notes.append(f"{note}: {dropped.sum():,} ({examples}).")
        return images.subset(~dropped)

    def read(role: str) -> Images:
        images = read_source(sources[role], framing)
        if not len(images):
            reason = "".join(f" {path} was skipped: {why}." for path, why in images.skipped[:1])
            raise OdstError(f"Found no images for the {role} set in {paths.get(role, 'its source')}.{reason}")
        return images

    def known(role: str, classes: tuple[str, ...] = ()) -> Images:
        images = read(role)
        if not np.any(images.labels >= 0):
            if len(classes) > 1 or (role in paths and not paths[role].is_dir() and not classes):
                raise OdstError(
                    f"The {role} images have no labels. Put them in a folder a class, or add a label column."
                )
            images = replace(
                images, labels=np.zeros(len(images), np.int32), classes=classes or (name_of(sources[role]),)
            )
        images = keep(images, images.labels < 0, f"Images without a class, left out of the {role} set")
        present = tuple(name for name, count in images.counts().items() if count)
        if empty := [name for name in classes or images.classes if name not in present]:
            notes.append(f"The class {some(empty)} has no {role} images" + ("." if classes else ", and is left out."))
        return in_classes(images, classes or present, role)

    labelled = known("labelled")
    validation, test = (known(role, labelled.classes) if role in sources else None for role in ("validation", "test"))
    if test is not None:
        labelled = keep(labelled, copies_of(test, labelled), "Copies of test images, left out of the labelled set")
    if validation is None:
        held = split(labelled)
        labelled, validation = labelled.subset(~held), labelled.subset(held)
    else:
        if test is not None:
            validation = keep(validation, copies_of(test, validation), "Copies of test images, left out of validation")
        labelled = keep(labelled, copies_of(validation, labelled), "Copies of validation images, left out of training")
    task_sets = [images for images in (labelled, validation, test) if images is not None]
    outliers = {role: read(role).unlabelled() for role in ("ood_validation", "ood_test") if role in sources}
    pool = read("pool").unlabelled()
    copies = copies_of(join([*task_sets, *outliers.values()]), pool)
    pool = keep(pool, copies, "Copies of labelled, validation or test images, kept out of the pool")
    if not len(pool):
        raise OdstError("Every image of the pool is a copy of a labelled, validation or test image. Give another pool.")

    origin = {"sources": {role: str(path.absolute()) for role, path in paths.items()}}
    return Task(
        *(name_of(sources["labelled"]), labelled, validation, pool, test, outliers.get("ood_validation")),
        ood_tests={name_of(sources["ood_test"]): outliers["ood_test"]} if "ood_test" in outliers else {},
        framing=framing,
        defaults=DEFAULTS,
        notes=tuple(notes),
        origin=origin if len(paths) == len(sources) else None,
    )
