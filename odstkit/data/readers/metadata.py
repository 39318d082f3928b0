"""The Hugging Face image-folder layout, in which a `metadata.csv` or `metadata.jsonl` labels the files beside it."""

import json
from dataclasses import replace
from pathlib import Path, PurePosixPath

from odstkit.data.containers import Listing, Skipped
from odstkit.data.images import Images
from odstkit.data.readers.columns import COLUMNS, LABEL_HEADERS, candidates
from odstkit.data.readers.tables import listing_of_table
from odstkit.data.tables import Table, check_size, match_header, open_table, plain
from odstkit.errors import OdstError

NAMES = ("metadata.csv", "metadata.jsonl")


def with_metadata(listing: Listing, folder: Path, chosen: dict[str, str]) -> Listing:
    """A folder's listing, in which each table that has labels replaces the labels of the files below it."""
    for skipped in [each for each in listing.skipped if PurePosixPath(each.path).name.lower() in NAMES]:
        table, start = folder / skipped.path, skipped.path[: skipped.path.rfind("/") + 1]
        listing = replace(listing, skipped=[each for each in listing.skipped if each != skipped])
        try:
            sheet = _sheet(table, chosen)
            found = listing_of_table(sheet, table.parent, skipped.path, chosen)
        except OdstError as error:  # A pool needs no labels, so this must not stop it from being read.
            if chosen:
                raise
            listing.skipped.append(Skipped(skipped.path, str(error)))
            listing.notes.append(f"{skipped.path} gives no labels. {error}")
            continue
        listing.notes += [note.replace(f"{skipped.path}#", f"{folder.name}#") for note in found.notes]
        listing.skipped += [Skipped(start + path, reason) for path, reason in found.skipped]
        if candidates(sheet.header, LABEL_HEADERS, chosen.get("label")):
            labels: dict[str, list[str | None]] = {}
            for entry in found.entries:
                labels.setdefault(start + entry.name, []).append(entry.label)
            entries = (
                entry._replace(label=label)
                for entry in listing.entries
                for label in (labels.get(entry.name, [None]) if entry.name.startswith(start) else [entry.label])
            )
            listing.classes, listing.entries = None, list(dict.fromkeys(entries))
    return listing


def check_labels(images: Images) -> None:
    """Refuse images that are all of one class only because their metadata table could not be read."""
    faults = [why for path, why in images.skipped if PurePosixPath(path).name.lower() in NAMES]
    if faults and len(images.classes) < 2:
        raise OdstError(f"{faults[0]} If it is not meant to label the images, rename it.")


def _sheet(path: Path, chosen: dict[str, str]) -> Table:
    if path.suffix.lower() == ".csv":
        return open_table(path, {"path": [plain(chosen["path"])]} if "path" in chosen else COLUMNS, ["path"])
    check_size(path)
    try:
        lines = enumerate(path.read_bytes().splitlines(), 1)
        records = [(number, dict(json.loads(line))) for number, line in lines if line.strip()]
    except (TypeError, ValueError) as error:
        raise OdstError(f"Cannot read {path} as one JSON object a line ({error}). Save it again.") from None
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if "path" not in match_header(header, COLUMNS) and "path" not in chosen:
        raise OdstError(f"{path} has no key 'file_name'. Add one.")
    rows = [(number, ["" if row.get(key) is None else str(row[key]) for key in header]) for number, row in records]
    return Table(str(path), header, rows, typed=False)
