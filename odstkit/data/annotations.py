"""What a COCO or MegaDetector file says of its images. Only people's annotations count, unless the user asks for more.

Options follow the file's name, as in `boxes.json#label=fox,deer#confidence=0.8#complete=yes`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odstkit.data.annotation_formats import NEVER, AnnotatedImage, Annotation, parse_annotations
from odstkit.data.names import class_called
from odstkit.errors import OdstError, check_known, unknown

EMPTY = ("empty", "blank")
"""The categories by which camera-trap files say that an image shows nothing."""
SAME_SHAPE = 0.03
"""An image that was resized has nearly the same ratio of width to height. This is the most by which it may differ."""
Corners = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the upright image."""


def is_annotations(path: Path) -> bool:
    return path.suffix.lower() == ".json"


@dataclass(frozen=True)
class Annotations:
    path: Path
    images: list[AnnotatedImage]
    categories: Sequence[str]
    """The categories that the user chose with `#label`, or else all of the file's."""
    threshold: float | None
    """From this `#confidence` on, the user takes a detector's annotations as their own."""
    complete: bool
    """Whether the user says that an image shows no category but those that it is annotated with."""

    @classmethod
    def read(cls, path: Path, options: Mapping[str, str]) -> Annotations:
        complete = options.get("complete", "no").lower()
        check_known("value of #complete", [complete], ["yes", "no"])
        threshold = _threshold(options["confidence"]) if "confidence" in options else None
        images, names = parse_annotations(path)
        categories = _chosen(options["label"], sorted(names)) if "label" in options else sorted(names)
        return cls(path, images, categories, threshold, complete == "yes")

    def counts(self, annotation: Annotation) -> bool:
        if annotation.confidence is None:
            return True
        return self.threshold is not None and annotation.confidence >= self.threshold

    def by_category(self, image: AnnotatedImage) -> dict[str, list[Annotation]]:
        """The image's annotations that count, under the narrowest of their categories that was chosen."""
        found: dict[str, list[Annotation]] = {}
        for each in filter(self.counts, image.annotations):
            name = next((name for name in each.names if name in self.categories), None)
            if name and each.names[0].casefold() not in EMPTY:
                found.setdefault(name, []).append(each)
        return found

    def is_complete(self, image: AnnotatedImage) -> bool:
        """Whether the image shows no category but its own. One without annotations may just not have been looked at."""
        called_empty = any(each.names[0].casefold() in EMPTY for each in image.annotations if each.confidence is None)
        return self.complete or image.checked or called_empty

    def corners(self, image: AnnotatedImage, annotation: Annotation, size: Sequence[float]) -> Corners | None:
        """An annotation's box, cut at the edges of the image, whose upright width and height are `size`.

        It is None if the box has no area, or if it was drawn on the image in another shape, such as on its side.
        """
        if annotation.box is None or 0 in annotation.box[2:] or not has_shape(image, size):
            return None
        corner, extent = np.reshape(annotation.box, (2, 2))
        unit = (image.size or size) if annotation.in_pixels else (1, 1)
        low, high = np.sort(np.array([corner, corner + extent]) / unit, axis=0).clip(0, 1)
        if np.any(high <= low):
            raise OdstError(
                f"{self.path} gives {image.paths[0]} the box {list(annotation.box)}, which is outside the image. "
                f"It must be the left, top, width and height within {unit[0]:g} by {unit[1]:g}. Correct it."
            )
        return low[0].item(), low[1].item(), high[0].item(), high[1].item()

    def notes(self) -> list[str]:
        """Sentences on the annotations that are a model's."""
        confidences = [each.confidence for image in self.images for each in image.annotations]
        proposed = confidences.count(NEVER)
        detections = [each for each in confidences if each not in (None, NEVER)]
        notes = []
        if proposed:
            notes.append(f"Annotations in {self.path.name} that no person confirmed are left out: {proposed:,}.")
        if detections and self.threshold is None:
            notes.append(
                f"A detector's annotations in {self.path.name} are left out: {len(detections):,}. To vouch for those "
                f"from some confidence on, as if they were your own, give '{self.path.name}#confidence=0.8'."
            )
        elif detections and self.threshold is not None:
            taken = int(np.sum(np.array(detections) >= self.threshold))
            notes.append(
                f"Of a detector's {len(detections):,} annotations in {self.path.name}, {taken:,} reach the confidence "
                f"{self.threshold:g}, and count as your own."
            )
        return notes


def has_shape(image: AnnotatedImage, size: Sequence[float]) -> bool:
    """Whether the size that the file states, if any, is that of the upright image or of a resized copy."""
    return image.size is None or abs(image.size[0] * size[1] / (image.size[1] * size[0]) - 1) <= SAME_SHAPE


def shape_notes(count: int) -> list[str]:
    """A sentence on the images that do not have the shape that the file states, if there are any."""
    note = f"Boxes are left out on images whose upright shape is not the one that the file states: {count:,}."
    return [note] if count else []


def _threshold(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise OdstError(f"#confidence must be a number from 0 to 1, such as 0.8, and not {text!r}.")


def _chosen(text: str, names: Sequence[str]) -> list[str]:
    """The categories that `text` lists with commas between them. A single name may hold a comma."""
    chosen = []
    for part in [text] if class_called(text, names) else text.split(","):
        name = class_called(part, names)
        if name is None:
            raise unknown("category", part, names)
        chosen.append(name)
    return chosen
