"""The one training loop."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from odstkit.metrics import accuracy
from odstkit.models.model import Model
from odstkit.progress import progress
from odstkit.recipe import Phase
from odstkit.training import checkpoint
from odstkit.training.augment import make_view
from odstkit.training.device import send
from odstkit.training.log import Log
from odstkit.training.method import Method
from odstkit.training.rows import Data
from odstkit.training.schedule import Schedule
from odstkit.training.scoring import logits_of
from odstkit.training.streams import Batch, Part, Sampler

SAVE_SECONDS = 3.0
STEPS_A_CHECK = 50
INITIALISATION, ORDER, NOISE = range(3)
"""Each use of randomness has its own stream of numbers, so that methods which share a seed see the same data."""


class Trainer:
    """Trains one model in `folder`, from the checkpoint there if any. `key` is its seed: a few whole numbers."""

    def __init__(
        self, model: Model, method: Method, data: Data, phases: Sequence[Phase], key: Sequence[int], folder: Path
    ) -> None:
        self.data, self.key, self.folder = data, key, folder
        self.recipe, self.device = method.recipe, data.device
        self.model = self.device.place(model).train()
        self.method = method.to(self.device.name)
        self.average = deepcopy(model) if self.recipe.ema else model
        self.schedule = Schedule(phases, self.recipe.steps, method.epoch_size / self.recipe.batch_size)
        method.steps = self.schedule.steps
        self.optimizer = self._optimizer()
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.GradScaler(self.device.type, enabled=self.device.precision == "float16")
        self.log = Log(folder / "training.json", method.steps, self.recipe.lr)
        self.best: dict[str, Any] = {"accuracy": -1.0}
        self.samplers = self._samplers()

    def fit(self, what: str) -> None:
        """Train to the end, and save as model.pt the weights with the best validation accuracy."""
        first, last = 1 - self.method.warmup_steps, self.schedule.steps
        count = max(1, min(self.recipe.checks, last // STEPS_A_CHECK))
        checks = {math.ceil(last * number / count) for number in range(1, count + 1)}
        start, due = self._resume(first), time.monotonic() + SAVE_SECONDS
        with self.device.own_randomness(), progress(what, last - first + 1, "steps", start - first) as bar:
            for step in range(start, last + 1):
                self.step(step)
                if self.method.round_length and step % self.method.round_length == 0:
                    self.method.on_round(self.model, self.data, step)
                    self.samplers = self._samplers()
                if step in checks or step == first or step % self.log.interval == 0:
                    row = self.log.close_interval(step, **self._validate(step) if step in checks else {})
                    bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                if (now := time.monotonic()) >= due:
                    checkpoint.save(self._state(step), self.folder / "checkpoint.pt")
                    due = now + SAVE_SECONDS * max(
                        1, 15 * (time.monotonic() - now)
                    )  # Saving stays near 2% of the time.
                bar.update()
        checkpoint.save(self.best["weights"], self.folder / "model.pt")
        (self.folder / "checkpoint.pt").unlink(missing_ok=True)

    def step(self, step: int) -> None:
        phase, factor = self.schedule.at(step)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        batch = self.batch(step + self.method.warmup_steps - 1, phase)
        with self.device.autocast():
            terms = self.method.loss(self.model, batch, step)
        self.optimizer.zero_grad()
        self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.recipe.ema:
            self._update_average(self.recipe.ema if step > 0 else 0)
        self.method.after_step(self.model, step)
        self.log.add(terms, sum(len(part.rows) * len(part.views) for part in batch.values()))

    def batch(self, number: int, phase: Phase) -> Batch:
        random, batch = self.device.reseed(*self.key, NOISE, number), {}
        for name, sampler in self.samplers.items():
            if len(rows := sampler.rows(number)):
                stored, labels = sampler.fetch(rows)
                kinds = ["weak" if view == "strong" and not phase.strong else view for view in sampler.stream.views]
                views = [make_view(stored, kind, self.model, self.recipe, random) for kind in kinds]
                batch[name] = Part(rows, send(rows, self.device.name), labels, sampler.stream.views, views)
        return batch

    def _samplers(self) -> dict[str, Sampler]:
        streams = enumerate(self.method.streams.items())
        size = self.recipe.batch_size
        return {name: Sampler(stream, self.data, size, [*self.key, ORDER, place]) for place, (name, stream) in streams}

    def _optimizer(self) -> torch.optim.Optimizer:
        groups = [{"params": list(self.model.parameters())}, *self.method.param_groups()]
        # Fused SGD leaves its momentum unset if float16's loss scaler skips the first step, as it often does.
        recipe, fused = self.recipe, self.device.type in ("cpu", "cuda") and self.device.precision != "float16"
        shared: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay, "fused": fused}
        if recipe.optimizer == "adamw":
            return torch.optim.AdamW(groups, betas=(recipe.momentum, 0.999), **shared)
        return torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=recipe.momentum > 0, **shared)

    @torch.no_grad()
    def _update_average(self, decay: float) -> None:
        torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), 1 - decay)
        for mine, live in zip(self.average.buffers(), self.model.buffers(), strict=True):
            mine.copy_(live)

    def _validate(self, step: int) -> dict[str, float]:
        logits = logits_of(self.average, self.data.validation)[:, : self.data.classes]
        score = accuracy(logits, torch.from_numpy(self.data.validation_labels)) if logits.isfinite().all() else math.nan
        if step >= self.recipe.keep_from * self.schedule.steps and score >= self.best["accuracy"]:
            weights = {name: value.to("cpu", copy=True) for name, value in self.average.state_dict().items()}
            self.best = {"accuracy": score, "weights": weights}
        return {"validation_accuracy": score}

    def _parts(self) -> dict[str, Any]:
        names = ["model", "method", "optimizer", "scaler", "log"] + ["average"] * bool(self.recipe.ema)
        return {name: getattr(self, name) for name in names}

    def _state(self, step: int) -> dict[str, Any]:
        return {"step": step, "best": self.best} | {name: part.state_dict() for name, part in self._parts().items()}

    def _resume(self, first: int) -> int:
        if not (self.folder / "checkpoint.pt").exists():
            return first
        state = checkpoint.load(self.folder / "checkpoint.pt")
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.best, self.samplers = state["best"], self._samplers()
        return state["step"] + 1
