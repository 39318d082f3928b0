"""A selection after people's answers: what is exported, and how it came about."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from odstkit.labels.feedback import Feedback
from odstkit.stages import Selection


@dataclass(frozen=True, eq=False)
class Curated:
    selection: Selection
    selected: int
    """The size of the round's own selection."""
    removed: int
    added: int
    moved: int
    """Selected images that were confirmed as another class."""

    @classmethod
    def of(cls, selection: Selection, feedback: Feedback) -> Curated:
        rows, labels = feedback.confirmations
        confirmed, overruled = np.isin(selection.index, rows), feedback.overrules(selection.index, selection.label)
        # An image that was in the round only by a confirmation leaves when that is taken back.
        unconfirmed = np.isinf(selection.score) & ~confirmed
        removed = (overruled & ~confirmed) | unconfirmed
        curated = selection.subset(~confirmed & ~removed).plus(rows, labels)
        added, moved = len(rows) - int(confirmed.sum()), int(np.sum(overruled & confirmed))
        return cls(curated, len(selection), int(removed.sum()), added, moved)

    @property
    def changed(self) -> bool:
        return bool(self.removed or self.added or self.moved)

    def counts(self) -> dict[str, int]:
        steps = {name: getattr(self, name) for name in ("selected", "removed", "added", "moved")}
        return steps | {"curated": len(self.selection)}

    def __str__(self) -> str:
        if not self.changed:
            return f"The curated selection is the round's own, of {self.selected:,} images."
        moved = f", and {self.moved:,} moved to another class" if self.moved else ""
        return (
            f"With the saved answers, the curated selection has {len(self.selection):,} images: {self.selected:,} "
            f"selected, less {self.removed:,} rejected, flagged or no longer confirmed, plus {self.added:,} confirmed"
            f"{moved}."
        )
