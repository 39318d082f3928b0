"""A task as a run saw it, so that the run opens at once later, even after files were added to its sources."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from odstkit.data.decode import Framing
from odstkit.data.draws import draw_task
from odstkit.data.images import Images, Skipped
from odstkit.data.own import own_task
from odstkit.data.shard import Shard
from odstkit.data.task import OOD_TEST, Task
from odstkit.errors import OdstError
from odstkit.files import atomic, cache_root, read_json, write_json


def save_task(task: Task, folder: Path) -> None:
    """Index arrays and references into the cache. No pixels."""
    arrays = {"truth": task.truth} if task.truth is not None else {}
    sets = {}
    for number, (role, images) in enumerate(task.sets.items()):
        arrays |= {f"index-{number}": images.index} | ({f"labels-{number}": images.labels} if images.classes else {})
        shards = [
            (Path(*shard.path.parts[_cache_depth(shard.path) :]).as_posix(), shard.prefix) for shard in images.shards
        ]
        sets[role] = {"shards": shards, "classes": images.classes, "skipped": images.skipped}
    with atomic(folder / "task.npz") as draft:
        np.savez_compressed(draft, allow_pickle=False, **arrays)
    facts = {name: getattr(task, name) for name in ("name", "defaults", "description", "notes", "origin")}
    write_json(folder / "task.json", facts | {"framing": asdict(task.framing), "sets": sets})


def _cache_depth(path: Path) -> int:
    return len(cache_root().parts) if path.is_relative_to(cache_root()) else 0


def restore_task(folder: Path) -> Task:
    """From the cache if it still has the images, and otherwise by reading the sources again."""
    facts = read_json(folder / "task.json")
    facts |= {"framing": Framing(**facts["framing"]), "notes": tuple(facts["notes"])}
    saved = facts.pop("sets")
    shards = {role: [Shard(cache_root() / path, prefix) for path, prefix in saved[role]["shards"]] for role in saved}
    if not all(shard.intact for each in shards.values() for shard in each):
        origin = facts["origin"]
        if origin is None:
            raise OdstError(
                f"The images of {folder} came from a program's memory and are no longer in the cache. "
                "Build the same task again, and give it to odstkit.Run with this folder as `out`."
            )
        if "sources" in origin:
            return replace(own_task(origin["sources"], facts["framing"]), **facts)
        return replace(draw_task(origin["manifest"], Path(origin["root"]), facts["framing"], origin["seed"]), **facts)
    sets = {}
    with np.load(folder / "task.npz") as arrays:
        for number, (role, entry) in enumerate(saved.items()):
            index, skipped = arrays[f"index-{number}"], tuple(Skipped(*pair) for pair in entry["skipped"])
            images = Images(tuple(shards[role]), index, index, (), skipped).unlabelled()
            labelled = {"labels": arrays[f"labels-{number}"]} if entry["classes"] else {}
            sets[role] = replace(images, classes=tuple(entry["classes"]), **labelled)
        facts["truth"] = arrays.get("truth")
    ood_tests = {role.removeprefix(OOD_TEST): sets.pop(role) for role in list(sets) if role.startswith(OOD_TEST)}
    return Task(**facts | sets, ood_tests=ood_tests)
