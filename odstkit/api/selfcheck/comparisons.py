"""The comparisons of `odstkit check`. Each sets the code that a run uses against the same work in plain float32."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from odstkit.compute.device import Device, PlainDevice, without_tf32
from odstkit.compute.fast_paths import gap, joined
from odstkit.embeddings import Features
from odstkit.errors import first_line
from odstkit.methods import METHODS
from odstkit.methods.settings import recipe_for
from odstkit.models import build_model
from odstkit.training import Method, Rows, TrainingSet, logits_of
from odstkit.training.augment import augment, policies
from odstkit.training.fast_trunk import CHECKED_STEPS
from odstkit.training.loop import Trainer

NETWORK = "wrn-28-2"
CLASSES, SMALL_BATCH, GPU_BATCH = 10, 16, 128
ALLOWED = {"float32": (1e-3, 0.1), "float16": (0.02, 0.4), "bfloat16": (0.1, 0.75)}
"""The differences that are allowed in outputs and in gradients. Gradients differ more, since rounding turns some ReLUs
on or off: rounding each layer on a CPU gave 0.17 for float16, and 0.40 for bfloat16."""
TURNS = {"cpu": 3}
REFERENCE = PlainDevice("cpu")


@dataclass(frozen=True)
class Finding:
    """One row of the check's table."""

    name: str
    precision: str
    difference: float | None = None
    allowed: float | None = None
    plain_seconds: float | None = None
    fast_seconds: float | None = None
    note: str = ""
    error: str = ""

    def __post_init__(self) -> None:
        if self.difference is not None and not math.isfinite(self.difference):  # JSON has no NaN.
            vars(self).update(difference=None, error="The result is not finite.", note="the result is not finite")

    @property
    def passed(self) -> bool:
        return not self.error and (self.difference or 0) <= (self.allowed or 0)


def random_images(number: int, side: int = 32) -> np.ndarray:
    """Make smooth random images, as uint8 (number, side, side, 3). They are the same in every call."""
    coarse = torch.rand(number, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return (255 * F.interpolate(coarse, side, mode="bilinear")).byte().permute(0, 2, 3, 1).contiguous().numpy()


def trainer_on(device: Device, method: str = "oe", side: int = 32, **settings: Any) -> Trainer:
    """Make a trainer whose weights and batches are the same on every device. By default it augments nothing."""
    usual = {"model": NETWORK, "batch_size": SMALL_BATCH, "steps": 1000, "lr": 0.03, "augment": "none"}
    recipe = recipe_for(method, {}, usual | settings, 256)
    pixels = random_images(16 * recipe.batch_size, side)
    rows = Rows(Features(pixels, np.arange(len(pixels))), device)  # `Features` can view rows of any shape.
    labels = np.arange(len(rows)) % CLASSES
    data = TrainingSet(rows, labels, rows, labels, rows, CLASSES, device)
    kind = METHODS[method].base
    device.reseed(0)
    model = METHODS[method](recipe).with_heads(build_model(recipe, None, side, CLASSES + kind.background))
    trainer = Trainer(model, kind(model, data, recipe), data, recipe.schedule, (0,))
    # float16's scaler begins so high that it skips the first steps, and a skipped step cannot be compared.
    trainer.scaler = torch.GradScaler(device.type, 128.0, enabled=trainer.scaler.is_enabled())
    return trainer


def _in_turns(device: Device, *sides: Callable[[], list[float]]) -> list[list[float]]:
    """Run the sides in turns, and return each side's median times. The first turn only warms up."""
    turns = [[side() for side in sides] for _ in range(1 + TURNS.get(device.type, 9))][1:]
    return [[statistics.median(times) for times in zip(*side, strict=True)] for side in zip(*turns, strict=True)]


def augmentation(device: Device) -> list[Finding]:
    """Find the share of values that differ: from torchvision's in each operation, and from the CPU's in each policy."""
    from torchvision import transforms
    from torchvision.transforms.autoaugment import _apply_op

    def share(found: Tensor, plain: Tensor) -> float:
        return float(((found.cpu().int() - plain.int()).abs() > 2).float().mean())

    pixels = random_images(256 if device.type == "cpu" else 2048)
    images, shares = torch.from_numpy(pixels), []
    on_device = images.to(device.name)
    for name, (low, high) in policies.RANDAUGMENT.items():
        if name:
            size = 5.0 if name.startswith(("Posterize", "Translate")) else low + 0.77 * (high - low)
            options = size - (name in policies.FACTORS), transforms.InterpolationMode.NEAREST, [128.0] * 3
            plain = _apply_op(images[:8].permute(0, 3, 1, 2), name, *options).permute(0, 2, 3, 1)
            shares.append(share(policies.apply(on_device[:8].clone(), np.full(8, name), np.full(8, size)), plain))
    for view, kind in (("strong", "photos"), ("strong", "digits"), ("randaugment", "photos")):
        found, plain = (augment(each[:64], view, kind, np.random.default_rng(0)) for each in (on_device, images))
        shares.append(share(found, plain))
    steps = [transforms.RandomCrop(32, 4, padding_mode="reflect"), transforms.RandomHorizontalFlip()]
    one_by_one = transforms.Compose([*steps, transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)])
    [plain_time], [fast_time] = _in_turns(
        REFERENCE,
        lambda: [device.seconds(lambda: [one_by_one(Image.fromarray(each)) for each in pixels])],
        lambda: [device.seconds(lambda: augment(on_device, "strong", "photos", np.random.default_rng(0)))],
    )
    note = "in batches, against one by one"
    return [Finding("augmentation", "uint8", max(shares), 0.02, plain_time, fast_time, note)]


