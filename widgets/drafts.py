"""Marks on a page that is not yet confirmed. They are not answers yet, but they outlast a restart of the kernel."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from odstkit.errors import OdstError
from odstkit.labels.subject import Subject
from odstkit.storage.files import check_format, read_json, write_json

from .marks import Mark, Marks, names_in

FORMAT = 1


class Draft:
    """A hidden file beside the label store, with a mark for each image's content hash."""

    def __init__(self, store: Path, drawn: str, task: Subject) -> None:
        self.path, self.task = store.with_name(f".{store.stem}.{drawn}-draft.json"), task
        self._waiting: dict[str, Mark] = {}
        with suppress(OdstError):
            saved = read_json(self.path)
            check_format(self.path, saved["format"], FORMAT)
            self._waiting = {key: mark for key, mark in saved["marks"].items() if {*names_in(mark)} <= {*task.classes}}

    def _keys(self, rows: list[int]) -> list[str]:
        return [f"{content:016x}" for content in self.task.pool.hashes_at(np.array(rows, np.int64)).tolist()]

    def waiting(self, rows: list[int]) -> dict[int, Mark]:
        """The marks that an earlier widget left on these rows, and that have not been taken."""
        pairs = zip(rows, self._keys(rows), strict=True)
        return {row: self._waiting[key] for row, key in pairs if key in self._waiting}

    def take(self, rows: list[int]) -> dict[int, Mark]:
        """The marks that an earlier widget left on these rows. Each is handed out once."""
        pairs = zip(rows, self._keys(rows), strict=True)
        return {row: self._waiting.pop(key) for row, key in pairs if key in self._waiting}

    def save(self, marks: Marks) -> None:
        """Write these marks, and those that still wait for their images."""
        kept = self._waiting | dict(zip(self._keys(list(marks)), marks.values(), strict=True))
        if kept:
            write_json(self.path, {"format": FORMAT, "marks": kept})
        else:
            self.path.unlink(missing_ok=True)
