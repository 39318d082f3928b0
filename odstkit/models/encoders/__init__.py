"""Find a pretrained encoder by its name: on the hub or in a folder, a user's own module, or a file of embeddings."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from odstkit.errors import OdstError, first_line, missing_extra
from odstkit.models.backbone import ENLARGEMENT, Backbone
from odstkit.models.encoders import hub, own, precomputed
from odstkit.models.encoders.open_clip import OpenClipBackbone
from odstkit.models.encoders.timm import TimmBackbone
from odstkit.models.encoders.transformers import CORRECTED, ReleaseOneBackbone, TransformersBackbone
from odstkit.recipe import SCRATCH_MODELS
from odstkit.remedies import command
from odstkit.storage.cache import cached_folder
from odstkit.storage.files import cache_root, digest, read_json, stamp, write_json

LIBRARIES: dict[str, Any] = {"transformers": TransformersBackbone, "timm": TimmBackbone, "open_clip": OpenClipBackbone}


@cache
def _checksum(file: Path, stamp: str) -> str:
    """Hash a file. `stamp` is its size and time, so that a changed file is hashed again."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def is_on_hub(name: str) -> bool:
    local = Path(name).expanduser().exists() or name.startswith((".", "/", "~", own.PREFIX))
    return name.count("/") == 1 and not local and not name.lower().endswith(precomputed.ENDINGS)


def find_backbone(name: str, wanted: str | None = None) -> Backbone:
    """Find an encoder. `wanted` is the version that a run was trained with: a hub commit, or a digest of its files."""
    if name.startswith(own.PREFIX):
        return own.find(name)
    wanted_files = wanted and wanted.removesuffix(CORRECTED)
    if is_on_hub(name):
        path = hub.download(name.removeprefix("hf-hub:"), wanted_files)
        version = path.name
    else:
        path = Path(name).expanduser().absolute()
        version = _local_version(name, path, wanted_files)
    if path.is_file():
        return precomputed.Precomputed.of(name, path, version)
    backbone = _describe(LIBRARIES[hub.library_of(path)], name, path, version)
    if wanted and backbone.version == wanted + CORRECTED:  # The run was trained by release 0.1.
        return _describe(ReleaseOneBackbone, name, path, version)
    return backbone


def _local_version(name: str, path: Path, wanted: str | None) -> str:
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix in (".json", ".safetensors", ".bin"))
    elif path.is_file():
        files = [path]
    elif wanted:
        remedy = command("resume", "RUN", model="PATH")
        raise OdstError(
            f"The run's backbone is no longer at {name}. If it has moved, give its new place: {remedy}. "
            "A second look's is given as --second-look."
        )
    else:
        raise OdstError(
            f"Unknown model {name!r}. Choose from {', '.join(SCRATCH_MODELS)}, or give a hub name such as "
            "facebook/dinov2-small or timm/resnet50.a1_in1k, a folder that holds a model, or a file of embeddings."
        )
    version = digest([_checksum(file, stamp(file)) for file in files])
    if wanted not in (None, version):
        raise OdstError(f"The model in {path} has changed since this run was trained. Restore it, or run anew.")
    return version


def _describe(kind: Any, name: str, folder: Path, version: str) -> Backbone:
    """Make a backbone of the class `kind`. Its description is cached, so that later runs do not import its library."""

    def write(draft: Path) -> None:
        try:
            card = kind.describe(folder)
            plain = kind(name, str(folder), version, **{key: card[key] for key in card.keys() - {"corrected"}})
            write_json(draft / "card.json", card | _describe_patches(plain))
        except ModuleNotFoundError as error:
            raise missing_extra(name, error, "encoders") from None
        except Exception as error:  # Whatever the folder holds, each library has its own error for it.
            reason = first_line(error)
            raise OdstError(f"Cannot use {name} as an image backbone ({reason}). Try facebook/dinov2-small.") from None

    card = read_json(cached_folder(cache_root() / "backbones-4" / f"{version}-{kind.__name__}", write) / "card.json")
    corrected = card.pop("corrected", False)
    return kind(name, str(folder), version + CORRECTED if corrected else version, **card)


@torch.no_grad()
def _describe_patches(backbone: Backbone) -> dict[str, int]:
    """Find by trial whether the encoder gives a map of patches, and whether it takes a larger image than its own."""

    def patch_map(size: int) -> torch.Tensor:
        vectors, found = backbone.trunk_with_patches(size).eval()(torch.zeros(1, 3, size, size))
        if vectors.shape != (1, backbone.width) or not 1 < found.shape[2] == found.shape[3]:
            raise ValueError("it has no square map of patches")
        return found

    card = {}
    with suppress(Exception):  # Each architecture fails in its own way.
        _, card["patch_width"], patches, _ = patch_map(backbone.size).shape
        stride = round(backbone.size / patches)
        # One that squeezes has learnt whole frames at its own size, and words were matched with images of that size.
        if not (backbone.squash or backbone.has_text):
            patch_map(int(ENLARGEMENT * backbone.size / stride) * stride)
            card["stride"] = stride
    return card
