"""Pretrained backbones, by hub name or folder, through `transformers`. The hub is asked only for a missing model."""

import hashlib
import inspect
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from odstkit.cache import cached_folder
from odstkit.errors import OdstError, some
from odstkit.files import cache_root, digest, read_json, stamp, write_json
from odstkit.models.model import Pixels
from odstkit.recipe import SCRATCH_MODELS
from odstkit.remedies import command

OPTIONAL = re.compile("pooler|mask_token")
"""Weights that a sound checkpoint may lack, and that embedding then does without."""


@dataclass(frozen=True)
class Backbone:
    """What is needed of a pretrained model before its weights are: its version and its own preprocessing."""

    name: str
    folder: str
    version: str
    width: int
    size: int
    crop: float
    resample: Literal["bilinear", "bicubic"]
    mean: list[float]
    std: list[float]

    def pixels(self, size: int | None) -> Pixels:
        return Pixels(size or self.size, self.mean, self.std)

    def trunk(self) -> nn.Module:
        return Pooled(self.folder)


class Pooled(nn.Module):
    """A `transformers` vision model, giving one vector an image."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        from transformers import AutoModel
        from transformers.utils import logging

        logging.set_verbosity_error()  # It warns that a classifier's own head goes unused, which is the point.
        logging.disable_progress_bar()
        net, report = AutoModel.from_pretrained(
            folder, trust_remote_code=False, weights_only=True, dtype=torch.float32, output_loading_info=True
        )
        self.net = getattr(net, "vision_model", net)
        used = {id(weight) for weight in self.net.parameters()}
        needed = {name for name, weight in net.named_parameters() if id(weight) in used}
        if lacking := sorted(name for name in needed & set(report["missing_keys"]) if not OPTIONAL.search(name)):
            unused = sorted(report["unexpected_keys"])
            hint = f", and has others such as {unused[0]!r}: remove any prefix from their names" if unused else ""
            raise OdstError(f"its checkpoint lacks the weights {some(lacking, 1)}, which would be random{hint}")
        # ViT classifiers ship no weights for the pooler, and a random one would scramble the features.
        self.use_pooler = not any("pooler" in name for name in report["missing_keys"])
        resizes = "interpolate_pos_encoding" in inspect.signature(self.net.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.net(pixel_values=inputs, **self.options)
        if self.use_pooler and getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))


@cache
def _download(name: str, commit: str | None) -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
    for offline in (True, False):
        try:
            folder = Path(snapshot_download(name, revision=commit, allow_patterns=files, local_files_only=offline))
            if (folder / "preprocessor_config.json").exists() and any(folder.glob("*.safetensors")):
                return folder
            reason = "it has no image preprocessor or no safetensors weights"
        except Exception as error:  # The hub client raises its own errors, and those of its HTTP library.
            reason = str(error).strip().partition("\n")[0]
    raise OdstError(
        f"Cannot get the model {name!r} from the Hugging Face hub ({reason}). Check the name and the connection, "
        "or give a folder that holds the model."
    )


@cache
def _checksum(file: Path, stamp: str) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def find_backbone(name: str, wanted: str | None = None) -> Backbone:
    """`wanted` is the version that a run was trained with: a commit on the hub, or a digest of a folder's files."""
    if Path(name).expanduser().is_dir():
        folder = Path(name).expanduser().absolute()
        files = sorted(file for file in folder.iterdir() if file.suffix in (".json", ".safetensors", ".bin"))
        version = digest([_checksum(file, stamp(file)) for file in files])
        if wanted not in (None, version):
            raise OdstError(f"The model in {folder} has changed since this run was trained. Restore it, or run anew.")
    elif name.count("/") == 1 and not name.startswith((".", "/", "~")):
        folder = _download(name, wanted)
        version = folder.name
    elif wanted:
        raise OdstError(
            f"The run's backbone is no longer at {name}. If it has moved, give its new place: "
            + command("resume", "RUN", model="FOLDER")
        )
    else:
        raise OdstError(
            f"Unknown model {name!r}. Choose from {', '.join(SCRATCH_MODELS)}, or give a hub name such as "
            "facebook/dinov2-small, or a folder that holds a model."
        )
    card = cached_folder(  # Spares every later run the import of transformers.
        cache_root() / "backbones-2" / version, lambda draft: write_json(draft / "card.json", _describe(name, folder))
    )
    return Backbone(name, str(folder), version, **read_json(card / "card.json"))


def _describe(name: str, folder: Path) -> dict[str, Any]:
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False).to_dict()
        resized = processor["size"].get("shortest_edge") or processor["size"]["height"]
        size = processor["crop_size"]["height"] if processor.get("do_center_crop") else resized
        crop = processor["crop_pct"] if processor.get("crop_pct") and size < 384 else min(1, size / resized)
        with torch.no_grad():
            width = Pooled(str(folder)).eval()(torch.zeros(1, 3, size, size)).shape[1]
    except Exception as error:  # Whatever the folder holds, transformers or safetensors has its own error for it.
        reason = str(error).strip().partition("\n")[0]
        raise OdstError(f"Cannot use {name} as an image backbone ({reason}). Try facebook/dinov2-small.") from None
    normalised = processor.get("do_normalize", True)
    return {
        "width": width,
        "size": size,
        "crop": crop,
        "resample": "bilinear" if processor.get("resample") == 2 else "bicubic",
        "mean": list(processor["image_mean"]) if normalised else [0.0] * 3,
        "std": list(processor["image_std"]) if normalised else [1.0] * 3,
    }
