"""Save and restore a run's task, so that the run opens quickly, even after files were added to its sources."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.containers import Skipped
from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.data.migrations import read_with_leftovers, state_when_read, upgraded_facts
from odstkit.data.readers import read_source
from odstkit.data.readers.columns import split_source
from odstkit.data.shard import Shard
from odstkit.data.splits import draw_task
from odstkit.data.task import OOD_TEST, Copy, LabelledBox, Task
from odstkit.data.user_task import state_of, user_task
from odstkit.errors import OdstError
from odstkit.remedies import command
from odstkit.storage.files import cache_root, read_arrays, read_json, write_arrays, write_json

HASHES = "task-hashes.npz"
FACTS = ("name", "defaults", "description", "notes", "origin", "copies", "left_out", "corruptions", "boxes")


def save_task(task: Task, folder: Path) -> None:
    """Save the task as index arrays and references into the cache, without pixels."""
    arrays = {"truth": task.truth} if task.truth is not None else {}
    sets = {}
    for number, (role, images) in enumerate(task.sets.items()):
        arrays[f"index-{number}"] = images.index
        if images.classes:
            arrays[f"labels-{number}"] = images.labels
        sets[role] = {"shards": shard_references(images), "classes": images.classes, "skipped": images.skipped}
    write_arrays(folder / "task.npz", arrays, compress=True)
    _save_hashes(task, folder)
    facts = {name: getattr(task, name) for name in FACTS}
    write_json(folder / "task.json", facts | {"framing": asdict(task.framing), "sets": sets})


def _save_hashes(task: Task, folder: Path) -> None:
    """Save the hashes that find a user's images in sources that have moved or grown. A manifest's are drawn again."""
    if "sources" in (task.origin or {}):
        hashes = {f"arr_{number}": images.hashes() for number, images in enumerate(task.sets.values())}
        write_arrays(folder / HASHES, hashes)


def shard_references(images: Images) -> list[tuple[str, str]]:
    """Each shard's place in the cache, and its prefix."""
    root = cache_root()
    paths = (each.path.relative_to(root) if each.path.is_relative_to(root) else each.path for each in images.shards)
    return [(path.as_posix(), shard.prefix) for path, shard in zip(paths, images.shards, strict=True)]


def referenced_shards(references: Iterable[Sequence[str]], framing: Framing) -> tuple[Shard, ...]:
    return tuple(Shard(cache_root() / path, prefix, framing) for path, prefix in references)


def follow_sources(task: Task, folder: Path) -> None:
    """Point the saved task at the sources of `task`, if its images have moved there."""
    facts = read_json(folder / "task.json")
    was, now = facts["origin"] or {}, task.origin or {}
    if now and any(was.get(key) != now.get(key) for key in ("sources", "root")):
        _save_hashes(task, folder)
        sets = {role: entry | {"shards": None} for role, entry in facts["sets"].items()}
        write_json(folder / "task.json", facts | {"origin": now, "sets": sets})


def restore_task(folder: Path, moved: Mapping[str, str | Path] | None = None) -> Task:
    """Load a saved task from the cache, or else from its sources. `moved` has the new paths of some sources."""
    facts = upgraded_facts(read_json(folder / "task.json"))
    facts |= {"framing": Framing(**facts["framing"]), "notes": tuple(facts["notes"])}
    facts["left_out"] = tuple(Copy(*entry) for entry in facts["left_out"])
    facts["boxes"] = tuple(LabelledBox(*entry) for entry in facts.get("boxes", ()))
    saved, origin = facts.pop("sets"), facts["origin"] or {}
    shards = {role: referenced_shards(entry["shards"] or (), facts["framing"]) for role, entry in saved.items()}
    if all(each and all(shard.intact for shard in each) for each in shards.values()):
        arrays = read_arrays(folder / "task.npz")
        indices = [arrays[f"index-{number}"] for number in range(len(saved))]
        found = [Images(each, index, index) for each, index in zip(shards.values(), indices, strict=True)]
        task = _assemble(facts, saved, arrays, found)
        if not (folder / HASHES).exists():
            with suppress(OSError):  # The folder may be read-only.
                _save_hashes(task, folder)
        if not moved:
            return task
    if moved:
        unknown_roles = moved.keys() - origin.get("sources", {}).keys()
        if unknown_roles:
            raise OdstError(f"{folder} was not given a path for its {min(unknown_roles)} set, so that cannot move.")
        paths = {role: str(Path(path).expanduser().absolute()) for role, path in moved.items()}
        origin = facts["origin"] = origin | {"sources": origin["sources"] | paths}
    if not origin:
        raise OdstError(
            f"The images of {folder} came from a program's memory and are no longer in the cache. "
            "Build the same task again, and give it to odstkit.Run with this folder as `out`."
        )
    if "sources" not in origin:
        return replace(draw_task(origin["manifest"], Path(origin["root"]), facts["framing"], origin["seed"]), **facts)
    if not (folder / HASHES).exists():
        return replace(user_task(origin["sources"], facts["framing"], facts["copies"], footage=False), **facts)
    found = _by_content(folder, list(saved), origin["sources"], facts["framing"])
    return _assemble(facts, saved, read_arrays(folder / "task.npz"), found)


