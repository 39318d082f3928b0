"""What regions cost: embedding time, cache space, and a page turn in a large pool. benchmarks/regions.py runs it."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import torch
from timing import gain, in_child, in_turns, seconds

import odstkit
from odstkit.curate.scorer import Scorer
from odstkit.data import Images
from odstkit.data.originals import tiles
from odstkit.data.readers import read_source
from odstkit.data.shard import map_in_place
from odstkit.embeddings import Embedder
from odstkit.embeddings.embedder import Embedded

PAGES, PLANTED = 10, 0.002


@contextmanager
def empty_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, ODSTKIT_CACHE=f"{folder}/cache"):
        yield Path(folder)


@torch.no_grad()
def costs(scenes: Path) -> Iterator[str]:
    for size, count in ((112, 20), (224, 4)):
        frame, centre = (odstkit.Encoder(image_size=size, field_of_view=view) for view in ("frame", "centre"))
        whole, cropped = (read_source(scenes, each.framing).take(np.arange(count)) for each in (frame, centre))
        ours, alone, crop = in_turns(
            partial(frame.embedder.forward, whole),
            lambda embedder=frame.embedder, pixels=whole: [
                embedder.network(batch) for batch in torch.from_numpy(pixels).split(embedder.batch)
            ],
            partial(centre.embedder.forward, cropped),
            clock=time.process_time,
        )
        yield f"Embedding at {size}: {gain(alone, ours)} times the whole frame alone, {gain(crop, ours)} times the crop"
    yield cache_an_image(scenes)


def cache_an_image(scenes: Path, count: int = 50) -> str:
    """All that a search of a folder leaves in the cache, before any image is shown."""
    with empty_cache() as folder, redirect_stdout(sys.stderr):
        (folder / "pool").mkdir()
        files = [shutil.copy(file, folder / "pool") for file in sorted(scenes.iterdir())[:count]]
        odstkit.find(folder / "pool", {"any": files[0]}, out=folder / "searches" / "small", image_size=112).page()
        parts = odstkit.cache_usage().groupby("what")["bytes"].sum() / count / 1000
    return f"Cache an image: {parts.sum():.1f} kB ({', '.join(f'{what} {size:.1f}' for what, size in parts.items())})"


def noise_images(folder: Path, count: int) -> Images:
    return Images(
        (map_in_place(folder / "noise.bin", (count, 8, 8, 3)),), np.arange(count), np.full(count, -1, np.int32)
    )


def write_large_pool(folder: Path, count: int, real: Embedded, is_subject: np.ndarray, embedder: Embedder) -> None:
    """Save images of noise whose embeddings and regions blend two scenes', and a mask of those that show the class."""
    random = np.random.default_rng(0)
    (folder / "noise.bin").write_bytes(random.bytes(count * 192))
    pool = noise_images(folder, count)
    chances = np.where(is_subject, PLANTED / is_subject.sum(), (1 - PLANTED) / np.sum(~is_subject))
    scenes = random.choice(len(chances), count, p=chances)
    for rows in pool.blocks(10_000):
        others = random.choice(np.flatnonzero(~is_subject), len(rows))
        regions = real.regions[scenes[rows]]
        regions[:, ::3] = real.regions[others, ::3]
        # The frame's vector says nothing of the subject, so that every page is scored by regions.
        vectors = (real.vectors[random.permutation(others)] + real.vectors[others]) / 2
        embedder.save(embedder.keys(pool.subset(rows)), Embedded(vectors, regions))
    np.save(folder / "relevant.npy", is_subject[scenes])


def page_turns(place: str) -> Iterator[str]:
    """The CPU time from a page's answers to the next one's tiles and counts, and the memory with mapped files."""
    folder, relevant = Path(place), np.load(f"{place}/relevant.npy")
    pool = noise_images(folder, len(relevant))
    with redirect_stdout(sys.stderr):
        example = pool.subset(np.flatnonzero(relevant)[:1]), (2, 2, 4, 4)
        search = odstkit.find(pool, {"shoes": example}, out=folder / "searches" / "large")
    page = pd.DataFrame({"row": np.flatnonzero(relevant)[1:6]})
    page["id"] = pool.ids_at(page["row"].to_numpy())

    def turn() -> None:
        nonlocal page
        search.answer({id: "shoes" if relevant[row] else None for id, row in zip(page["id"], page["row"], strict=True)})
        page = search.page()
        tiles(pool, page["row"].to_numpy())
        search.state.progress()

    yield f"The first page: {seconds(turn, time.process_time):.0f} s"
    for share in (1, 0.5):  # The share is fixed, so that every page that is timed does the same work.
        times, memory = [], 0
        with patch.object(Scorer, "region_share", share):
            for _ in range(PAGES):
                times.append(seconds(turn, time.process_time))
                memory = max(memory, psutil.Process().memory_info().rss)
        yield (
            f"A page turn with the regions' share at {share}: {statistics.median(times):.2f} s ({min(times):.2f} to "
            f"{max(times):.2f}) in {memory / 1e9:.2f} GB"
        )


def speed(scenes: Path, truth: pd.DataFrame, sizes: list[int]) -> Iterator[str]:
    with redirect_stdout(sys.stderr):
        found = odstkit.embed(scenes)
    rows, is_subject = np.arange(len(found)), np.isin(found.ids, truth["id"][truth["label"] == "shoes"])
    real = Embedded(found.vectors, found.features.regions.take(rows))
    for count in sizes:
        with empty_cache() as folder, redirect_stdout(sys.stderr):
            write_large_pool(folder, count, real, is_subject, odstkit.Encoder().embedder)
            lines, own = in_child(f"from region_costs import *; print(*page_turns({str(folder)!r}), sep='\\n')")
        yield f"{count:,} images, in a new process whose peak is {own:.2f} GB without mapped files:\n{lines}"
