"""The captures of a shard's rows. A shard that recorded none gets them from its originals, which are read once."""

from contextlib import suppress

import numpy as np

from odstkit.data.capture import CAPTURE, Capture, capture_of
from odstkit.data.containers import Container
from odstkit.data.fetch import fetch
from odstkit.data.shard import Shard
from odstkit.storage.files import cache_root, map_array
from odstkit.storage.keyed import KeyedStore

CAPTURES = "captures.npy"


def captures_of(shard: Shard, rows: np.ndarray) -> np.ndarray:
    """A CAPTURE record for each row. Its size is 0 where there is no original to tell it."""
    if (shard.path / CAPTURES).exists():
        return map_array(shard.path / CAPTURES)[rows]
    found = np.full(len(rows), np.array(Capture(0, 0), CAPTURE))
    if not Container.at(shard.meta.get("origin")):
        return found
    store, keys = KeyedStore(cache_root() / "captures-1"), shard.hashes(rows)
    values = store.snapshot().read(keys)
    known = np.array([value is not None for value in values], bool)
    found[known] = np.frombuffer(b"".join(filter(None, values)), CAPTURE)
    missing, read = np.flatnonzero(~known), []
    for places, _, content in fetch([(shard, missing, rows[missing])] if len(missing) else []):
        if not isinstance(content, Exception):
            found[places] = capture_of(content)
            read.append(places[0])
    with suppress(OSError):  # The cache may be read-only.
        store.add(keys[read], [each.tobytes() for each in found[read]])
    return found
