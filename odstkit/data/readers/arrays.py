"""Arrays of images: in memory, in `.npy` and `.npz` files, and converted once from a dataset's own format."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.containers import Container, Content, Entry, Listing
from odstkit.data.decode import Framing
from odstkit.data.images import UNLABELLED, Images, number_labels
from odstkit.data.names import tidy
from odstkit.data.pack import pack
from odstkit.data.readers.archives import check_expansion
from odstkit.data.shard import map_in_place
from odstkit.errors import OdstError, some
from odstkit.storage.cache import cached_folder
from odstkit.storage.files import cache_root, digest, read_json, stamp, write_json

IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "pixels", "arr_0")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_1")
CHANNELS = (1, 3, 4)


def converter(array: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from one of the array's images to uint8 (H, W), (H, W, 3) or (H, W, 4), if there is no doubt how."""
    numeric = array.dtype.kind in "buif" and array.size > 0
    low, high = (0, 255) if array.dtype == np.uint8 or not numeric else (float(array.min()), float(array.max()))

    def refusal(problem: str) -> OdstError:
        values = f" and values from {array.min():g} to {array.max():g}" if numeric else ""
        return OdstError(
            f"An array of shape {array.shape}, dtype {array.dtype}{values} {problem}. "
            "Give uint8 images of shape (N, height, width, 3)."
        )

    first, last = (array.ndim == 4 and array.shape[axis] in CHANNELS for axis in (1, -1))
    if not numeric or not (first or last or (array.ndim == 3 and min(array.shape[1:]) > max(CHANNELS))):
        raise refusal("is not a stack of images")
    if first and last:
        raise refusal("could have its channels first or last")
    if array.dtype.kind in "bf" and 0 <= low <= high <= 1:
        scale = 255.0
    elif array.dtype == np.uint16 and high > 255:
        scale = 255 / 65535
    elif low >= 0 and 1 < high <= 255 and (array.dtype.kind != "f" or high > 32 or not np.any(array % 1)):
        scale = 1.0
    else:
        raise refusal("has no clear range of brightness")

    def convert(image: np.ndarray) -> np.ndarray:
        image = np.moveaxis(image, 0, -1) if first else image
        image = image if image.dtype == np.uint8 else np.rint(image * np.float32(scale)).astype(np.uint8)
        image = np.repeat(np.atleast_3d(image), 3, axis=2) if np.atleast_3d(image).shape[2] == 1 else image
        return np.ascontiguousarray(image)

    return convert


def label_name(label: Any, names: Sequence[str] | None = None) -> str | None:
    """A label of any type as a class name. None, NaN, an empty text and a negative number mean unlabelled."""
    label = label.item() if hasattr(label, "item") else label
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, int | float) and not isinstance(label, bool):
        if not label >= 0:
            return None
        if label == int(label):
            if names and label >= len(names):
                raise OdstError(f"Found the label {label}, but only {len(names)} class names. Correct one of them.")
            label = names[int(label)] if names else int(label)
    return None if label is None else tidy(str(label)) or None


def encode_labels(labels: Any, count: int, names: Sequence[str] | None = None) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels of any type as indices into a tuple of class names."""
    if labels is None:
        return np.broadcast_to(np.int32(UNLABELLED), count), ()
    values = np.asarray(labels)
    if values.shape not in ((count,), (count, 1)):
        raise OdstError(f"There are {count:,} images, but the labels have shape {values.shape}. Give one an image.")
    return number_labels([label_name(label, names) for label in values.ravel().tolist()], names)


def load_array_file(path: Path) -> tuple[np.ndarray, Any]:
    """The images and the labels, or None, of a NumPy file. Object arrays, which could run code, are refused."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            check_expansion(path, sum(member.file_size for member in loaded.zip.infolist()))
            keys = {key.lower(): key for key in loaded.files}
            images = [keys[key] for key in IMAGE_KEYS if key in keys] or loaded.files
            if len(images) != 1:
                raise OdstError(f"{path} holds {some(loaded.files)}. Call the images 'images' and any labels 'labels'.")
            return loaded[images[0]], next((loaded[keys[key]] for key in LABEL_KEYS if key in keys), None)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = "it holds Python objects, or is no NumPy file" if "pickle" in str(error) else error
        raise OdstError(f"Cannot read {path}: {reason}. Save it again as plain arrays with numpy.save.") from None


@dataclass
class Array(Container):
    """An array of images. `path` is its NumPy file, or only a cache key if the array is in memory."""

    array: np.ndarray | None = None

    def listing(self) -> Listing:
        assert self.array is not None
        version = stamp(self.path) if self.path.exists() else ""
        return Listing([Entry(str(row), version) for row in range(len(self.array))])

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        array = load_array_file(self.path)[0] if self.array is None else self.array
        convert = converter(array)
        return (convert(array[int(name)]) for name in names)


def read_array(
    array: np.ndarray,
    framing: Framing,
    labels: Any = None,
    names: Sequence[str] | None = None,
    path: Path | None = None,
) -> Images:
    """Read an array of images. A file of the right layout and size is mapped in place, and any other is packed."""
    converter(array)
    numbers, classes = encode_labels(labels, len(array), names)
    fits = array.dtype == np.uint8 and array.shape[1:] == (framing.size, framing.size, 3) and framing.crop == 1
    if path and fits and isinstance(array, np.memmap) and array.flags.c_contiguous:
        return Images((map_in_place(path, array.shape, array.offset),), np.arange(len(array)), numbers, classes)
    if path is None:
        content = hashlib.blake2b(np.ascontiguousarray(array).data).hexdigest()
        path = cache_root() / "memory" / digest(content, array.shape, array.dtype) / "array"
    return replace(pack(Array(path, array), framing), labels=numbers, classes=classes)


def read_array_file(path: Path, framing: Framing) -> Images:
    array, labels = load_array_file(path)
    return read_array(array, framing, labels, path=path)


Made = tuple[np.ndarray, Any, Sequence[str] | None]
"""Pixels (N, H, W, 3) or grey (N, H, W), labels or None, and class names or None."""


def made_once(key: object, make: Callable[[], Made], framing: Framing, files: Sequence[Path] = ()) -> Images:
    """Cache the images that `make` gives, under `key`, and read them from there.

    `files` are the files that they are made from. Once those are gone, trimming the cache keeps the images.
    """

    def fill(folder: Path) -> None:
        pixels, labels, names = make()
        numbers, classes = encode_labels(labels, len(pixels), names)
        rgb = pixels if pixels.ndim == 4 else pixels[..., None].repeat(3, axis=3)
        np.save(folder / "pixels.npy", np.ascontiguousarray(rgb))
        np.save(folder / "labels.npy", numbers)
        write_json(folder / "classes.json", classes)
        write_json(folder / "sources.json", [str(file.absolute()) for file in files])

    folder = cached_folder(cache_root() / "arrays-1" / digest(key), fill)
    images = read_array_file(folder / "pixels.npy", framing)
    return replace(images, labels=np.load(folder / "labels.npy"), classes=tuple(read_json(folder / "classes.json")))


def converted_once(path: Path, make: Callable[[], Made], framing: Framing) -> Images:
    """`made_once` for images that come from one file, and are converted again when it changes."""
    return made_once([(path.absolute(), stamp(path))], make, framing, [path])
