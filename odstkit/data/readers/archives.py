"""Zip and tar archives, WebDataset shards included. Nothing is ever unpacked to disk."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from odstkit.data.containers import MAX_FILE_BYTES, Container, Content, Entry, Listing, Skipped
from odstkit.data.readers.folders import TOO_LARGE, is_image, why_no_image
from odstkit.data.readers.layout import first_folder, with_class_folders, wrapper_of
from odstkit.data.readers.leftovers import is_clutter, software_folder, without_derived
from odstkit.data.readers.zip_names import UNKNOWN_CODE_PAGE, former_name, member_name
from odstkit.data.shard import as_text
from odstkit.errors import OdstError, first_line
from odstkit.storage.files import stamp

ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200
MAX_LABEL_BYTES = 1000
DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def check_expansion(path: Path, expanded: int) -> None:
    """Refuse an archive that expands too much. Images hardly compress, so it holds something else."""
    if expanded > max(MAX_FILE_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise OdstError(
            f"{path} expands to over 1 GiB and over {MAX_EXPANSION} times its size, which is past the limit. "
            "If you trust it, unpack it and give the folder."
        )


class Member(NamedTuple):
    name: str
    size: int
    read: Callable[[], bytes] | None
    """Reads the content, until the next member is reached. None for a symbolic link or a device."""
    certain: bool = True
    """False if the archive does not say how the name is encoded."""
    former_name: str | None = None


def sample_key(name: str) -> str:
    """The name without its ending, which pairs `a.v2.jpg` with `a.v2.cls` and not with `a.v3.cls`."""
    return name.rpartition(".")[0]


def short_key(name: str) -> str:
    """WebDataset's own key of a sample: the name up to the first dot of its base name."""
    folder, _, base = name.rpartition("/")
    return f"{folder}/{base.partition('.')[0]}".removeprefix("/")


@dataclass
class Archive(Container):
    leftovers: bool = False
    """Whether to list the images that software keeps beside the photos too."""

    def _members(self) -> Iterator[Member]:
        if self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as zipped:
                check_expansion(self.path, sum(info.file_size for info in zipped.infolist()))
                for info in zipped.infolist():
                    name, certain = member_name(info)
                    yield Member(name, info.file_size, partial(zipped.read, info), certain, former_name(info))
            return
        with tarfile.open(self.path) as tar:
            expanded = 0
            files: dict[str, tarfile.TarInfo] = {}
            for item in tar:
                linked = files.get(item.linkname) if item.islnk() else None
                stored = item if item.isfile() else linked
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
        folders, others, skipped, notes = [], [], [], []
        try:
            for name, size, read, certain, _ in self._members():
                if any(map(is_clutter, name.split("/"))):
                    continue
                if not certain:
                    notes = [f"{self.path.name} {UNKNOWN_CODE_PAGE}"]
                passed_over = None if self.leftovers else software_folder(name)
                if passed_over:
                    skipped.append(passed_over)
                elif name.endswith("/"):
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
                reason = first_line(error).rstrip(":")
                raise OdstError(f"Cannot read the archive {self.path} ({reason}). Fetch or make it again.") from None
            skipped.append(Skipped(self.path.name, f"the archive is cut off after {len(images):,} images: {error}"))

        samples = set(map(short_key, images))
        skipped += [Skipped(as_text(name), why_no_image(name)) for name in others if short_key(name) not in samples]
        version, skipped = stamp(self.path), list(dict.fromkeys(skipped))
        entries = [Entry(name, version, first_folder(name)) for name in images]
        listing = Listing(entries, skipped, notes=notes, folders=folders)
        listing = listing if self.leftovers else without_derived(listing)
        names = [entry.name for entry in listing.entries]
        if not labels:
            return with_class_folders(listing, wrapper_of(names))
        found = (labels.get(sample_key(name), labels.get(short_key(name))) for name in names)
        pairs = zip(names, found, strict=True)
        listing.entries = [Entry(name, version, None if label == "-1" else label) for name, label in pairs]
        return listing

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        wanted = list(reversed(names))
        try:
            for name, _, read, _, former in self._members():
                if read and wanted[-1] in (name, former):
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
