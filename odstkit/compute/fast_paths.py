"""Compare a fast path with the plain one before it is trusted, and drop it if it fails or differs."""

import os
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from odstkit.errors import first_line, is_out_of_memory
from odstkit.progress import say

DROPPED: dict[str, str] = {}
"""The paths that this process has given up, and why."""
Results = Mapping[str, Tensor]


class Differs(Exception):
    """A fast path's result is not the plain one's."""


def enabled() -> bool:
    """False if ODSTKIT_PLAIN turns the fast paths off."""
    return os.environ.get("ODSTKIT_PLAIN", "0") in ("", "0")


def joined(tensors: Iterable[Tensor]) -> Tensor:
    """Concatenate the floating-point tensors into one float32 vector on the CPU."""
    numbers = [each.detach().flatten().float().cpu() for each in tensors if each.is_floating_point()]
    return torch.cat([torch.zeros(0), *numbers])


def gap(found: Tensor, plain: Tensor) -> float:
    """The length of the difference, as a share of the plain result's."""
    found, plain = (each.detach().cpu().double() for each in (found, plain))
    return float((found - plain).norm() / plain.norm().clamp(min=1e-30))


def require_close(found: Results, plain: Results, tolerance: Mapping[str, float] | float) -> None:
    """Raise `Differs` if a result is off by more than its tolerance. One whose plain value overflowed is skipped."""
    for name in plain:
        allowed = tolerance[name] if isinstance(tolerance, Mapping) else tolerance
        error = gap(found[name], plain[name])
        if plain[name].isfinite().all() and not error <= allowed:  # An error of NaN fails too.
            raise Differs(f"its {name} differ from the plain ones by {error:.1%}")


def passes(path: str, trial: Callable[[], object]) -> bool:
    """Run `trial`, unless `path` is dropped already. If it raises anything, drop the path, and say why in one line."""
    if path not in DROPPED:
        try:
            trial()
        except Exception as error:  # Drivers and compilers raise every kind.
            reason = "it needs more memory than is free" if is_out_of_memory(error) else first_line(error)
            DROPPED[path] = (reason or type(error).__name__)[:200].rstrip(".:")
            say(f"Going on without {path}, which fails here: {DROPPED[path]}.")
    return path not in DROPPED
