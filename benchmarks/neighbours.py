"""The neighbour index on a million embeddings, derived from those of CIFAR under ODSTKIT_DATA.

Each is a real one, moved up to half of the way to another, with noise of a quarter of each feature's spread. The
queries are real ones that were not used for that.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from timing import Row, seconds

import odstkit
from odstkit.embeddings import Features, index

SEED, COUNT, ADDED, QUERIES = 16, 1_000_000, 10_000, 200


def measure() -> Iterator[Row]:
    pool, random = odstkit.load_task("cifar10-haystack", seed=SEED).pool, np.random.default_rng(SEED)
    queries, real = np.split(random.permutation(odstkit.embed(pool, image_size=98).vectors), [QUERIES])
    vectors = np.empty((COUNT, real.shape[1]), np.float32)
    for block in np.split(vectors, 100):
        first, second = real[random.integers(len(real), size=(2, len(block)))]
        noise = random.standard_normal(block.shape, np.float32) * real.std(axis=0) / 4
        block[:] = first + random.uniform(0, 0.5, (len(block), 1)) * (second - first) + noise

    with tempfile.TemporaryDirectory() as folder:

        def index_of(count: int) -> index.NeighbourIndex:
            rows = np.arange(count)
            return index.NeighbourIndex(Features(vectors, rows), rows.astype(np.uint64), Path(folder, "index"))

        built, updated = (seconds(partial(index_of, count)) for count in (COUNT - ADDED, COUNT))
        graph = index_of(COUNT)
        with patch.object(index, "EXACT_UP_TO", COUNT):
            exact = index_of(COUNT)
        pairs = zip(exact.nearest(queries, 100)[0], graph.nearest(queries, 100)[0], strict=True)
        recall = np.array([np.isin(*pair).mean() for pair in pairs])
        quick, slow = (
            seconds(partial(graph.nearest, queries, 100)) / QUERIES,
            seconds(partial(exact.nearest, queries[:1], 100)),
        )
    yield (
        f"Recall of the 100 nearest, {QUERIES} queries",
        f"{recall.mean():.1%}; the least is {recall.min():.0%}",
        "95%",
    )
    yield "One query", f"{1000 * quick:.0f} ms, against {1000 * slow:.0f} ms exactly", ""
    yield f"Building it, and opening it with {ADDED:,} more", f"{built:.0f} s, and {updated:.0f} s", ""
