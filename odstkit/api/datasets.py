"""What the command line and the notebooks ask about data: sources, manifests, downloads and duplicates."""

from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from odstkit.data import Framing, Images
from odstkit.data import download as downloads
from odstkit.data.catalogue import DATASETS
from odstkit.data.containers import Skipped, skipped_note
from odstkit.data.duplicates import DISTINCT, UNDECIDED, close_pairs, undecided_note
from odstkit.data.manifest import built_in, data_root, parse, read_manifest
from odstkit.data.readers import BUNDLES, read_labelled
from odstkit.data.readers.columns import split_source
from odstkit.data.readers.folders import is_image, is_own_output
from odstkit.data.sources import needs
from odstkit.data.video import is_video
from odstkit.errors import OdstError, check_known
from odstkit.progress import say
from odstkit.recipe import View
from odstkit.storage.files import write_csv

OTHER_WORK = (".html", ".json", ".pt", ".pt2", ".sqlite", ".toml", ".xlsx")


def read_images(path: Any, size: int = 32, field_of_view: View = "frame") -> Images:
    """The images of a source as squares of `size`: each whole frame, or its "centre".

    `path` is a folder, an archive, a table, a Parquet or NumPy file, or a pattern for several shards. From Python it
    may also be an array, an (images, labels) pair, a DataFrame or a torch dataset. An image of several classes comes
    once for each.
    """
    if not 1 <= size <= 1024:
        raise OdstError(f"The size must be from 1 to 1024, not {size}.")
    check_known("field of view", [field_of_view], get_args(View))
    return _read(path, Framing(size, squash=field_of_view == "frame"))


def _read(path: Any, framing: Framing) -> Images:
    images = read_labelled(path, framing)
    for note in images.notes:
        say(note)
    return images


def inspect(path: Any) -> dict[str, Any]:
    """What a source holds: its number of images, that of each class, and every skipped file with the reason."""
    images = _read(path, Framing(keep_pixels=False))  # A later run on a frozen backbone reuses this reading.
    skipped = [entry._asdict() for entry in images.skipped]
    return {"images": len(images.once()), "classes": images.counts(), "skipped": skipped}


def check_not_input(out: str | Path | None, *sources: Any) -> None:
    """Refuse to write a table over one of the `sources`, over a run's own table, or over a file of another kind."""
    if out is None:
        return
    path = Path(out).resolve()
    if path in (split_source(each)[0].resolve() for each in sources if isinstance(each, str | Path)):
        raise OdstError(f"{out} is an input, and would be overwritten. Choose another file.")
    if path.is_file() and is_own_output(path.parent) and path.name in ("metrics.csv", "selection.csv", "scores.csv"):
        raise OdstError(f"{out} belongs to a run or an export, and would be overwritten. Choose another file.")
    is_picture = is_image(path.name) or is_video(path.name)
    if path.is_file() and (is_picture or path.name.lower().endswith((*BUNDLES, *OTHER_WORK))):
        raise OdstError(f"{out} is no table, and would be overwritten by one. Choose a name that ends in .csv.")


def tell_skipped(skipped: tuple[Skipped, ...], out: str | Path | None) -> None:
    """Say how many files were skipped, and list them beside `out`."""
    if skipped:
        listed = None if out is None else Path(out).with_suffix(".skipped.csv")
        say(skipped_note(skipped) + (f" See {listed}." if listed else ""))
        if listed:
            write_csv(listed, ["path", "reason"], skipped)


def list_manifests(*names: str | Path, data: str | Path | None = None) -> list[dict[str, Any]]:
    """The named manifests, or all built-in ones: each one's description, and the data that it needs."""
    found = [parse(read_manifest(name)) for name in names or built_in()]
    root = data_root(data)
    return [
        {"name": each.name, "description": each.description, "needs": [need._asdict() for need in needs(each, root)]}
        for each in found
    ]


def download(name: str, data: str | Path | None = None) -> None:
    """Fetch a dataset, "lpips", or all that a manifest lacks, into the data folder."""
    root = data_root(data)
    if name in DATASETS or not (name in built_in() or Path(name).is_file()):
        return downloads.download(name, root)
    manifest = parse(read_manifest(name))
    for need in needs(manifest, root):
        if not need.present and need.dataset in DATASETS and DATASETS[need.dataset].remotes:
            downloads.download(need.dataset, root)
    left = [need.remedy for need in needs(manifest, root) if not need.present]
    if left:
        raise OdstError(f"The rest must be put in {root} by hand:" + "".join(f"\n  {line}" for line in left))


def duplicates(path: Any, against: Any, out: str | Path | None = None, *, close: bool = False) -> pd.DataFrame:
    """The images of `path` that duplicate one of `against`, or are undecided, by the ODST paper's appendix B.5.

    Both are compared at 32x32, and the nearest come first. `close` adds the distinct pairs within 2000/255.
    """
    check_not_input(out, path, against)
    images, others = read_images(path).once(), read_images(against).once()
    tell_skipped(images.skipped + others.skipped, out)
    if not len(images) or not len(others):
        raise OdstError(f"Found no images to {'compare against' if len(images) else 'check'}. Check the path.")
    parts = []
    for pairs in close_pairs(images, others):
        kept = np.flatnonzero((pairs.verdict != DISTINCT) | close)
        names = {"id": images.ids_at(pairs.row[kept]), "match": others.ids_at(pairs.match[kept])}
        measures = {name: getattr(pairs, name)[kept] for name in ("distance", "ssim", "lpips", "verdict")}
        parts.append(pd.DataFrame({name: np.array(ids, object) for name, ids in names.items()} | measures))
    table = pd.concat(parts).sort_values("distance", kind="stable", ignore_index=True)
    undecided = int((table["verdict"] == UNDECIDED).sum())
    if undecided:
        say(undecided_note(undecided))
    if out is not None:
        write_csv(Path(out), list(table), table.itertuples(index=False))
    return table
