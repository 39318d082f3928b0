"""Replacing one export by the next without losing anything.

What is new is written into a hidden draft first. Only files that odstkit wrote and nobody has changed since are
replaced, which their checksums show. `ExportFolder._remove_copied` is the one place that deletes an image.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from odstkit.deploy import migrations
from odstkit.deploy.formats import FORMATS, format_files
from odstkit.deploy.photo import Photo
from odstkit.errors import OdstError
from odstkit.storage.files import check_format, read_json, write_json
from odstkit.validation import build

FORMAT = 3
RECORD, TABLE = "export.json", FORMATS["folders"].file
IMAGES, PROPOSED, WITHDRAWN, REPLACED = IMAGE_FOLDERS = "images", "proposed", "withdrawn", "replaced"
DRAFT = ".odstkit-draft"
SIDECAR = ".xmp"


class Copy(NamedTuple):
    """A file's content. It has `data` if that was read already, and a `path` if it is a file of its own."""

    checksum: str
    data: bytes | None
    path: Path | None

    @classmethod
    def of(cls, path: Path | None, data: bytes | None = None) -> Copy:
        if data is not None:
            return cls(hashlib.sha256(data).hexdigest(), data, path)
        assert path is not None
        with path.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), None, path)


def _is_export_file(name: str) -> bool:
    """True for paths that an export can contain. Stops an edited export.json from deleting other files."""
    parts = PurePosixPath(name).parts
    return name in format_files() or (len(parts) in (3, 4) and parts[0] in IMAGE_FOLDERS and ".." not in parts)


def _checksums(path: Path, names: Iterable[str]) -> dict[str, str]:
    """The checksums of those `names` that are files in the folder, and are not reached through a link."""
    plain = (name for name in names if (path / name).resolve() == path.resolve() / name)
    return {name: Copy.of(path / name).checksum for name in plain if (path / name).is_file()}


def read_record(path: Path) -> dict[str, Any]:
    """The export.json of the folder, or nothing if it has none."""
    if not (path / RECORD).is_file():
        return {}
    record = read_json(path / RECORD)
    if not isinstance(record, dict) or "files" not in record:
        raise OdstError(f"{path / RECORD} was not written by odstkit. Choose a new folder with --out.")
    check_format(path, record.get("format"), FORMAT)
    return record


