"""A project: the classes that are sought, and how each is known in the label store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path

from odstkit.data import Images, Task
from odstkit.storage.files import digest

EXAMPLES_KEPT = 256
"""How many of a class's labelled images a store remembers: those with the lowest hashes."""


@dataclass(frozen=True)
class StoredClass:
    name: str
    examples: Set[int] = frozenset()
    """The hashes of the class's labelled images, and the tokens that searches identify it by."""


@dataclass(frozen=True, eq=False)
class Project:
    name: str
    classes: tuple[str, ...]
    examples: Mapping[int, str] = field(default_factory=dict)
    """The class of each labelled image, by its hash. This identifies a class folder after it is renamed."""
    tokens: Mapping[int, str | None] = field(default_factory=dict)
    """The present name of each class of a search, by the token that identifies it. None means that it was removed."""
    source: Path | None = None
    """The path of the labelled images, or a search's folder."""
    key: str | None = None
    """Identifies the project in place of `source` when a manifest draws the labelled images."""
    pool: Images | None = None

    @classmethod
    def of(cls, task: Task) -> Project:
        examples: dict[int, str] = {}
        for images in (task.labelled, task.validation):
            names = (task.classes[label] for label in images.labels)
            examples |= zip(images.hashes().tolist(), names, strict=True)
        origin = task.origin or {}
        manifest, source = origin.get("manifest"), origin.get("sources", {}).get("labelled")
        key = digest(task.name, task.classes, manifest.get("sources")) if manifest else None
        return cls(task.name, task.classes, examples, source=source and Path(source).resolve(), key=key, pool=task.pool)

    def kept_examples(self) -> dict[str, list[int]]:
        kept: dict[str, list[int]] = {name: [] for name in self.classes}
        for content in sorted(self.examples):
            kept[self.examples[content]].append(content)
        return {name: hashes[:EXAMPLES_KEPT] for name, hashes in kept.items()}

    def names_for(self, stored: Mapping[str, StoredClass]) -> dict[str, str]:
        """This project's name for each stored class that it has, matched by token, else by images, else by name."""
        by_token = {id: name for token, name in self.tokens.items() if name for id in _holders(token, stored)}
        removed = {id for token in self.tokens for id in _holders(token, stored)} - by_token.keys()
        others = {id: each for id, each in stored.items() if id not in by_token and id not in removed}
        found = {id: name for id, each in others.items() if (name := self._by_images(each))}
        found = by_token | {id: name for id, name in found.items() if name not in by_token.values()}
        by_name = {name: name for name in self.classes if name not in found.values()}
        by_name |= {stored[id].name: name for id, name in found.items()}  # A merged class's other ids have its name.
        unmatched = {id: each.name for id, each in others.items() if id not in found}
        return found | {id: by_name[name] for id, name in unmatched.items() if name in by_name}

    def _by_images(self, stored: StoredClass) -> str | None:
        """The class of the same name if it shares an image with `stored`, or else one with 2/3 of the shared ones."""
        shared = Counter(self.examples[content] for content in stored.examples if content in self.examples)
        if stored.name in shared:
            return stored.name
        return next((name for name, count in shared.items() if 3 * count >= 2 * shared.total()), None)


def _holders(token: int, stored: Mapping[str, StoredClass]) -> list[str]:
    return [id for id, each in stored.items() if token in each.examples]
