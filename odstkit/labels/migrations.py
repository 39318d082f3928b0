"""The label store's tables, and every upgrade of answers that an earlier release saved.

A new store is made by the same steps that upgrade an old one. An action is one saved page, or the undoing of the action
that it `takes_back`. Nothing is deleted, so two copies of a store merge by taking all actions of both. An answer
`follows` the actions that had answered its picture before, so two that do not follow each other come from two copies.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

from odstkit.data import Images
from odstkit.data.originals import picture_keys_by_hash
from odstkit.errors import OdstError
from odstkit.labels.rows import text_of
from odstkit.storage.files import atomic, check_format, read_json

STEPS = [
    """
    CREATE TABLE actions (number INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL);
    CREATE TABLE answers (
        action INTEGER NOT NULL REFERENCES actions, hash TEXT NOT NULL, id TEXT NOT NULL, drawn TEXT NOT NULL,
        answer TEXT NOT NULL, class TEXT
    );
    CREATE INDEX answers_by_action ON answers (action);
    CREATE INDEX answers_by_image ON answers (hash, drawn)
    """,
    """
    CREATE TABLE classes (number INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE examples (hash TEXT NOT NULL, class INTEGER NOT NULL REFERENCES classes, UNIQUE (hash, class));
    CREATE TABLE class_sets (number INTEGER PRIMARY KEY, classes TEXT NOT NULL UNIQUE);
    CREATE TABLE task_keys (key TEXT PRIMARY KEY);
    CREATE TABLE store (id TEXT NOT NULL, sought INTEGER REFERENCES class_sets);
    INSERT INTO store (id) VALUES (lower(hex(randomblob(16))));
    INSERT INTO classes (name) SELECT DISTINCT class FROM answers WHERE class IS NOT NULL;
    ALTER TABLE answers ADD COLUMN class_number INTEGER REFERENCES classes;
    ALTER TABLE answers ADD COLUMN sought INTEGER REFERENCES class_sets;
    ALTER TABLE answers ADD COLUMN marked INTEGER NOT NULL DEFAULT 1;
    UPDATE answers SET class_number = (SELECT number FROM classes WHERE name = answers.class)
    """,
    """
    ALTER TABLE actions RENAME TO actions_2;
    ALTER TABLE classes RENAME TO classes_2;
    ALTER TABLE examples RENAME TO examples_2;
    ALTER TABLE answers RENAME TO answers_2;
    CREATE TABLE actions (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, time REAL NOT NULL, who TEXT NOT NULL,
        takes_back TEXT, merge INTEGER
    );
    CREATE TABLE classes (id TEXT PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE examples (hash TEXT NOT NULL, class TEXT NOT NULL REFERENCES classes, UNIQUE (hash, class));
    CREATE TABLE answers (
        action TEXT NOT NULL REFERENCES actions (id), hash TEXT NOT NULL, picture TEXT, id TEXT NOT NULL,
        drawn TEXT NOT NULL, answer TEXT NOT NULL, class TEXT REFERENCES classes, about TEXT, marked INTEGER NOT NULL,
        follows TEXT NOT NULL
    );
    CREATE TABLE sources (absolute TEXT PRIMARY KEY, relative TEXT NOT NULL);
    CREATE TEMPORARY VIEW class_ids AS SELECT number, number || ':' || name AS id, name FROM classes_2;
    INSERT INTO actions (number, id, time, who)
        SELECT number, number || '@' || time, max(time) OVER (ORDER BY number), '' FROM actions_2;
    INSERT INTO classes SELECT id, name FROM class_ids;
    INSERT INTO examples SELECT hash, id FROM examples_2 JOIN class_ids ON number = class;
    INSERT INTO answers SELECT
        (SELECT id FROM actions WHERE number = old.action), hash, NULL, id, drawn, answer,
        (SELECT id FROM class_ids WHERE number = class_number),
        (
            SELECT nullif(json_group_array(class_ids.id), '[]')
            FROM class_sets, json_each(class_sets.classes) AS member JOIN class_ids ON class_ids.number = member.value
            WHERE class_sets.number = old.sought
        ),
        marked,
        (
            SELECT json_group_array(actions.id) FROM answers_2 AS earlier JOIN actions ON number = earlier.action
            WHERE earlier.hash = old.hash AND earlier.action < old.action
        )
        FROM answers_2 AS old ORDER BY rowid;
    DROP VIEW class_ids;
    DROP TABLE answers_2;
    DROP TABLE examples_2;
    DROP TABLE classes_2;
    DROP TABLE actions_2;
    CREATE TABLE project AS SELECT id FROM store;
    DROP TABLE store;
    DROP TABLE class_sets;
    CREATE INDEX answers_by_action ON answers (action);
    CREATE INDEX answers_by_file ON answers (hash);
    CREATE INDEX answers_by_picture ON answers (picture)
    """,
    "ALTER TABLE answers ADD COLUMN box TEXT",
]
FORMAT = len(STEPS)


def connect(path: Path, *, write: bool, upgrade: bool = True) -> sqlite3.Connection:
    """Open the store in the newest format.

    Reading makes no file. An older store is upgraded on disk, after a copy of it is put beside it. Without `upgrade`,
    or where it cannot be written, it is upgraded in memory.
    """
    if write:
        path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path if write or path.exists() else ":memory:", timeout=10)
    try:
        found = _format(database)
        check_format(path, found or FORMAT, FORMAT)
        if found < FORMAT:
            if not write and not (found and upgrade and os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
                with closing(database) as on_disk:
                    database = sqlite3.connect(":memory:")
                    on_disk.backup(database)
            _upgrade(database)
    except BaseException:
        database.close()
        raise
    return database


def _format(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def _upgrade(database: sqlite3.Connection) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        found = _format(database)  # Another process may have got here first.
        file = database.execute("PRAGMA database_list").fetchone()[2]
        if 0 < found < FORMAT and file:
            _keep_copy(Path(file), found)
        for step in STEPS[found:]:
            for statement in step.split(";"):
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {FORMAT}")


def _keep_copy(path: Path, found: int) -> None:
    names = (f"{path.name}.format-{found}" + (f".{number}" if number else "") for number in count())
    copy = next(each for each in map(path.with_name, names) if not each.exists())
    with atomic(copy) as draft, closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(draft)) as target:
        source.backup(target)


def fill_classes(database: sqlite3.Connection, class_ids: list[str]) -> None:
    """Take the answers of format 1, which do not say what classes they are about, to be about these."""
    database.execute("UPDATE answers SET about = ? WHERE about IS NULL", [json.dumps(class_ids)])


def fill_pictures(database: sqlite3.Connection, pool: Images | None) -> None:
    """Add picture keys to the answers that name only a file of the pool, as those of formats 1 and 2 do."""
    files = [int(each, 16) for [each] in database.execute("SELECT hash FROM answers WHERE picture IS NULL")]
    found = [(text_of(key), text_of(file)) for file, key in picture_keys_by_hash(pool, files).items()]
    database.executemany("UPDATE answers SET picture = ? WHERE hash = ? AND picture IS NULL", found)


def runs_that_name(store: Path) -> Iterator[Path]:
    """The runs of format 1 that use this store, newest first. A store of format 1 does not record its project."""
    for file in sorted((store.parent.parent / "runs").glob("**/run.json"), key=lambda file: -file.stat().st_mtime):
        with suppress(OdstError):
            if read_json(file)["format"] == 1 and (file.parent / store_named_by(file.parent)).resolve() == store:
                yield file.parent


def store_named_by(run: Path) -> str:
    """The relative path of the store of a run of format 1, which has no `label-store.json`. Else empty."""
    return read_json(run / "run.json").get("labels", "")


def upgraded_round_answers(saved: dict[str, Any]) -> dict[str, Any]:
    """A round's `labels.json` in the newest form. Format 1 kept random draws only where they set a threshold."""
    labels = [row if len(row) > 6 else [*row, 0, True] for row in saved["labels"]]  # Add `sought` and `marked`.
    labels = [row if len(row) > 8 else [*row, None] for row in labels]  # Add `box`.
    return {"sought": [None], "sets_threshold": True} | saved | {"labels": labels}
