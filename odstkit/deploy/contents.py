"""Which images an export holds: the selection, or a whole training set with negatives and splits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from odstkit.data import Images, join
from odstkit.data.copies import copy_groups
from odstkit.labels import Feedback
from odstkit.stages import Selection

NEGATIVE = -1
SPLITS = {"labelled": "train", "validation": "validation", "test": "test"}
ONE_IN = 5
"""Of the images that people answered, one in this many is for validation."""


class Contents(NamedTuple):
    """Each array has an entry an image."""

    images: Images
    label: np.ndarray
    confidence: np.ndarray
    score: np.ndarray
    origin: np.ndarray
    """"selected", "confirmed", "rejected" or "labelled"."""
    split: np.ndarray
    """Empty unless the export is a training set."""


def selected(pool: Images, selection: Selection, confidence: np.ndarray) -> Contents:
    origin = np.where(selection.score == np.inf, "confirmed", "selected")
    images = pool.subset(selection.index).unlabelled()
    return Contents(images, selection.label, confidence, selection.score, origin, np.full(len(selection), ""))


def _known(images: Images, label: np.ndarray, origin: str, split: str = "") -> Contents:
    columns = (np.full(len(images), value) for value in (1.0, np.inf, origin, split))
    return Contents(images.unlabelled(), label, *columns)


def confirmed(images: Images, answers: Feedback) -> Contents:
    rows, labels = answers.confirmations
    return _known(images.subset(rows), labels, "confirmed")


def rejected(pool: Images, answers: Feedback) -> Contents:
    """The images that are known to be of none of the classes."""
    rows, excluded = answers.negatives
    rows = np.union1d(rows[excluded.all(axis=1)], answers.ood)
    return _known(pool.subset(rows), np.full(len(rows), NEGATIVE), "rejected")


def together(parts: Sequence[Contents]) -> Contents:
    images, *columns = zip(*parts, strict=True)
    return Contents(join(images), *map(np.concatenate, columns))


def training_set(from_pool: Contents, sets: Mapping[str, Images]) -> Contents:
    """With the labelled `sets`, each in its own split. The pool's images are split by their content.

    Only answered images are used for validation, and copies of one photo stay together.
    """
    group = copy_groups(from_pool.images) if len(from_pool.images) else np.empty(0, np.int64)
    lowest = np.full(len(group), np.iinfo(np.uint64).max)
    np.minimum.at(lowest, group, from_pool.images.hashes_at(np.arange(len(group))))
    held_out = (lowest[group] % np.uint64(ONE_IN) == 0) & ~np.isin(group, group[from_pool.origin == "selected"])
    labelled = [_known(images, images.labels, "labelled", SPLITS[role]) for role, images in sets.items()]
    return together([*labelled, from_pool._replace(split=np.where(held_out, "validation", "train"))])
