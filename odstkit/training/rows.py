"""What the loop reads: rows of pixels or of features, brought to the device."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from odstkit.compute.device import Device, send
from odstkit.data import Images
from odstkit.data.live import LiveShard, live_shards
from odstkit.embeddings import Features
from odstkit.errors import OdstError
from odstkit.heads.focus import FocusedFeatures
from odstkit.stages import Targets

HOST_BYTES = 256 << 20
"""The largest set that is kept in memory on a device other than CUDA."""
MOST_AHEAD = 8


class Rows:
    """A set's rows. They stay on the device if they fit with room to spare, and are otherwise read batch by batch."""

    def __init__(self, stored: Images | Features | FocusedFeatures, device: Device) -> None:
        self.stored, self.device = stored, device
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[bytes, Future[Tensor]] = {}

    def __len__(self) -> int:
        return len(self.stored)

    @cached_property
    def _resident(self) -> Tensor | None:
        first = torch.from_numpy(self.stored.take(np.arange(1)))
        room = torch.cuda.mem_get_info(self.device.name)[0] // 3 if self.device.type == "cuda" else HOST_BYTES
        if first.nbytes * len(self) > room:
            return None
        whole = first.new_empty((len(self), *first.shape[1:]), device=self.device.name)
        block = max(1, (32 << 20) // first.nbytes)
        for start in range(0, len(self), block):
            part = self.stored.take(np.arange(start, min(start + block, len(self))))
            whole[start : start + block] = torch.from_numpy(part)
        return whole

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident.index_select(0, send(rows, self.device.name))
        ahead = self._ahead.pop(rows.tobytes(), None)
        found = ahead.result() if ahead else self._read(rows)
        return found.to(self.device.name, non_blocking=self.device.type == "cuda")

    def view(self, rows: np.ndarray, view: str) -> Tensor:
        """The rows for one view of a training batch. Stored rows are the same in every view, until augmented."""
        return self[rows]

    def prefetch(self, rows: np.ndarray) -> None:
        """Start reading rows that will be asked for soon, while the device works."""
        if len(rows) and self._resident is None:
            self._ahead = dict(list(self._ahead.items())[-MOST_AHEAD:])
            self._ahead[rows.tobytes()] = self._reader.submit(self._read, rows)

    def _read(self, rows: np.ndarray) -> Tensor:
        found = torch.from_numpy(self.stored.take(rows))
        if self.device.type != "cuda":
            return found
        with torch.cuda.device(self.device.name):  # Each thread has a current device of its own.
            return found.pin_memory()


class LiveRows(Rows):
    """A user's own tensors or datasets. They are read at each use, so that their transforms draw afresh."""

    stored: Images

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return self._batch(rows, "plain", afresh=False)

    def view(self, rows: np.ndarray, view: str) -> Tensor:
        return self._batch(rows, view, afresh=True)

    def _batch(self, rows: np.ndarray, view: str, afresh: bool) -> Tensor:
        batch = torch.empty(len(rows), *self.stored.shape, dtype=torch.float32)
        for shard, places, local in self.stored.by_shard(rows):
            batch[places] = cast(LiveShard, shard).read(local, view, afresh)
        return batch.to(self.device.name)

    def prefetch(self, rows: np.ndarray) -> None:
        """Nothing is read ahead, since another thread's draws would disturb the global generators."""

    def check_views(self, views: Sequence[str]) -> None:
        """Refuse a stream that contrasts a weak view with a strong one, if one dataset would have to give both."""
        if "weak" not in views or not {"strong", "randaugment"} & {*views}:
            return
        for shard in live_shards(self.stored):
            if shard.view_for("weak") == shard.view_for("strong"):
                raise OdstError(
                    f"This method learns from a weak and a strong view of each {shard.role} image. Give that set as "
                    '{"weak": lightly_augmented, "strong": strongly_augmented}.'
                )


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """All that one model's training may see. It holds neither test images nor the pool's hidden labels."""

    labelled: Rows
    labels: np.ndarray
    validation: Rows
    validation_labels: np.ndarray
    pool: Rows
    classes: int
    device: Device
    withheld: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Pool rows that no stream draws, such as those of the OOD-validation set."""
    negatives: Rows | None = None
    """Images that are known not to be some of the classes, from the pool or from elsewhere."""
    excluded: np.ndarray = field(default_factory=lambda: np.empty((0, 0), bool))
    """A mask (negatives, classes) of the classes that each negative is known not to be."""
    targets: Targets | None = None
    """The teacher's soft labels for the pool. None for a base model."""
    selected: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The pool rows that the teacher selected. Those of a class that fell short of its quota are repeated."""
