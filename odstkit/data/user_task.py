"""Build a task from a user's own sources, with no photo or event on both sides of a split."""

import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from odstkit.data.annotations import Annotations, is_annotations
from odstkit.data.copies import Rule, copies_of, copy_groups
from odstkit.data.decode import Framing
from odstkit.data.groups import follows_events, same_event, split_groups
from odstkit.data.images import Images, join
from odstkit.data.manifest import read_manifest
from odstkit.data.names import name_key
from odstkit.data.readers import read_labelled
from odstkit.data.readers.annotated import read_boxes
from odstkit.data.readers.columns import split_source
from odstkit.data.readers.metadata import check_labels
from odstkit.data.shard import as_text, content_hash
from odstkit.data.task import Copy, LabelledBox, Task, in_classes
from odstkit.data.tiff import widest
from odstkit.data.video_sources import FRAME_RATE
from odstkit.errors import OdstError, check_known, some

DEFAULTS = {"model": "facebook/dinov2-small", "purity": 0.9}
VALIDATION_SHARE = 0.25
APART = (("labelled", "test"), ("validation", "test"), ("labelled", "validation"))
"""Pairs of sets, of which the first gives up what it shares with the second."""
FEWEST_A_CLASS = 8
FEW_LABELS = {"purity": DEFAULTS["purity"], "train_on": "quota", "teacher_weight": 0.5}
"""The settings for fewer than FEWEST_A_CLASS labels a class: train by the paper's quota, and export by purity."""


def name_of(source: Any) -> str:
    if not isinstance(source, str | PathLike):
        return "images"
    path = split_source(source)[0].absolute()
    return as_text(path.resolve().name if path.is_dir() else re.sub(r"(\.tar)?\.\w+$", "", path.name)) or "images"


def split(images: Images, copies: Rule = "near", by_events: bool = True) -> np.ndarray:
    """A mask of validation images: about VALIDATION_SHARE of each class, in whole groups of copies and whole events.

    Groups are taken in the order of their content hashes, so the split depends on neither names nor the seed.
    """
    group, hashes = (split_groups if by_events else copy_groups)(images, copies), images.hashes()
    counts = np.zeros((group.max() + 1, len(images.classes)), np.int64)
    np.add.at(counts, (group, images.labels), 1)
    total, taken = counts.sum(axis=0), np.zeros(len(images.classes), np.int64)
    wanted = np.maximum(1, np.round(VALIDATION_SHARE * total))
    chosen = []
    order = list(dict.fromkeys(group[np.argsort(hashes, kind="stable")].tolist()))
    for number in order:
        if np.all(taken + counts[number] <= np.minimum(wanted, total - 1)):
            taken += counts[number]
            chosen.append(number)
    for number in sorted(order, key=lambda number: counts[number].sum()):  # For classes with only large groups.
        if np.any(counts[number][taken == 0]) and np.all(taken + counts[number] < total):
            taken += counts[number]
            chosen.append(number)
    small = [name for name, count in zip(images.classes, taken, strict=True) if not count]
    if small and by_events:  # The classes share too few events.
        return split(images, copies, by_events=False)
    if small:
        raise OdstError(
            f"The class {some(small)} is too small to spare a validation image: it needs two photos that are not "
            "copies of each other. Add images to it, give --validation, or use --set copies=exact. The live search, "
            "`odstkit find`, needs only one."
        )
    return np.isin(group, chosen)


def too_few_to_split(images: Images) -> bool:
    """Whether a run should train on all the images, and on a quota of the pool. That needs two classes."""
    return len(images.classes) > 1 and len(images) < FEWEST_A_CLASS * len(images.classes)


def state_of(images: Images) -> list[int]:
    """How many images a source holds, and a number that changes when they do."""
    return [len(images), content_hash(np.sort(images.hashes()))]


