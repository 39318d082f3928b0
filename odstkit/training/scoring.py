"""Step B: a model's logits on unaugmented rows, in eval mode."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from odstkit.models.model import Model, Pixels
from odstkit.progress import progress
from odstkit.training.rows import Rows

CHUNK = 8192


@torch.no_grad()
def logits_of(model: Model, rows: Rows, index: np.ndarray | None = None) -> Tensor:
    """(N, K) float32 on the CPU. The model's mode and statistics are left as they were."""
    index = np.arange(len(rows)) if index is None else index
    pixels_a_batch = 1 << (21 if rows.device.type == "cuda" else 17)  # A CPU is fastest while a batch stays in cache.
    batch = max(1, pixels_a_batch // model.prepare.size**2) if isinstance(model.prepare, Pixels) else CHUNK
    training = model.training
    model.eval()
    with rows.device.autocast():
        parts = [model(model.prepare(rows[index[start : start + batch]])) for start in range(0, len(index), batch)]
    model.train(training)
    return torch.cat(parts).cpu() if parts else torch.empty(0, model.head.out_features)


def score_to_disk(score: Callable[[np.ndarray], Tensor], count: int, path: Path, what: str) -> None:
    """Write `score(rows)` for `count` rows to a `.npy` file. An interrupted call goes on after its last whole chunk."""
    draft, width = path.with_suffix(".partial"), score(np.arange(0)).shape[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    written = draft.stat().st_size if draft.exists() else 0
    with draft.open("r+b" if written else "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, width)})
        done = max(0, written - file.tell()) // (4 * width * CHUNK) * CHUNK
        file.seek(file.tell() + 4 * width * done)
        with progress(what, count, "images", done) as bar:
            for start in range(done, count, CHUNK):
                logits = score(np.arange(start, min(start + CHUNK, count)))
                file.write(logits.numpy().astype("<f4").tobytes())
                file.flush()
                bar.update(len(logits))
    draft.replace(path)
