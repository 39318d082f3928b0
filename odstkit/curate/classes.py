"""The classes that a search seeks. Adding, renaming, merging and removing them changes no answer, and can be undone."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from odstkit.data import Images
from odstkit.data.names import known_as, tidy
from odstkit.errors import OdstError, unknown
from odstkit.labels import Box, Project
from odstkit.storage.files import digest

LONGEST_NAME = 200
Places = tuple[tuple[int, Box], ...]
"""Boxes, each with the content hash of its example photo."""


@dataclass(frozen=True)
class Part:
    """Examples and words for a class. It has several parts if it was merged, or given more later."""

    given: str | None
    """The name that the search was started with. None if it was added on the way."""
    name: str
    token: int
    """The part's identity, by which the label store knows it under any name."""
    examples: tuple[int, ...] = ()
    """The content hashes of the example photos."""
    words: str | None = None
    into: int | None = None
    """The token of the part that it has joined. It has that one's name, and is removed along with it."""
    removed: bool = False
    made: float = 0
    changed: float = 0
    """When the part was made and last changed. Of two copies of a search, the later change wins."""
    boxes: Places = ()


@dataclass(frozen=True)
class Change:
    """One change of the classes, and the parts as undoing it would leave them."""

    what: str
    before: tuple[Part, ...]


