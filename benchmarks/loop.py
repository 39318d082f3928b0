"""Augmentation, training steps and scoring, on whichever device a run would use."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import torch
from made_up import block_of_steps, pool_file, trainer_on
from timing import CORES, Row, cpu_time, gain, in_turns
from usual import STRONG, Pictures, Usual

from odstkit.api.selfcheck.comparisons import random_images
from odstkit.compute.device import Device, choose_device
from odstkit.data.images import Images
from odstkit.data.manifest import parse, read_manifest
from odstkit.models.model import Pixels
from odstkit.recipe import resolve
from odstkit.training.augment import augment
from odstkit.training.loop import Trainer
from odstkit.training.scoring import logits_of


def augmentation(pixels: np.ndarray) -> Row:
    """Time both kinds of augmentation, from uint8 arrays to a normalised float batch."""
    threads, random = torch.get_num_threads(), np.random.default_rng(0)
    images, prepare, pictures = torch.tensor(pixels[:256]), Pixels(32), Pictures(pixels, STRONG)
    torch.set_num_threads(1)
    ours, theirs = in_turns(
        lambda: prepare(augment(images, "strong", "photos", random)),
        lambda: torch.stack([pictures[row][0] for row in range(256)]),
        repeats=21,
        clock=time.process_time,
    )
    torch.set_num_threads(threads)
    found = step_times(ours, theirs, 1)
    return "Strong augmentation of 256 images on one core, against torchvision's on PIL images", found


def turns(device: Device, *sides: Callable[[], object], repeats: int = 5) -> list[tuple[float, ...]]:
    """Time the sides in turns. Held to one core, it counts CPU time, so that other programs there add nothing."""
    clock = cpu_time if CORES == 1 and device.type == "cpu" else time.perf_counter
    return in_turns(*sides, repeats=repeats, clock=clock)


def length_of_a_turn(trainer: Trainer) -> int:
    return 1 if trainer.device.type == "cpu" else trainer.loader.at_once


def step_times(ours: Sequence[float], theirs: Sequence[float], steps: int) -> str:
    fast, slow = (1000 * median(times) / steps for times in (ours, theirs))
    return f"{gain(ours, theirs)} times as fast: {fast:,.1f} ms against {slow:,.1f}"


def usual_steps(usual: Usual, steps: int, device: Device) -> Callable[[], None]:
    def turn() -> None:
        for _ in range(steps):
            usual.step()
        device.wait()

    return turn


def small_task(pool: Images, pixels: np.ndarray, device: Device, folder: Path) -> Row:
    """Time a student's step with the network, the batch and the schedule's length of `cifar10-small`."""
    recipe = resolve(parse(read_manifest("cifar10-small")).recipe, {})
    settings = {"model": recipe.model, "batch_size": recipe.batch_size, "steps": recipe.steps}
    trainer = trainer_on(pool, "odst", device, folder, **settings)
    usual, steps = Usual(pixels, recipe.model, recipe.batch_size, device), trainer.loader.at_once
    times = turns(device, block_of_steps(trainer), usual_steps(usual, steps, device))
    what = f"An ODST step of `cifar10-small`, with {2 * recipe.batch_size} images, against the usual loop"
    return what, step_times(*times, steps)


def odst(pool: Images, pixels: np.ndarray, device: Device, folder: Path) -> Iterator[Row]:
    """Time a student's step and scoring. The schedule is long, so on CUDA the network is compiled."""
    gpu, usual = device.type != "cpu", Usual(pixels, "wrn-28-2", 128, device)
    trainer = trainer_on(pool, "odst", device, folder, model="wrn-28-2", batch_size=128)
    steps = length_of_a_turn(trainer)
    ready = torch.cat([part.strong for part in trainer.loader.batch(0).values()])
    count = len(pool) if gpu else 512

    def bare() -> None:
        for _ in range(steps):
            trainer.optimizer.zero_grad()
            with device.autocast(), trainer.fast_trunk.one_step():
                loss = -trainer.model(ready).log_softmax(dim=1).mean()
            loss.backward()
            trainer.optimizer.step()
        device.wait()

    def scoring(trainer: Trainer) -> Callable[[], object]:
        return lambda: logits_of(trainer.model, trainer.data.pool, np.arange(count))

    stepping = block_of_steps(trainer, steps)
    ours, best, theirs = turns(device, stepping, bare, usual_steps(usual, steps, device))
    what = "A WRN-28-2 ODST step of 256 images, against the usual loop"
    yield what, step_times(ours, theirs, steps)
    what = "That step, against the bare network's on a ready tensor, by the same fast path"
    yield what, f"{gain(ours, best, '{:.0%}')} of its speed"
    loader = usual.scoring_loader(count, 1024 if gpu else 128)
    ours, theirs = turns(device, scoring(trainer), lambda: usual.score(loader), repeats=7)
    rates = f"{count / median(ours):,.0f} images a second against {count / median(theirs):,.0f}"
    what = "Scoring with WRN-28-2, against the usual loop"
    yield what, f"{gain(ours, theirs)} times as fast: {rates}"

    what = "Lower precision alone: that step and that scoring, against their own in float32"
    if device.precision == "float32":
        yield what, "No gain here: this device is no faster in bfloat16"
    else:
        full = trainer_on(pool, "odst", Device(device.name), folder, model="wrn-28-2", batch_size=128)
        times = turns(device, stepping, block_of_steps(full, steps), scoring(trainer), scoring(full))
        yield what, f"In {device.precision}, {gain(*times[:2])} and {gain(*times[2:])} times as fast"


def fixmatch(pool: Images, device: Device, folder: Path, python: str | None) -> Row:
    what = "A WRN-28-2 FixMatch step of 192 images, against semilearn's"
    if python is None:
        return what, "Not measured: it needs `--semilearn`"
    trainer = trainer_on(pool, "fixmatch", device, folder, model="wrn-28-2", batch_size=64, ema=0.999)
    steps, program = length_of_a_turn(trainer), Path(__file__).with_name("semilearn_step.py")
    command = [python, program, folder / "pool.bin", str(steps), device.name, device.precision]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as child:

        def peer() -> None:
            print(file=child.stdin)
            if "done\n" not in iter(child.stdout.readline, ""):
                raise SystemExit("semilearn failed; see above.")

        return what, step_times(*turns(device, block_of_steps(trainer, steps), peer, repeats=3), steps)


def measure(semilearn: str | None = None, rehearse: bool = False) -> Iterator[Row]:
    device, pixels = choose_device(), random_images(50_000)
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, ODSTKIT_CACHE=name):
        pool = pool_file(Path(name, "pool.bin"), len(pixels), pixels)
        if device.type == "cpu":
            yield augmentation(pixels)
        yield small_task(pool, pixels, device, Path(name))
        if not rehearse:
            yield from odst(pool, pixels, device, Path(name))
            yield fixmatch(pool, device, Path(name), semilearn)
