"""The run folder: its run.json, its lock, and files that are made once."""

import gc
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import psutil
from filelock import FileLock, Timeout

from odstkit.compute.distributed import launched
from odstkit.compute.processes import record_of, recorded_process
from odstkit.errors import Damaged, OdstError
from odstkit.labels.link import LINK
from odstkit.runs import migrations
from odstkit.runs.portable import follow_move
from odstkit.runs.round_files import FOCUS, METRICS, File
from odstkit.selftrain.models import ScoreSpec
from odstkit.storage.files import check_format, read_json, remove_drafts, write_json
from odstkit.version import __version__

FORMAT = 3
T = TypeVar("T")


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("torch", "torchvision", "numpy", "pillow")}
    return {"odstkit": __version__, "python": platform.python_version(), **packages}


class Busy(OdstError):
    """Another process holds the folder's lock."""


class RunFolder:
    _held: "WeakSet[RunFolder]" = WeakSet()

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        follow_move(self.path)
        self._lock = FileLock(self.path / ".lock")

    def round(self, number: int) -> Path:
        return self.path / f"round-{number}"

    def scores(self, spec: ScoreSpec) -> Path:
        """The file of a set's scores. An OOD-test set goes by its number, since its name may not suit a file."""
        name = spec.role if spec.role.isidentifier() else f"set-{list(self.info()['fingerprint']).index(spec.role) - 1}"
        kind = "cross-fitted" if spec.cross_fitted else spec.helper or "scores"
        return self.round(spec.round) / ("cross-fitted-alone" if spec.alone else kind) / f"{name}.npy"

    def info(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            if (self.path / "task.json").exists() and any(self.path.glob("round-*")):
                raise Damaged(self.path / "run.json", "the file is missing")
            records = sorted(self.path.glob("*/run.json")) or sorted(self.path.glob("*/search.json"))
            remedy = f"Did you mean {records[0].parent}?" if records else "Check the path."
            raise OdstError(f"{self.path} is not a run folder: it has no run.json. {remedy}")
        info = read_json(self.path / "run.json")
        check_format(self.path, info.get("format"), FORMAT)
        return migrations.upgraded(info)

    @property
    def started(self) -> bool:
        """Whether any training is saved in the folder. Until then, it may be given to another recipe."""
        return (self.path / "run.json").exists() and any(self.path.glob("round-*/**/[!.]*.pt"))

    @property
    def finished_rounds(self) -> int:
        return next(round for round in count() if not (self.round(round) / METRICS.name).exists())

    @property
    def learns_boxes(self) -> bool:
        """Whether the run's models read regions, so that an answer's box changes what they learn."""
        path = self.round(0) / FOCUS.name
        return path.exists() and FOCUS.read(path).focus.share > 0

    @property
    def foreign(self) -> bool:
        """Whether the path holds files that are not a run's."""
        names = {path.name for path in self.path.glob("[!.]*")} - {"task.json", "task.npz", "task-hashes.npz", LINK}
        return self.path.is_file() or (bool(names) and "run.json" not in names)

    def check_free(self) -> None:
        if self.foreign:
            raise OdstError(f"{self.path} holds something that is not a run. Choose a new folder with --out.")

    def hold(self) -> None:
        """Reserve a folder that has no training yet, so that no other run takes it while this object lives."""
        if not self.started:
            self._held.add(self)
            write_json(self.path / ".held", record_of(psutil.Process()))

    @property
    def held(self) -> bool:
        def in_this_process() -> bool:
            return any(each.path == self.path for each in self._held)

        if in_this_process():
            gc.collect()  # A Run is in a reference cycle, so it lingers after its last use.
        holder = recorded_process(self.path / ".held")
        return in_this_process() or (holder is not None and holder.pid != os.getpid())

    @property
    def busy(self) -> bool:
        """Whether another process is writing to the folder."""
        try:
            with self.locked(wait=0.1):  # Long enough for another process that is only checking this too.
                return False
        except Busy:
            return True

    @contextmanager
    def locked(self, wait: float = 0.5) -> Iterator[None]:
        """Hold the folder's lock. The system releases it when its holder ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=wait)
        except Timeout:
            raise Busy(f"Another process is writing {self.path}. Wait for it, or stop it.") from None
        try:
            if self._lock.lock_counter == 1:
                remove_drafts(self.path.glob("round-*/**/.draft-*"))
            yield
        finally:
            self._lock.release()

    def ensure(self, path: Path, make: Callable[[], object]) -> Path:
        """Return `path`, after `make` has written it if it is missing. Under torchrun, rank 0 has the lock."""
        if not path.exists():
            with nullcontext() if launched().rank else self.locked():
                if not path.exists():
                    make()
        return path

    def saved(self, round: int, file: File[T], make: Callable[[], T]) -> T:
        """The value in one of a round's files, made and written first if that is missing."""
        path = self.round(round) / file.name
        return file.read(self.ensure(path, lambda: file.write(path, make())))