def _assemble(facts: dict[str, Any], saved: dict[str, Any], arrays: dict[str, Any], found: list[Images]) -> Task:
    sets: dict[str, Any] = {}
    for number, ((role, entry), images) in enumerate(zip(saved.items(), found, strict=True)):
        sets[role] = replace(images.unlabelled(), skipped=tuple(Skipped(*pair) for pair in entry["skipped"]))
        if entry["classes"]:
            sets[role] = replace(sets[role], classes=tuple(entry["classes"]), labels=arrays[f"labels-{number}"])
    ood_tests = {role.removeprefix(OOD_TEST): sets.pop(role) for role in list(sets) if role.startswith(OOD_TEST)}
    return Task(**facts | sets, ood_tests=ood_tests, truth=arrays.get("truth"))


def _by_content(folder: Path, roles: list[str], sources: Mapping[str, str], framing: Framing) -> list[Images]:
    """Find each set's images in its source, by their saved hashes."""
    found, read = [], cache(read_source)
    for role, wanted in zip(roles, read_arrays(folder / HASHES).values(), strict=True):
        source = role.partition(":")[0] if role.partition(":")[0] in sources else "labelled"
        remedy = "If they have moved, give their new place: " + command("resume", folder, **{source: "PATH"})
        try:
            images = read(sources[source], framing)
        except OdstError as error:
            raise OdstError(f"Cannot find the {source} images of {folder}: {error} {remedy}") from None
        rows = _rows_with(wanted, images.hashes())
        if np.any(rows < 0):
            images = read_with_leftovers(sources[source], framing)
            rows = _rows_with(wanted, images.hashes())
        lost = int(np.sum(rows < 0))
        if lost:
            raise OdstError(
                f"{lost:,} of the {role} images of {folder} are no longer in {sources[source]}, or have changed. "
                f"Put them back, or start a new run, which keeps your answers. {remedy}"
            )
        found.append(images.subset(rows))
    return found


def _rows_with(wanted: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The row of each wanted hash, or -1. Images with one content keep their order, as far as there are enough."""
    order, by_hash = np.argsort(present, kind="stable"), np.argsort(wanted, kind="stable")
    first, end = (np.searchsorted(present[order], wanted, side) for side in ("left", "right"))
    repeat = np.empty(len(wanted), np.int64)
    repeat[by_hash] = np.arange(len(wanted)) - np.searchsorted(wanted[by_hash], wanted[by_hash])
    return np.where(first < end, np.append(order, -1)[np.minimum(first + repeat, end - 1)], -1)


def saved_sources(folder: Path) -> list[Path]:
    """The paths that a saved task of a user's own images was read from."""
    origin = read_json(folder / "task.json")["origin"] or {}
    return [split_source(source)[0] for source in origin.get("sources", {}).values()]


def source_changes(task: Task) -> list[str]:
    """How a user's sources now differ from what the task was built of, in words."""
    origin, found = task.origin or {}, []
    for role, source in origin.get("sources", {}).items():
        try:
            count, content = state_of(read_source(source, task.framing))
        except OdstError:
            found.append(f"the {role} source is no longer at {split_source(source)[0]}")
            continue
        was, known = state_when_read(task, role, [count, content])
        if count != was:
            found.append(f"the {role} source has {abs(count - was):,} {'more' if count > was else 'fewer'} images")
        elif content != known:
            found.append(f"some images of the {role} source have changed")
    return found
