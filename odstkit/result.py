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
from odstkit.errors import OdstError, check_known
from odstkit.labels import Curated, Feedback, LabelStore
from odstkit.labels.audit import Audit
from odstkit.labels.certificates import Answers, Certificate, in_force, read_certificates
from odstkit.labels.fixed_audits import fixed_audit
from odstkit.models.backbone import Backbone
from odstkit.stages import PoolScores, Selection

Accept = Literal["selection", "recall"]
"""How strictly new images are accepted: as the pool's were selected, or so that 95% of the relevant ones pass."""
ORIGINS = ("confirmed", "event", "certified", "proposed")


class Classifier(Protocol):
    """A result's model for new images."""

    framing: Framing
    backbone: Backbone | None
    calibrated: bool
    """Whether its confidences rest on held-out images."""
    has_boxes: bool
    """Whether it has regions, and so gives each image's box."""
    cut_confidence: list[float]
    """For each class, the confidence from which an image is accepted."""

    def predict(self, images: Images) -> pd.DataFrame:
        """Each image's id, label, confidence, whether it is accepted, and score. With regions, its box too."""

    def probabilities(self, images: Images) -> np.ndarray:
        """(images, classes), as the standalone model should give them."""

    def embed(self, images: Images) -> tuple[Features, str]:
        """The images' embeddings, and the name of their encoder."""

    def standalone(self) -> nn.Module:
        """A module from upright uint8 RGB images (N, 3, H, W) to probabilities (N, classes) and accepted (N).

        With regions, it also gives boxes (N, 4) as shares.
        """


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
    """What the engine can say of the proposed images' purity without a certificate, as a sentence."""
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

    A new kind of result is a subclass. Export, predict, report, grow, certify, the gallery and the page then take it.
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
    purity: float = 0.9
    """The purity that was asked of the selection, and so of a certificate by default."""
    inside: np.ndarray | None = None
    """A mask of the part of the pool that the engine is limited to, if it is."""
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
    def scores(self, rows: np.ndarray) -> PoolScores:
        """The model's view of these pool rows."""

    @abstractmethod
    def classifier(self, accept: Accept, embeddings: str | Path | None) -> Classifier:
        """The model. `embeddings` is a file for the new images, where the result learnt from such a file."""

    @abstractmethod
    def grow(self) -> Growth:
        """Read the pool's source again, and score the new photos. The next result holds them."""

    @abstractmethod
    def describe(self) -> Description: ...

    def boxes(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Where each row shows the class of that number: (rows, 4) of x0, y0, x1, y1, as shares of the upright image.

        It is a person's box if there is one, else the model's, and NaN where there is no place to give.
        """
        rows, labels = np.asarray(rows, np.int64), np.asarray(labels, np.int64)
        found = self.answers.boxes_at(rows, labels)
        open_rows = ~(found[:, 2] > found[:, 0])
        found[open_rows] = self.model_boxes(rows[open_rows], labels[open_rows], found[open_rows, :2])
        return found

    def model_boxes(self, rows: np.ndarray, labels: np.ndarray, clicks: np.ndarray) -> np.ndarray:
        """The model's part of `boxes`. `clicks` (rows, 2) has the points that a person clicked on, or NaN."""
        return np.full((len(rows), 4), np.nan)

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
        check_known("way to accept", [accept], get_args(Accept))
        return self.classifier(accept, embeddings)

    def certify(self, purity: float | None = None, name: str | None = None, *, again: bool = False) -> Audit:
        """Begin or go on with the audit that certifies as many images as it can at this purity, or of one class.

        `again` begins a new audit, of the present ranking of the images that are not yet certified.
        """
        return Audit(self, purity, name, again=again)

    @cached_property
    def audits(self) -> list[Certificate]:
        """The certificate of every audit that has answers, whether or not it certifies an image."""
        answers = Answers(self.labels.history(), self.classes)
        return [each for each in read_certificates(self.path, answers, self.class_tokens) if each.judged]

    @cached_property
    def certificates(self) -> list[Certificate]:
        return in_force(self.audits)

    @cached_property
    def certified(self) -> tuple[np.ndarray, np.ndarray]:
        """The pool rows that a certificate names, and their labels."""
        labels: dict[int, int] = {}
        for each in self.certificates:
            labels |= zip(
                each.rows_in(self.pool)[each.ranks].tolist(), each.labels(self.classes)[each.ranks], strict=True
            )
        labels.pop(-1, None)
        return np.array(list(labels), np.int64), np.array(list(labels.values()), np.int64)

    @cached_property
    def chosen(self) -> Selection:
        """The model's selection and the certified images, before the answers that came since."""
        rows, labels = self.certified
        if not len(rows):
            return self.selection
        scores = self.scores(rows).score
        scores = np.nan_to_num(scores, nan=min(scores[np.isfinite(scores)], default=0))
        return self.selection.subset(~np.isin(self.selection.index, rows)).plus(rows, labels, scores)

    @cached_property
    def curated(self) -> Curated:
        """The confirmed, the certified and the proposed images, after every answer. It is what an export holds."""
        return Curated.of(self.chosen, self.answers)

    @cached_property
    def origins(self) -> np.ndarray:
        """For each curated image: "confirmed" by a person, "certified", or only "proposed" by the model.

        It is "event" for a frame that was confirmed only as a part of its burst or clip.
        """
        selection = self.curated.selection
        unseen = np.where(np.isin(selection.index, self.certified[0]), "certified", "proposed")
        answered = np.where(self.answers.only_with_event(selection.index, selection.label), "event", "confirmed")
        return np.where(selection.score == np.inf, answered, unseen)

    @property
    def certified_classes(self) -> set[str]:
        """The classes that a certificate is about. An export keeps their proposed images apart."""
        return {name for each in self.certificates for name in each.names}

    def found(self) -> str:
        """How many images are confirmed, certified and proposed, as a sentence."""
        words = {
            "confirmed": "confirmed by " + ("simulated or saved answers" if self.answers.simulated else "a person"),
            "event": "confirmed only as a part of their burst or clip",
            "certified": "certified",
            "proposed": "only proposed by the model and checked by nobody",
        }
        parts = [f"{np.sum(self.origins == each):,} {words[each]}" for each in ORIGINS if each in self.origins]
        return f"{len(self.origins):,} of {len(self.pool):,} images{': ' if parts else ''}{', '.join(parts)}."

    def guarantee(self) -> str:
        """What is known of the purity by people's random answers, as sentences. It is empty if nothing is."""
        latest = [each for each in self.audits[-1:] if not len(each.ranks)]
        sentences = [str(each) for each in [*self.certificates, *latest]]
        absent = sum(int(np.sum(each.rows_in(self.pool)[each.ranks] < 0)) for each in self.certificates)
        if absent:
            sentences.append(f"{absent:,} of the certified images are no longer in the pool.")
        fixed = fixed_audit(self, self.path, self.labels)
        if fixed and not sentences:
            sentences.append(f"Of the selection as it was at the time: {fixed}")
        return " ".join(sentences)

    def how_pure(self) -> str:
        """All that may be said of the purity, as sentences: the guarantee, or else that there is none."""
        sentences = [self.guarantee()]
        if not len(self.origins):
            sentences.append("Nothing is selected.")
        elif np.all(self.origins == "confirmed"):
            sentences.append("Each image was confirmed by a person, or given as an example.")
        elif np.all(np.isin(self.origins, ("confirmed", "event"))):
            sentences.append("Each event was confirmed by a person, or given as an example.")
        elif not self.certificates:
            audit = "An audit of a few pages of random draws can certify them."
            sentences += ["Nothing is certified.", self.describe().purity, audit]
        elif "proposed" in self.origins:
            apart = "An export keeps them apart where a class is certified."
            sentences += ["Nothing is claimed of the proposed images.", apart]
        if "event" in self.origins:
            sentences.append("A frame that was confirmed only with its event may lack the subject.")
        return " ".join(filter(None, sentences))

    def table(self) -> pd.DataFrame:
        """The model's view of each pool image, and the class that it is confirmed as or exported as, and why.

        A picture of several classes shows the one that was confirmed last.
        """
        scores, names = self.scores(np.arange(len(self.pool))), np.array([*self.classes, None], object)
        table = {"id": self.pool.ids, "label": names[scores.label], "probability": scores.probability}
        curated = self.curated.selection
        selected = curated.subset(np.isfinite(curated.score)).plus(*self.answers.confirmed_as)
        chosen = {"confirmed_as": self.answers.confirmed_as, "selected_as": (selected.index, selected.label)}
        for column, (rows, labels) in chosen.items():
            table[column] = np.full(len(self.pool), None, object)
            table[column][rows] = names[labels]
        table["origin"] = np.full(len(self.pool), None, object)
        table["origin"][curated.index] = self.origins
        return pd.DataFrame(table).assign(rejected=np.isin(np.arange(len(self.pool)), self.answers.rejected))


class Engine(Protocol):
    """A run or a search. A `Result` can stand in for its engine."""

    def result(self, round: int | None = None) -> Result: ...


ResultLike = Engine | str | Path
