"""Bring a shared copy's answers and classes into a search or a run, and take that back."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter

from odstkit.curate.classes import Classes, Part
from odstkit.curate.folder import SearchFolder, SearchLabels, is_search
from odstkit.curate.search import SearchLike
from odstkit.errors import OdstError, some
from odstkit.labels.certificates import FOLDER as CERTIFICATES
from odstkit.labels.link import LinkedLabels
from odstkit.labels.merging import check_same_project, merge_store, unmerge_store
from odstkit.labels.store import LabelStore
from odstkit.progress import say
from odstkit.runs.run import Run, RunLike
from odstkit.storage.files import atomic, read_json, write_json

MERGES = "merges.json"
CONFLICTS_SHOWN = 20


@dataclass(frozen=True)
class Merge:
    """What `unmerge` needs: the merge's number in the label store, and a search's classes before and after it."""

    number: int
    before: tuple[Part, ...] = ()
    after: tuple[Part, ...] = ()


MERGE_LIST = TypeAdapter(list[Merge])


def folder_and_labels(result: SearchLike | RunLike) -> tuple[Path, LinkedLabels]:
    """The folder and the label store of a run or a search. Unlike `Result.of`, this reads no images."""
    if not isinstance(result, str | Path):
        return result.path, result.labels
    if is_search(result):
        folder = SearchFolder(result)
        return folder.path, SearchLabels(folder)
    return folder_and_labels(Run.open(result))


def merge(copy: SearchLike | RunLike, into: SearchLike | RunLike) -> pd.DataFrame:
    """Add the answers and classes of `copy` to `into`. One must have come from the other by `share`.

    Returns the conflicts: each image's id, the class as `label`, and who said `yes` and `no`.
    """
    their_path, theirs = folder_and_labels(copy)
    path, ours = folder_and_labels(into)
    check_same_project(theirs, ours)
    before = after = Classes()
    if is_search(their_path) and is_search(path):
        their_classes, folder = SearchFolder(their_path).record().classes, SearchFolder(path)
        before = folder.record().classes
        _copy_new(their_path, path, "examples/[!.]*", "words/*")
        after = folder.edit(lambda record: replace(record, classes=record.classes.joined(their_classes))).classes
    _copy_new(their_path, path, f"{CERTIFICATES}/*.npz", f"{CERTIFICATES}/*.json")
    number, count = merge_store(theirs, ours)
    ours.claim()
    if count or before != after:
        _save_merges(path, [*_merges(path), Merge(number, before.parts, after.parts)])
    new = [name for name in after.names if name not in before.names]
    say(f"New answers: {count:,}." + (f" New classes: {some(new)}." if new else ""))
    say_conflicts(ours)
    return pd.DataFrame([each[:4] for each in ours.conflicts()], columns=["id", "label", "yes", "no"])


def unmerge(result: SearchLike | RunLike) -> None:
    """Take back the last merge. Your own answers since then stay, and the other copy keeps all of its own."""
    path, labels = folder_and_labels(result)
    merges = _merges(path)
    if not merges:
        raise OdstError(f"Nothing has been merged into {path}, so there is nothing to take back.")
    last = merges.pop()
    if last.before != last.after:
        SearchFolder(path).edit(lambda record: replace(record, classes=_before_merge(record.classes, last)))
        labels.claim()
    say(f"Answers taken back: {unmerge_store(labels, last.number):,}.")
    _save_merges(path, merges)


def _before_merge(classes: Classes, merge: Merge) -> Classes:
    """Undo a merge's changes to the classes. A part stays if it was edited since, or an edited part has joined it."""
    before = {part.token: part for part in merge.before}
    joined = {part.into for part in classes.parts if part not in merge.after}
    parts = [
        before.get(part.token, part if part.token in joined else None) if part in merge.after else part
        for part in classes.parts
    ]
    return replace(classes, parts=tuple(filter(None, parts))).checked()


def say_conflicts(labels: LabelStore) -> None:
    """List the images on which two people disagree, if there are any."""
    conflicts = labels.conflicts()
    if not conflicts:
        return
    lines = [
        f"  {each.id} as {each.label}: {each.yes or 'one'} said yes, and {each.no or 'another'} no"
        for each in conflicts[:CONFLICTS_SHOWN]
    ]
    if len(conflicts) > CONFLICTS_SHOWN:
        lines.append("  ...")
    advice = 'Answer them again to settle them. A search shows them under "Conflicts", and a review offers them first.'
    say("\n".join([f"Conflicts: {len(conflicts):,}. {advice}", *lines]))


def _copy_new(source: Path, target: Path, *patterns: str) -> None:
    for file in (file for pattern in patterns for file in source.glob(pattern)):
        path = target / file.relative_to(source)
        if file.is_file() and not file.is_symlink() and not path.exists():
            with atomic(path) as draft:
                shutil.copyfile(file, draft)


def _merges(folder: Path) -> list[Merge]:
    return MERGE_LIST.validate_python(read_json(folder / MERGES)) if (folder / MERGES).exists() else []


def _save_merges(folder: Path, merges: list[Merge]) -> None:
    write_json(folder / MERGES, MERGE_LIST.dump_python(merges, mode="json"))
