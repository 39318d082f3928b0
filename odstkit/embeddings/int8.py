"""A faster CPU path: an encoder's linear layers in 8-bit integers, run by ONNX Runtime.

Plain dynamic quantisation ruins some encoders, because a few channels are far larger than the rest. So each channel is
first scaled towards one range, as in SmoothQuant (Xiao et al., 2023). The scales come from crops of two fixed photos,
and each image runs alone, so that its embedding depends on no other image.
"""

import logging
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import v2

from odstkit.errors import OdstError, missing_extra
from odstkit.models.backbone import Backbone
from odstkit.progress import say
from odstkit.storage.cache import cached_folder

CALIBRATION_IMAGES = 48
SMOOTHING = 0.6
"""How much of each channel's scale moves from the inputs into the weights."""
CHECKED, LEAST_COSINE = 8, 0.98
"""The first few images are also embedded in float32, and must agree this well."""


class Int8Linear(nn.Module):
    """It can only be exported. Weights are unsigned, since a CPU without VNNI overflows on signed ones."""

    def __init__(self, layer: nn.Linear, largest: Tensor, mean: Tensor) -> None:
        super().__init__()
        smoothing = largest.clamp(min=1e-4) ** SMOOTHING
        weight = layer.weight * smoothing
        step = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        rounded = (weight / step[:, None]).round()
        mean_error = (weight - rounded * step[:, None]) @ (mean / smoothing)
        self.gain, self.step = nn.Buffer(1 / smoothing), nn.Buffer(step)
        self.weight = nn.Buffer((rounded + 128).T.to(torch.uint8).contiguous())
        self.zero = nn.Buffer(torch.full_like(step, 128, dtype=torch.uint8))
        self.bias = nn.Buffer(mean_error if layer.bias is None else mean_error + layer.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        given = (inputs * self.gain, self.weight, self.step, self.zero, self.bias)
        shape = (*inputs.shape[:-1], len(self.bias))
        name = "com.microsoft::DynamicQuantizeMatMul"
        return torch.onnx.ops.symbolic(name, given, dtype=torch.float32, shape=shape, version=1)


def _calibration_images(size: int) -> Tensor:
    from sklearn.datasets import load_sample_images

    photos = [torch.tensor(photo).permute(2, 0, 1) for photo in load_sample_images().images]
    vary = v2.Compose([v2.RandomResizedCrop(size, (0.01, 1)), v2.ColorJitter(0.5, 0.5, 0.5, 0.5)])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return torch.stack([vary(photos[number % 2]) for number in range(CALIBRATION_IMAGES)]).permute(0, 2, 3, 1)


@torch.no_grad()
def quantise(trunk: nn.Module, inputs: Tensor) -> None:
    """Replace the linear layers that see many tokens of an image. The others gain little, and lose the most."""
    seen: dict[nn.Module, list[tuple[Tensor, Tensor]]] = {}

    def record(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        if given[0].ndim > 2 and given[0].shape[1] > 1:
            tokens = given[0].flatten(0, -2)
            seen.setdefault(layer, []).append((tokens.abs().amax(dim=0), tokens.mean(dim=0)))

    layers = {name: layer for name, layer in trunk.named_modules() if isinstance(layer, nn.Linear)}
    hooks = [layer.register_forward_pre_hook(record) for layer in layers.values()]
    for batch in inputs.split(8):
        trunk(batch)
    for hook in hooks:
        hook.remove()
    for name, layer in layers.items():
        if layer in seen:
            largest, means = map(torch.stack, zip(*seen[layer], strict=True))
            trunk.set_submodule(name, Int8Linear(layer, largest.amax(dim=0), means.mean(dim=0)))


class Int8Encoder:
    """From uint8 (N, H, W, 3) to embeddings. The converted network is kept in `folder`."""

    def __init__(self, backbone: Backbone, size: int, folder: Path) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
            import onnxscript  # noqa: F401 (torch exports with it)
        except ModuleNotFoundError as error:
            raise missing_extra("int8", error, "int8") from None
        onnxruntime.disable_telemetry_events()
        self.backbone, self.size, self.prepare, self._checked = backbone, size, backbone.pixels(size), False
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # A thread for each image scales better.
        file = cached_folder(folder, self._convert) / "model.onnx"
        self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])

    def _float_trunk(self) -> nn.Module:
        return self.backbone.trunk(self.size).eval().requires_grad_(False)

    def _convert(self, folder: Path) -> None:
        say(f"Converting {self.backbone.name} to int8. This is done once.")
        trunk, inputs = self._float_trunk(), self.prepare(_calibration_images(self.size)).contiguous()
        quantise(trunk, inputs)
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):  # About torch's own internals.
            try:
                torch.onnx.export(trunk, (inputs[:1],), folder / "model.onnx", input_names=["image"], verbose=False)
            except torch.onnx.OnnxExporterError:
                raise OdstError(f"{self.backbone.name} cannot be converted to int8. Use --set int8=false.") from None

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        inputs = self.prepare(torch.from_numpy(np.ascontiguousarray(pixels))).contiguous()
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            runs = threads.map(lambda image: self._session.run(None, {"image": image[None]})[0], inputs.numpy())
            vectors = np.concatenate(list(runs))
        if not self._checked:
            cosine = F.cosine_similarity(
                self._float_trunk()(inputs[:CHECKED]), torch.from_numpy(vectors[:CHECKED])
            ).min()
            if not cosine >= LEAST_COSINE:
                raise OdstError(
                    f"In int8, {self.backbone.name} strays from float32 on these images (a cosine of {cosine:.3f}). "
                    "Use --set int8=false."
                )
            self._checked = True
        return vectors
