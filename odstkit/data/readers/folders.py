"""Folders of image files. The first level of subfolders, if any, names the classes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from odstkit.data.containers import MAX_FILE_BYTES, Container, Content, Entry, Listing, Skipped
from odstkit.data.decode import extensions
from odstkit.data.images import class_order
from odstkit.data.readers.leftovers import IN_THE_CLOUD, PLACEHOLDERS, is_clutter, software_folder, without_derived
from odstkit.data.shard import as_text
from odstkit.data.video import is_video
from odstkit.storage.files import cache_root, stamp

TOO_LARGE = f"larger than {MAX_FILE_BYTES >> 30} GiB"
OWN_FILES = (("run.json", "task.npz"), ("search.json", "label-store.json"))


def is_image(name: str) -> bool:
    return "." + name.rpartition(".")[2].lower() in extensions() and "." in name


def why_no_image(name: str) -> str:
    if is_video(name):
        return "a video is read only as a file of its own: unpack it"
    return IN_THE_CLOUD if name.endswith(PLACEHOLDERS) else "its name does not end like an image file's"


def is_own_output(folder: Path) -> bool:
    """Whether the folder is an export, a run, a search or the cache, which are never read as input."""
    if any(all((folder / name).exists() for name in names) for names in OWN_FILES):
        return True
    facts = read_file(folder / "export.json")
    return (isinstance(facts, bytes) and b'"accepts_from_confidence"' in facts) or folder == cache_root()


def read_file(path: Path) -> Content:
    try:
        return ValueError(TOO_LARGE) if path.stat().st_size > MAX_FILE_BYTES else path.read_bytes()
    except OSError as error:
        return error


@dataclass
class Folder(Container):
    leftovers: bool = False
    """Whether to list the images that software keeps beside the photos too."""

    def listing(self) -> Listing:
        """List the images and videos below the folder, each labelled by its top subfolder."""
        listing = Listing()
        library = self.path.name + "/" if self.path.suffix.lower().endswith(("library", "catalog")) else ""

        def why_passed_over(folder: str, name: str) -> str | None:
            if is_own_output(Path(folder).absolute()):
                return "odstkit's own output"
            found = None if self.leftovers else software_folder(library + name)
            return found.reason if found else None

        def walk(folder: str, prefix: str, label: str | None, above: frozenset[str]) -> None:
            for item in sorted(os.scandir(folder), key=lambda item: as_text(item.name)):
                name = prefix + item.name
                if is_clutter(item.name):
                    continue
                try:
                    if item.is_dir():
                        reason, real = why_passed_over(item.path, name + "/"), os.path.realpath(item.path)
                        if reason:
                            listing.skipped.append(Skipped(as_text(name + "/"), reason))
                        elif real not in above:  # A link to a folder above it would loop.
                            listing.folders.append(name + "/")
                            walk(item.path, name + "/", label or item.name, above | {real})
                    elif not (is_image(item.name) or is_video(item.name)):
                        listing.skipped.append(Skipped(as_text(name), why_no_image(name)))
                    elif item.is_file():
                        listing.entries.append(Entry(name, stamp(item), label))
                    else:
                        listing.skipped.append(Skipped(as_text(name), "a broken link, or not a regular file"))
                except OSError as error:
                    listing.skipped.append(Skipped(as_text(name), error.strerror or str(error)))

        walk(str(self.path), "", None, frozenset({os.path.realpath(self.path)}))
        listing.classes = class_order({name.partition("/")[0] for name in listing.folders})
        return listing if self.leftovers else without_derived(listing)

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        return (read_file(self.path / name) for name in names)
