"""Callbacks, which the loop calls as training goes on."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from odstkit.errors import missing_extra
from odstkit.models.model import Model

Callback = Callable[[str, dict[str, float], Model], object]
"""Called at each logged step with the model's name, that step's row of training.json, and the model."""


class TensorBoard:
    """A callback that writes each model's curves below `folder`, for `tensorboard --logdir folder`."""

    def __init__(self, folder: str | Path) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise missing_extra("Logging to TensorBoard", error, "tensorboard") from None
        self._writer = lru_cache(1)(lambda name: SummaryWriter(str(Path(folder).expanduser() / name)))

    def __call__(self, name: str, row: dict[str, float], model: Model) -> None:
        for key in row.keys() - {"step"}:
            self._writer(name).add_scalar(key, row[key], row["step"])
        self._writer(name).flush()
