"""A search's examples and their boxes, from a COCO or MegaDetector file."""

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np

from odstkit.curate.classes import Places
from odstkit.data import Framing, Images
from odstkit.data.annotations import Annotations
from odstkit.data.containers import skipped_note
from odstkit.data.names import class_called
from odstkit.data.readers.annotated import read_boxes
from odstkit.errors import OdstError, some
from odstkit.labels import Box


def annotated_examples(
    file: Annotations, name: str | None, chosen: bool, framing: Framing
) -> tuple[dict[str, tuple[Images, Places]], list[str]]:
    """The photos and boxes of each category, or of the one class `name`, and sentences on what is left out.

    A named class takes the categories that the user has `chosen`, or else the one of its name, or the only one.
    """
    category = class_called(str(name), file.categories) if name is not None and not chosen else None
    images, boxes = read_boxes(replace(file, categories=[category]) if category else file, framing)
    if not len(images):
        raise OdstError(f"Found no example photo in {file.path}.{images.why_empty} Give another.")
    if name is not None and not chosen and len(images.classes) > 1:
        raise OdstError(
            f"{file.path} has the categories {some(images.classes)}. Say which is {name!r}, as in "
            f"'{file.path.name}#label={images.classes[0]}'."
        )
    names = [images.classes[label] if name is None else name for label in images.labels]
    hashes, shown, unboxed = images.hashes().tolist(), dict[int, set[str]](), set[int]()
    for row, (content, each) in enumerate(zip(hashes, names, strict=True)):
        shown.setdefault(content, set()).add(each)
        if not boxes[row]:
            unboxed.add(content)
    serves, found = _classes_served(shown, unboxed), {}
    for each in dict.fromkeys(names[row] for row in np.argsort(images.labels, kind="stable")):
        rows = [row for row, content in enumerate(hashes) if names[row] == each and each in serves.get(content, ())]
        places = tuple((hashes[row], Box(*box)) for row in rows for box in boxes[row])
        found[each] = images.subset(np.array(rows, np.int64)).once(), places
    notes = [*images.notes, *([skipped_note(images.skipped, " among the examples")] if images.skipped else [])]
    if len(serves) < len(shown):
        notes.append(
            f"Examples that show several classes without a box for each are left out: {len(shown) - len(serves):,}."
        )
    unserved = [each for each, (photos, _) in found.items() if not len(photos)]
    if unserved:
        notes.append(f"No photo is left for {some(unserved)}, since a photo of several classes needs a box for each.")
    return found, notes


def _classes_served(shown: Mapping[int, Set[str]], unboxed: Set[int]) -> dict[int, Set[str]]:
    """The classes that each photo is an example of, by its content hash.

    An `unboxed` photo of several classes could only be an example of one, and would count against the others. So it
    serves only a class that has no other photo.
    """
    serves = {content: names for content, names in shown.items() if len(names) == 1 or content not in unboxed}
    served, counts = {name for names in serves.values() for name in names}, dict[str, int]()
    for content, names in shown.items():
        needy = sorted(names - served, key=lambda name: (counts.get(name, 0), name))
        if needy:
            serves[content] = {needy[0]}
            counts[needy[0]] = counts.get(needy[0], 0) + 1
    return serves
