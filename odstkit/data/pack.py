"""Decode a source's images once, on every core, into shards that are only ever added to."""

import os
import shutil
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
from filelock import FileLock
from PIL import Image, UnidentifiedImageError

from odstkit.cache import seal
from odstkit.data.decode import THUMBNAIL, Framing, decode, encode, is_long
from odstkit.data.images import UNLABELLED, Images, Skipped, class_order
from odstkit.data.shard import FORMAT, Shard, as_text, content_hash
from odstkit.files import atomic, cache_root, check_space, digest, remove_drafts, write_json
from odstkit.progress import progress, say

MAX_FILE_BYTES = 1 << 30
SHARD_BYTES = 256 << 20
SHARD_ROWS = 20_000
COLUMNS = pa.schema({"name": pa.binary(), "stamp": pa.string(), "hash": pa.uint64(), "thumbnail": pa.binary()})

Content = bytes | np.ndarray | Exception
"""An encoded file, pixels, or the reason why neither could be had."""


class Entry(NamedTuple):
    name: str
    stamp: str
    """Changes when the image does."""
    label: str | None = None


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    classes: Sequence[str] | None = None
    """The source's own order of classes, if it has one."""
    notes: list[str] = field(default_factory=list)
    splits: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Container:
    """Anything that holds images. A reader says what is in it, and fetches the content when asked."""

    path: Path

    def listing(self) -> Listing:
        raise NotImplementedError

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        """The content of each name. The names come in the order of the listing."""
        raise NotImplementedError


class Decoded(NamedTuple):
    pixels: np.ndarray
    hash: int
    thumbnail: bytes | None
    notes: list[str]


def pack(container: Container, framing: Framing, listing: Listing | None = None) -> Images:
    """The container's images. Only those that are new or changed since the last call are decoded."""
    listing = listing or container.listing()
    origin = {"reader": type(container).__name__, "path": str(container.path.absolute())}
    home = cache_root() / f"packed-{FORMAT}" / digest(origin, asdict(framing))
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        _remove_damage(home)
        shards, known = _contents(home)
        new = [entry for entry in listing.entries if entry[:2] not in known]
        unreadable = _append(home, origin, new, container, framing) if new else {}
        if new:
            shards, known = _contents(home)

    classes = [as_text(name) for name in listing.classes or ()]
    classes += class_order({as_text(entry.label) for entry in listing.entries if entry.label} - set(classes))
    number = {name: place for place, name in enumerate(classes)}
    index, labels, skipped = [], [], list(listing.skipped)
    for name, stamp, label in listing.entries:
        found = known.get((name, stamp), unreadable.get(name))
        if isinstance(found, int):
            index.append(found)
            labels.append(number[as_text(label)] if label else UNLABELLED)
        else:
            skipped.append(Skipped(as_text(name), str(found)))
    images = Images(shards, np.array(index, np.int64), np.array(labels, np.int32), tuple(classes), tuple(skipped))
    return replace(images, notes=(*listing.notes, *_decoding_notes(images)), splits=tuple(listing.splits))


def _remove_damage(home: Path) -> None:
    remove_drafts(home.glob(".draft-*"))
    for folder in list(home.glob("shard-*")):
        if not Shard(folder).intact:
            say(f"The cache is damaged in {folder}, so those images are read again.")
            shutil.rmtree(folder)


def _decoding_notes(images: Images) -> list[str]:
    found: dict[str, list[int]] = {}
    for shard, places, local in images.by_shard(np.arange(len(images))):
        for note, rows in shard.meta.get("notes", {}).items():
            found.setdefault(note, []).extend(places[np.isin(local, rows)].tolist())
    return [
        f"{note}. Files: {len(rows):,}, such as {images.ids_at(np.array(rows[:1]))[0]}."
        for note, rows in found.items()
        if rows
    ]


def _contents(home: Path) -> tuple[tuple[Shard, ...], dict[tuple[str, str], int | str]]:
    """The shards in `home`, and for each (name, stamp) either its row in them or why it does not decode."""
    shards: list[Shard] = []
    known: dict[tuple[str, str], int | str] = {}
    start = 0
    for shard in map(Shard, sorted(home.glob("shard-*"))):
        known.update(((name, stamp), reason) for name, stamp, reason in shard.meta["broken"])
        if len(shard) and shard.table is not None:
            keys = zip(shard.names(np.arange(len(shard))), shard.table["stamp"].to_pylist(), strict=True)
            known.update(zip(keys, range(start, start + len(shard)), strict=True))
            shards.append(shard)
            start += len(shard)
    return tuple(shards), known


