"""Read a store's rows of answers, which name classes by id, and resolve merged classes and merged stores."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from odstkit.labels.answers import WITH_EVENT, Answer, Label
from odstkit.labels.boxes import Box

CURRENT = """
    SELECT action, who, hash, picture, answers.id, drawn, answer, class, about, marked, follows, box
    FROM answers JOIN actions ON actions.id = action
    WHERE action NOT IN (SELECT takes_back FROM actions WHERE takes_back IS NOT NULL) {among}
    ORDER BY time, action, answers.rowid
"""
AMONG = "AND (hash IN (SELECT value FROM json_each(:keys)) OR picture IN (SELECT value FROM json_each(:keys)))"


class Row(NamedTuple):
    action: str
    who: str
    hash: str
    picture: str | None
    id: str
    drawn: str
    answer: str
    class_id: str | None
    about: str | None
    marked: int
    follows: str
    box: str | None

    @property
    def key(self) -> str:
        return self.picture or self.hash

    @property
    def confirms(self) -> str | None:
        return self.class_id if self.answer == "relevant" else None

    @property
    def denies(self) -> frozenset[str]:
        """The ids of the classes that this answer says the picture is not of."""
        if self.answer == "mistake" and self.class_id:
            return frozenset([self.class_id])
        if self.confirms or self.answer in ("ood", "mistake"):
            return members(self.about) - {self.confirms}
        return frozenset()

    def comes_after(self, other: "Row") -> bool:
        return other.action in members(self.follows)


@cache
def members(text: str | None) -> frozenset[str]:
    return frozenset(json.loads(text or "[]"))


def text_of(key: int) -> str:
    return f"{key:016x}"


def read_rows(database: sqlite3.Connection, among: Iterable[int] | None = None) -> list[Row]:
    """The answers that are not undone, oldest first. `among` limits them to some file hashes or picture keys."""
    keys = json.dumps([text_of(key) for key in among or ()])
    return list(map(Row._make, database.execute(CURRENT.format(among="" if among is None else AMONG), {"keys": keys})))


def as_answers(rows: Sequence[Row], names: Mapping[str, str]) -> Iterator[Answer]:
    """Turn rows into answers, with the class `names` in place of ids.

    A rejection leaves out a class whose confirmation it did not take back: one that was given in another copy of the
    store, or for another part of a class that has been merged since. A confirmation without a box keeps that of
    an earlier one which still holds.
    """
    about = cache(lambda text: None if text is None else frozenset(names[id] for id in members(text)))
    confirmations: dict[str, list[Row]] = {}
    for row in rows:
        classes, name = about(row.about), names.get(row.class_id or "")
        earlier = confirmations.get(row.key)
        if earlier:
            outranked = [each for each in earlier if row.marked or not each.marked]
            earlier[:] = [each for each in earlier if not (each in outranked and _takes_back(row, each, names))]
            upheld = {names[str(each.confirms)] for each in earlier if each in outranked}
            classes = classes and classes - (upheld & {names[id] for id in row.denies} - {row.confirms and name})
        box = None
        if row.confirms:
            confirmations.setdefault(row.key, []).append(row)
            marked_last = sorted(confirmations[row.key], key=lambda each: each.marked)
            boxes = [each.box for each in marked_last if each.box and names[str(each.confirms)] == name]
            box = Box(*json.loads(boxes[-1])) if boxes else None
        label = Label(int(row.hash, 16), row.id, row.drawn, row.answer, name)
        yield Answer(label, classes, bool(row.marked), int(row.picture, 16) if row.picture else None, box)


def _takes_back(row: Row, confirmation: Row, names: Mapping[str, str]) -> bool:
    id = str(confirmation.confirms)
    flags_it = row.answer == "mistake" and id in members(row.about) and names.get(row.class_id or "") == names[id]
    doubts_it = row.answer in ("unsure", "withdrawn") and confirmation.drawn in (row.drawn, WITH_EVENT)
    known = row.comes_after(confirmation) or row.action == confirmation.action
    return known and (id in row.denies or flags_it or doubts_it)


class Conflict(NamedTuple):
    """Two people disagree about a picture and a class, and neither knew the other's answer."""

    id: str
    label: str
    yes: str
    no: str
    """`yes` and `no` are the names of the people who answered so."""
    key: int


def conflicts(rows: Sequence[Row], names: Mapping[str, str]) -> Iterator[Conflict]:
    """Yield the open conflicts. Any later answer about the picture and the class settles a conflict."""
    by_picture: dict[str, list[Row]] = {}
    for row in rows:
        by_picture.setdefault(row.key, []).append(row)
    for key, answers in by_picture.items():
        if len(answers) == 1:
            continue
        for id in sorted({row.confirms for row in answers if row.confirms}):
            said = [row for row in answers if names[id] in {names[each] for each in members(row.about)}]
            last = [row for row in said if not any(later.comes_after(row) for later in said)]
            yes = [row for row in last if names.get(row.confirms or "") == names[id]]
            no = [row for row in last if id in row.denies and row.action not in {each.action for each in yes}]
            if no and any(row.confirms == id for row in yes):
                yield Conflict(yes[-1].id, names[id], yes[-1].who, no[-1].who, int(key, 16))
