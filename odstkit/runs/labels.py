"""The label store: people's answers about images, in SQLite, written on every action."""

import json
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from odstkit.data.images import Images
from odstkit.data.shard import as_text
from odstkit.data.sheets import plain, read_sheet
from odstkit.errors import OdstError
from odstkit.files import FORMULA_STARTS, check_format, write_csv

FORMAT = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS actions (number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL);
CREATE TABLE IF NOT EXISTS answers (
    action INTEGER NOT NULL REFERENCES actions, hash TEXT NOT NULL, id TEXT NOT NULL, drawn TEXT NOT NULL,
    answer TEXT NOT NULL, class TEXT
);
CREATE INDEX IF NOT EXISTS answers_by_action ON answers (action);
CREATE INDEX IF NOT EXISTS answers_by_image ON answers (hash, drawn);
"""
DRAWS = ("random", "flag", "review", "audit", "imported")
"""How an image came before a person. Only "random" is independent of every model's score."""
ANSWERS = ("relevant", "ood", "unsure", "mistake", "withdrawn")
SPELLINGS = {"outofdistribution": "ood", "outlier": "ood", "irrelevant": "ood"} | {name: name for name in ANSWERS}
COLUMNS = {
    "hash": ("hash",),
    "id": ("id", "imageid", "path", "filename", "file", "image"),
    "drawn": ("drawn", "draw"),
    "answer": ("answer",),
    "class": ("class", "label", "classname"),
}


class Label(NamedTuple):
    hash: int
    """The image's content hash, so the label follows it through renaming, resizing and other runs."""
    id: str
    drawn: str
    answer: str
    name: str | None = None
    """The class of a relevant image, if the person gave one."""


class LabelStore:
    """Answers are only ever added. The latest for an image and a way of drawing counts; undo removes an action."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()

    def __repr__(self) -> str:
        return f"<LabelStore {self.path}: {len(self.labels()):,} labels>"

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=10)) as database, database:
                [version] = database.execute("PRAGMA user_version").fetchone()
                if not version:
                    database.executescript(f"BEGIN IMMEDIATE; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;")
                check_format(self.path, version or FORMAT, FORMAT)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise OdstError(f"Cannot use the labels in {self.path} ({error}). Check the file and the disk.") from None

    def add(self, labels: Iterable[Label]) -> int:
        """Save all of the labels or none. Returns the action's number, for `undo`."""
        rows = [(f"{label.hash:016x}", *label[1:]) for label in labels]
        for _, image, drawn, answer, _ in rows:
            if drawn not in DRAWS or answer not in ANSWERS:
                raise OdstError(f"{image}: the answer must be one of {ANSWERS}, and the draw one of {DRAWS}.")
        with self._transaction() as database:
            action = database.execute("INSERT INTO actions (time) VALUES (?)", [time.time()]).lastrowid or 0
            database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)", [(action, *row) for row in rows])
        return action

    def undo(self, action: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM answers WHERE action = ?", [action])

    def labels(self, *drawn: str, among: Iterable[int] | None = None) -> list[Label]:
        """The answers that count, oldest first: perhaps only those drawn in given ways, or `among` some hashes."""
        if not self.path.exists():
            return []
        chosen = "" if among is None else "WHERE hash IN (SELECT value FROM json_each(?))"
        with self._transaction() as database:
            rows = database.execute(
                "SELECT hash, id, drawn, answer, class FROM answers WHERE answer != 'withdrawn' AND rowid IN "
                f"(SELECT max(rowid) FROM answers {chosen} GROUP BY hash, drawn) ORDER BY rowid",
                [] if among is None else [json.dumps([f"{content:016x}" for content in among])],
            ).fetchall()
        return [Label(int(row[0], 16), *row[1:]) for row in rows if not drawn or row[2] in drawn]

    def export_csv(self, path: str | Path) -> None:
        write_csv(Path(path), list(COLUMNS), [(f"h{label.hash:016x}", *label[1:]) for label in self.labels()])

    def import_csv(self, path: str | Path, pool: Images | None = None, classes: Sequence[str] = ()) -> int:
        """Add a table's labels, all or none, and return how many were new. Rows without a hash are found in `pool`.

        A row that does not say it was drawn at random is not taken to be, and so joins no OOD-validation set.
        """
        rows = read_sheet(Path(path), COLUMNS, ["answer"])
        rows = [(number, {name: _unescape(cell) for name, cell in row.items()}) for number, row in rows]
        wanted = {as_text(row.get("id", "")) for _, row in rows if not row.get("hash")}
        by_id: dict[str, str] = {}
        for block in pool.blocks() if pool is not None and wanted else ():
            assert pool is not None
            pairs = zip(pool.ids_at(block), pool.hashes_at(block).tolist(), strict=True)
            by_id |= {image: f"{content:016x}" for image, content in pairs if image in wanted}
        labels: dict[tuple[int, str], tuple[int, Label]] = {}
        for number, row in rows:
            image, name = as_text(row.get("id", "")), as_text(row.get("class", "")) or None
            content = re.fullmatch(r"h?([0-9a-f]{16})", row.get("hash", "").lower() or by_id.get(image, ""))
            answer, drawn = SPELLINGS.get(plain(row["answer"])), plain(row.get("drawn", "")) or "imported"
            if not row["answer"]:
                continue
            if content is None:
                problem = f"has no valid hash, and {image!r} is no id in the pool that was given"
            elif answer is None or drawn not in DRAWS:
                problem = f"needs an answer from {', '.join(ANSWERS[:4])}, and a draw from {', '.join(DRAWS)}"
            elif name and classes and name not in classes:
                problem = f"has the class {name!r}, which the task lacks"
            else:
                label = Label(int(content[1], 16), image, drawn, answer, name)
                first, earlier = labels.setdefault((label.hash, drawn), (number, label))
                if earlier[2:] == label[2:]:
                    continue
                problem = f"contradicts row {first}"
            raise OdstError(f"Row {number} of {path} {problem}. Correct it; nothing was imported.")
        known = set(self.labels())
        new = [label for _, label in labels.values() if label not in known]
        self.add(new)
        return len(new)


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