@dataclass(frozen=True)
class Classes:
    parts: tuple[Part, ...] = ()
    changes: tuple[Change, ...] = ()

    def _root_part(self, part: Part) -> Part:
        """The part that `part` was merged into. The links form a circle if two people merged in opposite ways."""
        by_token, seen = {each.token: each for each in self.parts}, list[Part]()
        while part.into in by_token and part not in seen:
            seen.append(part)
            part = by_token[part.into]
        return min(seen[seen.index(part) :], key=lambda each: each.token) if part in seen else part

    @cached_property
    def sought(self) -> tuple[Part, ...]:
        """The parts that are not removed, each under its class's name. Those that have joined another come last."""
        pairs = [(part, self._root_part(part)) for part in sorted(self.parts, key=lambda part: part.into is not None)]
        return tuple(replace(part, name=first.name) for part, first in pairs if not (part.removed or first.removed))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part.name for part in self.sought))

    @property
    def examples(self) -> dict[int, str]:
        """Each example's class, by its content hash. Of several, which `boxes` has, it is the latest."""
        return {content: part.name for part in self.sought for content in part.examples}

    @property
    def boxes(self) -> dict[str, dict[int, list[Box]]]:
        """The examples' boxes, by class and content hash. A later part's replace an earlier one's."""
        found: dict[str, dict[int, list[Box]]] = {}
        for part in self.sought:
            for content in self.examples_of(part.name) & {content for content, _ in part.boxes}:
                found.setdefault(part.name, {})[content] = [box for each, box in part.boxes if each == content]
        return found

    def examples_of(self, name: str) -> set[int]:
        return {content for part in self.sought if part.name == name for content in part.examples}

    @property
    def _shared(self) -> list[int]:
        """The photos that are examples of several classes."""
        counts = Counter(content for name in self.names for content in self.examples_of(name))
        return [content for content, count in counts.items() if count > 1]

    @property
    def tokens(self) -> dict[int, str | None]:
        """The class of each part, or None if it is removed."""
        found: dict[int, str | None] = {part.token: part.name for part in self.sought}
        return found | {part.token: None for part in self.parts if part.token not in found}

    def words(self, name: str) -> list[str]:
        return [part.words for part in self.sought if part.name == name and part.words]

    def number(self, name: object) -> int:
        """The index of a class, by any spelling of its name. The class "3" may be given as 3."""
        known = known_as(str(name), self.names)
        if known is None:
            raise unknown("class", str(name), self.names)
        return self.names.index(known)

    def project(self, name: str, pool: Images | None = None) -> Project:
        shared = set(self._shared)  # The label store knows a class by its photos, and these belong to no one class.
        own = {content: each for content, each in self.examples.items() if content not in shared}
        return Project(name, self.names, own, self.tokens, pool=pool)

    def checked(self) -> Classes:
        boxes, examples = self.boxes, {name: self.examples_of(name) for name in self.names}
        for content in self._shared:
            names = [name for name in self.names if content in examples[name]]
            if any(content not in boxes.get(name, ()) for name in names):
                raise OdstError(
                    f"One photo is an example of both {names[0]!r} and {names[-1]!r}. Give it for one class, or with "
                    "a box for each."
                )
        return self._not_empty()

    def _not_empty(self) -> Classes:
        if not self.names:
            raise OdstError("A search needs a class to seek. Give an example photo with --like, or words with --text.")
        return self

    # Changes

    def _put(self, parts: Iterable[Part], what: str | None = None) -> Classes:
        """Replace the parts that have the same tokens. With `what`, the change is recorded, for undoing."""
        old = {part.token: part for part in self.parts}
        now = max([time.time(), *(part.changed + 1e-3 for part in self.parts)])
        new = {
            part.token: replace(part, made=part.made if part.token in old else now, changed=now)
            for part in parts
            if part != old.get(part.token)
        }
        before = tuple(old.get(token) or replace(part, removed=True) for token, part in new.items())
        return Classes(tuple((old | new).values()), self.changes + ((Change(what, before),) if what and new else ()))

    def _root_parts(self, name: str) -> list[Part]:
        """The parts of a class that have joined no other. There can be several, as when two people added it."""
        firsts = {self._root_part(part).token for part in self.sought if part.name == self.names[self.number(name)]}
        return [part for part in self.parts if part.token in firsts]

    def _new_part(
        self, given: str | None, name: str, examples: tuple[int, ...], words: str | None, boxes: Places
    ) -> Part:
        first = int(digest(name, sorted(examples), words)[:12], 16)
        token = next(each for each in count(first) if each not in self.tokens)
        into = self._root_parts(name)[0].token if name in self.names else None
        return Part(given, name, token, examples, words, into, boxes=boxes)

    def _removed_last(self, name: str) -> list[Part]:
        """The root parts of the class that had this name when it was removed, as they are once it is back."""
        removed = [part for part in self.parts if part.removed and part.into is None and known_as(name, [part.name])]
        latest = max((part.changed for part in removed), default=None)
        return [replace(part, removed=False) for part in removed if part.changed == latest]

    def given(self, name: str, examples: Iterable[int], words: str | None, boxes: Places = ()) -> Classes:
        """Add a class that a search starts from. One that is given again keeps its answers and any new name."""
        hashes = tuple(dict.fromkeys(examples))
        name = known_as(name, [part.given for part in self.parts if part.given]) or name
        for old in self.parts:
            if old.given == name:
                again = replace(old, examples=hashes or old.examples, words=words or old.words, removed=False)
                again = replace(again, boxes=boxes if hashes else old.boxes)
                return self._put([replace(self._root_part(old), removed=False)])._put([again])
        return self._put([self._new_part(name, known_as(name, self.names) or name, hashes, words, boxes)])

    def added(self, name: str, examples: Iterable[int], words: str | None, boxes: Places = ()) -> Classes:
        """Add a new class, bring back a removed one, or give more examples or words to one that is there."""
        parts = [] if known_as(name, self.names) else self._removed_last(name)
        back = self._put(parts)
        name = known_as(name, back.names) or name
        known, known_boxes = back.examples_of(name), back.boxes.get(name, {})
        hashes = tuple(content for content in dict.fromkeys(examples) if content not in known)
        words = None if words in back.words(name) else words
        moved = {content for content, box in boxes if box not in known_boxes.get(content, ())}
        boxes = tuple((content, box) for content, box in boxes if content in moved)
        if hashes or words or boxes or name not in back.names:
            parts.append(back._new_part(None, name, hashes, words, boxes))
        return self._put(parts, f"adding {name}").checked()

    def renamed(self, name: str, new: str) -> Classes:
        old = self.names[self.number(name)]
        twin = known_as(new, set(self.names) - {old})
        if twin:
            raise OdstError(f"There is a class {twin!r} already. Choose another name, or merge the two.")
        return self._put([replace(part, name=new) for part in self._root_parts(old)], f"renaming {old} to {new}")

    def merged(self, name: str, into: str) -> Classes:
        parts, target = self._root_parts(name), self._root_parts(into)[0]
        if target in parts:
            raise OdstError("Choose two different classes to merge.")
        return self._put([replace(part, into=target.token) for part in parts], f"merging {name} into {into}")

    def without(self, name: str) -> Classes:
        return self._put(
            [replace(part, removed=True) for part in self._root_parts(name)], f"removing {name}"
        )._not_empty()

    def undone(self) -> Classes:
        """Undo the last change. Examples and words that were given since stay."""
        if not self.changes:
            raise OdstError("No change of the classes is left to undo.")
        now = {part.token: part for part in self.parts}
        before = [part for part in self.changes[-1].before if part.token in now]
        parts = [replace(now[part.token], name=part.name, into=part.into, removed=part.removed) for part in before]
        return replace(self._put(parts), changes=self.changes[:-1])._not_empty()

    def joined(self, other: Classes) -> Classes:
        """Merge in the parts of another copy of the search. Either copy gets the same classes."""
        parts = sorted([*self.parts, *other.parts], key=lambda part: (part.changed, repr(part)))
        latest = {part.token: part for part in parts}
        in_order = [latest[token] for token in dict.fromkeys(part.token for part in (*self.parts, *other.parts))]
        return replace(self, parts=tuple(sorted(in_order, key=lambda part: part.made)))._not_empty()


def class_name(given: object) -> str:
    name = tidy(str(given))
    if not 1 <= len(name) <= LONGEST_NAME:
        raise OdstError(f"A class needs a name of 1 to {LONGEST_NAME} characters, not {name[:LONGEST_NAME]!r}.")
    return name
