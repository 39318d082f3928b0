"""Which images an export holds: the curated selection, or a whole training set with negatives and splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from odstkit.data import Images, join
from odstkit.data.groups import split_groups
from odstkit.result import Result

NEGATIVE = -1
"""The label of an image that is of none of the classes."""
VALIDATION_ONE_IN = 5
"""Of the images that people answered, one in this many is for validation."""


class Contents(NamedTuple):
    """An export's images. Each array has an entry an image."""

    images: Images
    label: np.ndarray
    confidence: np.ndarray
    score: np.ndarray
    origin: np.ndarray
    """One of "confirmed", "event", "certified", "proposed", "rejected" and "labelled"."""
    split: np.ndarray
    """Empty strings, unless the export is a training set."""

    def subset(self, mask: np.ndarray) -> "Contents":
        return Contents(self.images.subset(mask), *(column[mask] for column in self[1:]))


def curated(result: Result) -> Contents:
    selection = result.curated.selection
    images, splits = result.pool.subset(selection.index).unlabelled(), np.full(len(selection), "")
    return Contents(images, selection.label, selection.chance, selection.score, result.origins, splits)


def training_set(result: Result) -> Contents:
    """The labelled images in their own splits, and the curated and rejected ones, split by their content.

    Only answered images are used for validation, and copies of one photo stay together, as do the frames of an
    event. Where a class has a certificate, its proposed images are left out.
    """
    labelled = [_known(images, images.labels, "labelled", split) for split, images in result.splits.items()]
    rest = _joined([curated(result), _rejected(result)])
    covered = np.isin(rest.label, [result.classes.index(name) for name in result.certified_classes])
    rest = rest.subset(~(covered & (rest.origin == "proposed")))
    rest = rest.subset(~np.isin(_pictures(rest.images), np.concatenate([_pictures(each.images) for each in labelled])))
    group = split_groups(rest.images) if len(rest.images) else np.empty(0, np.int64)
    lowest = np.full(len(group), np.iinfo(np.uint64).max)
    np.minimum.at(lowest, group, rest.images.hashes_at(np.arange(len(group))))
    unanswered = np.isin(group, group[~np.isin(rest.origin, ("confirmed", "event", "rejected"))])
    held_out = (lowest[group] % np.uint64(VALIDATION_ONE_IN) == 0) & ~unanswered
    return _joined([*labelled, rest._replace(split=np.where(held_out, "validation", "train"))])


def _rejected(result: Result) -> Contents:
    """The images that are known to be of none of the classes."""
    rows, excluded = result.answers.negatives
    rows = np.union1d(rows[excluded.all(axis=1)], result.answers.ood)
    return _known(result.pool.subset(rows), np.full(len(rows), NEGATIVE), "rejected")


def _known(images: Images, label: np.ndarray, origin: str, split: str = "") -> Contents:
    columns = (np.full(len(images), value) for value in (1.0, np.inf, origin, split))
    return Contents(images.unlabelled(), label, *columns)


def _joined(parts: Sequence[Contents]) -> Contents:
    images, *columns = zip(*parts, strict=True)
    return Contents(join(images), *map(np.concatenate, columns))


def _pictures(images: Images) -> np.ndarray:
    return images.pictures_at(np.arange(len(images)))
