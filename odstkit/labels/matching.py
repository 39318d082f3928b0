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
from odstkit.labels.answers import Shown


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
