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
from odstkit.labels.certificates import FOLDER as CERTIFICATES
from odstkit.progress import say
from odstkit.recipe import Recipe, Training
from odstkit.runs import migrations, round_files
from odstkit.runs.folder import RunFolder
from odstkit.runs.setup import Request, prepare
from odstkit.storage.files import atomic, numbered

_BASE_MODEL_SETTINGS = {"purity", "neighbours", "options", *(each.name for each in fields(Training))}
AFTER_THE_BASE_MODEL = {each.name for each in fields(Recipe)} - _BASE_MODEL_SETTINGS
"""Settings that self-training reads only once the base model has scored the pool."""


@dataclass
class Sibling:
    """A saved run, compared with a request."""

    folder: RunFolder
    request: Request
    store: LabelStore | None
    """The label store, or None if the request is for a run without anyone's answers."""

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
        """How the request differs from this run. Answers count from the round at which it was last continued."""
        found = self.request.changes(self.saved)
        if "data" not in found:
            first = migrations.answers_from(self.saved, self.folder.finished_rounds) if self.store else 0
            changed = max(map(self.changed_answers, range(first, self.rounds + 1)), default=0)
            if changed:
                found["answers"] = f"the answers about {changed:,} of the pool's images have changed"
        return found

    @cached_property
    def _answers(self) -> Feedback:
        return Feedback.of(self.store.history() if self.store else (), self.request.task).without("audit")

    def changed_answers(self, round: int) -> int:
        """How many verdicts differ from those that a round used. Audit answers only measure a run, and do not count."""
        used = [] if self.request.recipe.simulates else answers_used(self.folder, round, self.request.task.classes)
        counted = [each.without("audit") if self.store else each for each in used]
        boxes = round > 0 and self.folder.learns_boxes  # The base model learns from no answer.
        return max((self._answers.differences(each, boxes) for each in counted), default=0)

    def reusable(self, new: dict[str, Any]) -> int | None:
        """How many whole rounds the `new` run can copy. 0 means only the base model, and None means nothing."""
        alike = all(self.saved.get(name) == new[name] for name in ("code_digests", "versions", "device"))
        changed, recipe = self.changes.keys() - {"answers", "report"}, self.request.recipe
        harmless = AFTER_THE_BASE_MODEL if new["outline"]["self_training"] else set()
        if not alike or changed - harmless or not (self.folder.round(0) / "model.pt").exists():
            return None
        if changed - {"rounds"} or (recipe.review and self.rounds != recipe.rounds):  # Reviews span all rounds.
            return 0
        rounds = range(min(self.folder.finished_rounds, recipe.rounds + 1))
        return len(list(takewhile(lambda round: not self.changed_answers(round), rounds)))


def answers_used(folder: RunFolder, round: int, classes: tuple[str, ...]) -> list[Feedback]:
    """People's answers as a round's training had them, and as its selection had them. Simulated ones count as none."""
    snapshots = (Feedback.load(file, classes) for file in folder.round(round).glob("*labels.json"))
    return [Feedback((), classes) if each.simulated else each for each in snapshots]


def folder_for(usual: Path, request: Request, labels: str | Path | None = None, answers: bool = True) -> RunFolder:
    """Find or make the folder of exactly this run. `labels` is a label store other than the project's own.

    With `answers=False`, only a run that has used nobody's answers matches.
    """
    usual.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(usual.with_name(f".{usual.name}.choosing")):
        siblings = _siblings(usual, request, labels, answers)
        same = _same_run(siblings)
        folder = same.folder if same else _free_folder(usual)
        prepare(folder, request)
        folder.hold()
        earlier = [each for each in siblings if each.folder.path != folder.path]
        if earlier and not same:
            nearest = min(earlier, key=lambda each: len(each.changes))
            say(
                f"{nearest.folder.path.name} is kept, since {'; '.join(nearest.changes.values())}. "
                f"This run goes beside it, in {folder.path}."
            )
            _reuse(earlier, folder)
        if answers and not same:  # A certificate is about pictures, so it holds for the new run too.
            for file in (file for each in earlier for file in each.folder.path.glob(f"{CERTIFICATES}/[!.]*")):
                with atomic(folder.path / CERTIFICATES / file.name) as draft:
                    shutil.copyfile(file, draft)
    return folder


def saved_path(usual: Path, request: Request, labels: str | Path | None, answers: bool) -> Path | None:
    """The folder that `folder_for` would find, or None where it would make one."""
    same = _same_run(_siblings(usual, request, labels, answers)) if usual.parent.is_dir() else None
    return same.folder.path if same else None


def _siblings(usual: Path, request: Request, labels: str | Path | None, answers: bool) -> list[Sibling]:
    def store(path: Path) -> LabelStore:
        return LabelStore(labels, Project.of(task)) if labels else RunLabels(path, lambda: task, lambda: None)

    task, pattern = request.task, re.escape(usual.name) + r"(-v\d+)?"
    paths = sorted(usual.absolute().parent.iterdir(), key=lambda path: (len(path.name), path.name))
    found = [path for path in paths if re.fullmatch(pattern, path.name) and (path / "run.json").exists()]
    return [Sibling(RunFolder(path), request, store(path) if answers else None) for path in found]


def _same_run(siblings: list[Sibling]) -> Sibling | None:
    """The sibling that holds the requested run, if any does.

    One with other answers matches only if it is training now, or if the request adds rounds to it.
    """
    same = [each for each in siblings if not each.changes]
    if not same:
        behind = [each for each in siblings if each.store and each.changes.keys() == {"answers"}]
        extending = all(each.too_short for each in behind)
        same = [
            each for each in behind if each.folder.busy or (extending and each.folder.finished_rounds > each.rounds)
        ]
    return max(same, key=lambda each: each.rounds, default=None)


def _free_folder(usual: Path) -> RunFolder:
    folders = (RunFolder(usual.with_name(name)) for name in numbered(usual.name, "-v{}"))
    return next(each for each in folders if not (each.foreign or each.started or each.busy or each.held))


def _reuse(siblings: list[Sibling], folder: RunFolder) -> None:
    """Copy the base model, or whole rounds, from the sibling that has the most in common with the new run."""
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
