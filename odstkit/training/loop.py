"""The one training loop."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from odstkit.compute.distributed import SINGLE, Process
from odstkit.errors import OdstError
from odstkit.metrics import accuracy
from odstkit.models.model import Model
from odstkit.progress import progress
from odstkit.recipe import Phase
from odstkit.training import checkpoint
from odstkit.training.augment import Augment
from odstkit.training.fast_trunk import FastTrunk
from odstkit.training.loader import BatchLoader
from odstkit.training.log import Log
from odstkit.training.method import Method
from odstkit.training.optimizer import load_optimizer, make_optimizer
from odstkit.training.rows import TrainingSet
from odstkit.training.schedule import Schedule
from odstkit.training.scoring import logits_of
from odstkit.training.streams import Batch

SAVE_SECONDS = 3.0
"""The shortest time between two checkpoints."""
STEPS_A_CHECK = 50
"""The fewest steps between two checks of the validation accuracy."""


class Objective(nn.Module):
    """A method's loss as one forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, model: Model, method: Method) -> None:
        super().__init__()
        self.model, self.method = model, method

    def forward(self, batch: Batch, step: int) -> dict[str, Tensor]:
        found: Any = self.method.loss(self.model, batch, step)
        terms = found if isinstance(found, Mapping) else {"loss": found}
        wrong = [term for term in terms.values() if not isinstance(term, Tensor) or term.numel() != 1]
        if wrong or not any(term.requires_grad for term in terms.values()):
            raise _not_a_loss(wrong)
        return {name: term.reshape(()) for name, term in terms.items()}


def _not_a_loss(wrong: list[Any]) -> OdstError:
    gave = "nothing that depends on the model's weights. Compute it from the model's output, without .detach()."
    if wrong and isinstance(wrong[0], Tensor):
        gave = f"a tensor of shape {[*wrong[0].shape]}. Reduce it, say with .mean()."
    elif wrong:
        gave = f"a value of type {type(wrong[0]).__name__}."
    return OdstError(f"A loss must be a tensor with one number, or a dict of such tensors by name. Yours gave {gave}")


