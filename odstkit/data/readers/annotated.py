"""The images that a COCO or MegaDetector file names, labelled by its annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from odstkit.data.annotation_formats import AnnotatedImage
from odstkit.data.annotations import Annotations, Corners, has_shape, shape_notes
from odstkit.data.containers import Entry, Listing, Skipped
from odstkit.data.contents import file_of
from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.data.names import name_key
from odstkit.data.pack import pack
from odstkit.data.readers.folders import Folder
from odstkit.data.readers.tables import Files
from odstkit.data.shard import as_text
from odstkit.data.video import is_video
from odstkit.data.video_sources import split_frame
from odstkit.errors import OdstError
from odstkit.storage.files import stamp

Located = dict[str, list[AnnotatedImage]]
"""A file's entries by their image's path from the image folder. A file may list an image twice."""


def read_annotated(path: Path, framing: Framing, options: Mapping[str, str]) -> Images:
    """All the file's images, with a row for each class of each. One with no annotation that counts is unlabelled."""
    file = Annotations.read(path, options)
    return _packed(file, file.images, framing)[0]


def read_boxes(file: Annotations, framing: Framing) -> tuple[Images, list[list[Corners]]]:
    """Only the labelled images, with a row for each class of each, and the boxes of each row, the largest first."""
    labelled = [image for image in file.images if file.by_category(image)]
    if not labelled:
        raise OdstError(" ".join([f"{file.path} has no annotation that can serve as an example.", *file.notes()]))
    images, located = _packed(file, labelled, framing)
    by_id = {as_text(name): entries for name, entries in located.items()}
    boxes, reshaped = [], set()
    for id, label, size in zip(images.ids, images.labels, images.sizes_at(np.arange(len(images))), strict=True):
        found = [
            file.corners(image, annotation, size)
            for image in by_id.get(id, ())
            for name, annotations in file.by_category(image).items()
            if name_key(name) == name_key(images.classes[label])
            for annotation in annotations
        ]
        boxes.append(largest_first(found))
        reshaped |= {id for image in by_id.get(id, ()) if not has_shape(image, size)}
    return replace(images, notes=(*images.notes, *shape_notes(len(reshaped)))), boxes


def largest_first(boxes: Sequence[Corners | None]) -> list[Corners]:
    return sorted(filter(None, boxes), key=lambda box: (box[2] - box[0]) * (box[3] - box[1]), reverse=True)


def image_folder(path: Path) -> Path:
    """The folder below which a file's images are: its own, or the one above if it lies in `annotations` as in COCO."""
    folder = path.absolute().parent
    return folder.parent if folder.name.lower() == "annotations" else folder


def _packed(file: Annotations, wanted: list[AnnotatedImage], framing: Framing) -> tuple[Images, Located]:
    folder = image_folder(file.path)
    located, skipped = _locate(file, wanted, folder)
    if skipped and not located:
        raise OdstError(
            f"None of the images in {file.path} was found, such as {skipped[0].path} ({skipped[0].reason}). Put the "
            "file in a folder that holds the images."
        )
    listing = Listing(skipped=skipped, notes=file.notes())
    for name, entries in located.items():
        labels = dict.fromkeys(label for image in entries for label in file.by_category(image))
        listing.entries += [Entry(name, stamp(folder / file_of(name)), label or None) for label in labels or [""]]
    return pack(Folder(folder), framing, listing), located


def _locate(file: Annotations, wanted: list[AnnotatedImage], folder: Path) -> tuple[Located, list[Skipped]]:
    found = Files(folder, search=True).find({split_frame(path)[0] for image in wanted for path in image.paths})
    located: Located = {}
    skipped = []
    for image in wanted:
        path = next((path for path in image.paths if found[split_frame(path)[0]]), image.paths[0])
        written = split_frame(path)[0]
        matches = found[written]
        if is_video(path):
            skipped.append(Skipped(as_text(path), f"{file.path.name} does not say which of its frames is meant"))
        elif len(matches) == 1:
            located.setdefault(matches[0].as_posix() + path.removeprefix(written), []).append(image)
        else:
            problem = "several files have that name" if matches else "the file is missing"
            skipped.append(Skipped(as_text(image.paths[0]), f"{file.path.name}: {problem}"))
    return located, skipped