class _Builder:
    """Reads each source once, and records the images that are left out."""

    def __init__(self, sources: Mapping[str, Any], framing: Framing, copies: Rule, frame_rate: float) -> None:
        self.sources, self.framing, self.copies, self.frame_rate = sources, framing, copies, frame_rate
        self.paths = {role: split_source(each)[0] for role, each in sources.items() if isinstance(each, str | PathLike)}
        self.read_so_far: dict[str, Images] = {}
        self.notes: list[str] = []
        self.left_out: list[Copy] = []

    def read(self, role: str) -> Images:
        images = self.read_so_far[role] = read_labelled(self.sources[role], self.framing, self.frame_rate)
        if not len(images):
            raise OdstError(
                f"Found no images for the {role} set in {self.paths.get(role, 'its source')}.{images.why_empty}"
            )
        return images

    def known_sets(self) -> dict[str, Images]:
        """The labelled images, and any validation and test images: from their own sources, or else from its splits."""
        whole = self.read("labelled")
        found = _by_split(whole)
        sets = {"labelled": self.with_classes(found.pop("labelled"), "labelled", ())}
        for role in ("validation", "test"):
            if role in self.sources:
                given = self.read(role)
                found[role] = _by_split(given).get(role, given)
            elif role in found and np.any(whole.labels >= 0) and not np.any(found[role].labels >= 0):
                self.notes.append(f"The {role} split has no labels, and is left out.")
                del found[role]
            elif role in found:
                self.notes.append(f"The labelled source's {role} split is the {role} set.")
            if role in found:
                sets[role] = self.with_classes(found[role], role, sets["labelled"].classes)
        return sets

    def boxes(self, role: str, kept: Images) -> list[LabelledBox]:
        """The boxes that a set's source gives for the `kept` images, if that is a COCO or MegaDetector file."""
        if not (role in self.paths and is_annotations(self.paths[role])):
            return []
        images, boxes = read_boxes(Annotations.read(*split_source(self.sources[role])), self.framing)
        self.notes += [note for note in images.notes if note not in self.read_so_far[role].notes]
        keys = zip(images.hashes().tolist(), images.relabelled(kept.classes).labels.tolist(), strict=True)
        wanted = set(zip(kept.hashes().tolist(), kept.labels.tolist(), strict=True))
        return [
            LabelledBox(content, kept.classes[label], *box)
            for (content, label), own in zip(keys, boxes, strict=True)
            for box in own
            if (content, label) in wanted
        ]

    def note_several_classes(self, images: Images) -> None:
        pairs = np.unique([images.hashes(), images.labels.astype(np.uint64)], axis=1)
        count = np.sum(np.unique(pairs[0], return_counts=True)[1] > 1)
        if count:
            self.notes.append(
                f"Labelled photos of several classes: {count:,}. Each teaches all of its classes, but a run gives "
                "every image just one. A search, `odstkit find`, can give several."
            )

    def with_classes(self, images: Images, role: str, classes: tuple[str, ...]) -> Images:
        check_labels(images)
        if not np.any(images.labels >= 0):
            if len(classes) > 1 or (role in self.paths and not self.paths[role].is_dir() and not classes):
                raise OdstError(
                    f"The {role} images have no labels. Put them in a folder a class, or add a label column. "
                    + " ".join(images.notes)
                )
            one = classes or (name_of(self.sources[role]),)
            images = replace(images, labels=np.zeros(len(images), np.int32), classes=one)
        images = self.without(images, images.labels < 0, f"Images without a class, left out of the {role} set")
        present = tuple(name for name, count in images.counts().items() if count)
        keys = set(map(name_key, present))
        empty = [name for name in classes or images.classes if name_key(name) not in keys]
        if empty:
            ending = "." if classes else ", and is left out."
            self.notes.append(f"The class {some(empty)} has no {role} images{ending}")
        return in_classes(images, classes or present, role)

    def without(self, images: Images, dropped: np.ndarray, note: str) -> Images:
        if dropped.any():
            examples = some(images.ids_at(np.flatnonzero(dropped)[:3]))
            self.notes.append(f"{note}: {dropped.sum():,} ({examples}{', ...' if dropped.sum() > 3 else ''}).")
        return images.subset(~dropped)

    def without_copies(self, role: str, images: Images, others: Mapping[str, Images], note: str) -> Images:
        joined = join(list(others.values()))
        match = copies_of(joined, images, self.copies)
        rows, roles = np.flatnonzero(match >= 0), np.repeat(list(others), [len(each) for each in others.values()])
        if len(rows) == len(images):
            raise OdstError(
                f"Every image of the {role} set is a copy of a {' or '.join(others)} image. Give sets that have "
                "different photos or, if these only look alike, use --set copies=exact."
            )
        matches = zip(images.ids_at(rows), roles[match[rows]].tolist(), joined.ids_at(match[rows]), strict=True)
        self.left_out += [Copy(role, *entry) for entry in matches]
        return self.without(images, match >= 0, note)

    def without_events(self, role: str, images: Images, other: str, others: Images) -> Images:
        """Leave out the images that share an event with `others`, unless fewer than two of their class would stay."""
        match = same_event(others, images)
        left = np.bincount(images.labels[match < 0], minlength=len(images.classes))
        dropped = (match >= 0) & (left[images.labels] >= 2)
        matches = zip(images.ids_at(np.flatnonzero(dropped)), others.ids_at(match[dropped]), strict=True)
        self.left_out += [Copy(role, id, other, their_id) for id, their_id in matches]
        return self.without(
            images, dropped, f"Images from the bursts or clips of {other} images, left out of the {role} set"
        )

    def warn_of_shared_events(self, sets: Mapping[str, Images]) -> None:
        for role, other in (*APART, ("pool", "test"), ("pool", "validation")):
            count = np.sum(same_event(sets[other], sets[role]) >= 0) if role in sets and other in sets else 0
            if count:
                self.notes.append(
                    f"Images of the {role} set that share a burst or clip with {other} images: {count:,}. "
                    f"They may flatter the {other} scores."
                )


