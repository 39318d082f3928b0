"""Images that a Python program holds: DataFrames, and datasets or lists of images."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from odstkit.data.containers import Container, Content, Entry, Listing
from odstkit.data.decode import Framing, to_rgb
from odstkit.data.images import Images
from odstkit.data.pack import pack
from odstkit.data.readers.arrays import converter, label_name
from odstkit.data.readers.columns import COLUMNS, label_column, single_labels
from odstkit.data.readers.folders import Folder
from odstkit.data.readers.tables import listing_of_table
from odstkit.data.tables import Table, match_header
from odstkit.errors import OdstError, some
from odstkit.files import cache_root
from odstkit.progress import progress


def as_array(value: Any) -> np.ndarray:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def content_of(image: Any) -> bytes | np.ndarray:
    if isinstance(image, dict):
        image = image.get("bytes") or Path(image["path"])
    if isinstance(image, str | PathLike):
        return Path(image).read_bytes()
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        return np.asarray(to_rgb(ImageOps.exif_transpose(image)))
    array = as_array(image)
    return converter(array[None])(array)


@dataclass
class Spool(Container):
    """Items fetched once, since a dataset may give other pixels each time, and held on disk until they are packed."""

    lasting = False
    file: Any = None
    places: dict[str, int | Exception] = field(default_factory=dict)

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        for name in names:
            place = self.places.get(name, ValueError("it was in memory only"))
            if isinstance(place, int):
                self.file.seek(place)
                stored = np.load(self.file)
                yield stored.tobytes() if stored.ndim == 1 else stored
            else:
                yield place


def read_items(items: Any, framing: Framing, labels: Any = None) -> Images:
    """From anything with a length whose items are an image, an (image, label) pair, or a dict with both."""
    names = getattr(items, "classes", None)
    if labels is not None and len(labels) != len(items):
        raise OdstError(f"There are {len(items):,} images and {len(labels):,} labels. Give one label an image.")
    listing, key = Listing(classes=names), hashlib.blake2b(digest_size=10)
    places: dict[str, int | Exception] = {}
    with TemporaryFile() as file, progress("Reading the dataset", len(items), "images") as bar:
        for row in range(len(items)):
            label = None
            try:
                image, label = _image_and_label(items[row])
                content = content_of(image)
                stored = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
                places[str(row)] = file.tell()
                np.save(file, stored)
                key.update(f"{row}{stored.shape}".encode() + stored.tobytes())
            except OSError as error:
                places[str(row)] = error
            listing.entries.append(Entry(str(row), "", label_name(label if labels is None else labels[row], names)))
            bar.update()
        return pack(Spool(cache_root() / "memory" / key.hexdigest() / "dataset", file, places), framing, listing)


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, dict) and "bytes" not in item:
        places, values = match_header(list(item), COLUMNS), list(item.values())
        if "path" not in places:
            raise OdstError(f"The dataset's items have the keys {some(item)}. Call one of them 'image'.")
        return values[places["path"]], values[places["label"]] if "label" in places else None
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def read_frame(frame: Any, framing: Framing) -> Images:
    """A pandas DataFrame with a column of paths, which start at the working folder, or of images."""
    header = [str(name) for name in frame.columns]
    if "path" not in (places := match_header(header, COLUMNS)):
        raise OdstError(f"The DataFrame has the columns {some(frame.columns)}. Call one of them 'path' or 'image'.")
    cells, label = frame.astype(object).where(frame.notna(), None), label_column("", header, {})[0]
    images = cells.iloc[:, places["path"]].tolist()
    labels, notes = single_labels([None] * len(images) if label is None else cells.iloc[:, label].tolist())
    if label is not None:
        notes.append(f"The DataFrame's labels come from its column {header[label]!r}.")
    if not all(isinstance(image, str | PathLike | None) for image in images):
        found = read_items(images, framing, labels)
        return replace(found, notes=(*notes, *found.notes))
    rows = [[str(cell) if isinstance(cell, str | PathLike | int) else "" for cell in row] for row in cells.to_numpy()]
    if label is not None:
        for row, name in zip(rows, labels, strict=True):
            row[label] = label_name(name) or ""
    listing = listing_of_table(Table("The DataFrame", header, list(enumerate(rows))), Path.cwd(), "the DataFrame", {})
    return pack(Folder(Path.cwd()), framing, replace(listing, notes=notes))
