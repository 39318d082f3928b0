"""Copy a search or a run with its answers and images into one folder that opens on another machine."""

import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from odstkit.api.merging import MERGES, folder_and_labels
from odstkit.curate.folder import Place, is_search
from odstkit.curate.search import Search, SearchLike
from odstkit.data import Images
from odstkit.data.contents import file_of
from odstkit.data.readers import read_source
from odstkit.data.readers.annotated import image_folder
from odstkit.data.readers.columns import split_source
from odstkit.errors import OdstError
from odstkit.labels.link import LINK, Link, LinkedLabels
from odstkit.progress import progress
from odstkit.runs.portable import PLACE, move_paths
from odstkit.runs.run import Run, RunLike
from odstkit.storage.files import atomic, check_space, read_json, write_json

NOT_COPIED = ("images", "encoders", "labels", "search", "labelled", "pool.npz", "report.html", MERGES, PLACE)
"""The entries of a result's folder that a shared copy makes anew or does not need."""
Copies = dict[Path, Path]
"""Maps each file to copy to its path inside the shared folder."""


def share(result: SearchLike | RunLike, out: str | Path, *, images: bool = True) -> Path:
    """Write a copy that opens wherever it is moved. `odstkit.merge` brings its answers back.

    Without `images`, the person who gets it needs the same images, and says where they have them.
    """
    path, labels = folder_and_labels(result)
    target = Path(out).expanduser().resolve()
    if target.is_file() or any(target.glob("*")):
        raise OdstError(
            f"{target} is not empty. Choose a new folder with --out. To update a shared copy, merge into it."
        )
    sources, encoders = _search_inputs(Search.open(path)) if is_search(path) else _run_inputs(Run.open(path))
    copies = {file: place for file, place in _files_below(path, Path()).items() if _is_copied(place)}
    moves = {}
    for number, encoder in enumerate(dict.fromkeys(encoders)):
        if Path(encoder).is_absolute():
            home = Path("encoders", str(number), Path(encoder).name)
            copies |= _files_below(Path(encoder), home)
            moves[encoder] = str(target / home)
    if images:
        for role, (source, found) in sources.items():
            files, home = _image_files(source, found, Path("images", role))
            copies |= files
            moves[source] = str(target / home)

    labels.claim()
    labels.remember()
    with atomic(target) as draft:
        check_space(target.parent, sum(file.stat().st_size for file in copies), "Sharing", "use --no-images")
        with progress("Copying", len(copies), "files") as bar:
            for file, place in copies.items():
                (draft / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, draft / place)
                bar.update()
        move_paths(draft, dict(sorted(moves.items(), key=lambda move: -len(move[0]))))
        _copy_store(labels, draft, target)
        _point_at_own_images(draft, target, images)
        write_json(draft / PLACE, {"at": str(target)})
    return target


def _search_inputs(search: Search) -> tuple[Mapping[str, tuple[str, Images]], list[str]]:
    """The path and the images of a search's pool, and the name or path of its encoder."""
    place, source = search.record.pool, search.inputs.source
    if place is None or source is None:
        raise OdstError(
            f"The pool of {search.path} is in no folder or file that can be read now, so it cannot be shared. "
            "Give its place to `odstkit find`. If the search came from a run, share the run."
        )
    return {"pool": (place.absolute, search.pool)}, [search.settings.model]


def _run_inputs(run: Run) -> tuple[Mapping[str, tuple[str, Images]], list[str]]:
    """A run's sources by role, and its encoders. A manifest's images are left out, since they can be drawn again."""
    if not run.task.origin:
        raise OdstError(f"The images of {run.path} came from a program's memory. To share a run, run it on files.")
    sources = run.task.origin.get("sources", {})
    found = {role: (source, read_source(source, run.task.framing)) for role, source in sources.items()}
    return found, [name for name in (run.recipe.model, run.recipe.second_look) if name]


def _is_copied(place: Path) -> bool:
    is_temporary = place.name.startswith((".", "job.")) and not place.name.startswith(".embeddings")
    return place.parts[0] not in NOT_COPIED and not is_temporary


def _files_below(path: Path, home: Path) -> Copies:
    if path.is_file():
        return {path: home}
    return {file: home / file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file()}


def _image_files(source: str, images: Images, home: Path) -> tuple[Copies, Path]:
    """The files that a source's images are read from, and the source's new path. Other files there are left out."""
    path = split_source(source)[0]
    files = {path} if path.is_file() else set()
    for shard, _, rows in images.by_shard(np.arange(len(images))):
        container = Path(shard.meta["origin"]["path"] if shard.meta.get("origin") else shard.meta["pixels"])
        files |= {container / file_of(name) for name in shard.names(rows)} if container.is_dir() else {container}
    root = path if path.is_dir() else image_folder(path)
    outside = sorted(file for file in files if not file.is_relative_to(root))
    if outside:
        raise OdstError(f"{source} names images outside its own folder, such as {outside[0]}. Share with --no-images.")
    copies = {file: home / file.relative_to(root.parent) for file in sorted(files)}
    return copies, home / Path(source).relative_to(root.parent)


def _copy_store(labels: LinkedLabels, draft: Path, target: Path) -> None:
    name = Path("labels", labels.path.name)
    (draft / name).parent.mkdir()
    with closing(sqlite3.connect(labels.path)) as source, closing(sqlite3.connect(draft / name)) as copy:
        source.backup(copy)
    write_json(draft / LINK, asdict(Link(name.as_posix(), str(target / name), id=labels.summary().id)))


def _point_at_own_images(draft: Path, target: Path, images: bool) -> None:
    """Drop the copy's links to the original and to this machine's cache, so that it reads its own images."""
    if is_search(draft):
        record = read_json(draft / "search.json")
        place = asdict(Place.of(record["pool"]["absolute"], target))
        write_json(draft / "search.json", record | {"pool": place, "run": None})
    elif images:
        facts = read_json(draft / "task.json")
        sets = {role: entry | {"shards": None} for role, entry in facts["sets"].items()}
        write_json(draft / "task.json", facts | {"sets": sets})
