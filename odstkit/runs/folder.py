"""The run folder: its run.json, its lock, and stages that are made once."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout

from odstkit.errors import Damaged, OdstError
from odstkit.files import check_format, read_json, remove_drafts
from odstkit.version import __version__

FORMAT = 2
T = TypeVar("T")


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("torch", "torchvision", "numpy", "pillow")}
    return {"odstkit": __version__, "python": platform.python_version(), **packages}


class Busy(OdstError):
    """Another process holds the folder."""


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = FileLock(self.path / ".lock")

    def round(self, number: int) -> Path:
        return self.path / f"round-{number}"

    def info(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            if (self.path / "task.json").exists() and any(self.path.glob("round-*")):
                raise Damaged(self.path / "run.json", "the file is missing")
            inside = "".join(f" Did you mean {path.parent}?" for path in sorted(self.path.glob("*/run.json"))[:1])
            raise OdstError(f"{self.path} is not a run folder: it has no run.json.{inside or ' Check the path.'}")
        info = read_json(self.path / "run.json")
        check_format(self.path, info.get("format"), FORMAT)
        return info

    @property
    def started(self) -> bool:
        """Whether any training is saved here. Until then, the folder may be given to another recipe."""
        return (self.path / "run.json").exists() and any(self.path.glob("round-*/**/[!.]*.pt"))

    def check_free(self) -> None:
        """Refuse to start among somebody's other files."""
        names = {path.name for path in self.path.glob("[!.]*")}
        if self.path.is_file() or ("run.json" not in names and names - {"task.json", "task.npz", "task-hashes.npz"}):
            raise OdstError(f"{self.path} holds something that is not a run. Choose a new folder with --out.")

    def version_of(self, name: str) -> tuple[int, int] | None:
        """Changes whenever the file is written."""
        with suppress(OSError):
            status = (self.path / name).stat()
            return status.st_ino, status.st_mtime_ns
        return None

    @contextmanager
    def locked(self, wait: float = 0.5) -> Iterator[None]:
        """The system releases the lock when its holder ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=wait)
        except Timeout:
            raise Busy(f"Another process is writing {self.path}. Wait for it, or choose another --out.") from None
        try:
            if self._lock.lock_counter == 1:
                remove_drafts(self.path.glob("round-*/**/.draft-*"))
            yield
        finally:
            self._lock.release()

    def stage(self, path: Path, make: Callable[[Path], object]) -> Path:
        """`path`, made first if it is missing. Reading a finished stage needs no lock."""
        if not path.exists():
            with self.locked():
                if not path.exists():
                    make(path)
        return path


class FromFile(Generic[T]):
    """A cached property of an object with a `folder`, computed again when that folder's `file` has been rewritten."""

    file = "run.json"

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        version = owner.folder.version_of(self.file)
        if self.name not in vars(owner) or vars(owner)[self.name][0] != version:
            vars(owner)[self.name] = version, self.compute(owner)
        return vars(owner)[self.name][1]

    def __set__(self, owner: Any, value: T) -> None:
        vars(owner)[self.name] = owner.folder.version_of(self.file), value


class FromTaskFile(FromFile[T]):
    file = "task.json"
