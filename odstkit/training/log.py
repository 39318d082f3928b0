"""One model's training curves. Losses add up on the device and are read back once an interval."""

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import Tensor

from odstkit.errors import OdstError
from odstkit.storage.files import write_json

EXPLOSION = 1000
"""Training has diverged if the loss grows to this many times its first value."""
MOST_ROWS = 2000


class Log:
    def __init__(self, path: Path | None, steps: int, warmup: int, lr: float) -> None:
        self.path, self.steps, self.warmup, self.lr = path, steps, warmup, lr
        self.interval = max(min(100, max(1, steps // 50)), steps // MOST_ROWS)
        self.rows: list[dict[str, float]] = []
        self.sums: dict[str, Any] = {}
        self.count = self.images = 0
        self.limit = math.inf
        self.device: dict[str, Any] = {}
        """The device, precision and fast path of the latest steps."""
        self._started, self._written = time.monotonic(), 0.0
        self._recent: list[dict[str, Tensor]] = []
        """The terms of each step of this interval. They are read back only if the loss goes wrong."""

    def add(self, terms: dict[str, Tensor], images: int) -> None:
        self._recent.append({name: term.detach().float() for name, term in terms.items()})
        for name, term in self._recent[-1].items():
            self.sums[name] = self.sums.get(name, 0) + term
        self.count += 1
        self.images += images

    def close_interval(self, step: int, **more: float) -> dict[str, float]:
        """Add a row with the mean losses since the last one, and with `more` measures. Raises if training diverged."""
        means = {name: float(total) / self.count for name, total in self.sums.items()}
        loss = sum(means.values())
        if not abs(loss) < self.limit or not all(map(math.isfinite, more.values())):
            raise self._failure(step, loss)
        if not self.rows:
            self.limit = EXPLOSION * (1 + abs(loss))
        seconds = time.monotonic() - self._started
        self.rows.append({"step": step, "loss": loss, **means, **more, "images": self.images, "seconds": seconds})
        self.sums, self.count, self._recent = {}, 0, []
        if self.path and (step == self.steps or time.monotonic() - self._written > 1):
            facts = {"steps": self.steps, "warmup_steps": self.warmup, "device": self.device}
            tolerated = [] if step == self.steps else [PermissionError]  # On Windows, a viewer may hold the file.
            with suppress(*tolerated):
                write_json(self.path, facts | {"rows": self.rows})
            self._written = time.monotonic()
        return self.rows[-1]

    def _failure(self, step: int, loss: float) -> OdstError:
        """The error for a loss gone wrong. The first bad step tells a single NaN term from weights that diverged."""
        lower = f"say with --set lr={min(self.lr / 10, 0.05):g}, or try --set precision=float32."
        for at, terms in enumerate(self._recent, step - len(self._recent) + 1):
            undefined = [name for name, term in terms.items() if term.isnan()]
            if abs(sum(float(term) for name, term in terms.items() if name not in undefined)) >= self.limit:
                break
            if undefined:
                sure = len(undefined) < len(terms) or at == 1 - self.warmup
                return OdstError(
                    f"The loss term {undefined[0]!r} was NaN at step {at}. A mean over no images gives that, as when "
                    "a mask is empty, and so does 0 / 0. Multiply by the mask, and take the mean over the whole batch."
                    + ("" if sure else f" If the loss is sound, training diverged: lower the learning rate, {lower}")
                )
        return OdstError(f"Training diverged: by step {step} the loss was {loss:.3g}. Lower the learning rate, {lower}")

    def state_dict(self) -> dict[str, Any]:
        state = {"rows": self.rows, "count": self.count, "images": self.images, "limit": self.limit}
        sums = {name: float(total) for name, total in self.sums.items()}
        return state | {"sums": sums, "seconds": time.monotonic() - self._started}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._started = time.monotonic() - state.pop("seconds")
        vars(self).update(state)
