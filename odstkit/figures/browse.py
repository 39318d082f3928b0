"""Which images a gallery shows. The widgets, the static figures and the report all page through these."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from odstkit.data.shuffle import shuffled
from odstkit.errors import OdstError, unknown
from odstkit.labels import Curated, Feedback, LabelStore
from odstkit.labels.subject import Subject
from odstkit.methods.settings import method_title
from odstkit.metrics import UNKNOWN
from odstkit.result import Result
from odstkit.runs.run import Run, RunLike

Order = Literal["most confident", "random", "nearest the threshold"]
ORDERS = get_args(Order)
Runs = RunLike | Sequence[RunLike]


@dataclass(frozen=True, eq=False)
class RankedImages:
    """Pool rows, most confident first, with the class and the score of each."""

    rows: np.ndarray
    label: np.ndarray
    score: np.ndarray
    curve: np.ndarray
    """The purity curve, which turns a score into a confidence."""
    certified: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The pool rows that a certificate names."""

    def __len__(self) -> int:
        return len(self.rows)

    def page(self, start: int, count: int, order: Order = "most confident") -> "RankedImages":
        """The `count` images from position `start` on, in `order`. The cost does not grow with the list."""
        if order not in ORDERS:
            raise unknown("order", order, ORDERS)
        places = np.arange(start, min(start + count, len(self)))
        if order == "random" and len(places):
            places = shuffled(places, len(self), key=0)
        if order == "nearest the threshold":
            places = len(self) - 1 - places
        return replace(self, rows=self.rows[places], label=self.label[places], score=self.score[places])


def class_number(owner: Run | Result, name: str | int) -> int:
    """The number of the class with this name. A class that is called "3" may be given as 3."""
    if str(name) not in owner.classes:
        raise unknown("class", str(name), owner.classes)
    return owner.classes.index(str(name))


def exported_images(result: Result, label: int, with_flagged: bool = True) -> RankedImages:
    """A class's images as an export holds them. Those that were rejected in a gallery are added by default, so that
    the mark can be taken off there.
    """
    answers = result.answers
    kept = tuple(
        (row, each)
        for row, each in answers.answers
        if each.label.drawn != "flag" or each.label.answer not in ("mistake", "ood")
    )
    curated = Curated.of(result.chosen, replace(answers, answers=kept)) if with_flagged else result.curated
    mine = curated.selection.subset(curated.selection.label == label)
    return RankedImages(mine.index, mine.label, mine.score, mine.curve, result.certified[0])


def class_images(run: Run, round: int, label: int | None, accepted: bool = False) -> RankedImages:
    """A class's selection or, with `accepted`, all of its images above the threshold. None means all classes."""
    if label is None:
        each = [class_images(run, round, label, accepted) for label in range(len(run.classes))]
        rows, labels, score = map(np.concatenate, zip(*((one.rows, one.label, one.score) for one in each), strict=True))
        order = np.argsort(-score, kind="stable")
        return RankedImages(rows[order], labels[order], score[order], run.select(round).curve)
    selection = run.select(round)
    if accepted and run.rule.name != "own":
        rows, score = run.ranking(round).top(label, selection.accepted[label])
    else:
        span = slice(*np.searchsorted(selection.label, [label, label + 1]))
        rows, score = selection.index[span], selection.score[span]
    return RankedImages(rows, np.broadcast_to(label, len(rows)), score, selection.curve)


def exclusive_images(run: Run, other: Run, round: int, label: int | None = None) -> RankedImages:
    """The images that `run` selected in a round and `other` did not. A run with fewer rounds uses its last."""
    if run.info["fingerprint"]["pool"]["content"] != other.info["fingerprint"]["pool"]["content"]:
        raise OdstError("These two runs have different pools. Compare runs on the same task and split.")
    mine, theirs = (each.select(min(round, each.rounds)) for each in (run, other))
    places = np.flatnonzero(~np.isin(mine.index, theirs.index) & (label is None or mine.label == label))
    places = places[np.argsort(-mine.score[places], kind="stable")]
    return RankedImages(mine.index[places], mine.label[places], mine.score[places], mine.curve)


def mistakes(subject: Subject, store: LabelStore, ranked: RankedImages, by_truth: bool = True) -> np.ndarray:
    """A mask of the images whose class is wrong, by the dataset's truth or by a person's answer."""
    truth = subject.truth
    wrong = Feedback.about_rows(store, subject.pool, ranked.rows, subject.classes).overrules(ranked.rows, ranked.label)
    if by_truth and truth is not None:
        wrong |= (truth[ranked.rows] != ranked.label) & (truth[ranked.rows] != UNKNOWN)
    return wrong


def run_names(runs: list[Run]) -> list[str]:
    """A distinct name for each run: its method's, or its folder's if two runs share a method."""
    for names in ([method_title(run.method) for run in runs], [run.path.name for run in runs]):
        if len(set(names)) == len(names):
            return names
    return [f"{run.path.parent.name}/{run.path.name} ({number})" for number, run in enumerate(runs, 1)]


def panel_titles(runs: list[Run], rounds: list[int]) -> list[str]:
    def title(name: str, run: Run, round: int) -> str:
        if run.rounds:
            return f"{name}, round {round}"
        return name if run.rule.selects else f"{name}: no selection"

    return list(map(title, run_names(runs), runs, rounds))


def rounds_of(runs: list[Run], round: int | None) -> list[int]:
    """Each run's reported round, or `round` if that is given. A run with fewer rounds uses its last."""
    return [run.best if round is None else min(round, run.rounds) for run in runs]


def as_list(runs: Runs) -> list[Run]:
    found = [Run.of(run) for run in ([runs] if isinstance(runs, RunLike) else runs)]
    if not found:
        raise OdstError("There is no run to show. Give at least one.")
    return found


def score_name(run: Run) -> str:
    return "OOD score" if "ood_score" in run.outline.replaced else "Log-odds"
