"""Augmentation, training steps and scoring, on whichever device a run would use."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from made_up import a_block_of_steps, blotches, pool_file, trainer_on
from timing import Row, interleaved
from usual import STRONG, Pictures, Usual

from odstkit.data.images import Images
from odstkit.device import Device, choose_device
from odstkit.models.model import Pixels
from odstkit.training.augment import augment
from odstkit.training.scoring import logits_of


def augmentation(pixels: np.ndarray) -> Row:
    """Both sides go from uint8 arrays to a normalised float batch."""
    threads, random = torch.get_num_threads(), np.random.default_rng(0)
    images, prepare, pictures = torch.tensor(pixels[:256]), Pixels(32), Pictures(pixels, STRONG)
    torch.set_num_threads(1)
    ours, theirs = interleaved(
        lambda: prepare(augment(images, "strong", "photos", random)),
        lambda: torch.stack([pictures[row][0] for row in range(256)]),
        repeats=41,
    )
    torch.set_num_threads(threads)
    found = f"{theirs / ours:.1f} times faster: {1000 * ours:.1f} ms against {1000 * theirs:.0f}"
    return "Strong augmentation of 256 images on one core, against torchvision's on PIL images", found, "15 times"


def odst(pool: Images, pixels: np.ndarray, device: Device, folder: Path) -> Iterator[Row]:
    gpu, usual = device.type != "cpu", Usual(pixels, 128, device.name)
    trainer = trainer_on(pool, "odst", device, folder, model="wrn-28-2", batch_size=128)
    steps, ready = trainer.loader.at_once, torch.cat([part.strong for part in trainer.loader.batch(0).values()])

    def baseline() -> None:
        for _ in range(steps):
            usual.step()
        device.wait()

    def limit() -> None:
        for _ in range(steps):
            trainer.optimizer.zero_grad()
            with device.autocast():
                loss = -trainer.model(ready).log_softmax(dim=1).mean()
            loss.backward()
            trainer.optimizer.step()
        device.wait()

    ours, best, theirs = (each / steps for each in interleaved(a_block_of_steps(trainer), limit, baseline))
    found = f"{theirs / ours:.2f} times faster: {1000 * ours:.1f} ms against {1000 * theirs:.1f}"
    yield "A WRN-28-2 ODST step of 256 images, against the usual loop", found, "8 times" if gpu else "2.3 times"
    yield "That step, against the network's own on a ready tensor", f"{best / ours:.0%} of its speed", "90%"
    count = len(pool) if gpu else 2048
    loader = usual.scoring_loader(count, 1024 if gpu else 128)
    ours, theirs = interleaved(
        lambda: logits_of(trainer.model, trainer.data.pool, np.arange(count)), lambda: usual.score(loader)
    )
    found = f"{theirs / ours:.2f} times faster: {count / ours:,.0f} images a second against {count / theirs:,.0f}"
    yield "Scoring with WRN-28-2, against the usual loop", found, "8 times" if gpu else "2 times"


def fixmatch(pool: Images, device: Device, folder: Path, python: str | None) -> Row:
    what = "A WRN-28-2 FixMatch step of 192 images, against semilearn's"
    if python is None:
        return what, "Not measured: it needs `--semilearn`", "2.3 times"
    trainer = trainer_on(pool, "fixmatch", device, folder, model="wrn-28-2", batch_size=64, ema=0.999)
    steps = trainer.loader.at_once
    command = [python, Path(__file__).with_name("semilearn_step.py"), folder / "pool.bin", str(steps), device.name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as child:

        def peer() -> None:
            print(file=child.stdin)
            if "done\n" not in iter(child.stdout.readline, ""):
                raise SystemExit("semilearn failed; see above.")

        ours, theirs = (each / steps for each in interleaved(a_block_of_steps(trainer), peer, repeats=3))
    return what, f"{theirs / ours:.2f} times faster: {1000 * ours:.1f} ms against {1000 * theirs:.1f}", "2.3 times"


def measure(semilearn: str | None = None) -> Iterator[Row]:
    device, pixels = choose_device(), blotches(50_000)
    with tempfile.TemporaryDirectory() as name:
        os.environ["ODSTKIT_CACHE"] = name
        pool = pool_file(Path(name, "pool.bin"), len(pixels), pixels)
        if device.type == "cpu":
            yield augmentation(pixels)
        yield from odst(pool, pixels, device, Path(name))
        yield fixmatch(pool, device, Path(name), semilearn)
        del os.environ["ODSTKIT_CACHE"]
