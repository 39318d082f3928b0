"""CSV, TSV and XLSX tables as people save them. Every cell stays text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

from odstkit.errors import OdstError

ENDINGS = (".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 1 << 30
MAX_ROWS = 10_000_000
HEADER_WITHIN = 50

Row = tuple[int, dict[str, str]]
"""The row's number as a spreadsheet shows it, and its cells by column."""


def plain(header: str) -> str:
    """Normalise a heading, so that 'File Name', 'file_name' and 'FILENAME:' are equal."""
    return re.sub(r"[\W_]", "", re.sub(r"\(.*\)", "", header)).casefold()


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Each row's number and cells, with blank rows left out."""
    typed: bool = True
    """Whether a person may have typed it. If a program wrote it, a difference of letter case is not a mistake."""

    def pick(self, places: Mapping[str, int]) -> list[Row]:
        """The cells of some columns, under the given names."""
        for name, place in places.items():
            if [plain(cell) for cell in self.header].count(plain(self.header[place])) > 1:
                raise OdstError(f"{self.name} has two columns called {self.header[place]!r}. Keep one as the {name}.")
        found = [(number, {name: cells[place] for name, place in places.items()}) for number, cells in self.rows]
        for number, row in found:
            if any("\n" in cell for cell in row.values()):
                raise OdstError(
                    f"A cell in row {number} of {self.name} runs over several lines. Look for an unclosed quote."
                )
        return [(number, row) for number, row in found if any(row.values())]


def check_size(path: Path) -> None:
    """Refuse a table that is past the limits, before any of it is held in memory."""
    if path.stat().st_size > MAX_BYTES:
        raise OdstError(f"{path} is larger than the limit of 1 GiB for a table. Split it, or use Parquet.")
    with path.open("rb") as file:
        blocks = iter(partial(file.read, 1 << 22), b"")
        lines = sum(max(block.count(b"\n"), block.count(b"\r")) for block in blocks)
    _check_rows(path, lines)


def _check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise OdstError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Split it, or use Parquet.")


def open_table(path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]) -> Table:
    """A table's header, and the rows below it.

    `columns` gives each column's possible headers, in plain spelling and the most telling first. The header is the
    early row that names the most columns, under whichever separator or on whichever worksheet that is.
    """
    check_size(path)
    try:
        readings = [(list(islice(rows, HEADER_WITHIN)), rows) for rows in _readings(path)]
        headers = [
            (-len(places), reading, line)
            for reading, (top, _) in enumerate(readings)
            for line, cells in enumerate(top)
            if set(required) <= (places := match_header(cells, columns)).keys()
        ]
        if not headers:
            wanted = " and ".join(repr(name) for name in required)
            raise OdstError(f"{path} has no header with {wanted} in its first {HEADER_WITHIN} rows. Add one.")
        _, reading, line = min(headers)
        top, rest = readings[reading]
        return Table(str(path), top[line], list(_rows(path, top[line], chain(top[line + 1 :], rest), line + 2)))
    except UnicodeDecodeError:
        raise OdstError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (csv.Error, zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise OdstError(f"Cannot read {path} as a table ({error}). Save it again as .csv or .xlsx.") from None


def match_header(cells: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    spelt = [plain(cell) for cell in cells]
    found = {name: [spelt.index(header) for header in headers if header in spelt] for name, headers in columns.items()}
    return {name: places[0] for name, places in found.items() if places}


def _rows(path: Path, header: list[str], lines: Iterable[list[str]], first: int) -> Iterator[tuple[int, list[str]]]:
    for number, cells in enumerate(lines, first):
        _check_rows(path, number)  # A workbook is compressed, so its rows show only now.
        if any(cell.strip() for cell in cells[len(header) :]):
            raise OdstError(
                f"Row {number} of {path} has more cells than the header. Quote cells that hold the separator."
            )
        row = [cell.strip() for cell in cells] + [""] * (len(header) - len(cells))
        if any(row) and cells != header:
            yield number, row


def _lines(path: Path, separator: str) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig") as file:
        yield from csv.reader(file, delimiter=separator, skipinitialspace=True)


def _readings(path: Path) -> list[Iterator[list[str]]]:
    """The rows of each way to read the file: one for each separator, or for each worksheet."""
    if path.suffix.lower() != ".xlsx":
        return [_lines(path, separator) for separator in ",;\t|"]
    import openpyxl

    with zipfile.ZipFile(path) as parts:
        if sum(part.file_size for part in parts.infolist()) > MAX_BYTES:
            raise OdstError(f"{path} expands past the limit of 1 GiB for a table. Split it, or use Parquet.")
    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers state the wrong size, which would hide rows.
    return [(["" if cell is None else str(cell) for cell in row] for row in sheet.values) for sheet in book.worksheets]
