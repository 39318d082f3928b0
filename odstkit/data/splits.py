"""Build the task that a manifest describes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.decode import Framing
from odstkit.data.duplicates import without_duplicates
from odstkit.data.images import Images, join
from odstkit.data.manifest import Draw, parse
from odstkit.data.shard import as_text
from odstkit.data.sources import check_present, source_of
from odstkit.data.task import Task, in_classes, truth_of
from odstkit.data.tiff import widest
from odstkit.errors import OdstError, check_known


def choose(images: Images, draw: Draw, left: np.ndarray, seed: int, role: str) -> np.ndarray:
    """The rows for one draw, in order. `left` marks those that earlier draws have not taken."""
    only, without = ([as_text(name) for name in names] for names in (draw.only, draw.without))
    check_known(f"class of the source {draw.source!r}:", [*only, *without], images.classes)
    names = [name for name in only or images.classes if name not in without]
    numbers = [images.classes.index(name) for name in names]
    allowed = left & np.isin(images.labels, numbers if only or draw.per_class or draw.balanced else [*numbers, -1])
    count = draw.count if draw.per_class is None else draw.per_class * len(names)
    if count is None:
        return np.flatnonzero(allowed)

    order = np.random.default_rng([0 if draw.fixed else seed, *draw.source.encode()]).permutation(len(images))
    order = order[allowed[order]]
    groups = {"images": order}
    if draw.per_class is not None or draw.balanced:
        if not names:
            raise OdstError(f"The source {draw.source!r} has no classes to draw evenly from. Give a plain count.")
        labels = images.labels[order]
        groups = {f"images of the class {name!r}": order[labels == k] for name, k in zip(names, numbers, strict=True)}
    chosen = []
    for place, (what, rows) in enumerate(groups.items()):
        wanted = count // len(groups) + (place < count % len(groups))
        if 0 < len(rows) < wanted and draw.if_short == "repeat":
            rows = np.resize(rows, wanted)
        if len(rows) < wanted and draw.if_short != "take-all":
            raise OdstError(
                f"The {role} set asks for {wanted:,} {what} from {draw.source!r}, but {len(rows):,} are left. "
                "Ask for fewer, or add images."
            )
        chosen.append(rows[:wanted])
    return np.sort(np.concatenate(chosen))


def thinned(truth: np.ndarray | None, share: float, seed: int) -> np.ndarray:
    """The pool rows that leave `share` of it relevant. A lower share keeps the outliers of a higher one, and more."""
    if truth is None or not np.any(truth >= 0):
        raise OdstError("relevant_share needs a pool with labelled images of the task's classes. Leave it out.")
    relevant, others = np.flatnonzero(truth >= 0), np.flatnonzero(truth < 0)
    wanted = round(len(relevant) * (1 - share) / share)
    if wanted > len(others):
        raise OdstError(
            f"A relevant_share of {share:g} takes {wanted:,} outliers, and the pool has {len(others):,}. "
            f"Give at least {math.ceil(1e4 * len(relevant) / len(truth)) / 1e4:g}."
        )
    return np.sort(np.append(relevant, np.random.default_rng(seed).permutation(others)[:wanted]))


def draw_task(table: Mapping[str, Any], root: Path, framing: Framing, seed: int = 0) -> Task:
    manifest = parse(table)
    seed = seed if manifest.split_by_seed else 0
    check_present(manifest, root)
    notes: list[str] = []

    @cache
    def source(name: str) -> tuple[Images, np.ndarray]:
        images = source_of(name, manifest.sources).read(root, framing)
        return images, np.ones(len(images), bool)

    def drawn(role: str, draws: Sequence[Draw]) -> Images:
        if not draws:
            raise OdstError(f"The manifest has no draws for its {role} set. Add one.")
        parts = []
        for draw in draws:
            images, left = source(draw.source)
            rows = choose(images, draw, left, seed, role)
            left[rows] = False
            if images.once() is not images:  # A photo of several classes must not be drawn again as another.
                left[np.isin(images.index, images.index[rows])] = False
            kept = [name for name in map(as_text, draw.only or images.classes) if name not in draw.without]
            part = images.subset(rows).relabelled(kept)
            if draw.without_duplicates_of:
                part, remarks = without_duplicates(part, join([source(name)[0] for name in draw.without_duplicates_of]))
                notes.extend(f"From {draw.source}: {note}" for note in remarks)
            parts.append(part)
        return join(parts)

    def known(role: str, draws: Sequence[Draw]) -> Images:
        images = drawn(role, draws)
        if np.any(images.labels < 0):
            raise OdstError(f"The {role} set draws images without labels. Name its classes with `only`.")
        return images

    def outliers(role: str, draws: Sequence[Draw]) -> Images:
        return drawn(role, draws).once().unlabelled()

    labelled = known("labelled", manifest.labelled)
    validation, test = (
        in_classes(known(role, draws), labelled.classes, role) if draws else None
        for role, draws in (("validation", manifest.validation), ("test", manifest.test))
    )
    ood_tests = {name: outliers(f"OOD-test {name!r}", draws) for name, draws in manifest.ood_test.items() if draws}
    ood_validation = outliers("OOD-validation", manifest.ood_validation) if manifest.ood_validation else None
    pool = drawn("pool", manifest.pool).once()

    held_out = [images for images in (validation, test, ood_validation, *ood_tests.values()) if images is not None]
    hashes = np.concatenate([np.empty(0, np.uint64), *(images.hashes() for images in held_out)])
    copies = pool.find(hashes)
    if len(copies):
        notes.append(f"{len(copies):,} exact copies of validation or test images were kept out of the pool.")
        pool = pool.subset(np.delete(np.arange(len(pool)), copies))
    copies = labelled.find(hashes)
    if len(copies):
        notes.append(f"{len(copies):,} labelled images have exact copies among the validation or test images.")
    if manifest.relevant_share is not None:
        pool = pool.subset(thinned(truth_of(pool, labelled.classes), manifest.relevant_share, seed))
    ranges = widest(images.ranges for images in (labelled, pool, *held_out))
    if ranges != framing.ranges:  # All sets share one scale, and the task keeps it for images that come later.
        return draw_task(table, root, replace(framing, ranges=ranges), seed)
    validation = labelled if validation is None else validation
    return replace(
        Task(manifest.name, labelled, validation, pool.unlabelled(), test, ood_validation, ood_tests),
        truth=truth_of(pool, labelled.classes),
        framing=framing,
        defaults=manifest.recipe,
        description=manifest.description,
        notes=tuple(notes),
        origin={"manifest": dict(table), "root": str(root.absolute()), "seed": seed},
    )
