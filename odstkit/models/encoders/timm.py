"""Encoders from `timm`, pooled as for their own classifier."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from odstkit.models.backbone import Backbone
from odstkit.models.regions import as_patch_map


def _load(folder: str | Path) -> Any:
    import timm

    return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()


class WithPatches(nn.Module):
    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        states = self.net.forward_features(inputs)
        channels_last = states.ndim == 4 and getattr(self.net, "output_fmt", "") == "NHWC"
        return self.net.forward_head(states), as_patch_map(states.permute(0, 3, 1, 2) if channels_last else states)


class TimmBackbone(Backbone):
    @classmethod
    def describe(cls, folder: Path) -> dict[str, Any]:
        from timm.data import resolve_model_data_config

        net = _load(folder)
        stated = resolve_model_data_config(net)
        size = stated["input_size"][-1]
        with torch.no_grad():
            width = net(torch.zeros(1, 3, size, size)).shape[1]
        return {
            "width": width,
            "size": size,
            "crop": min(1, size / int(size / stated["crop_pct"])),
            "resample": "bilinear" if stated["interpolation"] == "bilinear" else "bicubic",
            "mean": stated["mean"],
            "std": stated["std"],
            "round_margin": True,
            "squash": stated["crop_mode"] == "squash",
        }

    def trunk(self, size: int | None = None) -> nn.Module:
        net = _load(self.folder)
        if size not in (None, self.size) and hasattr(net, "set_input_size"):
            net.set_input_size(img_size=(size, size))
        return net

    def trunk_with_patches(self, size: int) -> nn.Module:
        return WithPatches(self.trunk(size))
