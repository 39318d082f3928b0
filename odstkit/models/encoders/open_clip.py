"""Encoders from `open_clip`, such as BioCLIP. Images and texts are projected into one space."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from odstkit.errors import OdstError
from odstkit.models.backbone import Backbone


def _load(folder: str | Path, size: int | None = None) -> Any:
    import open_clip

    if b"remote_code" in Path(folder, "open_clip_config.json").read_bytes():
        raise OdstError("its settings ask for code of its own to be run")
    return open_clip.create_model(f"local-dir:{folder}", force_image_size=size, require_pretrained=True).eval()


class WithPatches(nn.Module):
    def __init__(self, visual: Any) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        found = self.visual.forward_intermediates(inputs, indices=1, normalize_intermediates=True)
        return found["image_features"], found["image_intermediates"][-1]


class OpenClipBackbone(Backbone):
    @classmethod
    def describe(cls, folder: Path) -> dict[str, Any]:
        visual = _load(folder).visual
        stated = visual.preprocess_cfg
        size = stated["size"] if isinstance(stated["size"], int) else stated["size"][0]
        if stated["resize_mode"] == "longest":
            raise OdstError("it pads images to a square, which odstkit cannot do")
        with torch.no_grad():
            width = visual(torch.zeros(1, 3, size, size)).shape[1]
        return {
            "width": width,
            "size": size,
            "resample": "bilinear" if stated["interpolation"] == "bilinear" else "bicubic",
            "mean": stated["mean"],
            "std": stated["std"],
            "round_margin": True,
            "squash": stated["resize_mode"] == "squash",
            "has_text": True,
        }

    def trunk(self, size: int | None = None) -> nn.Module:
        return _load(self.folder, None if size == self.size else size).visual

    def trunk_with_patches(self, size: int) -> nn.Module:
        return WithPatches(self.trunk(size))

    def embed_texts(self, texts: list[str]) -> Tensor:
        tokenize, model = _text_tower(self.folder)
        return model.encode_text(tokenize(texts))


@lru_cache(1)
def _text_tower(folder: str) -> tuple[Any, Any]:
    import open_clip

    model = _load(folder)
    return open_clip.get_tokenizer(f"local-dir:{folder}"), model