def _append(
    home: Path, origin: dict[str, str], entries: list[Entry], container: Container, framing: Framing
) -> dict[str, str]:
    """Write shards for `entries`. Returns those that could not be fetched, which the next call tries again."""
    check_space(home, len(entries) * 3 * framing.size**2, f"Reading {len(entries):,} images of {container.path.name}")
    unreadable = {}
    rows_a_shard = max(1, min(SHARD_ROWS, SHARD_BYTES // (3 * framing.size**2)))
    with warnings.catch_warnings(), progress(f"Reading {container.path.name}", len(entries), "images") as bar:
        warnings.filterwarnings("ignore", module="PIL")  # Odd metadata and large photos are no cause for alarm.
        results = zip(entries, _decode_all(container.read([entry.name for entry in entries]), framing), strict=False)
        for _ in range(0, len(entries), rows_a_shard):
            rows: list[tuple[bytes, str, int, bytes | None]] = []
            broken, notes = [], dict[str, list[int]]()
            with atomic(home / f"shard-{len(list(home.glob('shard-*'))):06}-{uuid4().hex[:8]}") as draft:
                draft.mkdir()
                with (draft / "pixels.bin").open("wb") as file:
                    for (name, stamp, _label), result in islice(results, rows_a_shard):
                        if isinstance(result, Decoded):
                            file.write(result.pixels.tobytes())
                            for note in result.notes:
                                notes.setdefault(note, []).append(len(rows))
                            rows.append((name.encode(errors="surrogateescape"), stamp, result.hash, result.thumbnail))
                        elif isinstance(result, str):
                            broken.append((name, stamp, result))
                        else:
                            unreadable[name] = getattr(result, "strerror", None) or str(result)
                        bar.update()
                with pa.ipc.new_file(draft / "rows.arrow", COLUMNS) as writer:
                    writer.write(pa.table([[row[place] for row in rows] for place in range(4)], schema=COLUMNS))
                shape = (len(rows), framing.size, framing.size, 3)
                meta = {"pixels": "pixels.bin", "shape": shape, "origin": origin, "broken": broken, "notes": notes}
                write_json(draft / "shard.json", meta)
                seal(draft)
    return unreadable


def _decode_all(contents: Iterable[Content], framing: Framing) -> Iterator[Decoded | str | Exception]:
    """In order, with few files in memory at once. Pillow's codecs release the interpreter, so threads suffice."""
    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    waiting: deque[Future[list[Decoded | str | Exception]]] = deque()
    with ThreadPoolExecutor(workers) as threads:
        for batch in _batches(contents):
            waiting.append(threads.submit(lambda batch: [_decode_one(content, framing) for content in batch], batch))
            if len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def _batches(contents: Iterable[Content]) -> Iterator[list[Content]]:
    """Tiny images go to a thread many at a time, and photos singly."""
    batch, weight = [], 0
    for content in contents:
        batch.append(content)
        weight += len(content) if isinstance(content, bytes) else getattr(content, "nbytes", 0)
        if weight > 200_000:
            yield batch
            batch, weight = [], 0
    yield batch


def _decode_one(content: Content, framing: Framing) -> Decoded | str | Exception:
    if isinstance(content, Exception):
        return content
    try:
        notes: list[str] = []
        image = decode(content, max(framing.short_side, THUMBNAIL), notes)
        if is_long(image):
            notes.append("A long image was squeezed into the square whole, since a crop would lose most of it")
        whole = image.size == (framing.size, framing.size) and framing.crop == 1
        thumbnail = None if whole else encode(image, "JPEG" if max(image.size) > 64 else "PNG", THUMBNAIL)
        return Decoded(framing.apply(image), content_hash(content), thumbnail, notes)
    except UnidentifiedImageError:
        return "not an image in a known format" if len(content) else "the file is empty"
    except Image.DecompressionBombError:
        return f"more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except (ImportError, MemoryError) as error:
        return error  # No fault of the file's, so it is not remembered as broken.
    except Exception as error:  # Codecs raise many kinds of error, and one bad file must not end a run.
        return f"cannot be decoded: {error}"
