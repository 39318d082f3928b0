"""Reading a search's pool again: from its source, so that new photos join it, or else as it was last read."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.curate.folder import Record
from odstkit.data import Framing, Images
from odstkit.data.readers import read_source
from odstkit.data.snapshot import referenced_shards, restore_task, shard_references
from odstkit.data.user_task import state_of
from odstkit.errors import OdstError
from odstkit.progress import say
from odstkit.remedies import command
from odstkit.result import Growth
from odstkit.storage.files import atomic, read_arrays

SNAPSHOT = "pool.npz"


def read_pool(source: Any, framing: Framing) -> Images:
    images = read_source(source, framing)
    if not len(images):
        where = source if isinstance(source, str | Path) else "the pool"
        raise OdstError(f"Found no images to search in {where}.{images.why_empty} Check the path.")
    return images.unlabelled()


def remember_pool(folder: Path, images: Images) -> None:
    """Save the pool as references into the cache, without pixels."""
    facts = json.dumps({"shards": shard_references(images), "framing": asdict(images.shards[0].framing)})
    with suppress(OSError), atomic(folder / SNAPSHOT) as draft:
        np.savez(draft, allow_pickle=False, index=images.index, facts=facts)


def reread_pool(folder: Path, record: Record, framing: Framing) -> tuple[Images, Path | None]:
    """The pool, and where its source was found."""
    problems = []
    for source in dict.fromkeys(record.pool.candidates(folder) if record.pool else ()):
        try:
            return read_pool(source, framing), source
        except OdstError as error:
            problems.append(str(error).removesuffix(" Check the path."))
    remedy = f"If it has moved, give its new place: {command('find', 'POOL', out=folder)}"
    images = _remembered(folder)
    if images is not None:
        if problems:
            say(f"Warning: {problems[0]} The search shows the pool as it was, without its originals. {remedy}")
        return images, None
    if problems:
        raise OdstError(f"Cannot read the pool of {folder}: {problems[0]} {remedy}")
    if record.run:
        return restore_task(max(record.run.candidates(folder), key=lambda run: (run / "run.json").exists())).pool, None
    raise OdstError(
        f"The pool of {folder} came from a program's memory and is no longer in the cache. "
        "Give it to odstkit.find again, with this folder as `out`. The answers are kept."
    )


def growth(folder: Path, record: Record, images: Images) -> Growth:
    """How `images` differ from the pool as it was last read."""
    if record.state in ((), tuple(state_of(images))):
        return Growth(0, 0)
    before = _remembered(folder)
    return Growth(None, None) if before is None else Growth.between(before, images)


def _remembered(folder: Path) -> Images | None:
    with suppress(OdstError):
        saved = read_arrays(folder / SNAPSHOT)
        facts = json.loads(str(saved["facts"]))
        shards = referenced_shards(facts["shards"], Framing(**facts["framing"]))
        if all(shard.intact for shard in shards):
            return Images(shards, saved["index"], saved["index"]).unlabelled()
    return None
