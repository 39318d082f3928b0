"""Keep up with a label store's answers, without reading all of them again after each new page."""

import sqlite3

from odstkit.labels.answers import Answer
from odstkit.labels.classes import ClassTable
from odstkit.labels.rows import as_answers, read_rows
from odstkit.labels.store import LabelStore

SUMMARY = "SELECT count(*), coalesce(max(number), 0), coalesce(max(time), 0) FROM actions"
NEW_ACTIONS = "SELECT id, time, takes_back FROM actions WHERE number > ?"
NEW_KEYS = "SELECT hash, picture FROM answers JOIN actions ON actions.id = action WHERE number > ?"


class HistoryReader:
    """Gives what `LabelStore.history` gives. While the store is unchanged, that is the very same list."""

    def __init__(self) -> None:
        self._history: list[Answer] = []
        self._source: object = None
        """The store's path and its classes' names, at the last reading."""
        self._summary = (0, 0, 0.0)
        """How many actions it had then, their last number and their latest time."""

    def read(self, store: LabelStore) -> list[Answer]:
        with store.transaction() as database:
            names = ClassTable(database, store.project).names
            source, summary = (store.path, names), database.execute(SUMMARY).fetchone()
            if (source, summary) == (self._source, self._summary):
                return self._history
            added = self._added(database, summary[0], names) if source == self._source else None
            self._history = list(as_answers(read_rows(database), names)) if added is None else self._history + added
            self._source, self._summary = source, summary
        return self._history

    def _added(self, database: sqlite3.Connection, count: int, names: dict[str, str]) -> list[Answer] | None:
        """The new answers, or None if an undo or a merge may have changed the earlier ones."""
        known, number, latest = self._summary
        actions = database.execute(NEW_ACTIONS, [number]).fetchall()
        [[kept]] = database.execute("SELECT coalesce(max(time), 0) FROM actions WHERE number <= ?", [number])
        if known + len(actions) != count or kept != latest:
            return None
        if any(time <= latest or takes_back for _, time, takes_back in actions):
            return None
        # What an answer comes to depends on the earlier ones about the same picture, so those are read with it.
        keys = [int(key, 16) for pair in database.execute(NEW_KEYS, [number]) for key in pair if key]
        rows, new = read_rows(database, keys), {id for id, *_ in actions}
        return [answer for row, answer in zip(rows, as_answers(rows, names), strict=True) if row.action in new]
