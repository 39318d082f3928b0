"""A project is known by the content of its labelled images, so it outlasts renamed folders and renamed classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

import numpy as np

from odstkit.data import Task
from odstkit.files import digest

EXAMPLES_KEPT = 256
"""How many of a class's labelled images a store remembers: those with the lowest hashes."""


@dataclass(frozen=True)
class StoredClass:
    name: str
    examples: Set[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Project:
    """The classes that are being sought, and the content hashes of each one's labelled images."""

    name: str
    classes: tuple[str, ...]
    examples: Mapping[int, str] = field(default_factory=dict)
    key: str | None = None
    """Stands in for the examples where a manifest draws other ones for each seed."""

    @classmethod
    def of(cls, task: Task) -> Project:
        examples: dict[int, str] = {}
        for images in (task.labelled, task.validation):
            names = (task.classes[label] for label in images.labels)
            examples |= zip(images.hashes_at(np.arange(len(images))).tolist(), names, strict=True)
        manifest = (task.origin or {}).get("manifest", {})
        key = digest(task.name, task.classes, manifest.get("sources")) if manifest.get("split_by_seed") else None
        return cls(task.name, task.classes, examples, key)

    def kept_examples(self) -> dict[str, list[int]]:
        kept: dict[str, list[int]] = {name: [] for name in self.classes}
        for content in sorted(self.examples):
            kept[self.examples[content]].append(content)
        return {name: hashes[:EXAMPLES_KEPT] for name, hashes in kept.items()}

    def _shared(self, stored: StoredClass) -> Counter[str]:
        return Counter(self.examples[content] for content in stored.examples if content in self.examples)

    def _by_content(self, stored: StoredClass) -> str | None:
        """The class that a stored one has become: its namesake if they share an image, or the heir to most of them."""
        shared = self._shared(stored)
        if stored.name in shared:
            return stored.name
        return next((name for name, count in shared.items() if 3 * count >= 2 * shared.total()), None)

    def match(self, stored: Mapping[int, StoredClass]) -> dict[int, str]:
        """This project's name for each stored class that it has. Names decide only where content cannot."""
        found = {number: name for number, each in stored.items() if (name := self._by_content(each))}
        left = set(self.classes) - set(found.values())
        return {number: each.name for number, each in stored.items() if each.name in left} | found

    def owns(self, stored: Mapping[int, StoredClass]) -> bool:
        """Whether most classes have much the same images, and no name stands for wholly other images on each side."""
        sizes, alike = Counter(self.examples.values()), set()
        for each in stored.values():
            name = self._by_content(each)
            if name and 2 * self._shared(each)[name] >= min(len(each.examples), sizes[name]):
                alike.add(name)
        known = [each for each in stored.values() if each.examples]
        related = {self._by_content(each) for each in known}
        clash = any(each.name in set(self.classes) - related and not self._shared(each) for each in known)
        return bool(alike) and 2 * len(alike) >= min(len(known), len(self.classes)) and not clash

    def resembles(self, stored: Mapping[int, StoredClass]) -> bool:
        return any(each.name in self.classes or self._shared(each) for each in stored.values())
