"""Which of a table's columns hold the files and the labels. A source such as `t.csv#label=species` chooses them."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.readers.folders import is_image
from odstkit.data.tables import Table, plain
from odstkit.errors import some, unknown

PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "paths", "filename", "file", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "photo", "picture", "files", "images", "imageid", "id", "name"),
)
LABEL_HEADERS = (
    *("label", "labelname", "classname", "class", "classlabel", "finelabel", "labels", "category", "species"),
    *("target", "tag", "choice", "classid", "labelid", "classes", "y"),
)
COLUMNS = {"path": PATH_HEADERS, "label": LABEL_HEADERS}
FOLDER_HEADERS = ("relativepath", "folder", "subfolder", "directory", "dir", "path")
RANKS = {"kingdom", "phylum", "order", "family", "genus"}
"""Ranks of taxonomy. Beside any of these, a column called `class` is a rank too."""
SAMPLE = 200


def split_source(source: str | PathLike[str]) -> tuple[Path, dict[str, str]]:
    """A source's path, and its choices: the columns `path`, `folder` and `label`, `fps`, or a JSON file's options."""
    whole = Path(source).expanduser()
    keys = "label|confidence|complete" if ".json#" in whole.name.lower() else "path|folder|label|fps"
    name, *choices = re.split(rf"#({keys})=", whole.name)
    if not choices or whole.exists():
        return whole, {}
    return whole.parent / name, dict(zip(choices[::2], choices[1::2], strict=True))


def candidates(header: Sequence[str], usual: Sequence[str], chosen: str | None) -> list[int]:
    """The index of the `chosen` column, or else of each one with a usual name, the likeliest first."""
    spelt = [plain(cell) for cell in header]
    if chosen is None:
        return [spelt.index(name) for name in usual if name in spelt]
    if plain(chosen) not in spelt:
        raise unknown("column", chosen, filter(None, header))
    return [header.index(chosen) if chosen in header else spelt.index(plain(chosen))]


def file_columns(sheet: Table, chosen: Mapping[str, str], *counters: Callable[[list[str]], int]) -> dict[str, int]:
    """The `path` column, perhaps with a `folder` column, that leads to the most files in a sample of the rows.

    Each of `counters` says how many of some paths it finds. One is asked only if those before it found none.
    """
    sample = [cells for _, cells in sheet.rows[:: len(sheet.rows) // SAMPLE + 1]]
    paths = candidates(sheet.header, PATH_HEADERS, chosen.get("path"))
    paths = paths if "path" in chosen else _without_row_numbers(paths, sample, len(sheet.rows))
    folders = candidates(sheet.header, FOLDER_HEADERS, chosen.get("folder"))
    options = [{"folder": folder, "path": path} for folder in folders for path in paths if folder != path]
    if "folder" not in chosen or not options:
        options += [{"path": path} for path in paths]
    if len(options) == 1:
        return options[0]
    for count in counters:
        found = [count([joined({name: row[at] for name, at in each.items()}) for row in sample]) for each in options]
        if max(found):
            return options[found.index(max(found))]
    return options[0] if "folder" in chosen else {"path": paths[0]}


def _without_row_numbers(paths: list[int], sample: list[list[str]], rows: int) -> list[int]:
    """Drop columns of plain numbers from the path columns, or put them last, if another column names image files."""
    cells = [list(filter(None, column)) for column in zip(*sample, strict=True)]
    named = [place for place, column in enumerate(cells) if 2 * sum(map(is_image, column)) > len(column)]
    numbers = [place for place in paths if named and all(cell.isdecimal() for cell in cells[place])]
    others = [place for place in paths if place not in numbers]
    if set(named) & set(paths):
        return others
    running = any(all(float(cell) <= rows for cell in cells[place]) for place in numbers)
    return named + others if running else paths


def joined(row: Mapping[str, str]) -> str:
    """The path in a row of the columns that `file_columns` chose."""
    return f"{row['folder']}/{row['path']}" if row.get("folder") and row["path"] else row["path"]


def label_column(table: str, header: Sequence[str], chosen: Mapping[str, str]) -> tuple[int | None, str]:
    """The labels' place, and a sentence that says which column that is and how to choose another."""
    found, spelt = candidates(header, LABEL_HEADERS, chosen.get("label")), [plain(cell) for cell in header]
    if not found:
        return None, f"No column is called 'label' or 'class'. To take labels from one, give {table}#label=NAME."
    if len(found) > 1 and spelt[found[0]] == "class" and "species" in spelt and RANKS & set(spelt):
        found.sort(key=lambda place: spelt[place] != "species")
    first, *others = (header[place] for place in found)
    if not others:
        return found[0], f"Labels come from the column {first!r}."
    choice = f"To choose, give {table}#label=NAME."
    return found[0], f"Labels come from the column {first!r}, and not {some(others)}. {choice}"


def labels_in(cell: Any) -> list[Any]:
    """The labels of a cell that may hold a list of them. An empty list gives one None."""
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]") and len(cell) < 10_000:
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            cell = [str(label) for label in ast.literal_eval(cell)]
    is_list = isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim)
    return (list(cell) or [None]) if is_list else [cell]
