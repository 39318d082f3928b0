"""The photos that a search starts from. It keeps copies of them and their embeddings, so the originals may go."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from odstkit.curate.annotated_examples import annotated_examples
from odstkit.curate.classes import Places, class_name
from odstkit.curate.pool import AnyEmbedder
from odstkit.data import Framing, Images
from odstkit.data.annotations import Annotations, is_annotations
from odstkit.data.containers import skipped_note
from odstkit.data.images import join
from odstkit.data.names import known_as
from odstkit.data.originals import as_file, originals
from odstkit.data.readers import read_labelled, read_source
from odstkit.data.readers.columns import split_source
from odstkit.data.readers.folders import is_image
from odstkit.data.readers.metadata import check_labels
from odstkit.data.shard import FORMAT
from odstkit.data.user_task import name_of
from odstkit.data.video import is_video
from odstkit.data.video_sources import split_frame
from odstkit.embeddings import Embedder
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.errors import Damaged, OdstError
from odstkit.labels import Box
from odstkit.models.backbone import Backbone
from odstkit.progress import say
from odstkit.storage.files import atomic, digest, read_arrays, write_arrays


class Example(NamedTuple):
    """A path as the command line gives it. Photos without a name are one class, which is named for the first."""

    name: str | None
    path: str | Path
    box: Sequence[float] | None = None
    """Where the subject is, in the upright photo's pixels."""


class ClassExamples(NamedTuple):
    images: Images
    boxes: Places = ()

    @property
    def hashes(self) -> list[int]:
        return hashes_of(self.images)


def read_examples(like: Any, framing: Framing, quietly: bool = False) -> dict[str, ClassExamples]:
    """The examples of each class, from `{name: source}`, from one source, or from a list of paths or of `Example`s.

    One photo may come as a pair of it and a box.
    """
    found: dict[str, list[ClassExamples]] = {}
    for name, source, box in _named_sources(like):
        path, options = split_source(source) if _is_path(source) else (Path(), {})
        if is_annotations(path) and box is None:
            groups, notes = annotated_examples(Annotations.read(path, options), name, "label" in options, framing)
        else:
            groups, notes = _plain_examples(source, name, box, framing)
        for note in [] if quietly else notes:
            say(note)
        for each, (images, boxes) in groups.items():
            if len(images):
                known = known_as(class_name(each), found) or class_name(each)
                found.setdefault(known, []).append(ClassExamples(images.unlabelled(), boxes))
    return {
        name: ClassExamples(join([each.images for each in groups]), tuple(box for each in groups for box in each.boxes))
        for name, groups in found.items()
    }


def _plain_examples(
    source: Any, name: str | None, box: Any, framing: Framing
) -> tuple[dict[str, tuple[Images, Places]], list[str]]:
    """The photos and boxes of each class of one source, and sentences on what is left out."""
    images = _read(source, framing)
    boxes = () if box is None else (_place(images, source, box),)
    notes = [skipped_note(images.skipped, " among the examples")] if images.skipped else []
    if name is None:
        check_labels(images)
    if name is not None or np.all(images.labels < 0):
        return {name_of(source) if name is None else name: (images.once(), boxes)}, notes
    if np.any(images.labels < 0):
        notes.append(f"Examples outside any class are left out: {np.sum(images.labels < 0):,}.")
    return {each: (images.subset(images.labels == label), boxes) for label, each in enumerate(images.classes)}, notes


def _place(images: Images, source: Any, box: Any) -> tuple[int, Box]:
    what = str(source) if isinstance(source, str | Path) else "the example"
    if len(images) > 1:
        raise OdstError(f"A box belongs to one photo, and {what} holds {len(images):,}. Give each its own box.")
    return hashes_of(images)[0], Box.of(box, what, images.sizes_at(np.arange(1))[0])


