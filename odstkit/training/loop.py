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
from odstkit.training.feed import Feed
from odstkit.training.log import Log
from odstkit.training.method import Method
from odstkit.training.optimizer import make_optimizer
from odstkit.training.rows import Data
from odstkit.training.schedule import Schedule
from odstkit.training.scoring import logits_of
from odstkit.training.team import ALONE, Team

SAVE_SECONDS = 3.0
STEPS_A_CHECK = 50
COMPILE_FROM = 20_000
"""Steps from which compiling on CUDA is taken to repay its minute or so."""


class Trainer:
    """Trains one model in `folder`, from the checkpoint there if any. `key` is its seed: a few whole numbers.

    In a team every rank holds the same state after each step, and only the first writes it.
    """

    def __init__(
        self,
        model: Model,
        method: Method,
        data: Data,
        phases: Sequence[Phase],
        key: Sequence[int],
        folder: Path,
        team: Team = ALONE,
    ) -> None:
        self.data, self.key, self.folder, self.team = data, key, folder, team
        self.recipe, self.device = method.recipe, data.device
        self.model, self.method = self.device.place(model).train(), self.device.place(method)
        self.average = deepcopy(model) if self.recipe.ema else model
        self.schedule = Schedule(phases, method.steps, method.epoch_size / self.recipe.batch_size)
        method.steps = self.schedule.steps
        self.optimizer = make_optimizer(model, method, self.device)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.GradScaler(self.device.type, enabled=self.device.precision == "float16")
        self.log = Log(
            folder / "training.json" if team.leads else None, method.steps, method.warmup_steps, self.recipe.lr
        )
        self.best: dict[str, Any] = {"accuracy": -1.0}
        self.feed = self._feed()
        pays = self.device.type == "cuda" and self.recipe.kind == "scratch" and method.steps >= COMPILE_FROM
        if method.one_pass and (pays if self.recipe.compile is None else self.recipe.compile):
            model.compile_trunk()

    def fit(self, what: str) -> None:
        """Train to the end, and save as model.pt the weights with the best validation accuracy."""
        first, last = 1 - self.method.warmup_steps, self.schedule.steps
        count = max(1, min(self.recipe.checks, last // STEPS_A_CHECK))
        checks = {math.ceil(last * number / count) for number in range(1, count + 1)} if self.team.leads else ()
        start, due = self._resume(first), time.monotonic() + SAVE_SECONDS
        with self.device.own_randomness(), progress(what, last - first + 1, "steps", start - first) as bar:
            for step in range(start, last + 1):
                self.step(step)
                if step in checks or step == first or step % self.log.interval == 0:
                    row = self.log.close_interval(step, **self._validate(step) if step in checks else {})
                    bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                if (now := time.monotonic()) >= due and self.team.leads:
                    checkpoint.save(self._state(step), self.folder / "checkpoint.pt")
                    due = now + SAVE_SECONDS * max(1, 15 * (time.monotonic() - now))  # Saving stays near 2%.
                bar.update()
        if self.team.leads:
            if state := self.method.state_dict():
                checkpoint.save(state, self.folder / "method.pt")
            checkpoint.save(self.best["weights"], self.folder / "model.pt")
            (self.folder / "checkpoint.pt").unlink(missing_ok=True)

    def step(self, step: int) -> None:
        phase, factor = self.schedule.at(step)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        batch = self.feed.batch(step + self.method.warmup_steps - 1, phase.strong)
        self.optimizer.zero_grad()
        with self.device.autocast():
            terms = self.method.loss(self.model, batch, step)
        self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        if self.team.size > 1:
            trained = (weight for group in self.optimizer.param_groups for weight in group["params"])
            self.team.average(
                [*(weight.grad for weight in trained if weight.grad is not None), *self.model.trunk.buffers()]
            )
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.recipe.ema:
            self._update_average(self.recipe.ema if step > 0 else 0)
        self.method.after_step(self.model, step)
        self.log.add(terms, self.team.size * sum(len(part.rows) * len(part.views) for part in batch.values()))
        length = self.method.round_length if step > 0 else self.method.warmup_round_length
        if length and step % length == 0:
            self.method.on_round(self.model, self.data, step)
            self.feed = self._feed()

    def _feed(self) -> Feed:
        return Feed(self.method.streams, self.data, self.model, self.recipe, self.key, self.team)

    @torch.no_grad()
    def _update_average(self, decay: float) -> None:
        torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), 1 - decay)
        torch._foreach_copy_(list(self.average.buffers()), list(self.model.buffers()))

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
        self.best, self.feed = state["best"], self._feed()
        return state["step"] + 1
