"""Step B: a model's logits on unaugmented rows, in eval mode."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from odstkit.compute.batching import fitting_batch
from odstkit.compute.device import Device
from odstkit.compute.distributed import SINGLE, Process
from odstkit.errors import OdstError, is_out_of_memory
from odstkit.models.model import Model, Pixels, Standardise
from odstkit.progress import progress, say
from odstkit.storage.files import atomic, map_array, write_array, write_json
from odstkit.training.rows import Rows

CHUNK = 8192
"""How many images are scored and saved together. On CUDA it is eight times as many."""
OodScore = Callable[[Tensor, Tensor], Tensor]


def batch_size(model: Model, rows: Rows) -> int:
    """The batch size for scoring. A CPU is fastest while a batch fits its cache, and a GPU with a large batch."""
    if isinstance(model.prepare, Standardise):
        return CHUNK
    device = rows.device
    pixels = model.prepare.size**2 if isinstance(model.prepare, Pixels) else math.ceil(math.prod(rows.stored.shape) / 3)
    most = max(1, (1 << 17) // pixels) if device.type == "cpu" else max(256, (1 << 21) // pixels)
    first = rows[np.arange(1)]  # Read before measuring the free memory, of which the rows may take a share.
    with model.evaluating():
        return fitting_batch(device, most, lambda: model(model.prepare(first)))


def batches(model: Model, rows: Rows, index: np.ndarray | None = None, size: int | None = None) -> Iterator[Tensor]:
    """The model's unaugmented inputs for `index`, or for all rows. By default their number suits the device."""
    index = np.arange(len(rows)) if index is None else index
    size = size or (batch_size(model, rows) if len(index) else 1)
    for start in range(0, len(index), size):
        rows.prefetch(index[start + size : start + 2 * size])
        yield model.prepare(rows[index[start : start + size]])


@torch.no_grad()
def outputs_of(model: Model, inputs: Tensor, ood_score: OodScore | None = None) -> Tensor:
    """The logits, with a user's OOD score as one more column."""
    features, logits = model.both(inputs)
    if ood_score is None:
        return logits
    with model.exact():
        score = ood_score(logits, features)
    if score.shape != (len(logits),) or not score.isfinite().all():
        raise OdstError(f"ood_score() must give one finite number an image. Its result has the shape {[*score.shape]}.")
    return torch.cat([logits, score[:, None].to(logits.dtype)], dim=1)


@torch.no_grad()
def logits_of(model: Model, rows: Rows, index: np.ndarray | None = None, ood_score: OodScore | None = None) -> Tensor:
    """The logits (N, K) of some or all rows, in float32 on the CPU. The model's mode and statistics are kept."""
    index = np.arange(len(rows)) if index is None else index
    if not len(index):
        return torch.empty(0, model.head.out_features + bool(ood_score))
    with model.evaluating(), rows.device.autocast():
        size = batch_size(model, rows)
        while True:
            try:
                parts = [outputs_of(model, inputs, ood_score) for inputs in batches(model, rows, index, size)]
                return torch.cat(parts).cpu()
            except RuntimeError as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                size //= 2
                say(f"Out of memory, so scoring goes on with batches of {size}.")


class ScoreFile:
    """A `.npy` file with a row for each image. Ranks write it in chunks, so an interruption loses at most one each."""

    def __init__(self, path: Path, count: int, device: Device) -> None:
        self.path, self.count, self.parts = path, count, path.with_suffix(".chunks")
        self.spans = list(pairwise([*range(0, count, CHUNK * (8 if device.type == "cuda" else 1)), count]))
        self._rate = 0.0

    def _part(self, span: tuple[int, int]) -> Path:
        return self.parts / f"{span[0]}-{span[1]}.npy"

    def write(self, score: Callable[[np.ndarray], np.ndarray], what: str, process: Process = SINGLE) -> None:
        """Save `score(rows)` for this rank's missing chunks."""
        mine = self.spans[process.rank :: process.world_size]
        todo = [span for span in mine if not self._part(span).exists()]
        total, left = (sum(end - start for start, end in spans) for spans in (mine, todo))
        began = time.monotonic()
        with progress(what, total, "images", total - left) as bar:
            for span in todo:
                found = score(np.arange(*span))
                write_array(self._part(span), found)
                bar.update(len(found))
        self._rate = (time.monotonic() - began) / max(1, left) * total / self.count

    def finish(self) -> None:
        """Join the chunks, once every rank has written its own."""
        write_json(self.path.with_suffix(".json"), {"seconds": self._rate * self.count})
        first = np.array(map_array(self._part(self.spans[0])))
        with atomic(self.path) as draft, draft.open("wb") as file:
            header = {"descr": first.dtype.str, "fortran_order": False, "shape": (self.count, *first.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
            for span in self.spans:
                file.write(map_array(self._part(span)).tobytes())
        shutil.rmtree(self.parts)
