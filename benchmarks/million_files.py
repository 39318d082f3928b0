"""From a folder of very many small generated files to a selection, with a tiny encoder and 256 open files allowed."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from timing import Row, in_child

import odstkit

COLOURS = np.array([(200, 60, 60), (60, 200, 60), (60, 60, 200), (130, 130, 130)])
SEED, PER_FOLDER = 16, 1000


def write(folder: Path, labels: np.ndarray, random: np.random.Generator) -> None:
    """Write noisy JPEGs of 16 pixels a side, each named for its label. Label 3 is of no class."""
    folder.mkdir(parents=True)
    colours = COLOURS[labels] + random.normal(0, 20, (len(labels), 3))
    images = (colours[:, None, None] + random.integers(-50, 50, (len(labels), 16, 16, 3))).clip(0, 255)
    for number, (label, image) in enumerate(zip(labels, images.astype(np.uint8), strict=True)):
        Image.fromarray(image).save(folder / f"{number}-{label}.jpg")


def select(folder: str, out: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    os.chdir(folder)
    torch.manual_seed(SEED)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 4, 4), torch.nn.Tanh(), torch.nn.AdaptiveAvgPool2d(1))
    encoder = odstkit.Encoder(module, 16, mean=[0.5] * 3, std=[0.25] * 3)
    start = time.perf_counter()
    with redirect_stdout(sys.stderr):
        run = odstkit.run(labelled="labelled", pool="pool", model=encoder, rounds=1, lr=0.03, seed=SEED, out=out)
    selection = run.select(run.best)
    right = np.array([int(id[-5]) for id in run.task.pool.ids_at(selection.index)]) == selection.label
    print(time.perf_counter() - start, len(selection), right.mean())


def measure() -> Iterator[Row]:
    random, times = np.random.default_rng(SEED), []
    with tempfile.TemporaryDirectory() as name:
        for label in range(3):
            write(Path(name, "labelled", str(label)), np.full(40, label), random)
        for had, count in ((0, 100_000), (100_000, 1_000_000)):
            for number in range(had // PER_FOLDER, count // PER_FOLDER):
                labels = random.choice(4, PER_FOLDER, p=[0.005] * 3 + [0.985])
                write(Path(name, "pool", f"{number:04}"), labels, random)
            with patch.dict(os.environ, ODSTKIT_CACHE=f"{name}/cache-{count}"):
                printed, memory = in_child(f"import million_files; million_files.select({name!r}, 'run-{count}')")
            spent, selected, precision = map(float, printed.split())
            times.append(spent)
            growth = f", {spent / times[0]:.1f} times as long" if had else ""
            selection = f"It selects {selected:,.0f}, {precision:.0%} of them right"
            yield f"{count:,} files, one student", f"{spent:.0f} s{growth}, and {memory:.2f} GB. {selection}"
