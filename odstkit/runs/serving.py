"""What the other ranks do when the first summons them."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from odstkit.runs import crew
from odstkit.runs.run import Run
from odstkit.training.team import Team

T = TypeVar("T")


def share_training(run: Run, round: int, fold: int, team: Team) -> None:
    if fold:
        run.crossfit.fitter.train(round, fold, run.crossfit.material(round, fold), team)
    else:
        run.fitter.train(round, 0, run.material(round), team)


WORK: dict[str, Callable[..., object]] = {
    "share_training": share_training,
    "share_scoring": Run.write_scores,
    "share_crossfit_scoring": lambda run, *arguments: run.crossfit.write_scores(*arguments),
}


def on_every_rank(command: Callable[[], T]) -> T:
    """Under torchrun, only the first rank carries out the command. The others serve it, and get its result."""
    opened = lru_cache(1)(Run.open)

    def serve(path: Path, work: str, arguments: tuple[Any, ...], team: Team) -> None:
        WORK[work](opened(path), *arguments, team)

    return crew.lead_or_serve(command, serve)
