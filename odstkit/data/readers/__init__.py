"""Choose the reader for a source."""

import glob
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.annotations import is_annotations
from odstkit.data.containers import Entry, Listing, Skipped
from odstkit.data.decode import Framing
from odstkit.data.events import Timeline
from odstkit.data.images import Images, join
from odstkit.data.names import known_as
from odstkit.data.pack import pack
from odstkit.data.readers import archives, cifar
from odstkit.data.readers.annotated import read_annotated
from odstkit.data.readers.arrays import read_array, read_array_file
from odstkit.data.readers.columns import split_source
from odstkit.data.readers.folders import Folder, is_image
from odstkit.data.readers.layout import first_folder, with_class_folders, wrapper_of
from odstkit.data.readers.leftovers import is_clutter
from odstkit.data.readers.metadata import with_metadata
from odstkit.data.readers.objects import as_array, read_frame, read_items
from odstkit.data.readers.parquet import Parquet
from odstkit.data.readers.tables import read_table
from odstkit.data.tables import ENDINGS as TABLE_ENDINGS
from odstkit.data.video import is_video
from odstkit.data.video_sources import FRAME_RATE, checked_rate, split_frame
from odstkit.errors import OdstError
from odstkit.storage.files import stamp

BUNDLES = (*archives.ENDINGS, ".parquet", ".npy", ".npz")
"""The endings of files that hold many images. A folder of these is read as one source."""


def read_source(source: Any, framing: Framing) -> Images:
    """Read a source, with one row for each image."""
    return read_labelled(source, framing).once()


def read_labelled(source: Any, framing: Framing, frame_rate: float = FRAME_RATE) -> Images:
    """Read a source, with one row for each class of each image. A path that ends in `#fps=2` sets its own rate."""
    if isinstance(source, Images):
        return source
    if isinstance(source, str | PathLike):
        path, chosen = split_source(source)
        rate = checked_rate(chosen.pop("fps", frame_rate))
        images = _read_path(path, chosen, framing, rate)
        ranges = images.ranges
        if not all(shard.decoding.ranges.items() <= ranges.items() for shard in images.shards):
            images = _read_path(path, chosen, replace(framing, ranges=ranges), rate)  # Put its archives on one scale.
        return replace(images, notes=(*images.notes, *Timeline(images.once()).notes()))
    if hasattr(source, "iloc"):
        return read_frame(source if source.ndim == 2 else source.to_frame("path"), framing)
    if hasattr(source, "ndim"):
        return read_array(as_array(source), framing)
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], list):
        return read_items(source[0], framing, list(source[1]))
    if isinstance(source, tuple) and len(source) == 2 and hasattr(source[0], "ndim"):
        return read_array(as_array(source[0]), framing, as_array(source[1]))
    if hasattr(source, "__len__") and hasattr(source, "__getitem__") and not isinstance(source, dict):
        return read_items(source, framing)
    raise OdstError(
        f"Cannot read images from a {type(source).__name__}. Give a path, an array, a pair of images and labels, "
        "a DataFrame, or a dataset with a length."
    )


def _read_path(path: Path, chosen: dict[str, str], framing: Framing, rate: float) -> Images:
    for dataset, layout in cifar.LAYOUTS.items():
        if path.exists() and path.name in (layout.folder, layout.archive):
            return cifar.read_official(path, dataset, "train", framing)
    if path.is_dir():
        return _read_folder(path, chosen, framing, rate)
    if path.is_file():
        return _read_file(path, chosen, framing, rate)
    video, time = split_frame(str(path))
    if time is not None and Path(video).is_file():
        return _frame_at(_read_file(Path(video), chosen, framing, rate), time)
    matches = [Path(match) for match in sorted(glob.glob(str(path)))]  # noqa: PTH207 (the pattern may be absolute)
    bundles = [match for match in matches if match.name.lower().endswith(BUNDLES) and not is_clutter(match.name)]
    if bundles:
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        return _read_bundles(bundles, root, chosen, framing)
    raise OdstError(f"{path} does not exist. Check the path.")


def _frame_at(frames: Images, time: int) -> Images:
    """The one of a video's frames that is nearest to this many milliseconds."""
    offsets = frames.captures_at(np.arange(len(frames)))["offset"]
    if len(frames) and time > offsets[-1] + 1000:
        raise OdstError(f"There is no frame at {time / 1000} seconds. The last is {frames.ids[-1]}.")
    return replace(frames.subset(np.argsort(np.abs(offsets - time))[:1]), notes=())


def _read_folder(path: Path, chosen: dict[str, str], framing: Framing, rate: float) -> Images:
    listing = Folder(path).listing()
    # Arrays that lie beside loose images are more often masks or features than images.
    stills = [entry.name for entry in listing.entries if not is_video(entry.name)]
    endings = (*archives.ENDINGS, ".parquet") if stills else BUNDLES
    bundles = [name for name, _ in listing.skipped if name.lower().endswith(endings)]
    wrapper = wrapper_of([entry.name for entry in listing.entries] + bundles)
    listing = with_metadata(with_class_folders(listing, wrapper), path, chosen)
    listing.skipped = [entry for entry in listing.skipped if not entry.path.lower().endswith(endings)]
    loose = pack(Folder(path), framing, listing, rate)
    if not bundles:
        return loose
    if not len(loose):
        return join([_read_bundles([path / name for name in bundles], path, chosen, framing), loose.unlabelled()])
    parts, unpacked = [loose], loose.hashes()
    for name in bundles:
        images = _read_bundles([path / name], path, chosen, framing)
        top = known_as(first_folder(name.removeprefix(wrapper)) or "", loose.classes)
        if top:
            images = replace(images, labels=np.zeros(len(images), np.int32), classes=(top,))
        twice = images.find(unpacked)
        if len(twice):
            note = f"Images of {Path(name).name} that also lie unpacked beside it count once: {len(twice):,}."
            images = replace(images.subset(np.delete(np.arange(len(images)), twice)), notes=(note,))
        parts.append(images if len(images) else images.unlabelled())
    return join(parts)


def _read_bundles(files: list[Path], root: Path, chosen: dict[str, str], framing: Framing) -> Images:
    parts, skipped = [], []
    for file in files:
        name = file.relative_to(root).as_posix()
        try:
            parts.append(_read_file(file, chosen, framing).prefixed(name + "/"))
        except OdstError as error:
            skipped.append(Skipped(name, str(error)))
    return join([*parts, Images((), np.empty(0, np.int64), np.empty(0, np.int32), (), tuple(skipped))])


def _read_file(path: Path, chosen: dict[str, str], framing: Framing, rate: float = FRAME_RATE) -> Images:
    name = path.name.lower()
    if name.endswith(archives.ENDINGS):
        return pack(archives.Archive(path), framing)
    if name.endswith(TABLE_ENDINGS):
        return read_table(path, framing, chosen, rate)
    if is_annotations(path):
        return read_annotated(path, framing, chosen)
    if name.endswith(".parquet"):
        return pack(Parquet(path, chosen), framing)
    if name.endswith((".npy", ".npz")):
        return read_array_file(path, framing)
    if is_image(name) or is_video(name):
        return pack(Folder(path.parent), framing, Listing([Entry(path.name, stamp(path))]), rate)
    raise OdstError(
        f"Cannot tell what {path} is. Give a folder, an image, a video, or a file ending in "
        f"{', '.join(BUNDLES + TABLE_ENDINGS)} or .json."
    )
