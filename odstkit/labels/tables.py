"""Answers as a table, to carry them to another store or to bring in those that were made elsewhere."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from odstkit.data import Images
from odstkit.data.annotations import Annotations, is_annotations
from odstkit.data.names import class_called
from odstkit.data.readers.columns import LABEL_HEADERS, PATH_HEADERS, file_columns, joined, label_column, split_source
from odstkit.data.shard import as_text
from odstkit.data.tables import Row, Table, match_header, open_table, plain
from odstkit.errors import OdstError, some
from odstkit.labels.annotated import annotated_answers
from odstkit.labels.answers import ANSWERS, DRAWS, Answer, Label, Shown
from odstkit.labels.boxes import Box
from odstkit.labels.matching import rows_by_path
from odstkit.storage.files import FORMULA_STARTS, write_csv

HEADER = ("hash", "id", "drawn", "answer", "class", "sought", "marked", "pixels", "box_shares")
COLUMNS = {
    "hash": ("hash",),
    "drawn": ("drawn", "draw"),
    "answer": ("answer", "answers", "verdict", "decision", "relevant", "correct", "keep", "match"),
    "sought": ("sought",),
    "marked": ("marked",),
    "pixels": ("pixels",),
    "box_shares": ("boxshares",),
}
SCORES = {"score": ("confidence", "score")}
"""Headings of scores. A table with one of these and no answers holds a model's labels, not a person's."""
WORDS = {
    **dict.fromkeys(("yes", "y", "true", "1", "1.0", "correct", "keep", "✓", "✔"), "relevant"),
    **dict.fromkeys(("no", "n", "false", "0", "0.0", "wrong", "reject", "notrelevant", "irrelevant", "✗", "✘"), "no"),
    **dict.fromkeys(("none", "outofdistribution", "outlier"), "ood"),
    **dict.fromkeys(("notsure", "?"), "unsure"),
}


def write_answers(path: Path, answers: Iterable[Answer]) -> None:
    def cells(answer: Answer) -> list[object]:
        about = answer.about and json.dumps(sorted(answer.about), ensure_ascii=False)
        picture = answer.picture and f"h{answer.picture:016x}"
        box = answer.box and json.dumps(answer.box)
        return [f"h{answer.label.hash:016x}", *answer.label[1:], about, int(answer.marked), picture, box]

    write_csv(path, HEADER, map(cells, answers))


def read_answers(path: Path, pool: Images | None, classes: Sequence[str]) -> list[Answer]:
    """The answers in a table, or in a COCO or MegaDetector file."""
    file, options = split_source(path)
    if is_annotations(file):
        return annotated_answers(Annotations.read(file, options), pool, classes)
    rows = _read_rows(path, pool, classes)
    images = _pool_images(pool, {row["id"] for _, row in rows if not row["hash"]}, path.parent)
    answers: dict[tuple[object, ...], Answer] = {}
    said: dict[tuple[object, ...], tuple[int, str]] = {}
    for number, row in rows:
        try:
            answer = _answer(row | images.get(row["id"], {}) if not row["hash"] else row, classes)
            label = answer.label
            questions = [answer[1:3]] if row["hash"] else [answer[1:3], label.name]
            for question in questions:
                first, earlier = said.setdefault((label.hash, label.drawn, question), (number, label.answer))
                if earlier != label.answer:
                    raise ValueError(f"contradicts row {first}. Correct it")
            answers.setdefault((label.hash, *label[2:], *answer[1:]), answer)
        except ValueError as problem:
            raise OdstError(f"Row {number} of {path} {problem}; nothing was imported.") from None
    return list(answers.values())


def _read_rows(path: Path, pool: Images | None, classes: Sequence[str]) -> list[Row]:
    """The rows that hold an answer, with a cell for each name of HEADER."""
    sheet = open_table(path, COLUMNS | {"id": (*PATH_HEADERS, "hash"), "class": LABEL_HEADERS}, ["id"])
    places = match_header(sheet.header, COLUMNS)

    def found(paths: list[str]) -> int:
        return len(_pool_images(pool, set(map(_unescape, paths)), path.parent))

    if match_header(sheet.header, {"path": PATH_HEADERS}):
        places |= file_columns(sheet, {}, found)
    named = _class_column(sheet, classes, set(places.values()))
    if "answer" not in places and (named is None or match_header(sheet.header, SCORES)):
        raise OdstError(f"{path} has no column called 'answer'. Add one, with yes, no or a class in each row.")
    if "answer" not in places:
        _check_no_other_answers(sheet, {named, *places.values()})
    if named is not None:
        places["class" if "answer" in places else "answer"] = named
    rows = (
        (number, {name: as_text(_unescape(row.get(name, ""))) for name in (*HEADER, "folder", "path")})
        for number, row in sheet.pick(places)
    )
    return [(number, row | {"id": joined(row)}) for number, row in rows if row["answer"]]


def _check_no_other_answers(sheet: Table, taken: set[int | None]) -> None:
    """Refuse a column of noes under an unknown heading, since the class alone would confirm those rows' images."""
    for place in sorted(set(range(len(sheet.header))) - taken):
        meanings = {_meaning(cell, None, ())[0] for cell in {row[place] for _, row in sheet.rows} - {""}}
        if None not in meanings and meanings - {"relevant"} and plain(sheet.header[place]) not in ("", *PATH_HEADERS):
            raise OdstError(
                f"The column {sheet.header[place]!r} of {sheet.name} may hold the answers. If it does, call it "
                "'answer'. If not, give that name to the column of classes."
            )


