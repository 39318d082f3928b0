"""Which of a table's columns hold the files and the labels. A source such as `t.csv#label=species` chooses them."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from odstkit.data.tables import plain
from odstkit.errors import some, unknown

PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "paths", "filename", "file", "imagefile"),
    *("imagefilename", "imagename", "image", "img", "photo", "picture", "files", "images", "imageid", "id", "name"),
)
LABEL_HEADERS = (
    *("label", "labelname", "classname", "class", "classlabel", "finelabel", "labels", "category", "species"),
    *("target", "tag", "classid", "labelid", "classes", "y"),
)
COLUMNS = {"path": PATH_HEADERS, "label": LABEL_HEADERS}
FOLDER_HEADERS = ("relativepath", "folder", "subfolder", "directory", "dir", "path")
RANKS = {"kingdom", "phylum", "order", "family", "genus"}
"""Beside any of these, a column called `class` is a rank of taxonomy."""


def split_source(source: str | PathLike[str]) -> tuple[Path, dict[str, str]]:
    """A source's path, and the columns that it chooses as `path`, `folder` and `label`."""
    whole = Path(source).expanduser()
    name, *choices = re.split(r"#(path|folder|label)=", whole.name)
    if not choices or whole.exists():
        return whole, {}
    return whole.with_name(name), dict(zip(choices[::2], choices[1::2], strict=True))


def candidates(header: Sequence[str], usual: Sequence[str], chosen: str | None) -> list[int]:
    """The place of the `chosen` column, or else of each one with a usual name, the most telling first."""
    spelt = [plain(cell) for cell in header]
    if chosen is None:
        return [spelt.index(name) for name in usual if name in spelt]
    if plain(chosen) not in spelt:
        raise unknown("column", chosen, filter(None, header))
    return [header.index(chosen) if chosen in header else spelt.index(plain(chosen))]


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


def single_labels(cells: Iterable[Any]) -> tuple[list[Any], list[str]]:
    """Cells that may be lists of labels, as one label or None each, and a note if any had several."""
    lists = [_as_list(cell) for cell in cells]
    several = sum(len(each) > 1 for each in lists)
    note = f"Images with a list of several labels count as unlabelled, since an image has one class: {several:,}."
    return [each[0] if len(each) == 1 else None for each in lists], [note] if several else []


def _as_list(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]") and len(cell) < 10_000:
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            return [str(label) for label in ast.literal_eval(cell)]
    return list(cell) if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim) else [cell]
