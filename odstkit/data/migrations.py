"""What it takes to open a task that an earlier release saved. Manifests have had only one format."""

from typing import Any

from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.pack import pack
from odstkit.data.readers import archives, read_source
from odstkit.data.readers.columns import split_source
from odstkit.data.readers.folders import Folder
from odstkit.data.task import Task


def upgraded_facts(facts: dict[str, Any]) -> dict[str, Any]:
    """The content of a `task.json`, with the two entries that format 1 lacks."""
    return {"copies": "similar", "left_out": ()} | facts


def state_when_read(task: Task, role: str, now: list[int]) -> list[int]:
    """A source's recorded size and content key. Format 1 shows only whether the source has grown since."""
    if task.origin and "seen" in task.origin:
        return task.origin["seen"][role]
    packed = sum(map(len, task.sets.get(role, task.pool).shards))
    return [min(packed, now[0]), now[1]]


def read_with_leftovers(source: str, framing: Framing) -> Images:
    """Read a source with its bins, previews and masks, which releases 0.1 and 0.2 took for photos."""
    path, images = split_source(source)[0], read_source(source, framing)
    if path.is_dir():
        return join([images, pack(Folder(path, leftovers=True), framing)])
    is_archive = path.is_file() and path.name.lower().endswith(archives.ENDINGS)
    return pack(archives.Archive(path, leftovers=True), framing) if is_archive else images
