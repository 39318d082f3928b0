"""Translate between class names and the ids under which a store keeps classes, so that answers survive a renaming."""

import sqlite3
from collections.abc import Iterable
from uuid import uuid4

from odstkit.labels.project import Project, StoredClass


def stored_classes(database: sqlite3.Connection) -> dict[str, StoredClass]:
    examples: dict[str, set[int]] = {}
    for content, id in database.execute("SELECT hash, class FROM examples"):
        examples.setdefault(id, set()).add(int(content, 16))
    names = database.execute("SELECT id, name FROM classes ORDER BY id")
    return {id: StoredClass(name, examples.get(id, set())) for id, name in names}


class ClassTable:
    """A store's classes under a project's names or, without one, under the names that were saved last."""

    def __init__(self, database: sqlite3.Connection, project: Project | None) -> None:
        self.database = database
        self.stored = stored_classes(database)
        own = project.names_for(self.stored) if project else {}
        taken = project.classes if project else ()
        self.names = own | {
            id: f"{each.name} (earlier)" if each.name in taken else each.name
            for id, each in self.stored.items()
            if id not in own
        }

    def ids(self, names: Iterable[str]) -> list[str]:
        """The ids of these classes, of which a merged class has several. A new name is added to the store."""
        wanted = set(names)
        for name in wanted - set(self.names.values()):
            id = uuid4().hex[:12]
            self.database.execute("INSERT INTO classes VALUES (?, ?)", [id, name])
            self.names[id] = name
        return [id for id, name in self.names.items() if name in wanted]

    def record_project(self, project: Project) -> None:
        """Save the project's names, tokens and examples."""
        known = {content for each in self.stored.values() for content in each.examples}
        for name, hashes in project.kept_examples().items():
            ids = self.ids([name])
            tokens = [token for token, each in project.tokens.items() if each == name and token not in known]
            new = [content for content in hashes if len(ids) == 1 or content not in known]
            self.database.executemany("UPDATE classes SET name = ? WHERE id = ?", [(name, id) for id in ids])
            rows = [(f"{content:016x}", ids[0]) for content in [*tokens, *new]]
            self.database.executemany("INSERT OR IGNORE INTO examples VALUES (?, ?)", rows)
