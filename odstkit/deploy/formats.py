"""The files that an export holds beside its images. A new format is one more function here, with `@file_format`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from odstkit.data.capture import capture_of
from odstkit.deploy.annotation_files import coco, frame_rates_of, megadetector
from odstkit.deploy.model_files import ModelFiles
from odstkit.deploy.photo import Photo, Row
from odstkit.embeddings.saved import write_embeddings
from odstkit.result import Classifier, Result
from odstkit.storage.files import write_csv, write_json, write_text

BOX_COLUMNS = ("x0", "y0", "x1", "y1", "box")
COLUMNS = ("id", "label", "confidence", "file", "source", "problem", "score", "origin", "split", "claim", *BOX_COLUMNS)
CLAIMS = {
    "confirmed": "An answer confirmed it.",
    "event": "An answer confirmed its burst or clip as a whole. This frame may lack the subject.",
    "proposed": "The model proposes it, and nobody has checked it.",
    "rejected": "An answer says that it is of none of the classes.",
    "labelled": "It was given with its label.",
}


@dataclass(frozen=True, eq=False)
class Export:
    """What a format may write about."""

    result: Result
    rows: list[Row]
    """Each exported image, with its file's place in the export."""
    read: Callable[[str], bytes]
    """Gives the content of a row's file."""
    model: Classifier
    model_files: ModelFiles
    report: str

    def size_of(self, row: Row) -> tuple[int, int]:
        """The width and height of a row's file when it is upright."""
        return capture_of(self.read(row.file))[:2]


Writer = Callable[[Export, Path], None]


class Format(NamedTuple):
    file: str
    write: Writer


FORMATS: dict[str, Format] = {}
"""By the name that `--format` takes."""


def file_format(name: str, file: str) -> Callable[[Writer], Writer]:
    def register(write: Writer) -> Writer:
        FORMATS[name] = Format(file, write)
        return write

    return register


def format_files() -> set[str]:
    return {each.file for each in FORMATS.values()}


@file_format("folders", "selection.csv")
def _table(export: Export, path: Path) -> None:
    claims = [(each.names, each.claim()) for each in export.result.certificates]

    def claim(photo: Photo) -> str:
        if photo.origin != "certified":
            return CLAIMS[photo.origin]
        return " ".join(text for names, text in claims if photo.label in names)

    def cells(row: Row) -> list[object]:
        photo = row.photo
        named = vars(photo) | {"file": row.file, "source": photo.id, "problem": row.problem, "claim": claim(photo)}
        if row.box and row.file:
            pixels = np.round(np.multiply(row.box, export.size_of(row) * 2), 1).tolist()
            named |= dict(zip(BOX_COLUMNS, [*pixels, row.box_origin], strict=True))
        return [named.get(name) for name in COLUMNS]

    write_csv(path, COLUMNS, map(cells, export.rows))


@file_format("coco", "coco.json")
def _coco(export: Export, path: Path) -> None:
    write_json(path, coco(export.rows, export.result.classes, export.size_of))


@file_format("megadetector", "megadetector.json")
def _megadetector(export: Export, path: Path) -> None:
    result = export.result
    held = result.pool.find(np.array([row.photo.picture for row in export.rows], np.uint64))
    write_json(path, megadetector(export.rows, result.classes, frame_rates_of(result.pool.subset(held))))


@file_format("report", "report.html")
def _report(export: Export, path: Path) -> None:
    write_text(path, export.report)


@file_format("torch", "model.pt2")
def _torch(export: Export, path: Path) -> None:
    export.model_files.write_torch(path)


@file_format("boxes", "model-with-boxes.pt2")
def _torch_with_boxes(export: Export, path: Path) -> None:
    export.model_files.write_torch(path, boxes=True)


@file_format("boxes-onnx", "model-with-boxes.onnx")
def _onnx_with_boxes(export: Export, path: Path) -> None:
    export.model_files.write_onnx(path, boxes=True)


@file_format("onnx", "model.onnx")
def _onnx(export: Export, path: Path) -> None:
    export.model_files.write_onnx(path)


@file_format("scores", "scores.csv")
def _scores(export: Export, path: Path) -> None:
    table = export.result.table()
    write_csv(path, list(table), table.itertuples(index=False))


@file_format("embeddings", "embeddings.npz")
def _embeddings(export: Export, path: Path) -> None:
    write_embeddings(path, export.result.pool, *export.model.embed(export.result.pool))
