"""Replacing one export by the next without losing anything.

The new export is written whole in a hidden folder first. Only then are the old files replaced, and only those that
odstkit wrote and nobody has changed since, which their checksums show.
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock, Timeout

from odstkit.errors import OdstError
from odstkit.files import check_format, read_json, write_json

FORMAT = 3
RECORD, TABLE, MODEL = "export.json", "selection.csv", "model.pt2"
ONNX, SCORES, EMBEDDINGS, REPORT = "model.onnx", "scores.csv", "embeddings.npz", "report.html"
BESIDE_IMAGES = {TABLE, MODEL, ONNX, SCORES, EMBEDDINGS, REPORT}
DRAFT = ".odstkit-draft"
EARLIER_TABLE = "selection-format-1.csv"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_export_file(name: str) -> bool:
    """A record is only text, so it is not trusted to name any other file."""
    parts = PurePosixPath(name).parts
    return name in BESIDE_IMAGES or (len(parts) in (3, 4) and parts[0] == "images" and ".." not in parts)


@dataclass(frozen=True)
class ExportFolder:
    path: Path
    untouched: dict[str, str]
    """The checksums of the files that odstkit wrote here and that are as it left them."""
    changed: frozenset[str]
    removed: frozenset[str]
    """Files that odstkit wrote, and that somebody has changed or removed since."""

    @classmethod
    @contextmanager
    def opened(cls, path: Path, in_pool: Callable[[bytes], bool]) -> Iterator[ExportFolder]:
        """Locked, with an empty draft that is removed afterwards. `in_pool` recognises an unchanged original."""
        if not (path / RECORD).exists() and (path.is_file() or any(path.glob("[!.]*"))):
            raise OdstError(f"{path} holds something that is not an export. Choose a new folder with --out.")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / ".lock", timeout=0).acquire()
        except Timeout:
            raise OdstError(f"Another process is exporting to {path}. Wait for it to finish.") from None
        with lock:
            shutil.rmtree(path / DRAFT, ignore_errors=True)
            try:
                yield cls._read(path, in_pool) if (path / RECORD).exists() else cls(path, {}, frozenset(), frozenset())
            finally:
                shutil.rmtree(path / DRAFT, ignore_errors=True)

    @classmethod
    def _read(cls, path: Path, in_pool: Callable[[bytes], bool]) -> ExportFolder:
        record = read_json(path / RECORD)
        if not isinstance(record, dict) or "files" not in record:
            raise OdstError(f"{path / RECORD} was not written by odstkit. Choose a new folder with --out.")
        check_format(path, record.get("format"), FORMAT)
        replacing = record.get("replacing", {})
        names = set(filter(_is_export_file, [*record["files"], *replacing, *BESIDE_IMAGES]))
        present = {name for name in names if (path / name).exists()}
        plain = [name for name in present if (path / name).resolve() == path.resolve() / name]  # Not through a link.
        now = {name: checksum(path / name) for name in plain if (path / name).is_file()}
        if (written := record.get("checksums")) is None:  # Format 1. Edits to its table cannot be seen, so it is kept.
            written = {name: now[name] for name in now if name in (TABLE, MODEL) or in_pool((path / name).read_bytes())}
            if TABLE in now and not (path / EARLIER_TABLE).exists():
                shutil.copy2(path / TABLE, path / EARLIER_TABLE)
        untouched = {name: found for name, found in now.items() if found in (written.get(name), replacing.get(name))}
        removed = set() if "replacing" in record else (names - present) - BESIDE_IMAGES
        return cls(path, untouched, frozenset(present - untouched.keys()), frozenset(removed))

    @property
    def draft(self) -> Path:
        return self.path / DRAFT

    def others(self) -> set[str]:
        """The images here that are a person's own, or that a person has changed."""
        present = {
            file.relative_to(self.path).as_posix() for file in self.path.glob("images/*/**/*") if not file.is_dir()
        }
        return present - self.untouched.keys()

    def check_unedited(self, name: str) -> None:
        """Refuse to write a file whose earlier version a person has changed or removed."""
        if name in self.changed or name in self.removed:
            raise OdstError(
                f"{self.path / name} has been {'changed' if name in self.changed else 'removed or moved'} since the "
                "last export, and exporting here would undo that. Nothing was changed. Choose a new folder with --out. "
                "To keep an image out of every export, flag it in the gallery."
            )

    def write(self, name: str, content: bytes) -> None:
        """Write one file into the draft of the new export."""
        if not (name in self.changed and (self.path / name).read_bytes() == content):
            self.check_unedited(name)
        (self.draft / name).parent.mkdir(parents=True, exist_ok=True)
        (self.draft / name).write_bytes(content)

    def publish(self, facts: dict[str, Any], images: list[str], folders: list[str]) -> None:
        """Move the draft into place. Meanwhile the record names both exports' files, so a kill leaves no strays.

        The `folders` are made even if they stay empty, so that every split of a training set lists the same classes.
        """
        beside = [name for name in sorted(BESIDE_IMAGES) if (self.draft / name).exists()]
        sums = {name: checksum(self.draft / name) for name in [*images, *beside]}
        record = {"format": FORMAT} | facts | {"files": images, "checksums": sums}
        write_json(self.path / RECORD, record | {"replacing": self.untouched})
        for name in sorted(self.untouched.keys() - sums.keys()):  # First, since a new name may differ only in case.
            (self.path / name).unlink(missing_ok=True)
        for folder in sorted(self.path.glob("images/**/"), reverse=True):
            with suppress(OSError):  # Only an empty one goes.
                folder.rmdir()
        for name in folders:
            (self.path / name).mkdir(parents=True, exist_ok=True)
        for name in sums:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.draft / name).replace(self.path / name)
        write_json(self.path / RECORD, record)