def _warmed_up(trainer: Trainer) -> Trainer:
    """Take the first steps, in which a trainer checks its compiled trunk."""
    for step in range(1, CHECKED_STEPS + 1):
        trainer.step(step)
    return trainer


def _weights(trainer: Trainer) -> Tensor:
    return joined(trainer.model.parameters())


def _next_step(trainer: Trainer) -> dict[str, Tensor]:
    logits, before = [], _weights(trainer)
    with trainer.model.head.register_forward_hook(lambda _layer, _features, found: logits.append(found.detach())):
        trainer.step(CHECKED_STEPS + 1)
    gradients = joined(weight.grad for weight in trainer.model.parameters() if weight.grad is not None)
    return {"forward": joined(logits), "backward": gradients, "step": _weights(trainer) - before}


def _differences(trainer: Trainer, **settings: Any) -> dict[str, tuple[float, float]]:
    """Score and take a step, here and on the reference, from one checkpoint. Returns each difference and its limit."""
    reference, index = trainer_on(REFERENCE, **settings), np.arange(32)
    with TemporaryDirectory() as folder:
        trainer.save(CHECKED_STEPS, Path(folder, "checkpoint.pt"))
        reference.load(Path(folder, "checkpoint.pt"))
    found, plain = (
        {"scoring": logits_of(each.model, each.data.pool, index)} | _next_step(each) for each in (trainer, reference)
    )
    outputs, gradients = ALLOWED[trainer.device.precision]
    limits = {"forward": outputs, "backward": gradients, "step": gradients, "scoring": outputs}
    return {name: (gap(found[name], plain[name]), limit) for name, limit in limits.items()}


def _timer(trainer: Trainer) -> Callable[[], list[float]]:
    """Make a function that times a forward pass, a backward pass, a step and scoring."""
    device, steps = trainer.device, count(CHECKED_STEPS + 2)
    terms: dict[str, Tensor] = {}
    repeats = 1 if device.type == "cpu" else 10  # In a row, so that the host may run ahead as it does in training.
    index = np.arange(4 * SMALL_BATCH if device.type == "cpu" else len(trainer.data.pool))

    def times() -> list[float]:
        batch = trainer.loader.batch(0)
        trainer.optimizer.zero_grad()
        return [
            device.seconds(lambda: terms.update(trainer.losses(batch, 1))),
            device.seconds(lambda: torch.stack([terms.pop(name) for name in list(terms)]).sum().backward()),
            device.seconds(lambda: list(map(trainer.step, islice(steps, repeats)))) / repeats,
            device.seconds(lambda: logits_of(trainer.model, trainer.data.pool, index)),
        ]

    return times


