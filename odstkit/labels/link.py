"""The label store of a run or a search, which it finds again after either of them has moved."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from odstkit.data import Task
from odstkit.data.snapshot import restore_task
from odstkit.errors import OdstError
from odstkit.labels.answers import Answer
from odstkit.labels.feedback import Feedback
from odstkit.labels.finding import OF_A_SEARCH, find_store, new_path, stores_in, usual_path
from odstkit.labels.migrations import runs_that_name, store_named_by
from odstkit.labels.project import Project
from odstkit.labels.store import LabelStore
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.storage.files import read_json, relative_path, write_json

LINK = "label-store.json"


def labels_folder(run: Path | None = None) -> Path:
    """`labels/` lies beside the `runs/` or `searches/` that holds the folder, and otherwise in the working folder."""
    runs = [parent for parent in (run.absolute().parents if run else ()) if parent.name in ("runs", "searches")]
    return ((runs[0].parent if runs else Path.cwd()) / "labels").resolve()


def project_store(task: Task, folders: list[Path] | None = None) -> LabelStore:
    """The task's store in one of `folders`. If it has none yet, its first answer makes one in the first of them."""
    return _store_of(Project.of(task), folders or [labels_folder()])


def _store_of(project: Project, folders: list[Path]) -> LabelStore:
    for folder in folders:
        path = usual_path(folder, project.name)
        if _has_content(path) and not LabelStore(path).summary().claimed:
            for run in runs_that_name(path):
                with suppress(OdstError):
                    LabelStore(path, Project.of(restore_task(run))).claim()
                    say(f"The answers in {path} are taken to be about the classes of {run}.")
                    break
    return LabelStore(find_store(project, folders), project)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


@dataclass(frozen=True)
class Link:
    """Where a run or a search has its label store, as saved in `label-store.json`."""

    relative: str
    """The store's path from the run's folder, so that the two can move together."""
    absolute: str | None = None
    given: bool = True
    """True if the user named the store, and False if it is whichever one belongs to the run's project."""
    id: str | None = None
    """The store's id, set once the store exists. From then on, a missing store is an error."""

    @classmethod
    def to(cls, store: Path, run: Path, given: bool) -> Link:
        return cls(relative_path(store, run.resolve()), str(store), given)


