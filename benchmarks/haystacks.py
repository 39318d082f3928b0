"""Tasks with a known truth, for the benchmarks of the purity estimate. Each seed draws its own images.

The data folder holds CIFAR-10, CIFAR-100, and photos/clothing.zip and photos/flowers.zip in class folders.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import odstkit
from odstkit import Run, Task
from odstkit.data.images import Images, join
from odstkit.data.readers import read_source
from odstkit.data.task import truth_of
from odstkit.runs.loading import framing_for

STRONG = {"model": "facebook/dinov2-small", "purity": 0.9, "field_of_view": "centre"}


def measured(run: Run) -> dict[str, Any]:
    """The reported round's selection against the truth. Shares are in percent."""
    row = run.metrics.iloc[run.best]
    return {"selected": row["selected"], "precision": 100 * row["precision"], "recall": 100 * row["recall"]}


def kept(task: Task, rows: np.ndarray) -> Task:
    assert task.truth is not None
    return replace(task, pool=task.pool.subset(rows), truth=task.truth[rows])


def with_labels(task: Task, labels: int) -> Task:
    """Keep `labels` labelled images of each class. A quarter of them validate, as in a run on one's own images."""

    def first(images: Images, count: int) -> Images:
        rows = [np.flatnonzero(images.labels == label)[:count] for label in range(len(task.classes))]
        return images.subset(np.concatenate(rows))

    held_out = round(labels / 4)
    return replace(task, labelled=first(task.labelled, labels - held_out), validation=first(task.validation, held_out))


def unequal(task: Task) -> Task:
    """Thin the pool, so that the classes have 100, 100, 50, 50, 25, 25, 10, 10, 0 and 0 images in it."""
    truth = np.asarray(task.truth)
    sizes = [100, 100, 50, 50, 25, 25, 10, 10, 0, 0]
    relevant = [np.flatnonzero(truth == label)[:size] for label, size in enumerate(sizes)]
    return kept(task, np.concatenate([np.flatnonzero(truth < 0), *relevant]))


def one_class(task: Task, name: str = "horse") -> Task:
    label, truth = task.classes.index(name), np.asarray(task.truth)
    sets = {role: task.sets[role] for role in ("labelled", "validation", "test") if role in task.sets}
    changes: dict[str, Any] = {
        role: images.subset(images.labels == label).relabelled([name]) for role, images in sets.items()
    }
    return replace(task, **changes, truth=np.where(truth == label, 0, -2))


def cifar(data: Path, seed: int, labels: int, change: Callable[[Task], Task] | None = None, **settings: Any) -> Task:
    task = odstkit.load_task("cifar10-haystack", data=data, seed=seed, **{"purity": 0.9} | settings)
    task = replace(with_labels(task, labels), test=None, ood_tests={}, ood_validation=None)
    return change(task) if change else task


def one_cifar_class(data: Path, seed: int, labels: int) -> Task:
    task = cifar(data, seed, labels)
    return one_class(task, task.classes[seed % 10])


def hide(images: Images, classes: Sequence[str], labels: int, seed: int, most: int | None, recipe: dict) -> Task:
    """Label some images of `classes`. The pool has up to `most` more of each, and every image of another class."""
    order = np.random.default_rng(seed).permutation(len(images))
    known, held_out = images.relabelled(classes), round(labels / 4)
    by_class = [order[known.labels[order] == label] for label in range(len(classes))]
    validation, labelled = (
        known.subset(np.concatenate([rows[span] for rows in by_class]))
        for span in (slice(held_out), slice(held_out, labels))
    )
    hidden = [rows[labels:][:most] for rows in by_class]
    pool = images.subset(np.sort(np.concatenate([np.flatnonzero(known.labels < 0), *hidden])))
    truth = truth_of(pool, tuple(classes))
    framing = framing_for(recipe, None)
    return Task("hidden", labelled, validation, pool.unlabelled(), truth=truth, framing=framing, defaults=recipe)


@cache
def photo_images(data: Path, size: int, view: str = "centre") -> Images:
    framing = framing_for(STRONG | {"image_size": size, "field_of_view": view}, None)
    return join([read_source(data / "photos" / f"{name}.zip", framing) for name in ("clothing", "flowers")])


def photos(
    data: Path, seed: int, classes: int | Sequence[str], labels: int, most: int | None = None, image_size: int = 112
) -> Task:
    images = photo_images(data, image_size)
    if isinstance(classes, int):
        classes = sorted(np.random.default_rng([seed, labels]).choice(images.classes, classes, replace=False).tolist())
    return hide(images, classes, labels, seed, most, STRONG | {"image_size": image_size})


def hundred_classes(data: Path, seed: int, labels: int, outliers: int, image_size: int = 98) -> Task:
    """The pool has 50 images of each CIFAR-100 class, and `outliers` from CIFAR-10."""
    sought = odstkit.read_images(data / "cifar100" / "train-00000-of-00004.parquet")
    others = odstkit.read_images(data / "cifar10" / "test-00000-of-00001.parquet")
    others = others.subset(np.random.default_rng(0).permutation(len(others))[:outliers])
    task = hide(join([sought, others]), sought.classes, labels, seed, 50, STRONG | {"image_size": image_size})
    return replace(task, framing=framing_for(STRONG, 32))


CASES: dict[str, Callable[[Path, int], Task]] = {
    "photos-3x15": partial(photos, classes=3, labels=15),
    "photos-5x5": partial(photos, classes=5, labels=5),
    "photos-1x10": partial(photos, classes=1, labels=10),
    "photos-rare-3x25": partial(photos, classes=3, labels=25, most=60),
    "photos-alike-2x15": partial(photos, classes=("longsleeve", "shirt"), labels=15),
    "photos-weak-3x15": partial(photos, classes=3, labels=15, image_size=42),
    "cifar-10x25": partial(cifar, labels=25),
    "cifar-10x10": partial(cifar, labels=10),
    "cifar-10x5": partial(cifar, labels=5),
    "cifar-unequal-10x25": partial(cifar, labels=25, change=unequal),
    "cifar-1x25": partial(one_cifar_class, labels=25),
    "cifar-weak-10x25": partial(cifar, labels=25, image_size=42),
    "cifar-100x10": partial(hundred_classes, labels=10, outliers=3000),
    "cifar-weak-100x10": partial(hundred_classes, labels=10, outliers=0, image_size=42),
}
"""Each name ends in classes x labels per class. "weak" is the same encoder at 42 pixels, which is nine patches."""
