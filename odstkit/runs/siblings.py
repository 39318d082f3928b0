"""What happens when something has changed: a new run beside the old one, which reuses what the change leaves alone.

Without `out`, a run goes in the usual folder, or in one of its siblings `-v2`, `-v3` and so on. A folder is taken if it
holds the same data, settings, code and answers. So changing something back finds the old result.
"""

import re
import shutil
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock

from odstkit.labels import Feedback, LabelStore, Project, RunLabels
from odstkit.progress import say
from odstkit.recipe import Recipe, Training
from odstkit.runs import round_files
from odstkit.runs.folder import RunFolder
from odstkit.runs.setup import Request, prepare
from odstkit.storage.files import atomic, numbered

AFTER_THE_BASE_MODEL = {each.name for each in fields(Recipe)[len(fields(Training)) :]} - {
    "purity",
    "neighbours",
    "options",
}
"""Settings that self-training reads only once the base model has scored the pool."""


@dataclass
class Sibling:
    """A saved run, as it compares with a request."""

    folder: RunFolder
    request: Request
    store: LabelStore | None
    """None if the request is for a run without anyone's answers."""

    @cached_property
    def saved(self) -> dict[str, Any]:
        return self.folder.info()

    @property
    def rounds(self) -> int:
        return self.saved["recipe"]["rounds"]

    @property
    def too_short(self) -> bool:
        return self.rounds < self.request.recipe.rounds

    @cached_property
    def changes(self) -> dict[str, str]:
        """Answers count from the round at which the run was last continued. Older runs did not record that."""
        found = self.request.changes(self.saved)
        if "data" not in found:
            first = self.saved.get("answers_from", max(0, self.folder.finished_rounds - 1)) if self.store else 0
            if changed := max(map(self.changed_answers, range(first, self.rounds + 1)), default=0):
                found["answers"] = f"the answers about {changed:,} of the pool's images have changed"
        return found

    @cached_property
    def _answers(self) -> Feedback:
        return Feedback.of(self.store.history() if self.store else (), self.request.task).without("audit")

    def changed_answers(self, round: int) -> int:
        """How many verdicts differ from those that a round used. An audit measures a run, and so is no change to it."""
        used = [] if self.request.recipe.simulates else answers_used(self.folder, round, self.request.task.classes)
        counted = [each.without("audit") if self.store else each for each in used]
        return max(map(self._answers.differences, counted), default=0)

    def reusable(self, new: dict[str, Any]) -> int | None:
        """How many whole rounds the `new` run would repeat. 0 is only the base model, and None is not even that."""
        alike = all(self.saved.get(name) == new[name] for name in ("code_digests", "versions", "device"))
        changed, recipe = self.changes.keys() - {"answers", "report"}, self.request.recipe
        harmless = AFTER_THE_BASE_MODEL if new["outline"]["self_training"] else set()
        if not alike or changed - harmless or not (self.folder.round(0) / "model.pt").exists():
            return None
        if changed - {"rounds"} or (recipe.review and self.rounds != recipe.rounds):  # Reviews are spread over them.
            return 0
        rounds = range(min(self.folder.finished_rounds, recipe.rounds + 1))
        return len(list(takewhile(lambda round: not self.changed_answers(round), rounds)))


def answers_used(folder: RunFolder, round: int, classes: tuple[str, ...]) -> list[Feedback]:
    """People's answers as a round's training had them, and as its selection had them. Simulated ones count as none."""
    snapshots = (Feedback.load(file, classes) for file in folder.round(round).glob("*labels.json"))
    return [Feedback((), classes) if each.simulated else each for each in snapshots]


def folder_for(usual: Path, request: Request, labels: str | Path | None = None, answers: bool = True) -> RunFolder:
    """The prepared folder of this very run. `labels` is a label store other than the project's own.

    Without `answers`, it is a run that has used nobody's.
    """
    usual.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(usual.parent / ".choosing"):
        siblings = _siblings(usual, request, labels, answers)
        same = _same_run(siblings)
        folder = same.folder if same else _free_folder(usual)
        prepare(folder, request)
        folder.hold()
        if not same and (earlier := [each for each in siblings if each.folder.path != folder.path]):
            nearest = min(earlier, key=lambda each: len(each.changes))
            say(
                f"{nearest.folder.path.name} is kept, since {'; '.join(nearest.changes.values())}. "
                f"This run goes beside it, in {folder.path}."
            )
            _reuse(earlier, folder)
    return folder


def _siblings(usual: Path, request: Request, labels: str | Path | None, answers: bool) -> list[Sibling]:
    def store(path: Path) -> LabelStore:
        return LabelStore(labels, Project.of(task)) if labels else RunLabels(path, lambda: task, lambda: None)

    task, pattern = request.task, re.escape(usual.name) + r"(-v\d+)?"
    paths = sorted(usual.absolute().parent.iterdir(), key=lambda path: (len(path.name), path.name))
    found = [path for path in paths if re.fullmatch(pattern, path.name) and (path / "run.json").exists()]
    return [Sibling(RunFolder(path), request, store(path) if answers else None) for path in found]


def _same_run(siblings: list[Sibling]) -> Sibling | None:
    """Other answers make another run, unless rounds that can learn from them are under way or are being added."""
    same = [each for each in siblings if not each.changes]
    if not same:
        behind = [each for each in siblings if each.store and each.changes.keys() == {"answers"}]
        extending = all(each.too_short for each in behind)
        same = [
            each for each in behind if each.folder.busy or (extending and each.folder.finished_rounds > each.rounds)
        ]
    return max(same, key=lambda each: each.rounds, default=None)


def _free_folder(usual: Path) -> RunFolder:
    paths = map(usual.with_name, numbered(usual.name, "-v{}"))
    folders = map(RunFolder, paths)
    return next(each for each in folders if not (each.foreign or each.started or each.busy or each.held))


def _reuse(siblings: list[Sibling], folder: RunFolder) -> None:
    """Copy from the sibling that has the most to give."""
    info = folder.info()
    offers = [(rounds, each.folder) for each in siblings if (rounds := each.reusable(info)) is not None]
    if not offers:
        return
    rounds, source = max(offers, key=lambda offer: offer[0])
    unfinished = (".draft-*", "*.chunks", "checkpoint.pt")
    ignored = shutil.ignore_patterns(*unfinished, *(() if rounds else round_files.AFTER_SCORING))
    with folder.locked():
        for name in ["neighbours", *(f"round-{round}" for round in range(rounds or 1))]:
            if (source.path / name).exists():
                with atomic(folder.path / name) as draft:
                    shutil.copytree(source.path / name, draft, ignore=ignored)


def later_sibling(run: Path) -> Path | None:
    """The newest run that was made beside this one after a change."""
    stem, _, number = run.name.rpartition("-v")
    usual, version = (stem, int(number)) if stem and number.isdecimal() else (run.name, 1)
    paths = (run.with_name(f"{usual}-v{each}") for each in count(version + 1))
    return [None, *takewhile(lambda path: (path / "run.json").exists(), paths)][-1]
