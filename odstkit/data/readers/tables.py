"""Tables of file paths and labels. Relative paths start at the table's folder, and others are matched by ending."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from odstkit.data.containers import Entry, Listing, Skipped
from odstkit.data.decode import Framing
from odstkit.data.images import Images
from odstkit.data.names import class_names
from odstkit.data.pack import pack
from odstkit.data.paths import ABSOLUTE, by_ending
from odstkit.data.readers.columns import COLUMNS, file_columns, joined, label_column, labels_in
from odstkit.data.readers.folders import Folder, is_image
from odstkit.data.readers.leftovers import is_clutter
from odstkit.data.shard import as_text
from odstkit.data.tables import Row, Table, open_table, plain
from odstkit.errors import OdstError
from odstkit.storage.files import stamp


class Files:
    """Finds files as a table names them: with other separators, Unicode forms or letter case, or with no ending."""

    def __init__(self, folder: Path, search: bool) -> None:
        """With `search`, a path that leads nowhere is looked for among all the images below `folder`."""
        self.folder, self.search = folder.absolute(), search
        self._children = cache(self._list)

    def _list(self, parent: Path) -> dict[str, list[str]]:
        names, stems = dict[str, list[str]](), dict[str, list[str]]()
        if not os.path.isdir(parent):  # noqa: PTH112 (false for too long a name)
            return {}
        for child in parent.iterdir():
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

    @cached_property
    def _below(self) -> list[str]:
        return [entry.name for entry in Folder(self.folder).listing().entries] if self.search else []

    def find(self, written: Collection[str]) -> dict[str, list[Path]]:
        """The files that each path may mean. If some paths lead to files, a relative one that does not is missing."""
        found = {path: self.matches(path) for path in written}
        some = any(found.values())
        lost = [path for path, files in found.items() if not files and (ABSOLUTE.match(path) or not some)]
        if lost:
            here = [files[0].as_posix() for files in found.values() if files]
            moved = by_ending([*lost, *here], self._below)
            found |= {path: [Path(name) for name in moved[path][:2]] for path in lost}
        return found


def read_table(path: Path, framing: Framing, chosen: Mapping[str, str], frame_rate: float) -> Images:
    headers = {role: (plain(chosen[role]), *usual) if role in chosen else usual for role, usual in COLUMNS.items()}
    listing = listing_of_table(open_table(path, headers, ["path"]), path.parent, path.name, chosen)
    return pack(Folder(path.parent.absolute()), framing, listing, frame_rate)


def listing_of_table(sheet: Table, folder: Path, table: str, chosen: Mapping[str, str], search: bool = True) -> Listing:
    files = Files(folder, search)
    places = file_columns(
        sheet,
        chosen,
        lambda paths: sum(bool(files.matches(path)) for path in paths),
        lambda paths: sum(len(found) == 1 for found in files.find(paths).values()),
    )
    used = " and ".join(repr(sheet.header[place]) for place in places.values())
    label, note = label_column(table, sheet.header, chosen)
    rows = sheet.pick(places if label is None else places | {"label": label})
    labels = {cell: labels_in(cell) for cell in {row.get("label") for _, row in rows}}
    names = class_names({name for each in labels.values() for name in each if name})
    rows = [
        (number, {"path": joined(row), "label": names.get(name, "")})
        for number, row in rows
        for name in labels[row.get("label")]
    ]
    if sheet.typed:
        _check_letter_case(rows, table)
    return replace(_listing(rows, files, table), notes=[f"{table}: files come from {used}. {note}"])


def _check_letter_case(rows: list[Row], table: str) -> None:
    spelt: dict[str, tuple[int, str]] = {}
    for number, row in rows:
        first, earlier = spelt.setdefault(row["label"].casefold(), (number, row["label"]))
        if earlier != row["label"] and len(earlier) > 1:
            raise OdstError(
                f"{table} has the label {earlier!r} in row {first} and {row['label']!r} in row {number}. Spell them "
                "alike if they are one class, and otherwise tell them apart by more than letter case."
            )


def _listing(rows: list[Row], files: Files, table: str) -> Listing:
    folder, listing, missing = files.folder, Listing(), []
    labels: dict[Path, list[str]] = {}
    found = files.find({row["path"] for _, row in rows})
    for number, row in rows:
        written, label = row["path"], row["label"]
        if is_clutter(Path(written).name):
            continue
        matches = found[written]
        if len(matches) != 1:
            missing.append(written)
            absence = "the file is missing" if written else "no path"
            problem = "several files have that name" if matches else absence
            listing.skipped.append(Skipped(as_text(written), f"row {number} of {table}: {problem}"))
        else:
            labels.setdefault(matches[0], []).append(label)
    for file, given in labels.items():
        version, classes = stamp(folder / file), list(dict.fromkeys(filter(None, given)))
        listing.entries += [Entry(file.as_posix(), version, name or None) for name in classes or [""]]
    listing.skipped = list(dict.fromkeys(listing.skipped))
    if missing and not listing.entries:
        remedy = "Put the table in a folder that holds the images, and give enough of each path to tell them apart."
        raise OdstError(
            f"None of the paths in {table} leads to a file: for one, {folder / missing[0]} does not exist. "
            + (remedy if files.search else "Relative paths start at the working folder.")
        )
    return listing
