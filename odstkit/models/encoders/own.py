"""A user's own module as an encoder. Its name holds a digest of its weights and code, so an edit changes it."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from odstkit.errors import OdstError
from odstkit.models.backbone import Backbone
from odstkit.storage.code_digests import module_digest
from odstkit.storage.files import digest

PREFIX = "own:"
GIVEN: dict[str, "OwnBackbone"] = {}
"""The modules that this process was given, by name."""


class Vectors(nn.Module):
    """Takes the vectors from what a user's module gives, which may be a pair of them and a map of patches."""

    def forward(self, output: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        return (output if isinstance(output, Tensor) else output[0]).flatten(1)


@dataclass(frozen=True)
class OwnBackbone(Backbone):
    module: nn.Module = field(default_factory=nn.Identity, repr=False)

    def trunk(self, size: int | None = None) -> nn.Module:
        return nn.Sequential(deepcopy(self.module), Vectors())

    def trunk_with_patches(self, size: int) -> nn.Module:
        return deepcopy(self.module)


def register(module: nn.Module, size: int, **preprocessing: Any) -> OwnBackbone:
    """Keep a copy of the module, so that `find` can return it by name in this process."""
    module = deepcopy(module).cpu().eval()
    try:
        with torch.no_grad():
            output = module(torch.zeros(2, 3, size, size))
        width, patch_width = Vectors()(output).shape[1], 0
        if not isinstance(output, Tensor):
            (_, _), (_, patch_width, _, _) = (each.shape for each in output)
    except Exception as error:  # It is the user's code, and may raise anything.
        raise OdstError(
            f"An encoder must turn a tensor (N, 3, {size}, {size}) into a tensor (N, width), or into a pair of that "
            f"and a map of patches (N, channels, h, w). Yours gave: {error}"
        ) from None
    version = digest(module_digest(module), size, preprocessing)
    name = f"{PREFIX}{type(module).__name__}-{version[:12]}"
    GIVEN[name] = OwnBackbone(name, "", version, width, size, patch_width=patch_width, module=module, **preprocessing)
    return GIVEN[name]


def find(name: str) -> OwnBackbone:
    if name not in GIVEN:
        raise OdstError(
            f"The encoder {name} is a module of your own, and a run folder may not choose code to import. "
            "Make its odstkit.Encoder again first, with the same code, weights and settings."
        )
    return GIVEN[name]
