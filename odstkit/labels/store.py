"""The label store: people's answers about images, in SQLite, written on every action."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from odstkit.data import Images
from odstkit.errors import OdstError
from odstkit.labels import schema, tables
from odstkit.labels.answers import ANSWERS, DRAWS, Answer, Label, as_answer
from odstkit.labels.classes import ClassTable, stored_classes
from odstkit.labels.project import Project, StoredClass
from odstkit.labels.verdict import counting


@dataclass(frozen=True)
class Summary:
    """Enough to tell whose store it is."""

    id: str
    answers: int
    classes: dict[int, StoredClass]
    keys: set[str]

    @property
    def claimed(self) -> bool:
        return any(each.examples for each in self.classes.values())


class LabelStore:
    """Answers are only ever added, and undo removes an action. `odstkit.labels.verdict` says what they come to.

    With a `project`, answers are saved as given while its classes were sought, and come back under its class names.
    """

    def __init__(self, path: str | Path, project: Project | None = None) -> None:
        self._path, self._project = Path(path).expanduser().resolve(), project

    @property
    def path(self) -> Path:
        return self._path

    @property
    def project(self) -> Project | None:
        return self._project

    def __repr__(self) -> str:
        return f"<LabelStore {self.path}: {len(self.labels()):,} labels>"

    @contextmanager
    def _transaction(self, *, write: bool = False, upgrade: bool = True) -> Iterator[sqlite3.Connection]:
        path = self.path
        try:
            with closing(schema.connect(path, write=write, upgrade=upgrade)) as database, database:
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise OdstError(f"Cannot use the labels in {path} ({error}). Check the file and the disk.") from None

    def _changed(self) -> None:
        """Called after answers are added or undone."""

    def summary(self) -> Summary:
        """Read the store's summary, without changing anything on disk."""
        with self._transaction(upgrade=False) as database:
            [(id, answers)] = database.execute("SELECT id, (SELECT count(*) FROM answers) FROM store")
            keys = {key for [key] in database.execute("SELECT key FROM task_keys")}
            return Summary(id, answers, stored_classes(database), keys)

    def claim(self) -> None:
        """Record that the store belongs to its project, as saving an answer does."""
        project = self.project
        with self._transaction(write=True) as database:
            ClassTable(database, project).record_project()

    def add(self, labels: Iterable[Label | Answer]) -> int:
        """Save all of the labels or none. Returns the action's number, for `undo`."""
        answers, project = list(map(as_answer, labels)), self.project
        for label, _, _ in answers:
            if label.drawn not in DRAWS or label.answer not in ANSWERS:
                raise OdstError(f"{label.id}: the answer must be one of {ANSWERS}, and the draw one of {DRAWS}.")
        with self._transaction(write=True) as database:
            classes = ClassTable(database, project)
            if project:
                classes.record_project()
            [(latest,)] = database.execute("SELECT sought FROM store")
            class_number = cache(lambda name: classes.numbers(name)[0] if name else None)
            set_number = cache(lambda sought: classes.set_number(sought) if sought else latest)
            action = database.execute("INSERT INTO actions (time) VALUES (?)", [time.time()]).lastrowid or 0
            rows = [
                (action, f"{label.hash:016x}", *label[1:], class_number(label.name), set_number(sought), marked)
                for label, sought, marked in answers
            ]
            database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._changed()
        return action

    def undo(self, action: int) -> None:
        with self._transaction(write=True) as database:
            database.execute("DELETE FROM answers WHERE action = ?", [action])
        self._changed()

    def history(self, among: Iterable[int] | None = None) -> list[Answer]:
        """Every answer, oldest first, or only those about the images with the hashes `among`."""
        chosen = "" if among is None else "WHERE hash IN (SELECT value FROM json_each(?))"
        with self._transaction() as database:
            rows = database.execute(
                f"SELECT hash, id, drawn, answer, class_number, sought, marked FROM answers {chosen} ORDER BY rowid",
                [] if among is None else [json.dumps([f"{content:016x}" for content in among])],
            ).fetchall()
            if not rows:
                return []
            classes = ClassTable(database, self.project)
            sets = classes.sets()
        return [
            Answer(
                Label(int(content, 16), id, drawn, answer, classes.names.get(number)), sets.get(sought), bool(marked)
            )
            for content, id, drawn, answer, number, sought, marked in rows
        ]

    def answers(self, among: Iterable[int] | None = None) -> list[Answer]:
        """The answers that count, oldest first."""
        history, by_image = self.history(among), dict[int, list[Answer]]()
        for answer in history:
            by_image.setdefault(answer.label.hash, []).append(answer)
        named = frozenset(answer.label.name for answer in history if answer.label.name)
        kept = {id(answer) for answers in by_image.values() for answer in counting(answers, named)}
        return [answer for answer in history if id(answer) in kept]

    def labels(self, *drawn: str, among: Iterable[int] | None = None) -> list[Label]:
        """The latest label that counts for each image and way of drawing: perhaps only some ways, or some hashes."""
        latest: dict[tuple[int, str], Label] = {}
        for label, _, _ in reversed(self.answers(among)):
            latest.setdefault((label.hash, label.drawn), label)
        return [label for label in reversed(latest.values()) if not drawn or label.drawn in drawn]

    def export_csv(self, path: str | Path) -> None:
        if Path(path).resolve() == self.path:
            raise OdstError(f"{path} is the label store itself. Choose another file for the table.")
        tables.write_answers(Path(path), self.answers())

    def import_csv(self, path: str | Path, pool: Images | None = None, classes: Sequence[str] = ()) -> int:
        """Add a table's labels, all or none, and return how many were new. Rows without a hash are found in `pool`.

        A row that does not say it was drawn at random is not taken to be, and so joins no OOD-validation set.
        """
        classes = classes or (self.project.classes if self.project else ())
        known = set(self.answers())
        known |= {Answer(answer.label) for answer in known}  # A row that does not say what was sought adds nothing.
        new = [answer for answer in tables.read_answers(Path(path), pool, classes) if answer not in known]
        if new:
            self.add(answer._replace(sought=answer.sought or frozenset(classes)) for answer in new)
        return len(new)
