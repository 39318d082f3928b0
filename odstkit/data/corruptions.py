"""A task's corrupted test images: the official CIFAR-10-C or CIFAR-100-C, or ones generated from its own test set."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from odstkit.data import catalogue
from odstkit.data.corruption_kinds import KINDS, corrupt
from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.data.readers.arrays import Made, load_array_file, made_once, read_array
from odstkit.data.readers.cifar import CIFAR10_CLASSES
from odstkit.data.shard import content_hash
from odstkit.data.task import Task
from odstkit.errors import OdstError

GENERATED = "generated"
VERSION = 1
"""Part of the generated images' key in the cache. Raise it when a corruption's pixels change."""
MOST_IMAGES = 1000
MOST_PIXELS = MOST_IMAGES * 64**2
"""The sample that is corrupted has fewer images if they are larger, so that its 75 copies stay under 1 GB."""
SEVERITIES = 5
SCORED = tuple(KINDS)
EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
"""The corruptions that are reported, but left out of the mean."""


def source_of(task: Task) -> str | None:
    """Where the task's corrupted images come from: GENERATED, the name of an official dataset, or None."""
    name = task.corruptions or (task.origin or {}).get("manifest", {}).get("corruptions")
    return None if name == "none" else name


def available(task: Task) -> list[str]:
    """The corruptions that the task asks for, and that can be measured here."""
    return list(SCORED if source_of(task) == GENERATED else _files_of(task))


def check(task: Task) -> None:
    """Refuse corruptions that do not fit the task, before anything trains."""
    if source_of(task) == GENERATED and (task.test is None or len(task.classes) < 2):
        raise OdstError("Generated corruptions need test images (--test) of a task with at least two classes.")
    for path in _files_of(task).values():
        _checked(task, path)


def read(task: Task, kind: str) -> tuple[Images, np.ndarray]:
    """One corruption's images of the task's classes, and the severity of each, from 1 to 5."""
    images = _generated(task, kind) if source_of(task) == GENERATED else _official(task, _files_of(task)[kind])
    severities = np.arange(1, SEVERITIES + 1).repeat(len(images) // SEVERITIES)
    return images.subset(images.labels >= 0), severities[images.labels >= 0]


def balanced_sample(labels: np.ndarray, most: int) -> np.ndarray:
    """A fixed random sample of rows, with as many of each class as the classes' sizes allow."""
    order = np.random.default_rng(0).permutation(len(labels))
    classes = np.unique(labels)
    turns = np.empty(len(labels), np.int64)
    for label in classes:
        rows = order[labels[order] == label]
        turns[rows] = np.arange(len(rows))
    size = most // len(classes) * len(classes) if len(labels) > most >= len(classes) else most
    return np.sort(order[np.argsort(turns[order], kind="stable")[:size]])


def _generated(task: Task, kind: str) -> Images:
    test = task.test
    assert test is not None
    side = test.shape[0]
    rows = balanced_sample(test.labels, min(MOST_IMAGES, max(len(task.classes), MOST_PIXELS // side**2)))

    def make() -> Made:
        pixels = test.take(rows)
        return np.concatenate([corrupt(pixels, kind, severity + 1) for severity in range(SEVERITIES)]), None, None

    key = ("generated-corruptions", VERSION, kind, side, content_hash(test.pixel_keys(rows)))
    images = made_once(key, make, Framing(side))
    return replace(images, labels=np.tile(test.labels[rows], SEVERITIES), classes=test.classes)


def _files_of(task: Task) -> dict[str, Path]:
    """The official files that the task's manifest asks for and its data folder has."""
    name = source_of(task)
    folders = catalogue.find(name, Path(task.origin["root"])) if name and name != GENERATED and task.origin else []
    paths = {kind: folder / f"{kind}.npy" for folder in folders for kind in (*SCORED, *EXTRA)}
    return {kind: path for kind, path in paths.items() if path.exists()}


def _checked(task: Task, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Map one corruption's pixels and labels from disk, and check that they fit each other and the task."""
    if not path.with_name("labels.npy").exists():
        raise OdstError(f"{path.parent} has no labels.npy. Unpack its archive again.")
    pixels, labels = (load_array_file(file)[0] for file in (path, path.with_name("labels.npy")))
    if pixels.shape != (len(labels), 32, 32, 3) or len(labels) % SEVERITIES or not len(labels):
        raise OdstError(f"{path} has the shape {pixels.shape}, for {len(labels):,} labels. Unpack its archive again.")
    if source_of(task) == "cifar100-c" and len(task.classes) != 100:
        raise OdstError('CIFAR-100-C needs a task of all 100 classes. Give the manifest: corruptions = "none"')
    return pixels, labels


def _official(task: Task, path: Path) -> Images:
    pixels, labels = _checked(task, path)
    names = CIFAR10_CLASSES if source_of(task) == "cifar10-c" else sorted(task.classes)
    return read_array(pixels, task.framing, labels, names, path).relabelled(task.classes)