def _by_split(images: Images) -> dict[str, Images]:
    """A source's splits by role, if it has one for training. Otherwise all of it is "labelled"."""
    starts = {role: tuple(start for each, start in images.splits if each == role) for role, _ in images.splits}
    if "labelled" not in starts:
        return {"labelled": images}
    found = {role: np.array([id.startswith(starts[role]) for id in images.ids]) for role in starts}
    found["labelled"] |= ~np.any(list(found.values()), axis=0)
    return {role: images.subset(mask) for role, mask in found.items()}


def user_task(sources: Mapping[str, Any], framing: Framing, copies: Rule = "near", footage: bool = True) -> Task:
    """Build a task from sources by role: labelled and pool, and perhaps validation, test, ood_validation, ood_test.

    If there are very few labelled images, none is held out for validation. Without `footage`, videos are skipped and
    events ignored, which rebuilds a task that was saved without its images' hashes.
    """
    check_known("rule for copies", [str(copies)], get_args(Rule))
    sources = {role: source for role, source in sources.items() if source is not None}
    builder = _Builder(sources, framing, copies, FRAME_RATE if footage else 0)
    by_events = footage and follows_events(copies)
    sets = builder.known_sets()
    for role, other in APART:
        if role in sets and other in sets:
            note = f"Copies of {other} images, left out of the {role} set"
            sets[role] = builder.without_copies(role, sets[role], {other: sets[other]}, note)
            if by_events:
                sets[role] = builder.without_events(role, sets[role], other, sets[other])
    boxes = [box for role in ("labelled", "validation") if role in sets for box in builder.boxes(role, sets[role])]
    builder.note_several_classes(sets["labelled"])
    few = "validation" not in sets and too_few_to_split(sets["labelled"])
    if few:
        builder.notes.append(f"With only {len(sets['labelled'])} labelled images, the model learns from them all.")
    elif "validation" not in sets:
        held = split(sets["labelled"], copies, by_events)
        sets |= {"labelled": sets["labelled"].subset(~held), "validation": sets["labelled"].subset(held)}
    sets |= {role: builder.read(role).once().unlabelled() for role in ("ood_validation", "ood_test") if role in sources}
    pool = builder.read("pool").once().unlabelled()
    ranges = widest(images.ranges for images in builder.read_so_far.values())
    if ranges != framing.ranges:  # All sets share one scale, and the task keeps it for images that come later.
        return user_task(sources, replace(framing, ranges=ranges), copies, footage)
    note = "Copies of labelled, validation or test images, kept out of the pool"
    pool = builder.without_copies("pool", pool, sets, note)
    if by_events:
        builder.warn_of_shared_events(sets | {"pool": pool})
    if builder.left_out:
        builder.notes.append("A run's copies.csv has each copy's match. --set copies=exact keeps all but exact ones.")

    origin = {
        "sources": {role: str(Path(sources[role]).expanduser().absolute()) for role in builder.paths},
        "seen": {role: state_of(images.once()) for role, images in builder.read_so_far.items()},
    }
    reading_notes = dict.fromkeys(note for images in builder.read_so_far.values() for note in images.notes)
    return Task(
        name_of(sources["labelled"]),
        pool=pool,
        ood_tests={name_of(sources["ood_test"]): sets["ood_test"]} if "ood_test" in sets else {},
        labelled=sets["labelled"],
        validation=sets.get("validation", sets["labelled"]),
        test=sets.get("test"),
        ood_validation=sets.get("ood_validation"),
        framing=framing,
        defaults=DEFAULTS | (read_manifest("parts/few-labels")["recipe"] | FEW_LABELS if few else {}),
        notes=(*builder.notes, *reading_notes),
        origin=origin if len(builder.paths) == len(sources) else None,
        copies=copies,
        left_out=tuple(builder.left_out),
        boxes=tuple(boxes),
    )
