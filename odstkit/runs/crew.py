"""Several processes under torchrun. The first runs the command as it would alone, and summons the others to train
one model or score one set with it. They read finished stages from the shared run folder, and write only chunks.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import torch.distributed as dist

from odstkit.errors import OdstError
from odstkit.training.device import choose_device
from odstkit.training.team import ALONE, Team

PATIENCE = timedelta(days=30)
"""The others wait while the first packs images or selects, which can take hours."""
_leading = False


def launched() -> Team:
    """This process's place, by torchrun's variables."""
    return (
        Team(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        if {"RANK", "WORLD_SIZE"} <= {*os.environ}
        else ALONE
    )


@cache
def _orders() -> Any:
    """Tensors travel by NCCL between GPUs, and orders always by gloo."""
    atexit.register(_disband)
    if not dist.is_initialized():
        dist.init_process_group(
            "nccl" if choose_device("float32").type == "cuda" else "gloo", timeout=timedelta(hours=1)
        )
    return dist.new_group(backend="gloo", timeout=PATIENCE)


def _disband() -> None:
    """A group's threads abort the process if they outlive the interpreter."""
    _orders.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def _pass_on(order: Any = None) -> Any:
    box = [order]
    dist.broadcast_object_list(box, group=_orders())
    return box[0]


@contextmanager
def summon(run: Path, work: str, *arguments: Any) -> Iterator[Team]:
    """The team for a block, in which the others call `work(*arguments, team)` of the same run."""
    if not _leading:
        yield ALONE
        return
    _pass_on(("work", (run, work, arguments)))
    yield launched()
    dist.barrier(_orders())


def lead_or_serve(lead: Callable[[], Any], serve: Callable[[Path, str, tuple[Any, ...], Team], None]) -> Any:
    """What `lead` returns on the first rank, for every rank."""
    global _leading
    team = launched()
    if team.size == 1 or _leading:
        return lead()
    try:
        _orders()
        if team.leads:
            _leading = True
            return _pass_on(("done", lead()))[1]
        while (order := _pass_on())[0] == "work":
            run, work, arguments = order[1]
            serve(run, work, arguments, team)
            dist.barrier(_orders())
        return order[1]
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise OdstError("Another process of this job has ended. The same command goes on from here.") from None
    finally:
        _leading = False