def _class_column(sheet: Table, classes: Sequence[str], taken: set[int]) -> int | None:
    """Find the column of classes: by its heading, or else as the one whose cells all name classes."""
    place = label_column("", sheet.header, {})[0]
    if place is not None:
        return place
    for place in sorted(set(range(len(sheet.header))) - taken):
        cells = {row[place] for _, row in sheet.rows} - {""}
        if cells and all(class_called(cell, classes) and not cell.isdecimal() for cell in cells):
            return place
    return None


def _pool_images(pool: Images | None, paths: set[str], folder: Path) -> dict[str, dict[str, str]]:
    """The `id` and `hash` of each path that names one image of the pool."""
    if pool is None or not paths:
        return {}
    rows = rows_by_path(pool, paths, folder)
    shown = Shown.of(pool, np.array(list(rows.values()), np.int64))
    return {path: {"id": each.id, "hash": f"{each.hash:016x}"} for path, each in zip(rows, shown, strict=True)}


def _meaning(cell: str, name: str | None, classes: Sequence[str]) -> tuple[str | None, str | None]:
    """The answer that a cell gives, and its class. The cell may name the class itself."""
    word = re.sub(r"[\s_]|(?<=\w)-|[.!]$", "", cell).casefold()
    named = class_called(cell, classes)
    if word in ANSWERS:
        return word, name
    if named and name in (None, named):
        return "relevant", named
    return WORDS.get(word), name


def _answer(row: dict[str, str], classes: Sequence[str]) -> Answer:
    content = re.fullmatch(r"h?([0-9a-f]{16})", row["hash"].lower())
    drawn = plain(row["drawn"]) or "imported"
    sought = _class_list(row["sought"]) if row["sought"] else None
    written = class_called(row["class"], list({*classes, *(sought or ())})) or row["class"] or None
    answer, name = _meaning(row["answer"], written, classes)
    if content is None:
        remedy = ", or give outliers from elsewhere as --ood-validation" if answer in ("no", "ood") else ""
        raise ValueError(
            f"has no valid hash, and {row['id']!r} is not the path of one image in the pool. Correct it{remedy}"
        )
    if answer is None:
        raise ValueError(f"has the answer {row['answer']!r}. Write yes, no, unsure or the name of a class")
    if drawn not in DRAWS:
        raise ValueError(f"has the draw {row['drawn']!r}. Choose from {', '.join(DRAWS)}")
    if name and classes and name not in {*classes, *(sought or ())}:
        raise ValueError(f"has the class {name!r}, which the task lacks. Choose from {some(classes)}")
    if sought and classes and sought.isdisjoint(classes):
        raise ValueError(
            f"was answered while {some(sorted(sought))} were sought, and the task has none of those classes. "
            "If they were renamed, attach their label store instead"
        )
    if answer in ("no", "unsure") and name and not row["sought"]:  # Beside a class, it says nothing of the others.
        sought = frozenset([name])
    answer = "ood" if answer == "no" else answer
    picture = re.fullmatch(r"h([0-9a-f]{16})", row["pixels"].lower())
    marked = plain(row["marked"]) not in ("0", "false", "no")
    label = Label(int(content[1], 16), row["id"], drawn, answer, name)
    box = _box(row["box_shares"], label) if row["box_shares"] else None
    return Answer(label, sought, marked, picture and int(picture[1], 16), box)


def _box(cell: str, label: Label) -> Box | None:
    """The box in a cell. It is dropped if the row's answer has been edited to confirm no class."""
    try:
        box = Box(*json.loads(cell)).checked(label.id)
    except (OdstError, TypeError, ValueError):
        raise ValueError(
            f"has the box {cell!r}. Write its left, top, right and bottom as shares of the image, such as "
            "[0.1, 0.2, 0.5, 0.9], or leave the cell empty"
        ) from None
    return box if label.answer == "relevant" and label.name else None


def _class_list(cell: str) -> frozenset[str]:
    try:
        names = json.loads(cell)
    except ValueError:
        names = None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('needs its sought classes as a list, such as ["cat", "dog"], or an empty cell')
    return frozenset(map(as_text, names))


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
