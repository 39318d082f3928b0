import unicodedata
from pathlib import Path

import openpyxl
import pytest
from helpers import encoded, lopsided

import odstkit
from odstkit import OdstError
from odstkit.data import tables

CLEAN = {"img/a.png": "007", "img/b, c.png": "NA", "img/é.png": "None", "img/d.png": None}
ROWS = [[path, label or ""] for path, label in CLEAN.items()]


@pytest.fixture(autouse=True)
def files():
    Path("set/img").mkdir(parents=True)
    for number, name in enumerate(CLEAN):
        Path("set", unicodedata.normalize("NFD", name)).write_bytes(encoded(lopsided(number)))


def read(text, name="labels.csv"):
    if text is not None:
        Path("set", name).write_bytes(text.encode() if isinstance(text, str) else text)
    images = odstkit.read_images(Path("set", name))
    names = [images.classes[label] if label >= 0 else None for label in images.labels]
    return dict(zip(images.ids, names, strict=True)), dict(images.skipped)


def table(header=("path", "label"), mark=",", rows=ROWS, end="\n"):
    return end.join(mark.join(f'"{cell}"' if "," in cell else cell for cell in row) for row in [header, *rows]) + end


@pytest.mark.parametrize(
    "text",
    [
        table(),
        *(table(mark=mark) for mark in (";", "\t", "|", ", ")),
        "\ufeff" + table(end="\r\n"),
        table(end="\r"),
        table(("File Name", " CLASS ")),
        table(("image_path", "Species (latin)")),
        "Birds of 2024, by path\n\n" + table(),
        "Image\n" + table(mark=";"),
        "sep=;\n" + table(mark=";"),
        table(rows=[["", ""], *ROWS[:2], [], *ROWS[2:], ["", ""]]),
        table(
            ("id", "label", "notes", "file"), rows=[[str(n), label, "x", path] for n, (path, label) in enumerate(ROWS)]
        ),
        table(rows=[["./" + path.upper().replace("/", "\\"), label] for path, label in ROWS]),
        table(rows=[*ROWS, ROWS[0]]),
        table() + table(),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == (CLEAN, {})


def test_a_workbook_with_a_cover_sheet_a_title_and_numbers():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["My labels"], [], [None, "Label", "Path"], *([None, label, path] for path, label in CLEAN.items())]:
        sheet.append(row)
    sheet["B7"] = 12
    book.save("set/labels.xlsx")
    assert read(None, "labels.xlsx") == (CLEAN | {"img/d.png": "12"}, {})


def test_absolute_paths_and_a_missing_file():
    found, skipped = read(table(rows=[[str(Path("set/img/a.png").absolute()), "x"], ["img/gone.png", "x"]]))
    assert found == {"img/a.png": "x"}
    assert skipped == {"img/gone.png": "row 3 of labels.csv: the file is missing"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(rows=[["z.png", "x"]]), r"set/z\.png does not exist"),
        (table(rows=[["img/a.png", "robin"], ["img/d.png", "Robin"]]), "'robin' in row 2 and 'Robin' in row 3"),
        (table(("what", "which")), "no header with 'path'"),
        (table(("path", "label", "Label")), "two columns"),
        ("path,label\nimg/a.png,robin, young\n", "Row 2 .* more cells"),
        ('path,label\nimg/a.png,"robin\nimg/d.png,x\n', "unclosed quote"),
        (table().encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(text, message):
    with pytest.raises(OdstError, match=message):
        read(text)


def test_tables_past_the_limits_are_refused(monkeypatch):
    with Path("set/labels.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(OdstError, match="limit of 1 GiB"):
        read(None)
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    with pytest.raises(OdstError, match="limit of 3 rows"):
        read(table())
