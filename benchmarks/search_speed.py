"""A search's page turn, as `odstkit curate` serves it: from Enter until the next page's images are drawn.

It is timed in Chromium by the clock, and its Python part alone by CPU time, which other work on the machine spares.
The answers are simulated. The million embeddings are blends of those of the CIFAR haystack, and their images are noise.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from timing import Row, seconds
from widget_speed import TILES, TIMER

import odstkit
from odstkit.data import Images
from odstkit.data.shard import map_in_place
from odstkit.labels import Shown

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from served import chromium, grid_of, served

SEED, MILLION, PAGES = 20, 1_000_000, 15
ENCODER = {"image_size": 98, "field_of_view": "centre"}
"""As in the haystack. benchmarks/regions.py times a search by regions."""


def million(task: odstkit.Task, vectors: np.ndarray) -> tuple[Images, np.ndarray]:
    """Images whose embeddings are in the cache, and each one's class."""
    random, file = np.random.default_rng(SEED), Path("noise.bin").absolute()
    file.write_bytes(random.bytes(MILLION * 192))
    pool = Images((map_in_place(file, (MILLION, 8, 8, 3)),), np.arange(MILLION), np.full(MILLION, -1, np.int32))
    embedder, (first, second) = (
        odstkit.Encoder(**ENCODER).embedder,
        random.integers(len(vectors), size=(2, MILLION)),
    )
    for rows in pool.blocks():
        near, far = vectors[first[rows]], vectors[second[rows]]
        embedder.store.add(
            embedder.keys(pool.subset(rows)), near + random.random((len(rows), 1), np.float32) / 2 * (far - near)
        )
    return pool, np.asarray(task.truth)[first]


def started(pool: Images, truth: np.ndarray, classes: int, name: str) -> odstkit.Search:
    like = {str(label): pool.subset(np.flatnonzero(truth == label)[:1]) for label in range(classes)}
    return odstkit.find(pool, like, out=f"searches/{name}-{classes}", **ENCODER)


def in_words(milliseconds: list[float]) -> str:
    """The first turn only warms up."""
    times = milliseconds[1:]
    return f"{statistics.median(times):.0f} ms ({min(times):.0f} to {max(times):.0f})"


def turns_in_browser(search: odstkit.Search, truth: np.ndarray) -> str:
    """The times, and the largest memory of the page's kernel, with the files that it maps."""
    times, memory = [], 0
    with served(search.path) as address, chromium() as browser:
        page = browser.new_page()
        page.goto(address)
        grid = grid_of(page)
        for _ in range(PAGES + 1):
            grid.focus()
            for tile in grid.locator(".odst-tile").all():
                label = truth[int(tile.get_attribute("data-key"))]
                if 0 <= label < len(search.classes):
                    grid.press(str(label))
                grid.press("ArrowRight")
            page.wait_for_timeout(500)
            times.append(page.evaluate(TIMER, [".odst", "Enter", TILES]))
            kernels = [each for each in psutil.Process().children(True) if "ipykernel_launcher" in each.cmdline()]
            memory = max(memory, *(each.memory_info().rss for each in kernels))
    return f"{in_words(times)}, in {memory / 1e9:.1f} GB"


def turns_in_kernel(search: odstkit.Search, truth: np.ndarray) -> str:
    """The CPU time of all that the screen does in Python: saving, fitting, the next page's tiles and the counts."""
    screen, classes, times = odstkit.widgets.Curator(search).marking, search.classes, []
    for _ in range(PAGES + 1):
        relevant = [row for row in screen.page.tolist() if 0 <= truth[row] < len(classes)]
        marks = {row: {"answer": "relevant", "name": classes[truth[row]]} for row in relevant}
        times.append(1000 * seconds(partial(screen.confirm, marks), time.process_time))
    return in_words(times)


def long_search(pool: Images, vectors: np.ndarray) -> tuple[odstkit.Search, np.ndarray]:
    """50 of 100 clusters are sought. Each answered image was offered as the nearest of those."""
    inputs = normalize(vectors - vectors.mean(axis=0))
    distances = KMeans(100, init=inputs[:100], n_init=1, max_iter=5).fit_transform(inputs)
    truth, offered = distances.argmin(axis=1), distances[:, :50].argmin(axis=1)
    search = started(pool, truth, 50, "long")
    for rows in np.split(np.random.default_rng(SEED).permutation(len(pool))[:20_000], 100):
        said = np.where(truth[rows] < 50, "relevant", "ood").tolist()
        answers = zip(Shown.of(pool, rows), said, offered[rows], strict=True)
        search.store().add([shown.answer("review", answer, str(label)) for shown, answer, label in answers])
    return search, truth


def rows_for(name: str, pool: Images, truth: np.ndarray, browser: bool) -> Iterator[Row]:
    for classes, words in ((1, "one class"), (10, "ten classes")):
        yield f"{name}, {words}: in Python", turns_in_kernel(started(pool, truth, classes, "kernel"), truth)
        if browser:
            yield f"{name}, {words}: in Chromium", turns_in_browser(started(pool, truth, classes, "browser"), truth)


def measure(browser: bool = True) -> Iterator[Row]:
    with redirect_stdout(sys.stderr):
        task = odstkit.load_task("cifar10-haystack", seed=SEED)
        vectors = odstkit.embed(task.pool, **ENCODER).vectors
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield from rows_for("25,000 images", task.pool, np.asarray(task.truth), browser)
        yield "25,000 images, 50 classes, 20,000 answers: in Python", turns_in_kernel(*long_search(task.pool, vectors))
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, ODSTKIT_CACHE=f"{folder}/cache"),
    ):
        yield from rows_for("A million embeddings", *million(task, vectors), browser)
