"""Decode a source's images once, on every core, into shards that are only ever added to."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
from filelock import FileLock
from PIL import Image, UnidentifiedImageError

from odstkit.data.capture import CAPTURE, Capture, capture_of
from odstkit.data.containers import Container, Content, Entry, Listing, Skipped, Undecodable
from odstkit.data.contents import read_contents
from odstkit.data.decode import Framing
from odstkit.data.identity import picture_key
from odstkit.data.images import Images, number_labels
from odstkit.data.parallel import in_parallel
from odstkit.data.shard import FORMAT, Shard, as_text, content_hash, ranges_key
from odstkit.data.shard_captures import CAPTURES
from odstkit.data.thumbnails import Thumbnail, save_thumbnails, thumbnail_store
from odstkit.data.tiff import Ranges
from odstkit.data.tiff_sources import surveyed
from odstkit.data.video import Survey
from odstkit.data.video_sources import FRAME_RATE, frame_capture, with_frames
from odstkit.progress import progress, say
from odstkit.storage.cache import seal
from odstkit.storage.files import atomic, cache_root, check_space, digest, remove_drafts, write_json
from odstkit.storage.keyed import Snapshot

THUMBNAIL_BYTES = 5000
"""About how much of the cache a photo takes if its pixels are not kept."""
SHARD_BYTES = 256 << 20
SHARD_ROWS = 20_000
COLUMNS = pa.schema(
    {"name": pa.binary(), "stamp": pa.string(), "hash": pa.uint64(), "picture": pa.uint64(), "thumbnail": pa.binary()}
)


class Decoded(NamedTuple):
    hash: int
    pixels: np.ndarray | None
    thumbnail: Thumbnail
    """The thumbnail, whose picture is empty where there is no need to save one."""
    capture: Capture


def pack(
    container: Container, framing: Framing, listing: Listing | None = None, frame_rate: float = FRAME_RATE
) -> Images:
    """Read a container's images into the cache. Only those that are new or changed since the last call are decoded."""
    listing, videos = with_frames(container, listing or container.listing(), frame_rate)
    keep_pixels = framing.keep_pixels or Container.at(container.origin) is None  # Images in memory have no file.
    entries, ranges = surveyed(container, listing.entries)
    ranges = {kind: framing.ranges.get(kind, own) for kind, own in ranges.items()}
    packing = replace(framing, ranges=ranges) if keep_pixels else None
    home = cache_root() / f"packed-{FORMAT}" / digest(container.origin, packing and packing.geometry, ranges)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        _remove_damage(home)
        shards, known = _contents(home)
        new = list({entry.name: entry for entry in entries if entry[:2] not in known}.values())
        unreadable = _append(home, new, container, packing, ranges, videos) if new else {}
        if new:
            shards, known = _contents(home)

    labels, classes = number_labels([entry.label for entry in entries], listing.classes)
    index, skipped = np.full(len(entries), -1, np.int64), list(listing.skipped)
    for place, (name, stamp, _) in enumerate(entries):
        found = known.get((name, stamp), unreadable.get(name))
        if isinstance(found, int):
            index[place] = found
        else:
            skipped.append(Skipped(as_text(name), str(found)))
    images = Images(shards, index, labels, classes, tuple(skipped)).subset(index >= 0)
    notes = (*listing.notes, *_decoding_notes(images))
    return replace(images.reframed(framing), notes=notes, splits=tuple(listing.splits))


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
    examples = {note: images.ids_at(np.array(rows[:1]))[0] for note, rows in found.items() if rows}
    return [f"{note}. Files: {len(found[note]):,}, such as {example}." for note, example in examples.items()]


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
    home: Path,
    entries: list[Entry],
    container: Container,
    framing: Framing | None,
    ranges: Ranges,
    videos: dict[str, Survey],
) -> dict[str, str]:
    """Write shards for `entries`, with pixels if there is a `framing`.

    Returns the entries that could not be fetched, which the next call tries again.
    """
    image_bytes = 3 * framing.size**2 if framing else THUMBNAIL_BYTES
    known = thumbnail_store().snapshot()
    unknown = len(entries) if framing else max(0, len(entries) - len(known))  # Known files may only have moved.
    check_space(home, unknown * image_bytes, f"Reading {len(entries):,} images of {container.path.name}")
    unreadable: dict[str, str] = {}
    rows_a_shard = max(1, min(SHARD_ROWS, SHARD_BYTES // image_bytes))
    contents = read_contents(container, [entry.name for entry in entries])
    results = zip(entries, in_parallel(partial(_decode_one, framing, ranges, known), contents), strict=False)
    with progress(f"Reading {container.path.name}", len(entries), "images") as bar:
        for _ in range(0, len(entries), rows_a_shard):
            with atomic(home / f"shard-{len(list(home.glob('shard-*'))):06}-{uuid4().hex[:8]}") as draft:
                writer = _ShardWriter(draft, framing, ranges, videos)
                for entry, result in islice(results, rows_a_shard):
                    if isinstance(result, Exception):
                        unreadable[entry.name] = getattr(result, "strerror", None) or str(result)
                    else:
                        writer.add(entry, result)
                    bar.update()
                writer.finish(container.origin)
    return unreadable


class _ShardWriter:
    """Writes one shard. Without a `framing` it keeps no pixels, and its thumbnails go to the thumbnail store."""

    def __init__(self, folder: Path, framing: Framing | None, ranges: Ranges, videos: dict[str, Survey]) -> None:
        folder.mkdir()
        self.folder, self.framing, self.ranges, self.videos = folder, framing, ranges, videos
        self.rows: list[tuple[bytes, str, int, int, bytes | None]] = []
        self.captures: list[Capture] = []
        self.broken: list[tuple[str, str, str]] = []
        self.notes: dict[str, list[int]] = {}
        self._unsaved: list[Decoded] = []

    def add(self, entry: Entry, result: Decoded | str) -> None:
        if isinstance(result, str):
            return self.broken.append((entry.name, entry.stamp, result))
        for note in result.thumbnail.notes:
            self.notes.setdefault(note, []).append(len(self.rows))
        picture = result.thumbnail.picture if self.framing else None
        name = entry.name.encode(errors="surrogateescape")
        self.rows.append((name, entry.stamp, result.hash, result.thumbnail.key, picture or None))
        self.captures.append(frame_capture(entry.name, result.capture, self.videos))
        self._unsaved.append(result)
        if len(self._unsaved) == 256:
            self._save()

    def _save(self) -> None:
        if self.framing:
            with (self.folder / "pixels.bin").open("ab") as file:
                file.writelines(np.asarray(each.pixels).tobytes() for each in self._unsaved)
        else:
            scale = ranges_key(self.ranges)
            new = {each.hash ^ scale: each.thumbnail for each in self._unsaved if each.thumbnail.picture}
            save_thumbnails(list(new), list(new.values()))
        self._unsaved = []

    def finish(self, origin: dict[str, str]) -> None:
        self._save()
        with (self.folder / "rows.arrow").open("wb") as file, pa.ipc.new_file(file, COLUMNS) as writer:
            writer.write(pa.table([[row[place] for row in self.rows] for place in range(len(COLUMNS))], schema=COLUMNS))
        np.save(self.folder / CAPTURES, np.array(self.captures, CAPTURE))
        meta: dict[str, object] = {"origin": origin, "broken": self.broken, "notes": self.notes}
        meta |= {"format": FORMAT, "ranges": self.ranges, "pixels": None, "shape": [len(self.rows)]}
        if self.framing:
            shape = [len(self.rows), self.framing.size, self.framing.size, 3]
            meta |= {"pixels": "pixels.bin", "shape": shape, "framing": self.framing.geometry}
        write_json(self.folder / "shard.json", meta)
        seal(self.folder)


def _decode_one(
    framing: Framing | None, ranges: Ranges, known: Snapshot, content: Content
) -> Decoded | str | Exception:
    """Decode an image, or say why it is broken. Without a `framing`, one with a `known` thumbnail is only hashed."""
    if isinstance(content, Exception):
        return str(content) if isinstance(content, Undecodable) else content
    try:
        key, notes = content_hash(content), list[str]()
        if framing is None:
            [value] = known.read(np.array([key ^ ranges_key(ranges)], np.uint64)) if len(known) else [None]
            if value is None:
                return Decoded(key, None, Thumbnail.read(content, ranges), capture_of(content))
            return Decoded(key, None, Thumbnail.parse(value)._replace(picture=b""), capture_of(content))
        image = framing.decode(content, notes)
        whole = image.size == (framing.size, framing.size) and framing.crop == 1
        picture = picture_key(content, image)
        thumbnail = Thumbnail(b"", notes, picture) if whole else Thumbnail.of(image, notes, picture)
        return Decoded(key, framing.apply(image), thumbnail, capture_of(content))
    except UnidentifiedImageError:
        return "not an image in a known format" if len(content) else "the file is empty"
    except Image.DecompressionBombError:
        return f"more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except (ImportError, MemoryError) as error:
        return error  # The file is not at fault, so it is not recorded as broken.
    except Exception as error:  # Codecs raise many kinds of error, and one bad file must not end a run.
        return f"cannot be decoded: {error}"
