"""Pools far beyond memory, with made-up scores and sparse image files. It needs 4 GB of temporary disk."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from made_up import block_of_steps, logits_file, pool_file, trainer_on
from timing import Row, in_child, interleaved, seconds

from odstkit import stages
from odstkit.api.selfcheck.comparisons import random_images
from odstkit.compute.device import choose_device
from odstkit.methods import mtcf
from odstkit.stages import Scores
from odstkit.training import checkpoint
from odstkit.training.scoring import logits_of

POOL = 80_000_000


def choose(logits: np.ndarray) -> tuple[Scores, stages.Selection]:
    """Run steps A and C as for the third student of CIFAR10-50k, with the first 2,000 rows as both validation sets."""
    first = torch.tensor(logits[:2000])
    labels = first.softmax(dim=1).multinomial(1, generator=torch.Generator().manual_seed(0))[:, 0]
    scores = Scores(logits, 10, stages.calibrate(first, labels).temperature)
    known = Scores(first.numpy(), 10, scores.temperature).log_odds()
    thresholds = stages.in_thresholds(known, labels, 0.9).numpy(), stages.ood_thresholds(known, 0.98).numpy()
    return scores, stages.select(scores, *thresholds, quota=len(scores) * 75_000 // POOL)


def select_all(path: str) -> None:
    logits = np.memmap(path, np.float32, "r", shape=(POOL, 10))
    print(statistics.median(seconds(lambda: choose(logits)) for _ in range(3)))


def equals_sorting(logits: np.ndarray) -> bool:
    scores, found = choose(logits)
    label, score = scores.top()
    order = np.argsort(-score, kind="stable")
    order = order[score[order] >= found.threshold[label[order]]]
    wanted = np.concatenate([order[label[order] == k][: found.quota] for k in range(10)])
    return len(found) > 0 and np.array_equal(found.index, wanted)


def take_steps(method: str, folder: str) -> None:
    """Take a few steps and save a checkpoint. MTCF's cover its warm-up, ten updates of its targets and its threshold.

    MTCF's one pass over the pool would take hours on a CPU, so those scores are made up.
    """
    pool = pool_file(Path(folder, "ten-million.bin"), 10_000_000, random_images(4000))
    trainer = trainer_on(pool, method, choose_device(), Path(folder), model="wrn-28-2", steps=10)
    with patch.object(
        mtcf, "inlier_scores", lambda *_: np.random.default_rng(0).standard_normal(len(pool), np.float32)
    ):
        for step in range(1 - trainer.method.warmup_steps, 4):
            trainer.step(step)
    checkpoint.save(trainer.method.state_dict(), Path(folder, "state.pt"))


def paper_rates(folder: str) -> None:
    """Print the two rates from which the time of the paper's largest run is estimated."""
    pool = pool_file(Path(folder, "whole.bin"), POOL, random_images(4000))
    trainer = trainer_on(pool, "odst", choose_device(), Path(folder), model="resnet50", batch_size=128)
    count = 256 if trainer.device.type == "cpu" else 50_000
    steps, scoring = interleaved(
        block_of_steps(trainer), lambda: logits_of(trainer.model, trainer.data.pool, np.arange(count)), repeats=1
    )
    print(f"{steps / trainer.loader.at_once:.3g} s a step, and {count / scoring:,.0f} images scored a second", end="")


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, ODSTKIT_CACHE=name):
        folder = Path(name)
        same = equals_sorting(logits_file(folder / "scores", POOL).logits[:1_000_000])
        took, peak = in_child(f"import scale; scale.select_all({str(folder / 'scores')!r})")
        verdict = "equals" if same else "DIFFERS FROM"
        found = f"{float(took):.1f} s and {peak:.2f} GB. On 1 million it {verdict} a full sort"
        yield "Thresholds and selection from the scores of 80 million images, 10 classes", found
        (folder / "scores").unlink()

        pools = [pool_file(folder / f"{size}.bin", size, random_images(4000)) for size in (100_000, 10_000_000)]
        trainers = [trainer_on(pool, "odst", choose_device(), folder, batch_size=128) for pool in pools]
        small, large = interleaved(*map(block_of_steps, trainers), repeats=15)
        yield "A small-cnn ODST step, from a pool of 100,000 to one of 10 million", f"{large / small - 1:+.0%}"
        for method in ("mtcf", "ds3l"):
            _, peak = in_child(f"import scale; scale.take_steps({method!r}, {name!r})")
            yield f"{method.upper()} steps with WRN-28-2 on a pool of 10 million", f"{peak:.1f} GB"
        rates, peak = in_child(f"import scale; scale.paper_rates({name!r})")
        yield "A ResNet50 ODST student on a pool of 80 million", f"{rates.splitlines()[-1]}, in {peak:.1f} GB"
    [took] = interleaved(lambda: subprocess.run([sys.executable, "-m", "odstkit", "--help"], capture_output=True))
    yield "`odstkit --help`", f"{took:.2f} s"