class LinkedLabels(LabelStore):
    """The store that `folder` is linked to. A subclass says what its project is."""

    recovery = "go on without its answers"
    """The words that say what `recover` does, for the message about a lost store."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: tuple[Link, Path] | None = None

    @property
    def project(self) -> Project:
        raise NotImplementedError

    @property
    def path(self) -> Path:
        link = self._link()
        if self._found is None or self._found[0] != link or not _has_content(self._found[1]):
            self._found = link, self._find(link)
        return self._found[1]

    def _link(self) -> Link:
        return Link(**read_json(self._folder / LINK))

    def _places(self, link: Link) -> list[Path]:
        relative = (self._folder / link.relative).resolve()
        return [relative, Path(link.absolute)] if link.absolute else [relative]

    def _home(self, link: Link) -> Path:
        """The path at which to make the store, if there is none."""
        places = self._places(link)
        relative = places[0]
        if relative == places[-1]:
            return relative
        if link.given:
            return next((place for place in places if place.parent.is_dir()), relative)
        return labels_folder(self._folder) / relative.name

    def folders(self) -> list[Path]:
        """The folders in which the store may lie."""
        link = self._link()
        return [place.parent for place in (self._home(link), *self._places(link))]

    def _find(self, link: Link) -> Path:
        places = self._places(link)
        if link.id:
            named = ((place, LabelStore(place).summary()) for place in places if _has_content(place))
            for stores in (named, stores_in([*self.folders(), labels_folder()])):
                found = next((path for path, summary in stores if summary.id == link.id), None)
                if found:
                    return found
            raise self._lost(places[-1])
        if not link.given:
            return _store_of(self.project, self.folders()).path
        found = next(filter(_has_content, places), None)
        if found:
            if not link.absolute and os.access(found, os.W_OK) and not LabelStore(found).summary().claimed:
                LabelStore(found, self.project).claim()
            return found
        if self._used():
            raise self._lost(places[-1])
        return self._home(link)

    def _lost(self, path: Path) -> OdstError:
        run = self._folder
        state = "is missing"
        if path.exists():
            state = "holds another store" if _has_content(path) else "is empty"
        return OdstError(
            f"{run} keeps its labels in {path}, which {state}. If the store has moved, attach it: "
            f"{command('labels', run, attach='FILE')}. If it is lost, {self.recovery}: "
            f"{command('labels', run, recover=True)}"
        )

    def _used(self) -> list[Answer]:
        """The answers that the folder keeps a copy of."""
        return []

    def remember(self) -> None:
        """If the store exists, record the project in the store, and the store's id and path in the folder."""
        link, path = self._link(), self.path
        if _has_content(path) and os.access(path, os.W_OK):
            self.claim()
            now = replace(Link.to(path, self._folder, link.given), id=self.summary().id)
            if now != link:
                with suppress(OSError):  # The run's folder may be read-only.
                    write_json(self._folder / LINK, asdict(now))

    def changed(self) -> None:
        if self._link().id is None:
            self.remember()

    def attach(self, path: str | Path | None) -> None:
        """Use this store from now on, or with None the project's own."""
        store = Path(path).expanduser().resolve() if path else labels_folder(self._folder)
        if path is None:
            store = _store_of(self.project, [store]).path
        elif _has_content(store):
            found = LabelStore(store).summary()
            if found.answers and found.claimed and not self.project.names_for(found.classes):
                say(f"{store} shares no class with this task, so its answers say nothing about these classes.")
        elif self._used():
            raise OdstError(f"{self._folder} has used labels, and {store} is no label store. Check the path.")
        write_json(self._folder / LINK, asdict(Link.to(store, self._folder, given=path is not None)))
        self.remember()

    def attach_new(self) -> None:
        """Make and attach a store that no other project will pick up."""
        folder = labels_folder(self._folder)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            store = LabelStore(new_path(folder, self.project.name), replace(self.project, key=OF_A_SEARCH))
            store.claim()
        self.attach(store.path)

    def recover(self) -> int:
        """Replace a lost store by the answers of which the folder has a copy, and say how many those are."""
        with suppress(OdstError):
            self.summary()
            return 0
        home, answers = self._home(self._link()), self._used()
        while _has_content(home):  # A damaged store is kept, since more may be rescued from it.
            home = home.with_stem(f"{home.stem}-recovered")
        LabelStore(home, self.project).add(answers)
        self.attach(home)
        return len(answers)


class RunLabels(LinkedLabels):
    """The store of the run in `folder`. `on_change` is called after each change of the answers."""

    recovery = "get back the answers that the run has used"

    def __init__(self, folder: Path, task: Callable[[], Task], on_change: Callable[[], None]) -> None:
        super().__init__(folder)
        self._task, self._on_change = task, on_change
        self._known: tuple[Task, Project] | None = None

    @property
    def project(self) -> Project:
        if self._known is None or self._known[0] is not self._task():
            self._known = self._task(), Project.of(self._task())
        return self._known[1]

    def _link(self) -> Link:
        named = None if (self._folder / LINK).exists() else store_named_by(self._folder)
        return Link(named) if named else super()._link()

    def _used(self) -> list[Answer]:
        """People's answers, from the copy that the run's latest round keeps."""
        classes = tuple(read_json(self._folder / "run.json")["fingerprint"]["classes"])
        files = sorted(self._folder.glob("round-*/*labels.json"), key=lambda file: -file.stat().st_mtime)
        snapshots = (Feedback.load(file, classes) for file in files)
        latest = next((each.answers for each in snapshots if each.answers and not each.simulated), ())
        return list(dict.fromkeys(answer for _, answer in latest))

    def changed(self) -> None:
        super().changed()
        self._on_change()
