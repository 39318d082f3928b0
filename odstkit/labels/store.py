"""The label store: people's answers about pictures, in SQLite, written on every action."""

import getpass
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from uuid import uuid4

from odstkit.data import Images
from odstkit.data.originals import picture_keys_by_hash
from odstkit.errors import OdstError
from odstkit.labels import migrations, tables
from odstkit.labels.answers import ANSWERS, DRAWS, Answer, Label
from odstkit.labels.classes import ClassTable, stored_classes
from odstkit.labels.project import Project, StoredClass
from odstkit.labels.rows import Conflict, as_answers, conflicts, read_rows, text_of
from odstkit.labels.verdict import counting, verdict
from odstkit.storage.files import relative_path


@dataclass(frozen=True)
class Summary:
    """The facts about a store that show which project it belongs to."""

    id: str
    answers: int
    classes: dict[str, StoredClass]
    keys: set[str]
    sources: list[tuple[Path, Path]]
    """Its projects' sources: where each was, and where it is if it has moved along with the store."""

    @property
    def claimed(self) -> bool:
        return any(each.examples for each in self.classes.values())


def user_name() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("ODSTKIT_USER") or getpass.getuser()
    return ""


class LabelStore:
    """A log of answers and undos, from which `odstkit.labels.verdict` works out each image's verdict.

    With a `project`, answers come back under its class names.
    """

    def __init__(self, path: str | Path, project: Project | None = None) -> None:
        self._path = Path(path).expanduser().resolve()
        self._project = project
        self._existed = False

    @property
    def path(self) -> Path:
        if self._existed and not self._path.exists():
            raise OdstError(f"The label store {self._path} has been moved or deleted. Put it back, and try again.")
        self._existed = self._path.exists()
        return self._path

    @property
    def project(self) -> Project | None:
        return self._project

    def __repr__(self) -> str:
        return f"<LabelStore {self.path}: {len(self.labels()):,} labels>"

    @contextmanager
    def transaction(self, *, write: bool = False, upgrade: bool = True) -> Iterator[sqlite3.Connection]:
        path = self.path
        try:
            with closing(migrations.connect(path, write=write, upgrade=upgrade)) as database, database:
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise OdstError(f"Cannot use the labels in {path} ({error}). Check the file and the disk.") from None
        self._existed = path.exists()

    def changed(self) -> None:
        """Called after answers are added or undone."""

    def summary(self) -> Summary:
        """Read the store's summary, without changing anything on disk."""
        with self.transaction(upgrade=False) as database:
            [(id, answers)] = database.execute("SELECT id, (SELECT count(*) FROM answers) FROM project")
            keys = {key for [key] in database.execute("SELECT key FROM task_keys")}
            places = database.execute("SELECT absolute, relative FROM sources")
            sources = [(Path(absolute), (self.path.parent / relative).resolve()) for absolute, relative in places]
            return Summary(id, answers, stored_classes(database), keys, sources)

    def claim(self) -> None:
        """Record that the store belongs to its project, and the picture of each answer that names only a file."""
        project = self.project
        assert project is not None
        with self.transaction(write=True) as database:
            self._record(ClassTable(database, project), project)
            migrations.fill_pictures(database, project.pool)

    def _record(self, classes: ClassTable, project: Project) -> None:
        """Save the project's classes, key and source in the store."""
        classes.record_project(project)
        database = classes.database
        migrations.fill_classes(database, classes.ids(project.classes))
        if project.key:
            database.execute("INSERT OR IGNORE INTO task_keys VALUES (?)", [project.key])
        if project.source:
            places = [str(project.source), relative_path(project.source, self.path.parent)]
            database.execute("DELETE FROM sources WHERE absolute = ? OR relative = ?", places)
            database.execute("INSERT INTO sources VALUES (?, ?)", places)

    def add(self, answers: Sequence[Answer], sought: Sequence[str] = ()) -> int:
        """Save all of the answers or none. Returns the action's number, for `undo`.

        A rejection that names no classes is about the `sought` ones, which are by default all.
        """
        project = self.project
        for label, *_, box in answers:
            if label.drawn not in DRAWS or label.answer not in ANSWERS:
                raise OdstError(f"{label.id}: the answer must be one of {ANSWERS}, and the draw one of {DRAWS}.")
            if box and not (label.answer == "relevant" and label.name):
                raise OdstError(f"{label.id} has a box, but is not confirmed as a class. Name the class in the box.")
        answers = _with_pictures(project.pool if project else None, answers)
        with self.transaction(write=True) as database:
            classes = ClassTable(database, project)
            if project:
                self._record(classes, project)
            ids = cache(classes.ids)
            every = frozenset(sought or (project.classes if project else classes.names.values()))
            number, action = _new_action(database)
            earlier: dict[str | None, set[str]] = {}
            keys = [key for each in answers for key in (each.label.hash, each.key)]
            for row in read_rows(database, keys):
                for name in (row.hash, row.key):
                    earlier.setdefault(name, set()).add(row.action)
            rows = []
            for label, about, marked, picture, box in answers:
                file = text_of(label.hash)
                key = text_of(picture) if picture and picture != label.hash else None
                class_id = ids((label.name,))[0] if label.name else None
                if class_id and label.answer == "relevant":
                    about_ids = [class_id, *ids((about or frozenset()) - {label.name})]
                else:
                    about_ids = ids(every if about is None else about)
                follows = json.dumps(sorted(earlier.get(file, set()) | earlier.get(key, set())))
                about_text = json.dumps(about_ids) if about_ids else None
                box_text = json.dumps(box.checked(label.id)) if box else None
                rows.append((action, file, key, *label[1:4], class_id, about_text, marked, follows, box_text))
            database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.changed()
        return number

    def undo(self, action: int) -> None:
        with self.transaction(write=True) as database:
            for [id] in database.execute("SELECT id FROM actions WHERE number = ?", [action]).fetchall():
                _new_action(database, takes_back=id)
        self.changed()

    def history(self, among: Iterable[int] | None = None) -> list[Answer]:
        """Every answer, oldest first, or only those whose file hash or picture key is `among` these."""
        with self.transaction() as database:
            rows = read_rows(database, among)
            return list(as_answers(rows, ClassTable(database, self.project).names)) if rows else []

    def conflicts(self) -> list[Conflict]:
        """The disagreements between merged copies. Until somebody answers again, the confirmation holds."""
        with self.transaction() as database:
            found = conflicts(read_rows(database), ClassTable(database, self.project).names)
            return [each for each in found if not self.project or each.label in self.project.classes]

    def answers(self) -> list[Answer]:
        """The answers that count, oldest first."""
        history = self.history()
        by_picture: dict[int, list[Answer]] = {}
        for answer in history:
            by_picture.setdefault(answer.key, []).append(answer)
        classes = frozenset().union(*{answer.about for answer in history if answer.about})
        classes |= {answer.label.name for answer in history if answer.label.name}
        kept = {id(answer) for answers in by_picture.values() for answer in counting(answers, classes)}
        return [answer for answer in history if id(answer) in kept]

    def labels(self, *drawn: str) -> list[Label]:
        """For each picture and way of drawing, the latest label that counts, and any for its further classes."""
        answers = self.answers()
        groups: dict[tuple[int, str], list[Answer]] = {}
        for answer in answers:
            groups.setdefault((answer.key, answer.label.drawn), []).append(answer)
        kept = set()
        for *earlier, latest in groups.values():
            confirming = {each.label.name: each for each in (*earlier, latest) if each.label.answer == "relevant"}
            names = verdict([*earlier, latest], list(filter(None, confirming))).names if earlier else ()
            kept |= {id(latest), *(id(confirming[name]) for name in names if name in confirming)}
        return [each.label for each in answers if id(each) in kept and (not drawn or each.label.drawn in drawn)]

    def export_csv(self, path: str | Path) -> None:
        if Path(path).resolve() == self.path:
            raise OdstError(f"{path} is the label store itself. Choose another file for the table.")
        tables.write_answers(Path(path), self.answers())

    def import_csv(self, path: str | Path, pool: Images | None = None, classes: Sequence[str] = ()) -> int:
        """Add a table's labels, all or none, and return how many were new. Rows without a hash are found in `pool`.

        A row that does not say it was drawn at random is not taken to be, and so joins no OOD-validation set.
        """
        classes = classes or (self.project.classes if self.project else ())
        known = {answer._replace(picture=None) for answer in self.answers()}
        # A row adds nothing by leaving out the box, or what was sought.
        known |= {answer._replace(box=None) for answer in known}
        known |= {Answer(answer.label, box=answer.box) for answer in known}
        given = tables.read_answers(Path(path), pool, classes)
        new = [each for each in given if each._replace(picture=None) not in known]
        if new:
            self.add(_with_pictures(pool, new), classes)
        return len(new)


def _new_action(database: sqlite3.Connection, takes_back: str | None = None) -> tuple[int, str]:
    """Add an action, and return its number and id. Its time is after all others, even those from a fast clock."""
    [[latest]] = database.execute("SELECT coalesce(max(time), 0) FROM actions")
    id = uuid4().hex[:16]
    values = [id, max(time.time(), latest + 1e-3), user_name(), takes_back]
    cursor = database.execute("INSERT INTO actions (id, time, who, takes_back) VALUES (?, ?, ?, ?)", values)
    return cursor.lastrowid or 0, id


def _with_pictures(pool: Images | None, answers: Sequence[Answer]) -> list[Answer]:
    pictures = picture_keys_by_hash(pool, [each.label.hash for each in answers if not each.picture])
    return [each._replace(picture=each.picture or pictures.get(each.label.hash)) for each in answers]
