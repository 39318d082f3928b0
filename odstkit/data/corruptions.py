"""CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich, 2019), from the official files only."""

from pathlib import Path

import numpy as np

from odstkit.data import catalogue
from odstkit.data.images import Images
from odstkit.data.readers.arrays import load_array_file, read_array
from odstkit.data.readers.cifar import CIFAR10_CLASSES
from odstkit.data.task import Task
from odstkit.errors import OdstError

SEVERITIES = 5
SCORED = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
"""The corruptions that are reported, but left out of the mean."""


def dataset_of(task: Task) -> str | None:
    name = (task.origin or {}).get("manifest", {}).get("corruptions")
    return None if name == "none" else name


def files_of(task: Task) -> dict[str, Path]:
    """The corruptions that the task's manifest asks for and its data folder has."""
    name = dataset_of(task)
    folders = catalogue.find(name, Path(task.origin["root"])) if name and task.origin else []
    paths = {kind: folder / f"{kind}.npy" for folder in folders for kind in (*SCORED, *EXTRA)}
    return {kind: path for kind, path in paths.items() if path.exists()}


def checked(task: Task, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Map one corruption's pixels and labels from disk, and check that they fit each other and the task."""
    if not path.with_name("labels.npy").exists():
        raise OdstError(f"{path.parent} has no labels.npy. Unpack its archive again.")
    pixels, labels = (load_array_file(file)[0] for file in (path, path.with_name("labels.npy")))
    if pixels.shape != (len(labels), 32, 32, 3) or len(labels) % SEVERITIES or not len(labels):
        raise OdstError(f"{path} has the shape {pixels.shape}, for {len(labels):,} labels. Unpack its archive again.")
    if dataset_of(task) == "cifar100-c" and len(task.classes) != 100:
        raise OdstError('CIFAR-100-C needs a task of all 100 classes. Give the manifest: corruptions = "none"')
    return pixels, labels


def read_severities(task: Task, path: Path) -> list[Images]:
    """The images of the task's classes, at the severities 1 to 5."""
    pixels, labels = checked(task, path)
    names = CIFAR10_CLASSES if dataset_of(task) == "cifar10-c" else sorted(task.classes)
    images = read_array(pixels, task.framing, labels, names, path).relabelled(task.classes)
    return [images.subset(rows[images.labels[rows] >= 0]) for rows in np.split(np.arange(len(images)), SEVERITIES)]
