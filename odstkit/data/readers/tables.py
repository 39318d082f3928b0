"""Tables of file paths and labels. Relative paths start at the table's folder."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from odstkit.data.containers import Entry, Listing, Skipped
from odstkit.data.decode import Framing
from odstkit.data.images import Images, class_order
from odstkit.data.pack import pack
from odstkit.data.readers import columns
from odstkit.data.readers.folders import Folder, is_image
from odstkit.data.readers.leftovers import is_clutter
from odstkit.data.shard import as_text
from odstkit.data.tables import Row, Table, open_table, plain
from odstkit.errors import OdstError
from odstkit.files import stamp

SAMPLE = 200


class Files:
    """Finds files as a table names them: with other separators, Unicode forms or letter case, or with no ending."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._children = cache(self._list)

    def _list(self, parent: Path) -> dict[str, list[str]]:
        names, stems = dict[str, list[str]](), dict[str, list[str]]()
        for child in parent.iterdir() if os.path.isdir(parent) else ():  # noqa: PTH112 (false for too long a name)
            names.setdefault(as_text(child.name).casefold(), []).append(child.name)
            if is_image(child.name):
                stems.setdefault(as_text(child.stem).casefold(), []).append(child.name)
        return stems | names

    def matches(self, written: str) -> list[Path]:
        wanted = Path(os.path.normpath(written.replace("\\", "/")))
        found = [Path(wanted.anchor)]
        for part in wanted.parts[bool(wanted.anchor) :]:
            if len(found) != 1:
                return []
            names = [part] if part == ".." else self._children(self.folder / found[0]).get(as_text(part).casefold(), [])
            found = [found[0] / name for name in [name for name in names if as_text(name) == as_text(part)] or names]
        files = (file for file in found if (self.folder / file).is_file())
        return [file.relative_to(self.folder) if file.is_relative_to(self.folder) else file for file in files]


def read_table(path: Path, framing: Framing, chosen: Mapping[str, str]) -> Images:
    return pack(Folder(path.parent.absolute()), framing, table_listing(path, chosen))


def table_listing(path: Path, chosen: Mapping[str, str]) -> Listing:
    wanted = {
        role: (plain(chosen[role]), *usual) if role in chosen else usual for role, usual in columns.COLUMNS.items()
    }
    return listing_of_table(open_table(path, wanted, ["path"]), path.parent, path.name, chosen)


def listing_of_table(sheet: Table, folder: Path, table: str, chosen: Mapping[str, str]) -> Listing:
    files = Files(folder)
    places = _file_columns(sheet, files, chosen)
    used = " and ".join(repr(sheet.header[place]) for place in places.values())
    label, note = columns.label_column(table, sheet.header, chosen)
    rows = sheet.pick(places if label is None else places | {"label": label})
    labels, notes = columns.single_labels(row.get("label") for _, row in rows)
    pairs = zip(rows, labels, strict=True)
    rows = [(number, {"path": _joined(row), "label": name or ""}) for (number, row), name in pairs]
    return replace(_listing(rows, files, table), notes=[f"{table}: files come from {used}. {note}", *notes])


def _joined(row: Mapping[str, str]) -> str:
    return f"{row['folder']}/{row['path']}" if row.get("folder") and row["path"] else row["path"]


def _file_columns(sheet: Table, files: Files, chosen: Mapping[str, str]) -> dict[str, int]:
    """The column, or the folder column and file column, that leads to the most files in a sample of the rows."""
    paths = columns.candidates(sheet.header, columns.PATH_HEADERS, chosen.get("path"))
    folders = columns.candidates(sheet.header, columns.FOLDER_HEADERS, chosen.get("folder"))
    options = [{"folder": folder, "path": path} for folder in folders for path in paths if folder != path]
    if "folder" not in chosen or not options:
        options += [{"path": path} for path in paths]
    sample = [cells for _, cells in sheet.rows[:: len(sheet.rows) // SAMPLE + 1]]

    def found(option: dict[str, int]) -> int:
        rows = ({name: cells[place] for name, place in option.items()} for cells in sample)
        return sum(bool(files.matches(_joined(row))) for row in rows)

    best = max(options, key=found)
    return best if found(best) or "folder" in chosen else {"path": paths[0]}


def _listing(rows: list[Row], files: Files, table: str) -> Listing:
    folder, listing, missing = files.folder, Listing(), []
    first: dict[Path, tuple[int, str | None]] = {}
    spelt: dict[str, tuple[int, str]] = {}
    for number, row in rows:
        written, label = row["path"], as_text(row["label"]) or None
        if label and len(label) > 1 and (earlier := spelt.setdefault(label.casefold(), (number, label)))[1] != label:
            raise OdstError(
                f"{table} has the label {earlier[1]!r} in row {earlier[0]} and {label!r} in row {number}. Spell them "
                "alike if they are one class, and otherwise tell them apart by more than letter case."
            )
        if is_clutter(Path(written).name):
            continue
        matches = files.matches(written)
        if len(matches) != 1:
            missing.append(written)
            problem = "several files have that name" if matches else "the file is missing" if written else "no path"
            listing.skipped.append(Skipped(as_text(written), f"row {number} of {table}: {problem}"))
        elif (file := matches[0]) not in first:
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
    return listing
