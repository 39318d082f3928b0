"""Work on a search's classes in parallel threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import scipy.linalg  # noqa: F401 (the controller knows only the libraries that are loaded)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")
_BLAS = ThreadpoolController().select(user_api="blas")


def map_in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call `work` on each item, and return the results in order. It uses the threads that BLAS would have.

    On a search's small matrices, BLAS's own threads only wait for each other.
    """
    threads = max((library["num_threads"] for library in _BLAS.info()), default=1)
    with _BLAS.limit(limits=1), ThreadPoolExecutor(threads) as workers:
        return list(workers.map(work, items))
