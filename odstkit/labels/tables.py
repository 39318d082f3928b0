"""Answers as a table, to carry them to another store or to bring in those that were made elsewhere."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from odstkit.data import Images
from odstkit.data.shard import as_text
from odstkit.data.tables import plain, read_columns
from odstkit.errors import OdstError, some
from odstkit.files import FORMULA_STARTS, write_csv
from odstkit.labels.answers import ANSWERS, DRAWS, Answer, Label

SPELLINGS = {"outofdistribution": "ood", "outlier": "ood", "irrelevant": "ood"} | {name: name for name in ANSWERS}
COLUMNS = {
    "hash": ("hash",),
    "id": ("id", "imageid", "path", "filename", "file", "image"),
    "drawn": ("drawn", "draw"),
    "answer": ("answer",),
    "class": ("class", "label", "classname"),
    "sought": ("sought",),
    "marked": ("marked",),
}


def write_answers(path: Path, answers: Iterable[Answer]) -> None:
    rows = (
        (f"h{label.hash:016x}", *label[1:], sought and json.dumps(sorted(sought), ensure_ascii=False), int(marked))
        for label, sought, marked in answers
    )
    write_csv(path, list(COLUMNS), rows)


def read_answers(path: Path, pool: Images | None, classes: Sequence[str]) -> list[Answer]:
    rows = [
        (number, {name: as_text(_unescape(row.get(name, ""))) for name in COLUMNS})
        for number, row in read_columns(path, COLUMNS, ["answer"])
        if row["answer"]
    ]
    hashes = _hashes_by_id(pool, {row["id"] for _, row in rows if not row["hash"]})
    found: dict[tuple[object, ...], tuple[int, Answer]] = {}
    for number, row in rows:
        try:
            answer = _answer(row, hashes, classes)
            first, earlier = found.setdefault((answer.label.hash, answer.label.drawn, *answer[1:]), (number, answer))
            if earlier.label[2:] != answer.label[2:]:
                raise ValueError(f"contradicts row {first}. Correct it")
        except ValueError as problem:
            raise OdstError(f"Row {number} of {path} {problem}; nothing was imported.") from None
    return [answer for _, answer in found.values()]


def _hashes_by_id(pool: Images | None, wanted: set[str]) -> dict[str, str]:
    if pool is None or not wanted:
        return {}
    pairs = (pair for rows in pool.blocks() for pair in zip(pool.ids_at(rows), pool.hashes_at(rows), strict=True))
    return {image: f"{content:016x}" for image, content in pairs if image in wanted}


def _answer(row: dict[str, str], hashes: dict[str, str], classes: Sequence[str]) -> Answer:
    content = re.fullmatch(r"h?([0-9a-f]{16})", row["hash"].lower() or hashes.get(row["id"], ""))
    answer, drawn, name = SPELLINGS.get(plain(row["answer"])), plain(row["drawn"]) or "imported", row["class"] or None
    sought = _class_list(row["sought"]) if row["sought"] else None
    if content is None:
        remedy = ", or give outliers from elsewhere as --ood-validation" if answer == "ood" else ""
        raise ValueError(
            f"has no valid hash, and {row['id']!r} is no id in the pool that was given. Correct it{remedy}"
        )
    if answer is None or drawn not in DRAWS:
        raise ValueError(f"needs an answer from {', '.join(ANSWERS[:4])}, and a draw from {', '.join(DRAWS)}")
    if name and classes and name not in {*classes, *(sought or ())}:
        raise ValueError(f"has the class {name!r}, which the task lacks. Choose from {some(classes)}")
    if sought and classes and sought.isdisjoint(classes):
        raise ValueError(
            f"was answered while {some(sorted(sought))} were sought, and the task has none of those classes. "
            "If they were renamed, attach their label store instead"
        )
    marked = plain(row["marked"]) not in ("0", "false", "no")
    return Answer(Label(int(content[1], 16), row["id"], drawn, answer, name), sought, marked)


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
