"""A project: the classes that are sought, and how each is known in the label store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from odstkit.data import Images, Task
from odstkit.storage.files import digest

EXAMPLES_KEPT = 256
"""How many of a class's labelled images a store remembers: those with the lowest hashes."""


@dataclass(frozen=True)
class StoredClass:
    name: str
    examples: Set[int] = frozenset()
    """The hashes of its labelled images, and the tokens that searches know it by."""


@dataclass(frozen=True, eq=False)
class Project:
    name: str
    classes: tuple[str, ...]
    examples: Mapping[int, str] = field(default_factory=dict)
    """The class of each labelled image, by its hash. A class folder has no other identity when it is renamed."""
    tokens: Mapping[int, str | None] = field(default_factory=dict)
    """A search's own identities for its classes, and what each is called now. None if it was removed."""
    source: Path | None = None
    """Where its labelled images lie, or a search's folder."""
    key: str | None = None
    """Stands in for the source where a manifest draws the labelled images."""
    pool: Images | None = None

    @classmethod
    def of(cls, task: Task) -> Project:
        examples: dict[int, str] = {}
        for images in (task.labelled, task.validation):
            names = (task.classes[label] for label in images.labels)
            examples |= zip(images.hashes_at(np.arange(len(images))).tolist(), names, strict=True)
        manifest, source = (task.origin or {}).get("manifest"), (task.origin or {}).get("sources", {}).get("labelled")
        key = digest(task.name, task.classes, manifest.get("sources")) if manifest else None
        return cls(task.name, task.classes, examples, source=source and Path(source).resolve(), key=key, pool=task.pool)

    def kept_examples(self) -> dict[str, list[int]]:
        kept: dict[str, list[int]] = {name: [] for name in self.classes}
        for content in sorted(self.examples):
            kept[self.examples[content]].append(content)
        return {name: hashes[:EXAMPLES_KEPT] for name, hashes in kept.items()}

    def names_for(self, stored: Mapping[str, StoredClass]) -> dict[str, str]:
        """What this project calls each stored class that it has: by its token, else its images, else its name."""
        by_token = {id: name for token, name in self.tokens.items() if name for id in _holders(token, stored)}
        removed = {id for token in self.tokens for id in _holders(token, stored)} - by_token.keys()
        others = {id: each for id, each in stored.items() if id not in by_token and id not in removed}
        found = {id: name for id, each in others.items() if (name := self._by_images(each))}
        found = by_token | {id: name for id, name in found.items() if name not in by_token.values()}
        by_name = {name: name for name in self.classes if name not in found.values()}
        by_name |= {stored[id].name: name for id, name in found.items()}  # The other parts of a merged class.
        return found | {
            id: by_name[each.name] for id, each in others.items() if id not in found and each.name in by_name
        }

    def _by_images(self, stored: StoredClass) -> str | None:
        """The class that a stored one has become: its namesake if they share an image, or the heir to most of them."""
        shared = Counter(self.examples[content] for content in stored.examples if content in self.examples)
        if stored.name in shared:
            return stored.name
        return next((name for name, count in shared.items() if 3 * count >= 2 * shared.total()), None)


def _holders(token: int, stored: Mapping[str, StoredClass]) -> list[str]:
    return [id for id, each in stored.items() if token in each.examples]
