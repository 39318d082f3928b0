"""Read the original files of a shard's rows."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import tee
from typing import TypeVar

import numpy as np

from odstkit.data.containers import Container, Content
from odstkit.data.contents import read_contents
from odstkit.data.identity import shows
from odstkit.data.parallel import in_parallel
from odstkit.data.shard import Shard, content_hash
from odstkit.errors import OdstError

T = TypeVar("T")
Part = tuple[Shard, np.ndarray, np.ndarray]
"""A shard, the places of some images in the caller's order, and their rows in the shard."""


class SourceGone(FileNotFoundError):
    """A whole folder, archive or table is missing, and not just one file in it."""


def fetch(parts: Iterable[Part]) -> Iterator[tuple[list[int], str, Content]]:
    """Yield each image's places, path and content, reading each source once. A lost or changed file yields an error."""
    by_source: dict[tuple[str, ...], list[Part]] = {}
    for part in sorted(parts, key=lambda part: part[0].path):
        by_source.setdefault(tuple(part[0].meta["origin"].values()), []).append(part)
    for group in by_source.values():
        container = Container.at(group[0][0].meta["origin"])
        assert container is not None
        wanted: dict[tuple[str, int, int], list[int]] = {}
        for shard, places, local in group:
            order = np.argsort(local, kind="stable")
            rows = local[order]
            files = zip(shard.names(rows), shard.hashes(rows).tolist(), shard.pictures(rows).tolist(), strict=True)
            for file, place in zip(files, places[order].tolist(), strict=True):
                wanted.setdefault(file, []).append(place)
        path = container.path
        gone = [SourceGone(f"{path} is no longer there")] * len(wanted)
        contents = read_contents(container, [name for name, _, _ in wanted]) if path.exists() else gone
        for ((name, known, picture), asked), content in zip(wanted.items(), contents, strict=False):
            if not isinstance(content, Exception) and content_hash(content) != known and not shows(content, picture):
                content = ValueError("it has changed since it was read")
            yield asked, os.path.join(path, name), content  # noqa: PTH118 (far quicker than a Path)


def decoded(parts: Iterable[Part], decode: Callable[[bytes | np.ndarray], T]) -> Iterator[tuple[int, T]]:
    """Yield each image's place and `decode` of its original. If any is lost, raise an error after all the others."""

    def work(content: Content) -> T | Exception:
        return content if isinstance(content, Exception) else decode(content)

    originals, ahead = tee(fetch(parts))
    lost = []
    results = in_parallel(work, (content for _, _, content in ahead))
    for result, (places, source, _) in zip(results, originals, strict=True):
        if isinstance(result, Exception):
            lost.append(f"{source}: {getattr(result, 'strerror', None) or result}")
        else:
            yield from ((place, result) for place in places)
    if lost:
        raise OdstError(
            f"{len(lost):,} images cannot be read again, such as {lost[0]}. Put them back, or give the source again "
            "to go on with what it holds now. What is done so far is kept."
        )
