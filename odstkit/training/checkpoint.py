"""Save and load tensors. Writing never harms the previous file, and loading never runs code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from odstkit.errors import Damaged
from odstkit.storage.files import atomic


def save(state: dict[str, Any], path: Path) -> None:
    content = io.BytesIO()
    torch.save(state, content)  # If Python writes the file, a full disk is an ordinary OSError.
    with atomic(path) as draft:
        draft.write_bytes(content.getbuffer())


def load(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums.
                raise Damaged(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise Damaged(path, "the file is missing") from None
    except (EOFError, RuntimeError, pickle.UnpicklingError, zipfile.BadZipFile):
        raise Damaged(path, "it is cut short, or holds more than tensors") from None
