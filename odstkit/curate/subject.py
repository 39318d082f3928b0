"""A search as the marking widgets and an audit see it: like a task, and like a finished run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from odstkit.curate.classes import Classes
from odstkit.curate.inputs import SearchInputs
from odstkit.data import Framing, Images
from odstkit.labels import LabelStore
from odstkit.stages import Selection


@dataclass(frozen=True, eq=False)
class SearchSubject:
    name: str
    sought: Classes
    inputs: SearchInputs
    truth: None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.sought.names

    @property
    def pool(self) -> Images:
        return self.inputs.images

    @property
    def framing(self) -> Framing:
        return self.inputs.framing

    @cached_property
    def labelled(self) -> Images:
        examples = self.sought.examples
        labels = np.array([self.classes.index(name) for name in examples.values()], np.int32)
        return replace(self.inputs.examples.images(list(examples)), labels=labels, classes=self.classes)


@dataclass(frozen=True, eq=False)
class AuditedSearch:
    path: Path
    labels: LabelStore
    task: SearchSubject
    selection: Selection
    finished: bool = True
    best: int = 0

    def select(self, round: int) -> Selection:
        return self.selection

    def notify(self) -> None:
        """A search's report is written when it is asked for."""
