"""Zip and tar archives, WebDataset shards included. Nothing is ever unpacked to disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from odstkit.data.containers import MAX_FILE_BYTES, Container, Content, Entry, Listing, Skipped
from odstkit.data.images import class_order
from odstkit.data.readers.folders import NOT_AN_IMAGE, TOO_LARGE, is_clutter, is_image
from odstkit.data.readers.splits import without_splits
from odstkit.data.shard import as_text
from odstkit.errors import OdstError
from odstkit.files import stamp

ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200
MAX_LABEL_BYTES = 1000
DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def check_expansion(path: Path, expanded: int) -> None:
    """Images hardly compress, so an archive that grows this much holds something else."""
    if expanded > max(MAX_FILE_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise OdstError(
            f"{path} expands to over 1 GiB and over {MAX_EXPANSION} times its size, which is past the limit. "
            "If you trust it, unpack it and give the folder."
        )


class Member(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes] | None
    """None for a symbolic link or a device. Valid until the next member is reached."""


def sample_key(name: str) -> str:
    """`a.v2.jpg` and `a.v2.cls` pair up; `a.v3.jpg` is another sample."""
    return name.rpartition(".")[0]


def short_key(name: str) -> str:
    """WebDataset's own key ends at the first dot of the base name."""
    folder, _, base = name.rpartition("/")
    return f"{folder}/{base.partition('.')[0]}".removeprefix("/")


class Archive(Container):
    def _members(self) -> Iterator[Member]:
        if self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as zipped:
                check_expansion(self.path, sum(info.file_size for info in zipped.infolist()))
                for info in zipped.infolist():
                    # macOS and Linux write UTF-8 names without setting the flag that says so.
                    unflagged = not info.flag_bits & 0x800 and info.create_system == 3
                    name = (
                        info.filename.encode("cp437").decode(errors="surrogateescape") if unflagged else info.filename
                    )
                    yield Member(name.replace("\\", "/"), info.file_size, partial(zipped.read, info))
            return
        with tarfile.open(self.path) as tar:
            expanded, files = 0, dict[str, tarfile.TarInfo]()
            for item in tar:
                stored = item if item.isfile() else files.get(item.linkname) if item.islnk() else None
                size = stored.size if stored else item.size
                expanded += size + tarfile.BLOCKSIZE
                check_expansion(self.path, expanded)
                if stored:
                    files[item.name] = stored
                file = tar.extractfile(stored) if stored else None
                name = item.name.removeprefix("./")
                yield Member(name + "/" if item.isdir() else name, size, file.read if file else None)

    def listing(self) -> Listing:
        images: dict[str, None] = {}
        labels: dict[str, str] = {}
        folders, others, skipped = [], [], []
        try:
            for name, size, read in self._members():
                if any(map(is_clutter, name.split("/"))):
                    continue
                if name.endswith("/"):
                    folders.append(name)
                elif read is None or size > MAX_FILE_BYTES:
                    skipped.append(Skipped(as_text(name), TOO_LARGE if read else "a link, not a file"))
                elif name in images:
                    skipped.append(Skipped(as_text(name), "an earlier member has the same name"))
                elif is_image(name):
                    images[name] = None
                elif name.lower().endswith(".cls") and size <= MAX_LABEL_BYTES:
                    labels[sample_key(name)] = read().decode(errors="backslashreplace").strip()
                else:
                    others.append(name)
        except DAMAGE as error:
            if not images:
                reason = str(error).splitlines()[0].rstrip(":")
                raise OdstError(f"Cannot read the archive {self.path} ({reason}). Fetch or make it again.") from None
            skipped.append(Skipped(self.path.name, f"the archive is cut off after {len(images):,} images: {error}"))

        samples = set(map(short_key, images))
        skipped += [Skipped(as_text(name), NOT_AN_IMAGE) for name in others if short_key(name) not in samples]
        version = stamp(self.path)
        if labels:
            found = (labels.get(sample_key(name), labels.get(short_key(name))) for name in images)
            named = [None if label == "-1" else label for label in found]
            return Listing([Entry(name, version, label) for name, label in zip(images, named, strict=True)], skipped)
        wrapper = _wrapper(list(images))
        classes = {
            name: _first_folder(name[len(wrapper) :]) for name in [*images, *folders] if name.startswith(wrapper)
        }
        entries = [Entry(name, version, classes[name]) for name in images]
        return without_splits(Listing(entries, skipped, class_order(filter(None, classes.values()))), wrapper)

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        wanted = list(reversed(names))
        try:
            for name, _, read in self._members():
                if read and name == wanted[-1]:
                    wanted.pop()
                    try:
                        yield read()
                    except DAMAGE as error:
                        yield error
                    if not wanted:
                        return
        except DAMAGE as error:
            yield from [error] * len(wanted)
        else:
            yield from [ValueError("no longer in the archive")] * len(wanted)


def _first_folder(name: str) -> str | None:
    folder, slash, _ = name.partition("/")
    return folder if slash and folder != "." else None


def _wrapper(names: list[str]) -> str:
    """The folders around the class folders, which zipping a whole dataset folder leaves."""
    wrapper = ""
    while True:
        inner = [name[len(wrapper) :] for name in names]
        tops = {name.partition("/")[0] for name in inner}
        if len(tops) != 1 or not any(name.count("/") > 1 for name in inner):
            return wrapper
        wrapper += tops.pop() + "/"
