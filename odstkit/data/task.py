"""A task: the classes, and the images in each role."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from odstkit.data.containers import Skipped
from odstkit.data.copies import Rule
from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.names import name_key
from odstkit.errors import OdstError, some
from odstkit.metrics import OUTLIER, UNKNOWN
from odstkit.storage.files import digest

OOD_TEST = "ood_test:"


class Copy(NamedTuple):
    """An image that was left out of a set, and the one in another set that it copies."""

    set: str
    id: str
    match_set: str
    match: str


class LabelledBox(NamedTuple):
    """Where a labelled image shows its class, as shares of the upright image. A click's two corners are one point."""

    content: int
    """The image's content hash."""
    name: str
    x0: float
    y0: float
    x1: float
    y1: float


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    name: str
    labelled: Images
    validation: Images
    """The held-out labelled images, or `labelled` again where there are too few to hold any out."""
    pool: Images
    """The images to select from, always without labels."""
    test: Images | None = None
    ood_validation: Images | None = None
    ood_tests: Mapping[str, Images] = field(default_factory=dict)
    truth: np.ndarray | None = None
    """For reports and simulated labelling only: each pool image's class, -2 for an outlier, or -1 if nobody knows."""
    framing: Framing = field(default_factory=Framing)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The recipe settings that suit this task."""
    description: str = ""
    notes: tuple[str, ...] = ()
    """What was left out while building the task, and why."""
    origin: Mapping[str, Any] | None = None
    """How to build the task again, or None if it came from a program's memory."""
    copies: Rule = "near"
    left_out: tuple[Copy, ...] = ()
    corruptions: str | None = None
    """Either "generated" or "none", in place of the corrupted test images that its manifest names, if any."""
    boxes: tuple[LabelledBox, ...] = ()

    def __post_init__(self) -> None:
        for role, images in self.sets.items():
            if not len(images):
                raise OdstError(f"The {role} set has no images.{images.why_empty} Check its source.")
        for role in ("labelled", "validation"):
            empty = [name for name, count in self.sets[role].counts().items() if not count]
            if empty:
                raise OdstError(
                    f"The class {some(empty)} has no {role} images, and every class needs some. "
                    "Add a few, or leave the class out."
                )
        if len({images.shape for images in self.sets.values()}) > 1:
            raise OdstError("The sets of this task were read at different sizes. Give the sources, or read them alike.")

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labelled.classes

    @cached_property
    def known(self) -> Images:
        """All images whose labels a run may use, each once."""
        return join([self.labelled, self.validation]) if self.held_out else self.labelled

    @cached_property
    def held_out(self) -> bool:
        """Whether the validation images are separate from the labelled ones."""
        same_size = len(self.validation) == len(self.labelled)
        return not (same_size and np.array_equal(self.validation.hashes(), self.labelled.hashes()))

    @property
    def sets(self) -> dict[str, Images]:
        """Every set that the task has, by role."""
        roles = {name: getattr(self, name) for name in ("labelled", "validation", "pool", "test", "ood_validation")}
        roles |= {OOD_TEST + name: images for name, images in self.ood_tests.items()}
        return {role: images for role, images in roles.items() if images is not None}

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        return tuple(dict.fromkeys(entry for images in self.sets.values() for entry in images.skipped))

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """The classes, and each set's size and digests of its content and labels. They show which part has changed."""
        found: dict[str, Any] = {"classes": list(self.classes)}
        for role, images in self.sets.items():
            content, labels = hashlib.blake2b(digest_size=10), hashlib.blake2b(digest_size=10)
            known = self.truth if role == "pool" and self.truth is not None else images.labels
            for rows in images.blocks():
                content.update(images.hashes_at(rows).tobytes())
                labels.update(known[rows].astype(np.int32).tobytes())
            found[role] = {"images": len(images), "content": content.hexdigest(), "labels": labels.hexdigest()}
        if self.boxes:
            found["labelled"]["boxes"] = digest(sorted(self.boxes))
        return found

    def __repr__(self) -> str:
        sets = {role: images for role, images in self.sets.items() if role != "validation" or self.held_out}
        sizes = ", ".join(f"{len(images):,} {role}" for role, images in sets.items())
        return f"<Task {self.name}: {len(self.classes)} classes; {sizes}>"


def in_classes(images: Images, classes: tuple[str, ...], role: str) -> Images:
    """Relabel a set by the names in `classes`, so that a missing class shifts no index. Refuse any other class."""
    known = set(map(name_key, classes))
    extra = [name for name, count in images.counts().items() if count and name_key(name) not in known]
    if extra:
        raise OdstError(
            f"The {role} set has the class {some(extra)}, which the labelled set lacks. Label some images of it, "
            "remove it, or give those images as an out-of-distribution set (--ood-validation or --ood-test)."
        )
    return images.relabelled(classes)


def truth_of(pool: Images, classes: tuple[str, ...]) -> np.ndarray | None:
    """The pool's true labels, if it has any. An image labelled with none of `classes` is an outlier."""
    if not np.any(pool.labels >= 0):
        return None
    labels = pool.relabelled(classes).labels
    return np.where(labels >= 0, labels, np.where(pool.labels >= 0, OUTLIER, UNKNOWN)).astype(np.int32)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Two fingerprints' differences, in words."""
    found = []
    for role in dict.fromkeys([*old, *new]):
        was, now = old.get(role), new.get(role)
        if was == now:
            continue
        if was is None or now is None:
            found.append(f"the {role} set was {'added' if was is None else 'removed'}")
        elif role == "classes":
            found.append(f"the classes were {some(was)} and are now {some(now)}")
        elif was["images"] != now["images"]:
            found.append(f"the {role} set had {was['images']:,} images and now has {now['images']:,}")
        else:
            parts = {"content": "images", "labels": "labels", "boxes": "boxes"}
            changed = next(words for key, words in parts.items() if was.get(key) != now.get(key))
            found.append(f"the {role} set's {changed} have changed")
    return found
