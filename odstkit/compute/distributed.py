"""Share work among several processes under torchrun.

Rank 0 runs the command as it would alone. When it has a model to train, or a set to embed or score, it broadcasts that
job, and the other ranks join in. They read all finished steps from the run folder, which each must be able to reach.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist

from odstkit.compute.device import choose_device
from odstkit.errors import OdstError

T = TypeVar("T")
IDLE_TIMEOUT = timedelta(days=30)
"""The other ranks wait while rank 0 packs images or selects, which can take hours."""
STEP_TIMEOUT = timedelta(hours=1)
JOIN_TIMEOUT = timedelta(minutes=5)
"""All ranks are started together, so one that is this late has died."""
_active = False


class Process(NamedTuple):
    rank: int = 0
    world_size: int = 1


SINGLE = Process()


def launched() -> Process:
    """This process's rank and the number of ranks, from torchrun's environment variables."""
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return Process(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    return SINGLE


@cache
def _control_group() -> Any:
    """Join the other ranks, and return the gloo group that carries jobs. Between GPUs, tensors travel by NCCL."""
    atexit.register(_shut_down)
    if not dist.is_initialized():
        store, rank, size = next(dist.rendezvous("env://", timeout=JOIN_TIMEOUT))
        store = dist.PrefixStore(f"odstkit-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        backend = _wait_for_devices(store, rank, size)
        store.set_timeout(STEP_TIMEOUT)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=STEP_TIMEOUT)
    return dist.new_group(backend="gloo", timeout=IDLE_TIMEOUT)


def _wait_for_devices(store: dist.Store, rank: int, size: int) -> str:
    """Wait until every rank has a device, and return the backend. A rank that has none tells the others why."""
    try:
        device = choose_device("float32")
        if device.type == "mps":
            raise OdstError("A Mac has one GPU, which ranks cannot share. Run the command without torchrun.")
    except OdstError as error:
        store.set(f"fault-{rank}", str(error))
        raise
    store.set(f"fault-{rank}", "")
    for other in range(size):
        fault = store.get(f"fault-{other}").decode()
        if fault:
            raise OdstError(f"Rank {other} cannot start. {fault}")
    return "nccl" if device.type == "cuda" else "gloo"


def _shut_down() -> None:
    """Destroy the process groups, whose threads would abort the process if they outlived the interpreter."""
    _control_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


def _broadcast(message: Any = None) -> Any:
    box = [message]
    dist.broadcast_object_list(box, group=_control_group())
    return box[0]


@contextmanager
def all_ranks(*job: Any) -> Iterator[Process]:
    """A block that every rank runs. Rank 0 broadcasts `job`, which leads the workers to the same block.

    A job is a function and its arguments, or else the arguments for `main_or_worker`'s `do_job`.
    """
    process = launched() if _active else SINGLE
    if _active and process.rank == 0:
        _broadcast(("job", job))
    yield process
    if _active:
        dist.barrier(_control_group())


def main_or_worker(command: Callable[[], T], do_job: Callable[..., object]) -> T:
    """Rank 0 runs `command`, while the others call `do_job` for each job that it broadcasts. All get its result."""
    global _active
    if launched().world_size == 1 or _active:
        return command()
    try:
        _control_group()
        _active = True
        if launched().rank == 0:
            return _broadcast(("done", command()))[1]
        while (message := _broadcast())[0] == "job":
            function, *arguments = message[1] if callable(message[1][0]) else (do_job, *message[1])
            function(*arguments)
        return message[1]
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise OdstError("Another process of this job has ended. The same command goes on from here.") from None
    finally:
        _active = False
