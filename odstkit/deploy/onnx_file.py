"""Write a standalone model as ONNX, for programs without PyTorch. It is kept only if it gives the same answers."""

import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram

from odstkit.errors import OdstError, first_line, missing_extra

TOLERANCE = 0.01
"""How far a probability may differ from PyTorch's."""


def check_onnx_packages() -> None:
    for name in ("onnx", "onnxscript", "onnxruntime"):
        if find_spec(name) is None:
            raise missing_extra("ONNX", ImportError(name=name), "onnx")


def write_onnx(program: ExportedProgram, samples: list[Tensor], path: Path) -> float:
    """Write the file. Returns the largest difference of its probabilities from PyTorch's, on `samples`."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    onnxruntime.disable_telemetry_events()
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # The warnings are about torch's internals.
            outputs = ["probabilities", "accepted", "boxes"][: len(program.graph_signature.user_outputs)]
            names = {"input_names": ["images"], "output_names": outputs}
            exported = torch.onnx.export(program, (), verbose=False, **names)  # type: ignore[arg-type]
            assert exported is not None
            ClearMetadataAndDocStringPass()(exported.model)  # The metadata names the user's paths.
            exported.save(path, external_data=False)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # The exporter and the runtime each have errors of their own.
        raise OdstError(f"This model cannot be written as ONNX ({first_line(error)}).") from None
    module = program.module()
    batches = [torch.stack([samples[0]] * 3), *(sample[None] for sample in samples[1:])]
    pairs = ((session.run(None, {"images": batch.numpy()})[0], module(batch)[0].numpy()) for batch in batches)
    difference = float(np.max([np.abs(theirs - ours).max() for theirs, ours in pairs]))
    if not difference <= TOLERANCE:
        raise OdstError(f"As ONNX, this model's probabilities differ from PyTorch's by {difference:.2g}.")
    return difference
