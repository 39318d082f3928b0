"""An export's model files. Each is compared with the result that it stands for, and is left out if it differs."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram

from odstkit.data import Images, join
from odstkit.data.originals import originals
from odstkit.deploy.onnx_file import write_onnx
from odstkit.progress import say

CHECKED = 6
MEAN_TOLERANCE, TOLERANCE = 0.1, 0.3
"""In a probability. A standalone model resizes by itself and computes in float32, so near the cut it strays."""


def readable(sets: Sequence[Images]) -> Images:
    """The first images of `sets` whose originals can be read, or else just the first."""
    images = join([each.subset(np.arange(min(len(each), 4 * CHECKED))).unlabelled() for each in sets])
    found = originals(images, np.arange(len(images)))
    rows = sorted(place for place, _, content in found if not isinstance(content, Exception))
    return images.subset(np.array(rows or range(len(images)), np.int64)[:CHECKED])


@dataclass
class ModelFiles:
    samples: Callable[[], list[Tensor]]
    """Some images, as a standalone model takes them."""
    wanted: Callable[[], Tensor]
    """The result's own probabilities for them."""
    batches: Callable[[Tensor], ExportedProgram]
    """Traces the model for batches of inputs like a sample."""
    single: Callable[[Tensor], ExportedProgram] | None = None
    """The same for one input, if the PyTorch file takes those."""
    differences: dict[str, float] = field(default_factory=dict)

    @cached_property
    def _samples(self) -> list[Tensor]:
        return self.samples()

    @cached_property
    def _batch_program(self) -> ExportedProgram:
        return self.batches(self._samples[0])

    def _agrees(self, name: str, program: ExportedProgram, batched: bool) -> bool:
        module = program.module()
        found = [module(sample[None])[0][0] if batched else module(sample)[0] for sample in self._samples]
        gaps = (torch.stack(found) - self.wanted()).abs().amax(dim=1)
        self.differences[name] = largest = float(gaps.nan_to_num(1).max())
        if largest <= TOLERANCE and gaps.mean() <= MEAN_TOLERANCE:
            return True
        say(
            f"The export has no {name}, since this encoder or network does not export faithfully: probabilities "
            f"differed by up to {largest:.2f}. The images are all there, and `odstkit predict` works as usual."
        )
        return False

    def write_torch(self, path: Path) -> None:
        program = self.single(self._samples[0]) if self.single else self._batch_program
        if self._agrees(path.name, program, batched=not self.single):
            torch.export.save(program, file := io.BytesIO())
            path.write_bytes(file.getvalue())

    def write_onnx(self, path: Path) -> None:
        if self._agrees(path.name, self._batch_program, batched=True):
            difference = write_onnx(self._batch_program, self._samples, path)
            self.differences[path.name] = max(self.differences[path.name], difference)