def _paths(trainer: Trainer) -> str:
    layout = "channels-last" if trainer.device.layout == torch.channels_last else None
    fused = "fused SGD" if trainer.optimizer.defaults["fused"] else None
    return ", ".join(filter(None, [layout, fused, trainer.fast_trunk.path])) or "no fast path"


def training(device: Device) -> list[Finding]:
    """Compare and time the forward pass, the backward pass, a step and scoring."""
    with without_tf32():
        fast = _warmed_up(trainer_on(device))
        differences = _differences(fast)
    if device.type != "cpu":
        fast = _warmed_up(trainer_on(device, batch_size=GPU_BATCH))
    plain = trainer_on(PlainDevice(device.name), batch_size=fast.recipe.batch_size)
    times = _in_turns(device, _timer(plain), _timer(fast))
    return [
        Finding(name, device.precision, *differences[name], slow, quick, _paths(fast) if name == "step" else "")
        for name, slow, quick in zip(differences, *times, strict=True)
    ]


def _worst(name: str, trainer: Trainer, note: str, **settings: Any) -> Finding:
    """Report the one of `_differences` that is largest against its limit."""
    numbers = _differences(trainer, **settings).values()
    worst = max(numbers, key=lambda pair: math.inf if math.isnan(pair[0]) else pair[0] / pair[1])
    return Finding(name, trainer.device.precision, *worst, note=note)


def plain_step(device: Device) -> list[Finding]:
    with without_tf32():
        return [_worst("plain step", _warmed_up(trainer_on(device)), "the device's own kernels")]


def compiled_step(device: Device) -> list[Finding]:
    """Compare a compiled step. It uses the smallest network, since a large one takes minutes to compile."""
    trainer = _warmed_up(trainer_on(device, model="small-cnn", compile=True))
    return [_worst("compiled step", trainer, _paths(trainer), model="small-cnn")]


def resuming(device: Device) -> list[Finding]:
    """Compare resumed steps with unbroken ones. On a CPU they must be equal, but a GPU adds in no fixed order."""
    whole, resumed = (trainer_on(device, model="small-cnn", augment="photos") for _ in range(2))
    with TemporaryDirectory() as folder:
        _warmed_up(whole).save(CHECKED_STEPS, Path(folder, "checkpoint.pt"))
        first, before = resumed.load(Path(folder, "checkpoint.pt")) + 1, _weights(whole)
    for step in range(first, first + CHECKED_STEPS + 1):
        whole.step(step)
        resumed.step(step)
    difference = gap(_weights(resumed) - before, _weights(whole) - before)
    allowed = 0 if device.type == "cpu" else ALLOWED[device.precision][1]
    return [Finding("resuming", device.precision, difference, allowed)]


def every_method(device: Device) -> list[Finding]:
    """Take two steps of each method that needs no helper model, to find any operation that the device lacks."""
    faults = {}
    methods = {each.base: name for name, each in reversed(METHODS.items()) if each.base.prepare is Method.prepare}
    for name in methods.values():
        try:
            trainer = trainer_on(device, name, 16, model="small-cnn", batch_size=8, augment="photos")
            for step in (1, 2):
                trainer.step(step - trainer.method.warmup_steps)
            trainer.log.close_interval(2)
        except Exception as error:
            faults[name] = f"{name}: {first_line(error)}"
    note = "; ".join(faults.values()) or f"{len(methods)} methods take two steps each"
    return [Finding("every method", device.precision, note=note, error=note if faults else "")]
