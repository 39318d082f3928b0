"""Build the task that a manifest describes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from odstkit.data import digits
from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.manifest import Draw, parse
from odstkit.data.readers import read_source
from odstkit.data.readers.cifar import read_cifar
from odstkit.data.shard import as_text
from odstkit.data.task import Task, in_classes, truth_of
from odstkit.errors import OdstError, unknown
from odstkit.fields import convert


def read_files(root: Path, framing: Framing, path: str, labels: bool = True) -> Images:
    images = read_source(root / Path(path).expanduser(), framing)
    return images if labels else images.unlabelled()


READERS: dict[str, Callable[..., Images]] = {
    "files": read_files,
    "cifar10": partial(read_cifar, dataset="cifar10"),
    "cifar100": partial(read_cifar, dataset="cifar100"),
    "mnist-5k": digits.read_digits,
    "optical-digits": digits.read_optical_digits,
    "letters": digits.read_letters,
    "photo-crops": digits.read_photo_crops,
}
"""Each takes the data root and the framing, and then the other keys of the source's table."""


def read_named(name: str, table: Mapping[str, Any], root: Path, framing: Framing) -> Images:
    options = dict(table)
    kind = str(options.pop("reader", "files"))
    if kind not in READERS:
        raise unknown("reader", kind, READERS)
    reader = READERS[kind]
    parameters = dict(list(inspect.signature(reader).parameters.items())[2:])
    for key in options.keys() - parameters.keys():
        raise unknown(f"key of the source {name!r}:", key, ["reader", *parameters])
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise OdstError(f"The source {name!r} needs the key {key!r}. Add it.")
    hints = get_type_hints(getattr(reader, "func", reader))
    options = {key: convert(value, hints[key], key, "source key") for key, value in options.items()}
    return reader(root, framing, **options).prefixed(f"{name}/")


def choose(images: Images, draw: Draw, left: np.ndarray, seed: int, role: str) -> np.ndarray:
    """The rows for one draw, in order. `left` marks those that earlier draws have not taken."""
    only, without = ([as_text(name) for name in names] for names in (draw.only, draw.without))
    for name in {*only, *without} - set(images.classes):
        raise unknown(f"class of the source {draw.source!r}:", name, images.classes)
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
        if len(rows) < wanted:
            raise OdstError(
                f"The {role} set asks for {wanted:,} {what} from {draw.source!r}, but {len(rows):,} are left. "
                "Ask for fewer, or add images."
            )
        chosen.append(rows[:wanted])
    return np.sort(np.concatenate(chosen))


def draw_task(table: Mapping[str, Any], root: Path, framing: Framing, seed: int = 0) -> Task:
    manifest = parse(table)
    seed = seed if manifest.split_by_seed else 0

    @cache
    def source(name: str) -> tuple[Images, np.ndarray]:
        if name not in manifest.sources:
            raise unknown("source", name, manifest.sources)
        images = read_named(name, manifest.sources[name], root, framing)
        return images, np.ones(len(images), bool)

    def drawn(role: str, draws: Sequence[Draw]) -> Images:
        if not draws:
            raise OdstError(f"The manifest has no draws for its {role} set. Add one.")
        parts = []
        for draw in draws:
            images, left = source(draw.source)
            rows = choose(images, draw, left, seed, role)
            left[rows] = False
            kept = [name for name in map(as_text, draw.only or images.classes) if name not in draw.without]
            parts.append(images.subset(rows).relabelled(kept))
        return join(parts)

    def known(role: str, draws: Sequence[Draw]) -> Images:
        images = drawn(role, draws)
        if np.any(images.labels < 0):
            raise OdstError(f"The {role} set draws images without labels. Name its classes with `only`.")
        return images

    labelled = known("labelled", manifest.labelled)
    validation = in_classes(known("validation", manifest.validation), labelled.classes, "validation")
    test = in_classes(known("test", manifest.test), labelled.classes, "test") if manifest.test else None
    ood_tests = {
        name: drawn(f"OOD-test {name!r}", draws).unlabelled() for name, draws in manifest.ood_test.items() if draws
    }
    ood_validation = drawn("OOD-validation", manifest.ood_validation).unlabelled() if manifest.ood_validation else None
    pool = drawn("pool", manifest.pool)

    held_out = [images for images in (validation, test, ood_validation, *ood_tests.values()) if images is not None]
    hashes = np.concatenate([images.hashes_at(rows) for images in held_out for rows in images.blocks()])
    notes = []
    if len(copies := pool.find(hashes)):
        notes.append(f"{len(copies):,} exact copies of validation or test images were kept out of the pool.")
        pool = pool.subset(np.delete(np.arange(len(pool)), copies))
    if len(copies := labelled.find(hashes)):
        notes.append(f"{len(copies):,} labelled images have exact copies among the validation or test images.")
    task = Task(manifest.name, labelled, validation, pool.unlabelled(), test, ood_validation, ood_tests)
    return replace(
        task,
        truth=truth_of(pool, labelled.classes),
        framing=framing,
        defaults=manifest.recipe,
        description=manifest.description,
        notes=tuple(notes),
        origin={"manifest": dict(table), "root": str(root.absolute()), "seed": seed},
    )
