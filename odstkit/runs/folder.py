"""The run folder: its run.json, its lock, and stages that are made once."""

import platform
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from odstkit.data.task import differences
from odstkit.errors import OdstError
from odstkit.files import check_format, read_json
from odstkit.version import __version__

FORMAT = 1


def file_name(text: str) -> str:
    """A user's text as one harmless path component, on any system."""
    name = re.sub(r'[\x00-\x1f\x7f/\\:*?"<>|]', "_", text).strip(" .").encode()[:120].decode(errors="ignore") or "_"
    return "_" + name if re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE) else name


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
        if self.path.is_file() or ("run.json" not in names and names - {"task.json", "task.npz"}):
            raise OdstError(f"{self.path} holds something that is not a run. Choose a new folder with --out.")

    def check_same(self, wanted: dict[str, Any], saved: dict[str, Any]) -> None:
        """Only `rounds` may differ, and only upwards."""
        facts = ("method", "code", "seed", "backbone", "framing")
        was, now = ({name: info[name] for name in facts} | info["recipe"] for info in (saved, wanted))
        if now["rounds"] > was["rounds"]:
            now["rounds"] = was["rounds"]
        changes = [f"{name} was {was[name]!r} and is now {now[name]!r}" for name in now if was[name] != now[name]]
        if changes := changes + differences(saved["fingerprint"], wanted["fingerprint"]):
            raise OdstError(
                f"{self.path} holds another run: {'; '.join(changes)}. Choose a new folder with --out, or "
                "delete this one."
            )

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
                for draft in [*self.path.glob("round-*/**/.draft-*")]:  # Left by a kill.
                    shutil.rmtree(draft, ignore_errors=True)
                    draft.unlink(missing_ok=True)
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
