"""A search's page turn, as `odstkit curate` serves it: from Enter until the next page's images are drawn.

The answers are simulated. The million embeddings are blends of those of the CIFAR haystack, and their images are noise.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from timing import Row
from widget_speed import TILES, TIMER

import odstkit
from odstkit.data import Images
from odstkit.data.shard import map_in_place

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from served import chromium, grid_of, served

SEED, MILLION, PAGES = 20, 1_000_000, 15


def million(task: odstkit.Task, vectors: np.ndarray) -> tuple[Images, np.ndarray]:
    """Images whose embeddings are in the cache, and each one's class."""
    random, file = np.random.default_rng(SEED), Path("noise.bin").absolute()
    file.write_bytes(random.bytes(MILLION * 192))
    pool = Images((map_in_place(file, (MILLION, 8, 8, 3)),), np.arange(MILLION), np.full(MILLION, -1, np.int32))
    embedder, (first, second) = (
        odstkit.Encoder(image_size=98).embedder,
        random.integers(len(vectors), size=(2, MILLION)),
    )
    for rows in pool.blocks():
        near, far = vectors[first[rows]], vectors[second[rows]]
        embedder.store.add(
            embedder.keys(pool.subset(rows)), near + random.random((len(rows), 1), np.float32) / 2 * (far - near)
        )
    return pool, np.asarray(task.truth)[first]


def turns(pool: Images, truth: np.ndarray, classes: int) -> tuple[str, float]:
    """The times in words, and the largest memory of the page's kernel in GB, with the files that it maps."""
    like = {str(label): pool.subset(np.flatnonzero(truth == label)[:1]) for label in range(classes)}
    folder, times, memory = odstkit.find(pool, like, out=f"searches/{classes}", image_size=98).path, [], 0
    with served(folder) as address, chromium() as browser:
        page = browser.new_page()
        page.goto(address)
        grid = grid_of(page)
        for _ in range(PAGES + 1):
            grid.focus()
            for tile in grid.locator(".odst-tile").all():
                if 0 <= (label := truth[int(tile.get_attribute("data-key"))]) < classes:
                    grid.press(str(label))
                grid.press("ArrowRight")
            page.wait_for_timeout(500)
            times.append(page.evaluate(TIMER, [".odst", "Enter", TILES]))
            kernels = [each for each in psutil.Process().children(True) if "ipykernel_launcher" in each.cmdline()]
            memory = max(memory, *(each.memory_info().rss for each in kernels))
    return f"{statistics.median(times[1:]):.0f} ms ({min(times[1:]):.0f} to {max(times[1:]):.0f})", memory / 1e9


def measure() -> Iterator[Row]:
    with redirect_stdout(sys.stderr):
        task = odstkit.load_task("cifar10-haystack", seed=SEED)
        vectors = odstkit.embed(task.pool, image_size=98).vectors
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for classes, name in ((1, "one class"), (10, "ten classes")):
            yield f"25,000 images, {name}", turns(task.pool, np.asarray(task.truth), classes)[0]
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, ODSTKIT_CACHE=f"{folder}/cache"),
    ):
        pool, truth = million(task, vectors)
        for classes, name in ((1, "one class"), (10, "ten classes")):
            found, memory = turns(pool, truth, classes)
            yield f"A million embeddings, {name}", f"{found}, in {memory:.1f} GB"
