"""The processes that torchrun started, working on one model."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @torch.no_grad()
    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each float tensor by its mean over the ranks, in one exchange."""
        if self.size > 1:
            parts = [tensor for tensor in tensors if tensor.is_floating_point()]
            whole = torch.cat([part.flatten() for part in parts]) / self.size
            dist.all_reduce(whole)
            means = whole.split([part.numel() for part in parts])
            torch._foreach_copy_(parts, [mean.view(part.shape) for mean, part in zip(means, parts, strict=True)])


ALONE = Team()