class Trainer:
    """Trains one model. `key` is its seed: a few whole numbers.

    With a `folder`, it goes on from the checkpoint there, and rank 0 saves its progress and its result there.
    """

    def __init__(
        self,
        model: Model,
        method: Method,
        data: TrainingSet,
        phases: Sequence[Phase],
        key: Sequence[int],
        folder: Path | None = None,
        process: Process = SINGLE,
        augment: Augment | None = None,
        callback: Callable[[dict[str, float], Model], object] | None = None,
    ) -> None:
        self.data, self.key = data, key
        self.folder, self.process = folder, process
        self.augment, self.callback = augment, callback
        self._out = folder if process.rank == 0 else None
        self.recipe, self.device = method.recipe, data.device
        self.model, self.method = self.device.place(model).train(), self.device.place(method)
        self.average = deepcopy(model) if self.recipe.ema else model
        self.schedule = Schedule(phases, method.steps, method.epoch_size / self.recipe.batch_size)
        method.steps = self.schedule.steps
        self.optimizer = make_optimizer(model, method, self.device)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.GradScaler(self.device.type, enabled=self.device.precision == "float16")
        self.log = Log(self._out and self._out / "training.json", method.steps, method.warmup_steps, self.recipe.lr)
        self.best: dict[str, Any] = {"accuracy": -1.0}
        self.loader = self._loader()
        self.fast_trunk = FastTrunk(model, method, self.device)
        self.objective: nn.Module = Objective(self.model, self.method)
        if process.world_size > 1:
            # The loss may never reach some weights of a pretrained network, of a user's, or of the method itself.
            unused = self.recipe.kind != "scratch" or model.by_user or bool(method.param_groups())
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=unused)

    def fit(self, what: str) -> None:
        """Train to the end, and keep in `best` the weights with the best validation accuracy."""
        first, last = 1 - self.method.warmup_steps, self.schedule.steps
        count = max(1, min(self.recipe.checks, last // STEPS_A_CHECK))
        checks = {math.ceil(last * number / count) for number in range(1, count + 1)} if self.process.rank == 0 else ()
        start, due = self._resume(first), time.monotonic() + SAVE_SECONDS
        with self.device.own_randomness(), progress(what, last - first + 1, "steps", start - first) as bar:
            for step in range(start, last + 1):
                self.step(step)
                if step in checks or step == first or step % self.log.interval == 0:
                    self.log.device = asdict(self.device) | {"fast_path": self.fast_trunk.path}
                    row = self.log.close_interval(step, **self._validate(step) if step in checks else {})
                    bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                    if self.callback:
                        self.callback(dict(row), self.model)
                now = time.monotonic()
                if now >= due and self._out:
                    self.save(step, self._out / "checkpoint.pt")
                    due = now + SAVE_SECONDS * max(1, 15 * (time.monotonic() - now))  # About 2% of the time.
                bar.update()
        if self._out:
            state = self.method.state_dict()
            if state:
                checkpoint.save(state, self._out / "method.pt")
            checkpoint.save(self.best["weights"], self._out / "model.pt")
            (self._out / "checkpoint.pt").unlink(missing_ok=True)

    def step(self, step: int) -> None:
        phase, factor = self.schedule.at(step)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor
        batch = self.loader.batch(step + self.method.warmup_steps - 1, phase.strong)
        self.optimizer.zero_grad()
        terms = self.losses(batch, step)
        self.scaler.scale(torch.stack(list(terms.values())).sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.recipe.ema:
            self._update_average(self.recipe.ema if step > 0 else 0)
        self.method.after_step(self.model, step)
        self.log.add(terms, self.process.world_size * sum(len(part.rows) * len(part.views) for part in batch.values()))
        length = self.method.round_length if step > 0 else self.method.warmup_round_length
        if length and step % length == 0:
            self.method.on_round(self.model, self.data, step)
            self.loader = self._loader()

    def losses(self, batch: Batch, step: int) -> dict[str, Tensor]:
        with self.device.autocast(), self.fast_trunk.one_step():
            return self.objective(batch, step)

    def _loader(self) -> BatchLoader:
        streams = self.method.streams
        return BatchLoader(streams, self.data, self.model, self.recipe, self.key, self.process, self.augment)

    @torch.no_grad()
    def _update_average(self, decay: float) -> None:
        torch._foreach_lerp_(list(self.average.parameters()), list(self.model.parameters()), 1 - decay)
        buffers = list(self.model.buffers())
        if buffers:
            torch._foreach_copy_(list(self.average.buffers()), buffers)

    def _validate(self, step: int) -> dict[str, float]:
        logits = logits_of(self.average, self.data.validation)[:, : self.data.classes]
        score = accuracy(logits, torch.from_numpy(self.data.validation_labels)) if logits.isfinite().all() else math.nan
        if step >= self.recipe.keep_from * self.schedule.steps and score >= self.best["accuracy"]:
            weights = {name: value.to("cpu", copy=True) for name, value in self.average.state_dict().items()}
            self.best = {"accuracy": score, "weights": weights}
        return {"validation_accuracy": score}

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("model", "method", "optimizer", "scaler", "log")}
        return parts | {"average": self.average} if self.recipe.ema else parts

    def save(self, step: int, path: Path) -> None:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        checkpoint.save({"step": step, "best": self.best} | parts, path)

    def _resume(self, first: int) -> int:
        if self.folder is None or not (self.folder / "checkpoint.pt").exists():
            return first
        return self.load(self.folder / "checkpoint.pt") + 1

    def load(self, path: Path) -> int:
        """Load a checkpoint, which may come from any device, and return its step."""
        state = checkpoint.load(path)
        for name, part in self._parts().items():
            if part is self.optimizer:
                load_optimizer(part, state[name])
            elif part is not self.scaler or state[name]:  # A scaler's is empty outside float16.
                part.load_state_dict(state[name])
        self.best, self.loader = state["best"], self._loader()
        return state["step"]
