"""The classes that a search seeks. They can be added, renamed, merged and removed, and their answers follow."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count

from odstkit.data.names import known_as, tidy
from odstkit.errors import OdstError, unknown
from odstkit.files import digest
from odstkit.labels import Project

LONGEST_NAME = 200


@dataclass(frozen=True)
class Part:
    """Examples and words for a class. It has several parts if it was merged, or given more later."""

    given: str | None
    """The name that the search was started with. None if it was added on the way."""
    name: str
    """The class that it belongs to now."""
    token: int
    """Stands beside its examples in the label store, so that the store knows it even if it has none, or others."""
    examples: tuple[int, ...] = ()
    """Their content hashes."""
    words: str | None = None


@dataclass(frozen=True)
class Classes:
    parts: tuple[Part, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(part.name for part in self.parts))

    @property
    def examples(self) -> dict[int, str]:
        """Each example's class, by its content hash."""
        return {content: part.name for part in self.parts for content in part.examples}

    def words(self, name: str) -> list[str]:
        return [part.words for part in self.parts if part.name == name and part.words]

    def number(self, name: object) -> int:
        """The class "3" may be given as 3."""
        known = known_as(str(name), self.names)
        if known is None:
            raise unknown("class", str(name), self.names)
        return self.names.index(known)

    def project(self, name: str) -> Project:
        return Project(name, self.names, self.examples | {part.token: part.name for part in self.parts})

    def given(self, name: str, examples: Iterable[int], words: str | None) -> Classes:
        """For a class that a search starts from. Given again, it keeps its answers and any new name, and gets these."""
        hashes, parts = tuple(dict.fromkeys(examples)), list(self.parts)
        name = known_as(name, [part.given for part in parts if part.given]) or name
        for place, old in enumerate(parts):
            if old.given == name:
                parts[place] = replace(old, examples=hashes or old.examples, words=words or old.words)
                return Classes(tuple(parts))
        return self._with(Part(name, known_as(name, self.names) or name, 0, hashes, words))

    def added(self, name: str, examples: Iterable[int], words: str | None) -> Classes:
        """With a new class, or with more examples or words for one that is there."""
        name, known = known_as(name, self.names) or name, self.examples
        hashes = tuple(content for content in dict.fromkeys(examples) if known.get(content) != name)
        words = None if words in self.words(name) else words
        return self._with(Part(None, name, 0, hashes, words)) if hashes or words or name not in self.names else self

    def _with(self, part: Part) -> Classes:
        first = int(digest(part.name, sorted(part.examples), part.words)[:12], 16)  # A store keeps the lowest hashes.
        token = next(each for each in count(first) if all(each != other.token for other in self.parts))
        return Classes((*self.parts, replace(part, token=token)))

    def checked(self) -> Classes:
        examples = self.examples
        for part in self.parts:
            for other in (examples[content] for content in part.examples if examples[content] != part.name):
                raise OdstError(f"One photo is an example of both {part.name!r} and {other!r}. Give it for one class.")
        if not self.parts:
            raise OdstError("A search needs a class to seek. Give an example photo with --like, or words with --text.")
        return self

    def renamed(self, name: str, new: str) -> Classes:
        """A new name that another class has merges the two."""
        old = self.names[self.number(name)]
        twin = known_as(new, set(self.names) - {old})
        if twin and new not in self.names:
            raise OdstError(f"{new!r} looks like the class {twin!r}. Choose another name, or merge the two.")
        return Classes(tuple(replace(part, name=new) if part.name == old else part for part in self.parts))

    def without(self, name: str) -> Classes:
        old = self.names[self.number(name)]
        return Classes(tuple(part for part in self.parts if part.name != old))


def class_name(given: object) -> str:
    name = tidy(str(given))
    if not 1 <= len(name) <= LONGEST_NAME:
        raise OdstError(f"A class needs a name of 1 to {LONGEST_NAME} characters, not {name[:LONGEST_NAME]!r}.")
    return name