def _named_sources(like: Any) -> list[tuple[Any, Any, Any]]:
    """Each source with its class's name and its box, either of which may be None."""
    if isinstance(like, Mapping):
        return [(name, *source) for name, each in like.items() for source in _sources(each)]
    if isinstance(like, list) and all(isinstance(each, Example) for each in like):
        given = like
    else:
        given = [] if like is None else [(None, *source) for source in _sources(like)]
    loose = [path for name, path, _ in given if name is None and _is_path(path) and _is_photo_or_video(path)]
    return [
        (
            name_of(split_frame(str(loose[0]))[0]) if name is None and _is_path(path) and path in loose else name,
            path,
            box,
        )
        for name, path, box in given
    ]


def _sources(given: Any) -> list[tuple[Any, Any]]:
    """One class's sources, each with its box or None."""
    if _is_boxed(given):
        return [tuple(given)]
    if isinstance(given, list | tuple) and given and (all(map(_is_path, given)) or any(map(_is_boxed, given))):
        return [tuple(each) if _is_boxed(each) else (each, None) for each in given]
    return [(given, None)]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | Path)


def _is_photo_or_video(path: str | Path) -> bool:
    return is_image(Path(path).name) or is_video(split_frame(split_source(path)[0].name)[0])


def _is_one_image(value: Any) -> bool:
    return isinstance(value, bytes | Image.Image) or (getattr(value, "ndim", 0) == 3 and value.shape[-1] in (3, 4))


def _is_boxed(value: Any) -> bool:
    """Whether it is a photo and a row of numbers, and not two photos, or several with their labels."""
    if not (isinstance(value, list | tuple) and len(value) == 2):
        return False
    photo, box = value
    is_row = getattr(box, "ndim", 0) == 1 or (isinstance(box, list | tuple) and not _is_boxed(box))
    return is_row and (isinstance(photo, str | Path | Images) or _is_one_image(photo))


def _read(source: Any, framing: Framing) -> Images:
    images = read_labelled([source] if _is_one_image(source) else source, framing)
    where = source if isinstance(source, str | Path) else "what was given"
    if not len(images):
        raise OdstError(f"Found no example photo in {where}.{images.why_empty} Give another.")
    return images


def hashes_of(images: Images) -> list[int]:
    return images.hashes_at(np.arange(len(images))).tolist()


def copy_originals(images: Images, hashes: list[int], folder: Path) -> dict[int, Path]:
    """Copy the originals that `folder` lacks into it, named by hash. Returns all the files there."""
    files = {int(file.stem, 16): file for file in folder.glob("[0-9a-f]" * 16 + ".*")}
    new = np.array([row for row, content in enumerate(hashes) if content not in files], np.int64)
    for place, source, content in originals(images, new):
        if isinstance(content, Exception):
            raise OdstError(f"{source} cannot be copied: {content}. Put it back.")
        key, (data, ending) = hashes[new[place]], as_file(source, content)
        with atomic(files.setdefault(key, folder / f"{key:016x}{ending}")) as draft:
            draft.write_bytes(data)
    return files


