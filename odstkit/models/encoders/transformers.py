"""Encoders from `transformers`, each with the preprocessing and the pooling that it was published with.

Release 0.1 cropped for every model, projected none and read only the first token. Its stored runs learnt from those
embeddings, so they get them from `ReleaseOneBackbone`, for which `as_published` is false.
"""

import inspect
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from odstkit.errors import OdstError, first_line, some
from odstkit.models.backbone import Backbone
from odstkit.models.regions import as_patch_map

CORRECTED = "+2"
"""This suffix ends the version of a model whose embeddings differ from those of release 0.1."""
OPTIONAL = re.compile("pooler|mask_token")
"""Matches the weights that a sound checkpoint may lack. Embedding then does without them."""
CLASS_TOKEN = re.compile("cls_token|class_embedding|class_token")


def _load(folder: str, with_projection: bool = True) -> tuple[Any, dict[str, Any]]:
    import transformers

    transformers.logging.set_verbosity_error()  # It warns that a classifier's own head goes unused, which is the point.
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    kind: Any = transformers.AutoModel
    if with_projection and config.architectures == ["CLIPVisionModelWithProjection"]:
        kind = transformers.CLIPVisionModelWithProjection
    options = {"trust_remote_code": False, "weights_only": True, "dtype": torch.float32, "output_loading_info": True}
    return kind.from_pretrained(folder, **options)


