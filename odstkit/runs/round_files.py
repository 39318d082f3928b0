"""The files of a round: each one's name, and how its value is written and read."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from odstkit.heads.focus import FittedFocus
from odstkit.labels import Feedback
from odstkit.selftrain.first_look import FirstLook
from odstkit.stages import Acceptance, Calibration, Selection
from odstkit.storage.files import read_arrays, read_json, write_arrays, write_json
from odstkit.training import Relevance

T = TypeVar("T")
TRAINING_ANSWERS = "training-labels.json"


class File(NamedTuple, Generic[T]):
    name: str
    write: Callable[[Path, T], object]
    read: Callable[[Path], T]


def _read_selection(path: Path) -> Selection:
    saved = read_arrays(path)
    return Selection(quota=int(saved.pop("quota")), **saved)


def _read_acceptance(path: Path) -> Acceptance:
    saved = read_arrays(path)
    return Acceptance(by_folds=bool(saved.pop("by_folds")), **saved)


def _write_relevance(path: Path, found: tuple[Relevance | None, str | None]) -> None:
    view, rule = found
    if view:
        arrays = {name: part for name, part in view._asdict().items() if part is not None}
        write_arrays(path.with_suffix(".npz"), arrays)
    write_json(path, {"rule": rule})


def _read_relevance(path: Path) -> tuple[Relevance | None, str | None]:
    rule = OWN_RULE.read(path)
    return None if rule is None else Relevance(**read_arrays(path.with_suffix(".npz"))), rule


def answers(classes: tuple[str, ...], name: str = "labels.json") -> File[Feedback]:
    """The file of the answers that a round's selection used, or with TRAINING_ANSWERS those that its training used."""
    return File(name, lambda path, found: found.save(path), partial(Feedback.load, classes=classes))


CALIBRATION = File[Calibration](
    "calibration.json", lambda path, found: write_json(path, asdict(found)), lambda path: Calibration(**read_json(path))
)
FIRST_LOOK = File[FirstLook](
    "first-look.npz",
    lambda path, found: write_arrays(path, found.arrays()),
    lambda path: FirstLook.from_arrays(read_arrays(path)),
)
FOCUS = File[FittedFocus](
    "focus.npz",
    lambda path, found: write_arrays(path, found.arrays()),
    lambda path: FittedFocus.from_arrays(read_arrays(path)),
)
RELEVANCE = File("relevance.json", _write_relevance, _read_relevance)
OWN_RULE = File[Any](RELEVANCE.name, _write_relevance, lambda path: read_json(path)["rule"])
SELECTION = File[Selection]("selection.npz", lambda path, found: write_arrays(path, vars(found)), _read_selection)
ACCEPTANCE = File[Acceptance]("acceptance.npz", lambda path, found: write_arrays(path, vars(found)), _read_acceptance)
ESTIMATE, METRICS = (File[Any](name, write_json, read_json) for name in ("estimate.json", "metrics.json"))
AFTER_SCORING = ("labels.json", SELECTION.name, ACCEPTANCE.name, ESTIMATE.name, METRICS.name)
"""The files that depend on the selection rule or on people's answers."""
