"""Tables of file paths and labels. Relative paths start at the table's folder."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from odstkit.data.decode import Framing
from odstkit.data.images import Images, Skipped, class_order
from odstkit.data.pack import Entry, Listing, pack
from odstkit.data.readers.folders import Folder, is_clutter
from odstkit.data.shard import as_text
from odstkit.data.sheets import Row, read_sheet
from odstkit.errors import OdstError
from odstkit.files import stamp
from odstkit.progress import say

PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "paths", "filename", "file", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "photo", "picture", "files", "images", "imageid", "id", "name"),
)
LABEL_HEADERS = (
    *("label", "labelname", "classname", "class", "classlabel", "finelabel", "labels", "category", "species"),
    *("target", "tag", "classid", "labelid", "classes", "y"),
)
COLUMNS = {"path": PATH_HEADERS, "label": LABEL_HEADERS}


def read_table(path: Path, framing: Framing) -> Images:
    rows = read_sheet(path, COLUMNS, ["path"])
    if rows and "label" not in rows[0][1]:
        say(f"{path.name} has no column called 'label' or 'class', so its images are unlabelled.")
    return read_rows(rows, path.parent, path.name, framing)


def read_rows(rows: Iterable[Row], folder: Path, table: str, framing: Framing) -> Images:
    @cache
    def spellings(parent: Path) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for child in parent.iterdir() if os.path.isdir(parent) else ():  # noqa: PTH112 (false for too long a name)
            found.setdefault(as_text(child.name).casefold(), []).append(child.name)
        return found

    def on_disk(written: str) -> Path | None:
        """The file's own name, which may differ from the table's in separators, Unicode form or letter case."""
        wanted = Path(os.path.normpath(written.replace("\\", "/")))
        found = Path(wanted.anchor)
        for part in wanted.parts[bool(wanted.anchor) :]:
            names = [part] if part == ".." else spellings(folder / found).get(as_text(part).casefold(), [])
            names = [name for name in names if as_text(name) == as_text(part)] or names
            if len(names) != 1:
                return None
            found /= names[0]
        if not (folder / found).is_file():
            return None
        return found.relative_to(folder) if found.is_relative_to(folder) else found

    folder, listing, missing = folder.absolute(), Listing(), []
    first: dict[Path, tuple[int, str | None]] = {}
    spelt: dict[str, tuple[int, str]] = {}
    for number, row in rows:
        written, label = row["path"], as_text(row.get("label", "")) or None
        if label and len(label) > 1 and (earlier := spelt.setdefault(label.casefold(), (number, label)))[1] != label:
            raise OdstError(
                f"{table} has the label {earlier[1]!r} in row {earlier[0]} and {label!r} in row {number}. Spell them "
                "alike if they are one class, and otherwise tell them apart by more than letter case."
            )
        if is_clutter(Path(written).name):
            continue
        file = on_disk(written)
        if file is None:
            missing.append(written)
            problem = "the file is missing" if written else "no path"
            listing.skipped.append(Skipped(as_text(written), f"row {number} of {table}: {problem}"))
        elif file not in first:
            first[file] = number, label
            listing.entries.append(Entry(file.as_posix(), stamp(folder / file), label))
        elif first[file][1] != label:
            raise OdstError(
                f"{table} labels {written} as {first[file][1]!r} in row {first[file][0]} and as {label!r} in row "
                f"{number}. Remove one of the rows."
            )
    if missing and not listing.entries:
        raise OdstError(
            f"None of the paths in {table} leads to a file: for one, {folder / missing[0]} does not exist. "
            "Relative paths start at the table's folder."
        )
    listing.classes = class_order(entry.label for entry in listing.entries if entry.label)
    return pack(Folder(folder), framing, listing)