class Pooled(nn.Module):
    """A vision model that gives one vector for each image."""

    def __init__(self, folder: str, as_published: bool = True) -> None:
        super().__init__()
        whole, report = _load(folder, as_published)
        self.net = getattr(whole, "vision_model", whole)
        self.has_text = hasattr(whole, "get_text_features")
        self.projection = getattr(whole, "visual_projection", None) if as_published else None
        _check_weights(self, whole, report)
        # ViT classifiers ship no weights for the pooler, and a random one would scramble the features.
        self.use_pooler = not any("pooler" in name for name in report["missing_keys"])
        self.average = as_published and not any(CLASS_TOKEN.search(name) for name in self.net.state_dict())
        resizes = "interpolate_pos_encoding" in inspect.signature(self.net.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        self.corrected = self.projection is not None
        """Whether it gives other vectors than release 0.1 did. Some of that shows only in a forward pass."""
        if as_published and whole.config.model_type == "vit_mae":
            self.net.config.mask_ratio = 0.0
            self.corrected = True

    def forward(self, inputs: Tensor) -> Tensor:
        return self.pool(self.net(pixel_values=inputs, **self.options))

    def pool(self, output: Any) -> Tensor:
        if self.use_pooler and getattr(output, "pooler_output", None) is not None:
            pooled = output.pooler_output.flatten(1)
            return pooled if self.projection is None else self.projection(pooled)
        states = output.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        self.corrected |= self.average
        return states.mean(dim=1) if self.average else states[:, 0]


class PooledWithPatches(Pooled):
    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        output = self.net(pixel_values=inputs, **self.options)
        states = output.last_hidden_state
        if "ids_restore" in output:  # MAE shuffles its patches.
            states = states[:, 1:].gather(1, output.ids_restore[..., None].expand(-1, -1, states.shape[2]))
        return self.pool(output), as_patch_map(states)


def _check_weights(part: nn.Module, whole: nn.Module, report: dict[str, Any]) -> None:
    """Raise if the checkpoint lacks a weight that `part` uses."""
    used = {id(weight) for weight in part.parameters()}
    needed = {name for name, weight in whole.named_parameters() if id(weight) in used}
    lacking = sorted(name for name in needed & set(report["missing_keys"]) if not OPTIONAL.search(name))
    if lacking:
        unused = sorted(report["unexpected_keys"])
        hint = f", and has others such as {unused[0]!r}: remove any prefix from their names" if unused else ""
        raise OdstError(f"its checkpoint lacks the weights {some(lacking, 1)}, which would be random{hint}")


class TransformersBackbone(Backbone):
    as_published = True

    @classmethod
    def describe(cls, folder: Path) -> dict[str, Any]:
        from transformers import AutoImageProcessor, logging

        logging.set_verbosity_error()  # It warns of SigLIP 2's own settings, which nobody here can act on.
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        card = stated = _stated(processor.to_dict())
        if cls.as_published:
            card = stated | _geometry(processor.to_dict(), stated["size"]) | _colours(processor, stated)
        trunk = Pooled(str(folder), cls.as_published).eval()
        with torch.no_grad():
            width = trunk(torch.zeros(1, 3, card["size"], card["size"])).shape[1]
        return card | {"width": width, "has_text": trunk.has_text, "corrected": trunk.corrected or card != stated}

    def trunk(self, size: int | None = None) -> nn.Module:
        return Pooled(self.folder, self.as_published)

    def trunk_with_patches(self, size: int) -> nn.Module:
        return PooledWithPatches(self.folder, self.as_published)

    def embed_texts(self, texts: list[str]) -> Tensor:
        if not self.has_text:
            return super().embed_texts(texts)
        tokenizer, model = _text_tower(self.folder)
        if model.config.model_type.startswith("siglip"):  # It learnt from lower case, and its tokenizer keeps capitals.
            texts = [text.lower() for text in texts]
        length = model.config.text_config.max_position_embeddings  # SigLIP was trained on texts padded to it.
        tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
        return model.get_text_features(**tokens).pooler_output


class ReleaseOneBackbone(TransformersBackbone):
    """A model as release 0.1 used it, for that release's runs: always cropped, and with no projection."""

    as_published = False


@lru_cache(1)
def _text_tower(folder: str) -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # Given no files, transformers makes an empty one.
            raise ValueError("it has none")
    except (ImportError, OSError, TypeError, ValueError) as error:
        reason = first_line(error)
        raise OdstError(
            f"Cannot load a tokenizer from {folder} ({reason}), so it cannot embed words. Save the model's own there."
        ) from None
    return tokenizer, _load(folder)[0].eval()


def _stated(settings: dict[str, Any]) -> dict[str, Any]:
    """Read the preprocessing from the settings that most image processors share."""
    resized = settings["size"].get("shortest_edge") or settings["size"]["height"]
    size = settings["crop_size"]["height"] if settings.get("do_center_crop") else resized
    normalised = settings.get("do_normalize", True) and settings.get("image_mean") is not None
    return {
        "size": size,
        "crop": settings["crop_pct"] if settings.get("crop_pct") and size < 384 else min(1, size / resized),
        "resample": "bilinear" if settings.get("resample") == 2 else "bicubic",
        "mean": list(settings["image_mean"]) if normalised else [0.0] * 3,
        "std": list(settings["image_std"]) if normalised else [1.0] * 3,
    }


def _geometry(settings: dict[str, Any], size: int) -> dict[str, Any]:
    """Find where the processor's resizing departs from `_stated`: it may squash, or take the nearest pixel."""
    found: dict[str, Any] = {"resample": "nearest"} if settings.get("resample") == 0 else {}
    if not settings["size"].get("shortest_edge") or (settings.get("crop_pct") and size >= 384):
        found["squash"] = True
    return found


def _colours(processor: Any, stated: dict[str, Any]) -> dict[str, Any]:
    """Find where the processor's colours depart from `stated`: it may swap channels, or normalise twice."""
    images = [Image.new("RGB", (stated["size"],) * 2, colour) for colour in ("black", "white", "red")]
    middle = stated["size"] // 2
    black, white, red = processor(images, return_tensors="pt")["pixel_values"][:, :, middle, middle].double().numpy()
    std = 1 / (white - black)
    found = {"mean": -black * std, "std": std}
    changed = {name: value.tolist() for name, value in found.items() if not np.allclose(value, stated[name], atol=1e-4)}
    return changed | ({"bgr": True} if np.argmax((red - black) * std) == 2 else {})
