"""Saved tensors. Writing never harms the previous file, and loading never runs code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from odstkit.errors import OdstError
from odstkit.files import atomic


def save(state: dict[str, Any], path: Path) -> None:
    content = io.BytesIO()
    torch.save(state, content)  # Written by Python, a full disk is an ordinary OSError.
    with atomic(path) as draft:
        draft.write_bytes(content.getbuffer())


def load(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (EOFError, RuntimeError, pickle.UnpicklingError):
        raise OdstError(
            f"{path} is damaged, or holds more than tensors. Delete it to train that model again."
        ) from None
