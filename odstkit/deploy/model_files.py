"""An export's model files. Each is compared with the result that it stands for, and is left out if it differs."""

import io
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from odstkit.data import Images, join
from odstkit.data.decode import decode
from odstkit.data.originals import originals, tiles
from odstkit.deploy.onnx_file import check_onnx_packages, write_onnx
from odstkit.embeddings.given import GivenEmbeddings
from odstkit.errors import OdstError
from odstkit.models.encoders.precomputed import Precomputed
from odstkit.progress import say
from odstkit.result import Classifier, Result

CHECKED = 6
"""How many images a model file is checked on."""
MEAN_TOLERANCE, TOLERANCE = 0.1, 0.3
"""How far a probability may differ. A standalone model resizes by itself, in float32, so near the cut it strays."""


class WithoutBoxes(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model(images)[:2]


class ModelFiles:
    def __init__(self, result: Result, model: Classifier, needs_onnx: bool) -> None:
        """Unless it `needs_onnx`, an ONNX file that cannot be written is left out with a note."""
        self.result, self.model, self.needs_onnx = result, model, needs_onnx
        self.differences: dict[str, float] = {}
        """For each file, the largest difference in a probability."""

    @cached_property
    def _images(self) -> Images:
        """Selected images from the cut up to the surest, then labelled and other ones. Readable ones are preferred."""
        result, selection = self.result, self.result.selection
        spread = np.linspace(0, len(selection) - 1, min(len(selection), CHECKED // 2)).astype(int)
        sets = [result.pool.subset(selection.index[np.argsort(selection.score)[spread]])]
        for each in (result.labelled, result.pool):
            sets.append(each.subset(np.random.default_rng(0).choice(len(each), min(len(each), 2 * CHECKED), False)))
        images = join([each.unlabelled() for each in sets])
        found = originals(images, np.arange(len(images)))
        rows = sorted(place for place, _, content in found if not isinstance(content, Exception))
        return images.subset(np.array(rows or range(len(images)), np.int64)[:CHECKED])

    @cached_property
    def _samples(self) -> list[Tensor]:
        """Those images as a standalone model takes them. A thumbnail stands in for a lost original."""
        images, rows = self._images, np.arange(len(self._images))
        if isinstance(self.model.backbone, Precomputed):
            return list(torch.from_numpy(GivenEmbeddings(self.model.backbone).embed(images).take(rows)))
        found = {place: content for place, _, content in originals(images, rows) if not isinstance(content, Exception)}
        contents = (found.get(place, tile) for place, tile in enumerate(tiles(images, rows)))
        return [torch.tensor(np.asarray(decode(content, 512))).permute(2, 0, 1) for content in contents]

    @cached_property
    def _module(self) -> nn.Module:
        return self.model.standalone().eval().requires_grad_(False)

    @cached_property
    def _program(self) -> ExportedProgram:
        """The model with two outputs, whether or not it can give boxes."""
        return self._traced(WithoutBoxes(self._module) if self.model.has_boxes else self._module)

    @cached_property
    def _program_with_boxes(self) -> ExportedProgram:
        if not self.model.has_boxes:
            raise OdstError(
                f"This {self.result.kind} has no regions, so its model gives no boxes. That takes a frozen encoder "
                "with patches, field_of_view=frame and no second look. Leave out the formats 'boxes' and 'boxes-onnx'."
            )
        return self._traced(self._module)

    def _traced(self, module: nn.Module) -> ExportedProgram:
        """The module, traced for any number of images of any one size, or of embeddings."""
        if self._samples[0].ndim == 1:
            example, free_axes = torch.zeros(2, len(self._samples[0])), [0]
        else:
            example, free_axes = torch.zeros(2, 3, 48, 80, dtype=torch.uint8), [0, 2, 3]
        with warnings.catch_warnings(action="ignore"):  # About torch's own internals, which no user can act on.
            program = torch.export.export(module, (example,), dynamic_shapes=(dict.fromkeys(free_axes, Dim.DYNAMIC),))
        for part in program.graph_module.modules():
            if isinstance(part, torch.fx.GraphModule):
                for node in part.graph.nodes:
                    node.meta.pop("stack_trace", None)  # It has paths on the user's disk.
        return program

    @cached_property
    def _gaps(self) -> Tensor:
        """For each checked image, how far the traced model's probabilities are from the result's own."""
        module = self._program.module()
        found = torch.cat([module(sample[None])[0] for sample in self._samples])
        return (found - torch.from_numpy(self.model.probabilities(self._images))).abs().amax(dim=1).nan_to_num(1)

    def _agrees(self, name: str) -> bool:
        self.differences[name] = float(self._gaps.max())
        if self._gaps.max() <= TOLERANCE and self._gaps.mean() <= MEAN_TOLERANCE:
            return True
        say(
            f"The export has no {name}, since this encoder or network does not export faithfully: probabilities "
            f"differed by up to {self._gaps.max():.2f}. The images are all there, and `odstkit predict` works as usual."
        )
        return False

    def write_torch(self, path: Path, boxes: bool = False) -> None:
        program = self._program_with_boxes if boxes else self._program
        if self._agrees(path.name):
            file = io.BytesIO()
            torch.export.save(program, file)
            path.write_bytes(file.getvalue())

    def write_onnx(self, path: Path, boxes: bool = False) -> None:
        program = self._program_with_boxes if boxes else self._program
        try:
            check_onnx_packages()
            if self._agrees(path.name):
                difference = write_onnx(program, self._samples, path)
                self.differences[path.name] = max(self.differences[path.name], difference)
        except OdstError as error:
            if self.needs_onnx:
                raise OdstError(f"{error} To export without it, leave out --onnx.") from None
            path.unlink(missing_ok=True)
            say(f"The export has no {path.name}. {error}")
