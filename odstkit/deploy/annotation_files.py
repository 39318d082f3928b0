"""An export's images as COCO and as MegaDetector's JSON.

A plain class name stands for a person's class and a person's box. Any other annotation says what it is in its name,
such as "fox (proposed)". Both formats need a box, so an image without one gets its whole frame.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data import Images
from odstkit.data.annotation_formats import ROUGH_BOX, qualified
from odstkit.data.containers import Undecodable
from odstkit.data.readers.folders import is_image
from odstkit.data.video import frame_rate
from odstkit.data.video_sources import split_frame
from odstkit.deploy.photo import Row
from odstkit.labels import Box
from odstkit.version import __version__

WHOLE_IMAGE = Box(0.0, 0.0, 1.0, 1.0)
UNCHECKED_CONFIDENCE = (0.05, 0.99)
"""The range for what no person confirmed. Timelapse takes a lower confidence for no detection, and 1 is a person's."""


def category_of(row: Row) -> str:
    return qualified(row.photo.label, row.qualifier or ("" if row.drawn else ROUGH_BOX))


def coco(rows: Sequence[Row], classes: Sequence[str], size_of: Callable[[Row], tuple[int, int]]) -> dict[str, Any]:
    """Paths start at the export's folder, and boxes are in the pixels of the upright image."""
    rows = [row for row in rows if row.file]
    parents = {name: name for name in classes} | {category_of(row): row.photo.label for row in _positive(rows)}
    numbers = {name: number for number, name in enumerate([*classes, *sorted(parents.keys() - set(classes))], 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, group in enumerate(_grouped(rows, lambda row: (row.photo.id, row.photo.picture)).values(), 1):
        first, (width, height) = group[0], size_of(group[0])
        images.append({"id": number, "file_name": first.file, "width": width, "height": height})
        if first.photo.origin != "labelled":
            images[-1]["pool_path"] = first.photo.id
        for row in _positive(group):
            bbox = _rectangle(row, width, height, digits=2)
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, "category_id": numbers[category_of(row)]}
                | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "segmentation": []}
                | ({"score": _confidence(row)} if row.qualifier and row.photo.confidence is not None else {})
                | {"attributes": {"origin": row.qualifier or row.photo.origin, "box": row.box_origin or "whole image"}}
            )
    return {
        "info": {"description": f"Exported by odstkit {__version__}"},
        "licenses": [],
        "categories": [{"id": id, "name": name, "supercategory": parents[name]} for name, id in numbers.items()],
        "images": images,
        "annotations": annotations,
    }


def megadetector(rows: Sequence[Row], classes: Sequence[str], frame_rates: Mapping[str, float]) -> dict[str, Any]:
    """Paths start at the pool's folder, where Timelapse and AddaxAI look for the images.

    A detection's category is its class, so that one filter finds them all. Its qualified name is a classification.
    Frames are listed under their video, if that is in `frame_rates`.
    """

    def path_of(row: Row) -> str:
        """An image that is no file in the pool, such as a row of an array, goes by its path in the export."""
        file = split_frame(row.photo.id)[0]
        return file if file in frame_rates or is_image(file) else row.file

    def frame_of(row: Row) -> int | None:
        video, time = split_frame(row.photo.id)
        return round(time * frame_rates[video] / 1000) if time is not None and video in frame_rates else None

    rows = [row for row in rows if row.photo.origin != "labelled" and path_of(row)]
    found = _positive(rows)
    categories = _numbered(dict.fromkeys([*classes, *(row.photo.label for row in found)]))
    qualifying = _numbered(sorted({category_of(row) for row in found if row.qualifier or not row.drawn}))

    def detection(row: Row) -> dict[str, Any]:
        confidence, by_person = _confidence(row), row.drawn and not row.qualifier
        entry = {"category": categories[row.photo.label], "conf": confidence, "bbox": _rectangle(row, 1, 1, digits=6)}
        qualification = {} if by_person else {"classifications": [[qualifying[category_of(row)], confidence]]}
        frame = {} if frame_of(row) is None else {"frame_number": frame_of(row)}
        return entry | {"verified": by_person} | qualification | frame

    def image(path: str, group: list[Row]) -> dict[str, Any]:
        detections = sorted(map(detection, _positive(group)), key=lambda each: -each["conf"])
        entry: dict[str, Any] = {"file": path, "detections": detections}
        if path in frame_rates:
            entry |= {
                "frame_rate": frame_rates[path],
                "frames_processed": sorted({frame_of(row) or 0 for row in group}),
            }
        elif group[0].file:
            entry["export_path"] = group[0].file
        if not detections and not group[0].simulated:
            entry["manually_checked"] = True
        return entry

    lowest = min(map(_confidence, found), default=1.0)  # As the threshold, it lets a viewer show all that was selected.
    return {
        "info": {
            "format_version": "1.6",
            "detector": f"odstkit {__version__}",
            "detector_metadata": {"typical_detection_threshold": lowest, "conservative_detection_threshold": lowest},
            "classifier_metadata": {"typical_classification_threshold": lowest},
        },
        "detection_categories": {id: name for name, id in categories.items()},
        "classification_categories": {id: name for name, id in qualifying.items()},
        "images": [image(path, group) for path, group in sorted(_grouped(rows, path_of).items())],
    }


def frame_rates_of(images: Images) -> dict[str, float]:
    """The own rate of each video that has a frame among the images, and that can still be read."""
    paths = {}
    for shard, _, rows in images.by_shard(np.arange(len(images))):
        for id, name in zip(shard.ids(rows), shard.names(rows), strict=True):
            if split_frame(name)[1] is not None:
                paths[split_frame(id)[0]] = Path(shard.meta["origin"]["path"], split_frame(name)[0])
    rates = {}
    for id, path in paths.items():
        with suppress(ImportError, OSError, Undecodable):
            rates[id] = frame_rate(path)
    return rates


def _positive(rows: Iterable[Row]) -> list[Row]:
    """The rows that are of a class. A training set also holds rejected images."""
    return [row for row in rows if row.photo.origin != "rejected"]


def _grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _numbered(names: Iterable[str]) -> dict[str, str]:
    return {name: str(number) for number, name in enumerate(names, 1)}


def _rectangle(row: Row, width: int, height: int, digits: int) -> list[float]:
    """The row's box as left, top, width and height, in an image of this size."""
    x0, y0, x1, y1 = row.box or WHOLE_IMAGE
    return [round(float(value), digits) for value in (x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height)]


def _confidence(row: Row) -> float:
    """1 if a person said so. Otherwise it is the model's belief, or one half if the model has none."""
    if not row.qualifier:
        return 1.0
    low, high = UNCHECKED_CONFIDENCE
    return 0.5 if row.photo.confidence is None else round(min(max(row.photo.confidence, low), high), 3)
