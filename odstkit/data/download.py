"""Download a public dataset's files. A broken download resumes, and a file is kept only with the right checksum."""

import hashlib
import shutil
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock

from odstkit.data.catalogue import DATASETS, Remote
from odstkit.data.duplicates import ALEXNET, lpips_weights
from odstkit.errors import OdstError, check_known
from odstkit.progress import progress, say
from odstkit.storage.files import size_text

LPIPS = Remote(f"https://download.pytorch.org/models/{ALEXNET}", "sha256:7be5be79")
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
SILENT_SECONDS = 60


def fetch(remote: Remote, root: Path) -> None:
    name, folder = remote.url.rpartition("/")[2], root / remote.into
    unpack = remote.unpack and name.endswith(ARCHIVES)
    by_hand = f"get it from {remote.url} and {'unpack it in' if unpack else 'put it in'} {folder}."
    done, part = folder / (f".{name}.unpacked" if unpack else name), folder / f".{name}.part"

    def is_there() -> bool:
        items = done.read_text("utf-8").splitlines() if unpack and done.exists() else []
        return done.exists() and all((folder / item).exists() for item in items)

    if is_there():
        return say(f"{name} is already in {folder}.")
    folder.mkdir(parents=True, exist_ok=True)
    say(f"Fetching {remote.url}")
    with FileLock(folder / ".download.lock"):
        if is_there():  # Another process fetched it while this one waited for the lock.
            return
        try:
            _receive_rest(remote.url, part)
        except (HTTPException, OSError) as error:
            raise OdstError(f"Cannot download {name} ({error}). Try again to fetch the rest, or {by_hand}") from None
        if not _has_checksum(part, remote.checksum):
            part.unlink()
            raise OdstError(f"{name} has the wrong checksum: it is damaged, or has changed. Try again, or {by_hand}")
        if unpack:
            done.write_text("\n".join(_unpack(part, name, folder)), "utf-8")
            part.unlink()
        else:
            part.replace(done)


def _receive_rest(url: str, part: Path) -> None:
    """Download the bytes that `part` lacks. A server that cannot send a range sends the whole file again."""
    size = part.stat().st_size if part.exists() else 0
    headers = {"User-Agent": "odstkit"} | ({"Range": f"bytes={size}-"} if size else {})
    try:
        reply = urlopen(Request(url, headers=headers), timeout=SILENT_SECONDS)
    except HTTPError as error:
        if size and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # The part is already complete.
            return
        raise
    start = size if reply.status == HTTPStatus.PARTIAL_CONTENT else 0
    total = start + int(reply.headers.get("Content-Length", 0))
    with reply, part.open("r+b" if start else "wb") as file, progress("Downloading", total, "bytes", start) as bar:
        bar.unit_scale = True
        file.seek(start)
        while block := reply.read1(1 << 20):
            bar.update(file.write(block))
        if file.tell() < total:
            raise ConnectionError(f"it was cut off at {size_text(file.tell())} of {size_text(total)}")


def _has_checksum(file: Path, checksum: str) -> bool:
    algorithm, _, wanted = checksum.partition(":")
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, algorithm).hexdigest().startswith(wanted)


def _unpack(archive: Path, name: str, folder: Path) -> list[str]:
    """Unpack an archive whose checksum shows it to be the publisher's own, and return its top-level names."""
    with TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
        shutil.unpack_archive(archive, scratch, "zip" if name.endswith(".zip") else "tar")
        items = list(Path(scratch).iterdir())
        for item in items:
            if (folder / item.name).exists():
                say(f"{folder / item.name} exists, and is left as it is.")
            else:
                item.replace(folder / item.name)
    return [item.name for item in items]


def download(name: str, root: Path) -> None:
    if name == "lpips":
        return fetch(LPIPS, lpips_weights().parent)
    check_known("dataset", [name], [*DATASETS, "lpips"])
    if not DATASETS[name].remotes:
        raise OdstError(f"odstkit does not download {name}. {DATASETS[name].advice} It belongs in {root}.")
    for remote in DATASETS[name].remotes:
        fetch(remote, root)
