"""Decode on every core, in order, with few files in memory at once."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from odstkit.data.containers import Content

T = TypeVar("T")


def in_parallel(work: Callable[[Content], T], contents: Iterable[Content]) -> Iterator[T]:
    """Apply `work` to each content, in order. Pillow's codecs release the GIL, so threads suffice."""
    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    waiting: deque[Future[list[T]]] = deque()
    with warnings.catch_warnings(), ThreadPoolExecutor(workers) as threads:
        warnings.filterwarnings("ignore", module="PIL")  # Pillow warns of odd metadata and of large photos.
        for batch in _batches(contents):
            waiting.append(threads.submit(lambda batch: list(map(work, batch)), batch))
            if len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def _batches(contents: Iterable[Content]) -> Iterator[list[Content]]:
    """Group the contents into a thread's tasks: many tiny images together, or one photo."""
    batch, weight = [], 0
    for content in contents:
        batch.append(content)
        weight += len(content) if isinstance(content, bytes) else getattr(content, "nbytes", 0)
        if weight > 200_000 or len(batch) == 64:
            yield batch
            batch, weight = [], 0
    yield batch
