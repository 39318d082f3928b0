"""Merging another copy of a label store into this one, and taking that back."""

from odstkit.errors import OdstError
from odstkit.labels.store import LabelStore


def check_same_project(theirs: LabelStore, ours: LabelStore) -> None:
    if theirs.summary().id != ours.summary().id:
        raise OdstError(
            f"{theirs.path} and {ours.path} belong to different projects. Only a folder from `odstkit share` merges "
            "back. To bring in another project's answers, use `odstkit labels` with --export and --import."
        )


def merge_store(theirs: LabelStore, ours: LabelStore) -> tuple[int, int]:
    """Add the actions that `ours` lacks. Returns the merge's number, and how many answers came with it."""
    with theirs.transaction(upgrade=False) as database:
        actions = database.execute("SELECT id, time, who, takes_back FROM actions ORDER BY number").fetchall()
        classes, examples, answers = (
            database.execute(f"SELECT * FROM {table} ORDER BY rowid").fetchall()
            for table in ("classes", "examples", "answers")
        )
    with ours.transaction(write=True) as database:
        known = {id for [id] in database.execute("SELECT id FROM actions")}
        [[number]] = database.execute("SELECT coalesce(max(merge), 0) + 1 FROM actions")
        actions = [(*row, number) for row in actions if row[0] not in known]
        answers = [row for row in answers if row[0] not in known]
        database.executemany("INSERT INTO actions (id, time, who, takes_back, merge) VALUES (?, ?, ?, ?, ?)", actions)
        database.executemany("INSERT OR IGNORE INTO classes VALUES (?, ?)", classes)
        database.executemany("INSERT OR IGNORE INTO examples VALUES (?, ?)", examples)
        database.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", answers)
    ours.changed()
    return number, len(answers)


def unmerge_store(ours: LabelStore, number: int) -> int:
    """Remove a merge's actions, and return the number of answers removed. The copy that they came from keeps them."""
    with ours.transaction(write=True) as database:
        brought = "SELECT id FROM actions WHERE merge = ?"
        count = database.execute(f"DELETE FROM answers WHERE action IN ({brought})", [number]).rowcount
        database.execute("DELETE FROM actions WHERE merge = ?", [number])
    ours.changed()
    return count
