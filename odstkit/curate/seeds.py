"""What a search's classes start from: examples and the matches of words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from odstkit.labels import Answer, Box, Label


@dataclass(frozen=True, eq=False)
class Seeds:
    classes: tuple[str, ...]
    examples: Mapping[int, str]
    """Each example's class, by content hash."""
    pictures: Mapping[int, int]
    """Each example's picture key, by content hash."""
    vectors: np.ndarray
    """The examples' embeddings, in that order."""
    matches: Mapping[str, np.ndarray]
    """For a class that was described in words: pool rows, the best match first."""
    regions: np.ndarray | None = None
    """The records of the examples' regions, in their order."""
    boxes: Mapping[int, Sequence[Box]] = field(default_factory=dict)
    """The boxes of the examples that have any, by content hash."""
    boxed: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For those examples, a region of just what their boxes hold."""

    @cached_property
    def as_answers(self) -> list[Answer]:
        """The examples as confirmations, for the pool's copies of them."""
        return [
            Answer(
                Label(content, "", "imported", "relevant", name),
                frozenset([name]),
                picture=self.pictures[content],
                box=self.boxes[content][0] if content in self.boxes else None,
            )
            for content, name in self.examples.items()
        ]