@dataclass
class ExportFolder:
    path: Path
    record: dict[str, Any]
    """The earlier export's export.json."""
    untouched: dict[str, str]
    """The checksums of the files that odstkit wrote here and that are as it left them."""
    changed: set[str]
    removed: set[str]
    """Files that odstkit wrote, and that somebody has changed or removed since."""
    earlier: dict[str, Photo]
    """The earlier export's untouched images, by file name."""
    earlier_sidecars: dict[str, str]
    """The checksums of the untouched sidecars that odstkit made. They can be made again, and so are no only copy."""
    sidecars: dict[str, str] = field(default_factory=dict)
    """The checksums of the new export's sidecars."""
    edited_sidecars: set[str] = field(default_factory=set)
    """The sidecars that were not written, because a person has made or changed a file of that name."""
    photos: dict[str, Photo] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    """The images of the new export so far."""

    @classmethod
    @contextmanager
    def opened(cls, path: Path) -> Iterator[ExportFolder]:
        """Lock the folder, and give it an empty draft that is removed afterwards. A draft holds no only copy."""
        if not (path / RECORD).exists() and (path.is_file() or any(path.glob("[!.]*"))):
            raise OdstError(f"{path} holds something that is not an export. Choose a new folder with --out.")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / ".lock", timeout=0).acquire()
        except Timeout:
            raise OdstError(f"Another process is exporting to {path}. Wait for it to finish.") from None
        with lock:
            shutil.rmtree(path / DRAFT, ignore_errors=True)
            (path / DRAFT).mkdir()
            try:
                yield cls._read(path)
            finally:
                shutil.rmtree(path / DRAFT, ignore_errors=True)

    @classmethod
    def _read(cls, path: Path) -> ExportFolder:
        record = read_record(path)
        replacing, written = record.get("replacing", {}), record.get("checksums")
        names = set(filter(_is_export_file, [*record.get("files", ()), *(written or ()), *replacing, *format_files()]))
        made = [pair for pair in record.get("sidecars", ()) if _is_export_file(pair[0]) and pair[0].endswith(SIDECAR)]
        on_disk = _checksums(path, {name for name, _ in made})
        sidecars = {name: checksum for name, checksum in made if on_disk.get(name) == checksum}
        present = {name for name in names if (path / name).exists()} - sidecars.keys()
        now = _checksums(path, present)
        if written is None:
            written = migrations.checksums_of_format_1(path, now)
        untouched = {name: found for name, found in now.items() if found in (written.get(name), replacing.get(name))}
        removed = set() if "replacing" in record else (names - present) - format_files()
        images, saved = sorted(untouched.keys() - format_files()), record.get("photos", {})
        earlier = {name: build(Photo, saved[name]) for name in images if name in saved}
        earlier |= migrations.photos_from_table(path, [name for name in images if name not in saved])
        return cls(path, record, untouched, present - untouched.keys(), removed, earlier, sidecars)

    @property
    def draft(self) -> Path:
        return self.path / DRAFT

    def others(self) -> set[str]:
        """The image files that a person has added or changed."""
        files = (file for folder in IMAGE_FOLDERS for file in self.path.glob(f"{folder}/*/**/*") if not file.is_dir())
        ours = {*self.untouched, *self.earlier_sidecars, *self.sidecars}
        return {file.relative_to(self.path).as_posix() for file in files} - ours

    def check_unedited(self, name: str) -> None:
        """Refuse to write a file whose earlier version a person has changed or removed."""
        if name in self.changed or name in self.removed:
            raise OdstError(
                f"{self.path / name} has been {'changed' if name in self.changed else 'removed or moved'} since the "
                "last export, and exporting here would undo that. Nothing was changed. Choose a new folder with --out. "
                "To keep an image out of every export, flag it in the gallery."
            )

    def add(self, name: str, photo: Photo, copy: Copy) -> None:
        """Put an image in the new export, with its original's date."""
        self.photos[name], self.checksums[name] = photo, copy.checksum
        if (
            name in self.changed
            and (self.path / name).is_file()
            and Copy.of(self.path / name).checksum == copy.checksum
        ):
            return
        self.check_unedited(name)
        if self.untouched.get(name) == copy.checksum:
            return
        target = self.draft / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if copy.data is None:
            shutil.copyfile(str(copy.path), target)
        else:
            target.write_bytes(copy.data)
        if copy.path:
            status = copy.path.stat()
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))

    def add_sidecar(self, name: str, content: bytes) -> None:
        self.sidecars[name] = Copy.of(None, content).checksum
        if self.earlier_sidecars.get(name) != self.sidecars[name]:
            (self.draft / name).parent.mkdir(parents=True, exist_ok=True)
            (self.draft / name).write_bytes(content)

    def read(self, name: str) -> bytes:
        """The content of a file of the new export. One that is unchanged is not in the draft."""
        return (self.draft / name if (self.draft / name).exists() else self.path / name).read_bytes()

    def is_other_copy(self, name: str, copy: Copy) -> bool:
        """Whether `copy` has the bytes of this earlier image, and is not that very file under another name."""
        return self.untouched[name] == copy.checksum and not (copy.path and copy.path.samefile(self.path / name))

    def _remove_copied(self, names: Iterable[str], copies: Iterable[Copy]) -> set[str]:
        """Delete each of these earlier images for which one of `copies` has just been read. Returns the others."""
        waiting: dict[str, set[str]] = {}
        for name in names:
            waiting.setdefault(self.untouched[name], set()).add(name)
        if not waiting:  # Reading the copies can take long.
            return set()
        for copy in copies:
            for name in [name for name in waiting.get(copy.checksum, ()) if self.is_other_copy(name, copy)]:
                (self.path / name).unlink()
                waiting[copy.checksum].remove(name)
        return set().union(*waiting.values())

    def _copies_here(self, names: set[str]) -> Iterator[Copy]:
        """The new export's files that are in place, and should have the bytes of these earlier images."""
        wanted = {self.untouched[name] for name in names}
        found = [name for name, checksum in self.checksums.items() if checksum in wanted]
        return (Copy.of(self.path / name) for name in found if not (self.draft / name).exists())

    def publish(self, facts: dict[str, Any], folders: Iterable[str], originals: Iterable[Copy]) -> None:
        """Move the draft into place. Meanwhile the record names both exports' files, so a kill leaves no strays.

        `originals` are read as those of the earlier images that go. The `folders` are made even if they stay empty.
        """
        beside = {name: Copy.of(self.draft / name).checksum for name in format_files() if (self.draft / name).exists()}
        self._write_record(facts | {"replacing": self.untouched}, self.checksums | beside, self.earlier | self.photos)
        for name, _ in self.earlier_sidecars.items() - self.sidecars.items():
            (self.path / name).unlink()
        self.earlier_sidecars = {}
        drafted = {name for name in self.photos if (self.draft / name).exists()}
        outdated = drafted & self.earlier.keys()
        self._move_in(drafted - outdated)
        self._move_in(outdated - self._remove_copied(outdated, self._copies_here(outdated)))
        going = self.earlier.keys() - self.photos.keys()
        left = self._remove_copied(self._remove_copied(going, self._copies_here(going)), originals)
        for name in (self.untouched.keys() & format_files()) - beside.keys():
            (self.path / name).unlink()
        for name in beside:
            (self.draft / name).replace(self.path / name)
        self._move_in_sidecars()
        self._tidy(folders)
        checksums = {name: self.untouched[name] for name in left} | self.checksums | beside
        self._write_record(facts, checksums, {name: self.earlier[name] for name in left} | self.photos)

    def _move_in(self, names: set[str]) -> None:
        for name in sorted(names):
            target = self.path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                (self.draft / name).replace(target)
            elif Copy.of(target).checksum != self.checksums[name]:  # Equal ones meet where letter case is ignored.
                raise OdstError(f"{target} appeared during the export, and is left as it is. Export again.")

    def _move_in_sidecars(self) -> None:
        """Put each new sidecar in place, unless a person's file has its name."""
        for name in [name for name in self.sidecars if (self.draft / name).exists()]:
            if not os.path.lexists(self.path / name):
                (self.draft / name).replace(self.path / name)
            elif _checksums(self.path, [name]).get(name) != self.sidecars[name]:
                self.edited_sidecars.add(name)
                del self.sidecars[name]

    def _tidy(self, folders: Iterable[str]) -> None:
        for folder in sorted((each for top in IMAGE_FOLDERS for each in self.path.glob(f"{top}/**/")), reverse=True):
            with suppress(OSError):  # Only an empty one goes.
                folder.rmdir()
        for name in folders:
            (self.path / name).mkdir(parents=True, exist_ok=True)

    def _write_record(self, facts: dict[str, Any], checksums: dict[str, str], photos: dict[str, Photo]) -> None:
        files = [name for name, photo in self.photos.items() if name.startswith(IMAGES) and not photo.companion]
        listed: dict[str, Any] = {
            "files": files,
            "checksums": checksums,
            "photos": {name: asdict(photos[name]) for name in photos},
        }
        listed["sidecars"] = sorted({*self.earlier_sidecars.items(), *self.sidecars.items()})
        write_json(self.path / RECORD, {"format": FORMAT} | facts | listed)
