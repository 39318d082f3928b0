"""The photos that a search starts from. It keeps copies of them and their embeddings, so the originals may go."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from odstkit.curate.classes import class_name
from odstkit.curate.pool import AnyEmbedder
from odstkit.data import Framing, Images
from odstkit.data.containers import skipped_note
from odstkit.data.images import join
from odstkit.data.names import known_as
from odstkit.data.originals import as_file, originals
from odstkit.data.readers import read_labelled, read_source
from odstkit.data.readers.folders import is_image
from odstkit.data.readers.metadata import check_labels
from odstkit.data.shard import FORMAT
from odstkit.data.user_task import name_of
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.errors import Damaged, OdstError
from odstkit.progress import say
from odstkit.storage.files import atomic, digest, read_arrays, write_arrays


class Example(NamedTuple):
    """A path as the command line gives it. Photos without a name are one class, which is named for the first."""

    name: str | None
    path: str | Path


def read_examples(like: Any, framing: Framing, quietly: bool = False) -> dict[str, Images]:
    """The examples of each class, from `{name: source}`, from one source, or from a list of paths or of `Example`s."""
    found: dict[str, list[Images]] = {}
    for name, source in _named_sources(like):
        images = _read(source, framing)
        if images.skipped and not quietly:
            say(skipped_note(images.skipped, " among the examples"))
        if name is None:
            check_labels(images)
        if name is None and np.any(images.labels >= 0):
            loose = int(np.sum(images.labels < 0))
            if loose and not quietly:
                say(f"Examples outside any class are left out: {loose:,}.")
            groups = {each: images.subset(images.labels == label) for label, each in enumerate(images.classes)}
        else:
            groups = {name_of(source) if name is None else name: images.once()}
        for each, group in groups.items():
            if len(group):
                found.setdefault(known_as(class_name(each), found) or class_name(each), []).append(group.unlabelled())
    return {name: join(groups) for name, groups in found.items()}


def _named_sources(like: Any) -> list[tuple[Any, Any]]:
    if isinstance(like, Mapping):
        several = {name: each if _is_paths(each) else [each] for name, each in like.items()}
        return [(name, source) for name, sources in several.items() for source in sources]
    if _is_paths(like):
        like = [Example(None, each) for each in like]
    if not (isinstance(like, list) and all(isinstance(each, Example) for each in like)):
        return [] if like is None else [(None, like)]
    loose = [path for name, path in like if name is None and is_image(Path(path).name)]
    return [(name_of(loose[0]) if name is None and path in loose else name, path) for name, path in like]


def _is_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(each, str | Path) for each in value)


def _read(source: Any, framing: Framing) -> Images:
    single = isinstance(source, bytes | Image.Image) or (getattr(source, "ndim", 0) == 3 and source.shape[-1] in (3, 4))
    images = read_labelled([source] if single else source, framing)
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

    def _load(self) -> None:
        with suppress(Damaged):
            saved = read_arrays(self._file)
            self._vectors |= zip(saved["hashes"].tolist(), saved["vectors"], strict=True)

    def _save(self, hashes: list[int], images: Images) -> None:
        self._load()
        if not self._vectors.keys() >= set(hashes):
            vectors = self.embedder.embed(images, "examples").take(np.arange(len(images)))
            self._vectors |= zip(hashes, vectors, strict=True)
            arrays = {"hashes": np.array(list(self._vectors), np.uint64), "vectors": list(self._vectors.values())}
            with suppress(OSError):  # The search may be on a read-only disk.
                write_arrays(self._file, arrays)
