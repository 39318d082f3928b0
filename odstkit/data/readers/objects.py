"""Images that a Python program holds: DataFrames, and datasets or lists of images."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from PIL import Image

from odstkit.data import tiff
from odstkit.data.containers import Container, Content, Entry, Listing
from odstkit.data.decode import Framing, as_viewed
from odstkit.data.images import Images
from odstkit.data.pack import pack
from odstkit.data.readers.arrays import converter, label_name
from odstkit.data.readers.columns import COLUMNS, label_column, labels_in
from odstkit.data.readers.folders import Folder
from odstkit.data.readers.tables import listing_of_table
from odstkit.data.tables import Table, match_header
from odstkit.errors import OdstError, some
from odstkit.progress import progress
from odstkit.storage.files import cache_root

PROBES = 24
"""How many items are read twice to detect random transforms. A random flip escapes that once in 16 million times."""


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
        return np.asarray(as_viewed(image.copy(), []))
    array = as_array(image)
    return converter(array[None])(array)


@dataclass
class Spool(Container):
    """A dataset's items, held on disk until they are packed."""

    lasting = False
    file: Any = None
    places: dict[str, int | Exception] = field(default_factory=dict)
    tiff_names: set[str] = field(default_factory=set)

    def tiffs(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.name in self.tiff_names]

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
    """Read anything with a length whose items are an image, an (image, label) pair, or a dict with both."""
    names = getattr(items, "classes", None)
    if labels is not None and len(labels) != len(items):
        raise OdstError(f"There are {len(items):,} images and {len(labels):,} labels. Give one label an image.")
    _check_repeatable(items)
    listing, key = Listing(classes=names), hashlib.blake2b(digest_size=10)
    places: dict[str, int | Exception] = {}
    tiffs: set[str] = set()
    with TemporaryFile() as file, progress("Reading the dataset", len(items), "images") as bar:
        for row in range(len(items)):
            label = None
            try:
                image, label = _image_and_label(items[row])
                content = content_of(image)
                if isinstance(content, bytes) and content.startswith(tiff.SIGNATURES):
                    tiffs.add(str(row))
                stored = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
                places[str(row)] = file.tell()
                np.save(file, stored)
                key.update(f"{row}{stored.shape}".encode() + stored.tobytes())
            except OSError as error:
                places[str(row)] = error
            named = (label_name(each, names) for each in ([label] if labels is None else labels_in(labels[row])))
            listing.entries += [Entry(str(row), "", name) for name in dict.fromkeys(named)]
            bar.update()
        spool = Spool(cache_root() / "memory" / key.hexdigest() / "dataset", file, places, tiffs)
        return pack(spool, framing, listing)


def _check_repeatable(items: Any) -> None:
    """Refuse a dataset with random transforms. An image is read once, so they would be frozen, and differ by load."""
    if isinstance(items, list | tuple) or not len(items):
        return
    for row in np.linspace(0, len(items) - 1, PROBES).astype(int).tolist():
        with suppress(OSError):
            first, second = (np.array(content_of(_image_and_label(items[row])[0])) for _ in range(2))
            if not np.array_equal(first, second):
                raise OdstError(
                    f"Item {row} of the dataset gives other pixels each time it is read. Give the dataset without its "
                    "random transforms. odstkit augments the images itself as it trains: see the setting `augment`."
                )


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
    """Read a pandas DataFrame with a column of images, or of paths that start at the working folder."""
    header = [str(name) for name in frame.columns]
    places = match_header(header, COLUMNS)
    if "path" not in places:
        raise OdstError(f"The DataFrame has the columns {some(frame.columns)}. Call one of them 'path' or 'image'.")
    cells = frame.astype(object).where(frame.notna(), None)
    label = label_column("", header, {})[0]
    images = cells.iloc[:, places["path"]].tolist()
    labels = [None] * len(images) if label is None else cells.iloc[:, label].tolist()
    notes = [] if label is None else [f"The DataFrame's labels come from its column {header[label]!r}."]
    if not all(isinstance(image, str | PathLike | None) for image in images):
        found = read_items(images, framing, labels)
        return replace(found, notes=(*notes, *found.notes))
    rows = [[str(cell) if isinstance(cell, str | PathLike | int) else "" for cell in row] for row in cells.to_numpy()]
    if label is not None:
        for row, cell in zip(rows, labels, strict=True):
            row[label] = str([label_name(each) or "" for each in labels_in(cell)])
    sheet = Table("The DataFrame", header, list(enumerate(rows)))
    listing = listing_of_table(sheet, Path.cwd(), "the DataFrame", {}, search=False)
    return pack(Folder(Path.cwd()), framing, replace(listing, notes=notes))
