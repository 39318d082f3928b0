"""Find the pool's images that a file from elsewhere names."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from odstkit.data import Images
from odstkit.data.identity import picture_key, shows
from odstkit.data.paths import by_ending
from odstkit.data.readers.folders import read_file
from odstkit.data.shard import content_hash
from odstkit.data.video_sources import split_frame
from odstkit.labels.answers import Shown

SAME_FRAME = 100
"""Frames that are at most this many milliseconds apart count as one, since programs number them differently."""


def rows_by_path(pool: Images, paths: Collection[str], folder: Path) -> dict[str, int]:
    """The row of each path that names one image of the pool. A path that leads to another file in `folder` has none."""
    ids = (id for rows in pool.blocks() for id in pool.ids_at(rows))
    matched = {path: names[0] for path, names in by_ending(paths, ids).items() if len(names) == 1}
    wanted = {*matched.values(), *paths}
    rows = {id: row for block in pool.blocks() for row, id in enumerate(pool.ids_at(block), block[0]) if id in wanted}
    shown = dict(zip(rows, Shown.of(pool, np.array(list(rows.values()), np.int64)), strict=True))
    matched |= {path: path for path in paths if path in rows}

    def is_another_file(path: str, image: Shown) -> bool:
        content = None if path == image.id else read_file(folder / path)
        return isinstance(content, bytes) and content_hash(content) != image.hash and not shows(content, image.picture)

    return {path: int(rows[id]) for path, id in matched.items() if not is_another_file(path, shown[id])}


def rows_by_time(pool: Images, paths: Collection[str]) -> dict[str, int]:
    """The row of each path that names a video's frame, if the pool has a frame of nearly the same time."""
    wanted = {path: (video, time) for path in paths for video, time in [split_frame(path)] if time is not None}
    if not wanted:
        return {}
    frames: dict[str, dict[int, int]] = {}
    for row, (video, time) in enumerate(split_frame(id) for rows in pool.blocks() for id in pool.ids_at(rows)):
        if time is not None:
            frames.setdefault(video, {})[time] = row
    videos, found = by_ending({video for video, _ in wanted.values()}, frames), {}
    for path, (video, time) in wanted.items():
        known = frames[videos[video][0]] if len(videos[video]) == 1 else {}
        near = [(abs(each - time), each) for each in range(time - SAME_FRAME, time + SAME_FRAME + 1) if each in known]
        if near:
            found[path] = known[min(near)[1]]
    return found


def rows_by_content(pool: Images, paths: Collection[str], folder: Path) -> dict[str, int]:
    """The row of each path that leads from `folder` to a copy of one of the pool's pictures."""
    keys = {}
    for path in paths:
        with suppress(Exception):  # Codecs raise many kinds of error.
            content = read_file(folder / path.replace("\\", "/"))
            if isinstance(content, bytes):
                keys[path] = picture_key(content)
    found = pool.find(np.array(list(keys.values()), np.uint64))
    rows = dict(zip(pool.pictures_at(found).tolist(), found.tolist(), strict=True))
    return {path: rows[key] for path, key in keys.items() if key in rows}
