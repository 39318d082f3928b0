"""A store numbers its classes, so that answers outlast their names. This turns numbers into names and back."""

import json
import sqlite3
from collections.abc import Iterable

from odstkit.labels.project import Project, StoredClass


def stored_classes(database: sqlite3.Connection) -> dict[int, StoredClass]:
    examples: dict[int, set[int]] = {}
    for content, number in database.execute("SELECT hash, class FROM examples"):
        examples.setdefault(number, set()).add(int(content, 16))
    names = database.execute("SELECT number, name FROM classes ORDER BY number")
    return {number: StoredClass(name, examples.get(number, set())) for number, name in names}


class ClassTable:
    """A store's classes under a project's names or, without one, under the names that were saved last."""

    def __init__(self, database: sqlite3.Connection, project: Project | None) -> None:
        self.database, self.project = database, project
        stored = stored_classes(database)
        matched, taken = (project.match(stored), project.classes) if project else ({}, ())
        others = {
            number: f"{each.name} (earlier)" if each.name in taken else each.name for number, each in stored.items()
        }
        self.names = others | matched

    def numbers(self, name: str) -> list[int]:
        """Several if classes were merged. A name that is new to the store is added to it."""
        if name not in self.names.values():
            self.names[self.database.execute("INSERT INTO classes (name) VALUES (?)", [name]).lastrowid or 0] = name
        return [number for number, known in self.names.items() if known == name]

    def set_number(self, names: Iterable[str]) -> int:
        text = json.dumps(sorted(number for name in sorted(names) for number in self.numbers(name)))
        self.database.execute("INSERT OR IGNORE INTO class_sets (classes) VALUES (?)", [text])
        return self.database.execute("SELECT number FROM class_sets WHERE classes = ?", [text]).fetchone()[0]

    def sets(self) -> dict[int, frozenset[str]]:
        """Each set of classes that was ever sought. A merged class was sought only if all of its parts were."""
        found = {}
        for number, text in self.database.execute("SELECT number, classes FROM class_sets"):
            members = set(json.loads(text))
            absent = {name for each, name in self.names.items() if each not in members}
            found[number] = frozenset(self.names[each] for each in members) - absent
        return found

    def record_project(self) -> None:
        """Save the project's names and examples. Answers that do not say what was sought are taken to be its own."""
        assert self.project is not None
        for name, hashes in self.project.kept_examples().items():
            numbers = self.numbers(name)
            if len(numbers) == 1:
                self.database.execute("UPDATE classes SET name = ? WHERE number = ?", [name, *numbers])
                rows = [(f"{content:016x}", *numbers) for content in hashes]
                self.database.executemany("INSERT OR IGNORE INTO examples VALUES (?, ?)", rows)
        if self.project.key:
            self.database.execute("INSERT OR IGNORE INTO task_keys VALUES (?)", [self.project.key])
        sought = self.set_number(self.project.classes)
        self.database.execute("UPDATE store SET sought = ?", [sought])
        self.database.execute("UPDATE answers SET sought = ? WHERE sought IS NULL", [sought])
