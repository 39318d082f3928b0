"""What a run and a search both give. Everything that comes after the model is written once, against `Result`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, get_args

import numpy as np
import pandas as pd
from torch import nn

from odstkit.data import Framing, Images
from odstkit.data.images import new_and_gone
from odstkit.embeddings import Features
from odstkit.errors import OdstError, unknown
from odstkit.labels import Curated, Feedback, LabelStore
from odstkit.models.backbone import Backbone
from odstkit.stages import Selection

Accept = Literal["selection", "recall"]
"""How strictly new images are accepted: as the pool's were selected, or so that 95% of the relevant ones pass."""


class Classifier(Protocol):
    """A result's model for new images."""

    framing: Framing
    backbone: Backbone | None
    calibrated: bool
    """Whether its confidences rest on held-out images."""
    cut_confidence: list[float]
    """For each class, the confidence from which an image is accepted."""

    def predict(self, images: Images) -> pd.DataFrame:
        """Each image's id, label, confidence, whether it is accepted, and score."""

    def probabilities(self, images: Images) -> np.ndarray:
        """(images, classes), as the standalone model should give them."""

    def embed(self, images: Images) -> tuple[Features, str]:
        """The images' embeddings, and the name of their encoder."""

    def standalone(self) -> nn.Module:
        """A module from upright uint8 RGB images (N, 3, H, W) to probabilities (N, classes) and accepted (N)."""


class PoolScores(NamedTuple):
    """The model's view of each pool image."""

    label: np.ndarray
    """The likeliest class, or -1 for an image that is not scored yet."""
    score: np.ndarray
    """Ranks the images: the higher, the likelier the label is right."""
    probability: np.ndarray
    """The estimated chance that the label is right, or NaN where there is no estimate."""


class Growth(NamedTuple):
    """How many photos came to a pool and left it. Both are None if its earlier content is no longer known."""

    added: int | None
    removed: int | None

    @classmethod
    def between(cls, before: Images, now: Images) -> Growth:
        return cls(*(int(mask.sum()) for mask in new_and_gone(before, now)))

    def __str__(self) -> str:
        if self.added is None:
            return "The pool has changed. All answers are kept."
        return f"Photos added: {self.added:,}. Photos removed: {self.removed:,}. All answers are kept."


@dataclass(frozen=True)
class Description:
    """What an engine adds to the report and to export.json. It goes out with an export, so it names no path."""

    title: str
    subtitle: str = ""
    purity: str = ""
    """The engine's estimate of how pure the unseen images are, as a sentence."""
    outcome: Mapping[str, str] = field(default_factory=dict)
    """Further rows for the report's first table."""
    by_class: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Further columns for the table of classes."""
    class_note: str = ""
    """How to read those columns."""
    warnings: Sequence[str] = ()
    method: Sequence[str] = ()
    """How the result was made, a sentence an item."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further entries for export.json."""


class Result(ABC):
    """Classes, a pool, its scores, a selection, people's answers and a model, as they were when it was made.

    A new kind of result is a subclass. Export, predict, report, grow, audit, the gallery and the page then take it.
    """

    kind: ClassVar[str]
    """What messages call it, such as "run"."""
    path: Path
    name: str
    classes: tuple[str, ...]
    labels: LabelStore
    framing: Framing
    pool: Images
    truth: np.ndarray | None = None
    """Each pool image's true class, where a dataset has that. It serves only reports and simulated answers."""
    labelled: Images
    """The images whose classes were given at the start."""
    selection: Selection
    """What the model selected, before the answers that came since."""
    answers: Feedback
    round: int = 0
    rounds: Sequence[int] = ()
    """The rounds that have a selection, if the engine works in rounds."""

    @classmethod
    def of(cls, given: object, round: int | None = None) -> Result:
        """The present result of a run, of a search, or of the folder of either."""
        if isinstance(given, Result):
            return given.result(given.round if round is None and given.rounds else round)
        for kind in Result.__subclasses__():
            result = kind.open(given, round)
            if result is not None:
                return result
        path = Path(str(given)).expanduser().absolute()
        inside = sorted(file for name in ("run", "search") for file in path.glob(f"*/{name}.json"))
        hint = f"Did you mean {inside[0].parent}?" if inside else "Check the path."
        raise OdstError(f"{path} is neither a search nor a run: it has no search.json or run.json. {hint}")

    @classmethod
    def open(cls, given: object, round: int | None) -> Result | None:
        """The result of `given`, or None if that is neither this kind's engine nor its folder."""
        return None

    @abstractmethod
    def result(self, round: int | None = None) -> Result:
        """The same engine's result as it is now: of its reported round, or of `round`."""

    @abstractmethod
    def scores(self) -> PoolScores: ...

    @abstractmethod
    def classifier(self, accept: Accept, embeddings: str | Path | None) -> Classifier:
        """The model. `embeddings` is a file for the new images, where the result learnt from such a file."""

    @abstractmethod
    def grow(self) -> Growth:
        """Read the pool's source again, and score the new photos. The next result holds them."""

    @abstractmethod
    def describe(self) -> Description: ...

    def sources(self) -> list[Path]:
        """The folders and files that its images are read from, which nothing may overwrite."""
        return []

    def check_scored(self) -> None:  # noqa: B027
        """Refuse if the model has not scored the whole pool yet."""

    def notify(self) -> None:  # noqa: B027
        """Tell the engine that something was saved in its folder."""

    def notices(self) -> list[str]:
        """What its owner should know and put right. These may name paths, so they stay out of an export."""
        return []

    def move_command(self) -> str:
        """The command that tells the engine its pool's new place."""
        return ""

    @property
    def engine(self) -> Engine:
        """The run or the search that it is of."""
        return self

    @property
    def finished(self) -> bool:
        """Whether the engine has no training under way."""
        return True

    @property
    def splits(self) -> Mapping[str, Images]:
        """The labelled images of a training set, by split."""
        return {"train": self.labelled}

    @property
    def export_name(self) -> tuple[str, ...]:
        """Its usual folder under exports/."""
        return (self.name,)

    @property
    def class_tokens(self) -> Mapping[int, str | None]:
        """Its classes by their lasting identities, if they can be renamed."""
        return {}

    def model(self, accept: Accept = "selection", embeddings: str | Path | None = None) -> Classifier:
        if accept not in get_args(Accept):
            raise unknown("way to accept", accept, get_args(Accept))
        return self.classifier(accept, embeddings)

    @cached_property
    def curated(self) -> Curated:
        """The selection after every answer. It is what an export holds."""
        return Curated.of(self.selection, self.answers)

    def table(self) -> pd.DataFrame:
        """The model's view of each pool image, and the class that it is confirmed as, or exported as.

        A picture of several classes shows the one that was confirmed last.
        """
        scores, names = self.scores(), np.array([*self.classes, None], object)
        table = {"id": self.pool.ids, "label": names[scores.label], "probability": scores.probability}
        curated = self.curated.selection
        selected = curated.subset(np.isfinite(curated.score)).plus(*self.answers.confirmed)
        chosen = {"confirmed_as": self.answers.confirmed, "selected_as": (selected.index, selected.label)}
        for column, (rows, labels) in chosen.items():
            table[column] = np.full(len(self.pool), None, object)
            table[column][rows] = names[labels]
        return pd.DataFrame(table).assign(rejected=np.isin(np.arange(len(self.pool)), self.answers.rejected))


class Engine(Protocol):
    """A run or a search. A `Result` can stand in for its engine."""

    def result(self, round: int | None = None) -> Result: ...


ResultLike = Engine | str | Path