class Examples:
    """The folder `examples`, in which each photo is named by its content hash."""

    def __init__(self, search: Path, embedder: AnyEmbedder, framing: Framing) -> None:
        self.path, self.embedder, self.framing = search / "examples", embedder, framing
        given = isinstance(embedder, GivenEmbeddings)  # Those do not depend on how odstkit decodes an image.
        key = embedder.key if given else digest(embedder.key, FORMAT, framing.ranges)
        self._file = self.path / f".embeddings-{key}.npz"
        self._vectors: dict[int, np.ndarray] = {}
        self._regions: dict[int, np.ndarray] = {}
        self._pictures: dict[int, int] = {}

    def keep(self, images: Images) -> None:
        hashes = hashes_of(images)
        self._save(hashes, images)
        copy_originals(images, hashes, self.path)
        self.name_copies(self.path, hashes, self.vectors(hashes))

    def name_copies(self, folder: Path, hashes: list[int], vectors: np.ndarray) -> None:
        """Save the copies' vectors in `folder`, since a file of embeddings knows only the originals' ids."""
        if isinstance(self.embedder, GivenEmbeddings):
            self.embedder.name_copies(folder, {f"{each:016x}": row for each, row in zip(hashes, vectors, strict=True)})

    def images(self, hashes: list[int]) -> Images:
        """The copies of the examples with these hashes, in that order."""
        self.path.mkdir(exist_ok=True)
        found = read_source(self.path, self.framing)
        rows = {id.partition(".")[0]: row for row, id in enumerate(found.ids)}
        names = [f"{content:016x}" for content in hashes]
        lost = [name for name in names if name not in rows]
        if lost:
            raise OdstError(
                f"The example {lost[0]} is missing from {self.path}. Restore it, or give the examples again."
            )
        return found.subset(np.array([rows[name] for name in names], np.int64))

    def pictures(self, hashes: list[int]) -> dict[int, int]:
        """The examples' picture keys, by hash. The hash stands in for that of a lost copy."""
        if not self._pictures.keys() >= set(hashes):
            self._pictures |= zip(hashes, hashes, strict=True)
            with suppress(OdstError, OSError):
                keys = self.images(hashes).pictures_at(np.arange(len(hashes)))
                self._pictures |= zip(hashes, keys.tolist(), strict=True)
        return self._pictures

    def vectors(self, hashes: list[int]) -> np.ndarray:
        if not self._vectors.keys() >= set(hashes):
            self._load()
        missing = [content for content in hashes if content not in self._vectors]
        if missing:
            self._save(missing, self.images(missing))
        width = self.embedder.backbone.width
        return np.array([self._vectors[content] for content in hashes], np.float32).reshape(-1, width)

    def regions(self, hashes: list[int]) -> np.ndarray | None:
        """The records of the examples' regions, if the encoder gives any and there are examples."""
        self.vectors(hashes)
        return np.array([self._regions[content] for content in hashes]) if hashes and self._regions else None

    def in_boxes(self, boxes: Mapping[int, Sequence[Box]]) -> dict[int, np.ndarray]:
        """For each example with boxes, a region of what they hold. It is saved, so that opening needs no network."""
        if not (isinstance(self.embedder, Embedder) and self.embedder.region_store):
            return {}
        found = {}
        for content, own in boxes.items():
            file = self.path / f".box-{digest(self._file.name, content, own)}.npz"
            try:
                found[content] = read_arrays(file)["region"]
            except Damaged:
                mean = self.embedder.in_boxes(self.images([content] * len(own)), np.array(own)).mean(axis=0)
                found[content] = mean / np.linalg.norm(mean)
                with suppress(OSError):
                    write_arrays(file, {"region": found[content]})
        return found

    def _load(self) -> None:
        with suppress(Damaged):
            saved = read_arrays(self._file)
            self._vectors |= zip(saved["hashes"].tolist(), saved["vectors"], strict=True)
            self._regions |= zip(saved["hashes"].tolist(), saved.get("regions", ()), strict=False)

    def _save(self, hashes: list[int], images: Images) -> None:
        self._load()
        if not self._vectors.keys() >= set(hashes):
            features, rows = self.embedder.embed(images, "examples"), np.arange(len(images))
            self._vectors |= zip(hashes, features.take(rows), strict=True)
            arrays = {"hashes": np.array(list(self._vectors), np.uint64), "vectors": list(self._vectors.values())}
            if features.regions:
                self._regions |= zip(hashes, features.regions.take(rows), strict=True)
                arrays["regions"] = [self._regions[content] for content in self._vectors]
            with suppress(OSError):  # The search may be on a read-only disk.
                write_arrays(self._file, arrays)


def warn_of_unused_boxes(examples: Mapping[str, ClassExamples], backbone: Backbone) -> None:
    if not backbone.region_width and any(each.boxes for each in examples.values()):
        remedy = "Use --set field_of_view=frame." if backbone.patch_width else "Use an encoder that gives patches."
        say(f"Warning: this search has no regions, so it learns from an example's whole photo, not its box. {remedy}")
