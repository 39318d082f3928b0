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
    """Each example's class, or the latest of several, by content hash."""
    pictures: Mapping[int, int]
    """Each example's picture key, by content hash."""
    vectors: np.ndarray
    """The examples' embeddings, in that order."""
    matches: Mapping[str, np.ndarray]
    """For a class that was described in words: pool rows, the best match first."""
    regions: np.ndarray | None = None
    """The records of the examples' regions, in their order."""
    boxes: Mapping[str, Mapping[int, Sequence[Box]]] = field(default_factory=dict)
    """The examples' boxes, by class and content hash. A photo is an example of each class that has a box in it."""
    boxed: Mapping[str, Mapping[int, np.ndarray]] = field(default_factory=dict)
    """Likewise, a region of just what those boxes hold."""

    @cached_property
    def shows(self) -> np.ndarray:
        """Whether each example is one of each class, as (examples, classes)."""
        found = [
            [name == own or content in self.boxes.get(name, ()) for name in self.classes]
            for content, own in self.examples.items()
        ]
        return np.array(found, bool).reshape(len(self.examples), len(self.classes))

    @cached_property
    def as_answers(self) -> list[Answer]:
        """The examples as confirmations, for the pool's copies of them."""
        answers, hashes = [], list(self.examples)
        for place, label in np.argwhere(self.shows).tolist():
            content, name = hashes[place], self.classes[label]
            box = self.boxes.get(name, {}).get(content, [None])[0]
            said = Label(content, "", "imported", "relevant", name)
            answers.append(Answer(said, frozenset([name]), picture=self.pictures[content], box=box))
        return answers
