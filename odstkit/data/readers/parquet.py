"""Parquet files in the Hugging Face image layout: a column of {bytes, path}, and perhaps one of labels."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from odstkit.data.containers import Container, Content, Entry, Listing
from odstkit.data.readers.arrays import label_name
from odstkit.data.readers.columns import PATH_HEADERS, label_column, labels_in
from odstkit.data.readers.folders import read_file
from odstkit.data.tables import plain
from odstkit.errors import OdstError, some
from odstkit.storage.files import stamp


@dataclass
class Parquet(Container):
    chosen: dict[str, str] = field(default_factory=dict)

    def _open(self) -> tuple[pq.ParquetFile, str]:
        try:
            file = pq.ParquetFile(self.path)
        except pa.ArrowException as error:
            raise OdstError(f"Cannot read {self.path} as Parquet ({error}). Fetch or save it again.") from None
        schema = file.schema_arrow
        images = [
            column.name
            for column in schema
            if column.type in (pa.binary(), pa.large_binary())
            or (pa.types.is_struct(column.type) and {"bytes", "path"} & {part.name for part in column.type})
        ]
        named = [name for name in images or schema.names if plain(name) in PATH_HEADERS]
        if not (named or len(images) == 1):
            raise OdstError(
                f"Cannot tell which column of {self.path} holds the images: {some(schema.names)}. Call it 'image'."
            )
        return file, (named or images)[0]

    def listing(self) -> Listing:
        file, image = self._open()
        if self.chosen.keys() - {"label"}:
            raise OdstError(f"Only the label column of {self.path} can be chosen. Call the images' column 'image'.")
        header = [name for name in file.schema_arrow.names if name != image]
        place, note = label_column(self.path.name, header, self.chosen)
        column = None if place is None else header[place]
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        feature = described.get("info", {}).get("features", {}).get(column, {})
        # A column with a list of labels describes them one level down.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        names, version = feature.get("names"), stamp(self.path)
        cells = file.read([column])[0].to_pylist() if column else [None] * file.metadata.num_rows
        labels = ((row, label) for row, cell in enumerate(cells) for label in labels_in(cell))
        entries = [Entry(str(row), version, label_name(label, names)) for row, label in labels]
        return Listing(list(dict.fromkeys(entries)), [], names, [note] if header else [])

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        file, image = self._open()
        wanted, start = sorted(map(int, names), reverse=True), 0
        try:
            for batch in file.iter_batches(64, columns=[image]):
                while wanted and wanted[-1] < start + len(batch):
                    yield self._content(batch[0][wanted.pop() - start].as_py())
                start += len(batch)
                if not wanted:
                    return
        except (OSError, pa.ArrowException) as error:
            yield from [error] * len(wanted)

    def _content(self, cell: dict | bytes | str | None) -> Content:
        data, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
        if isinstance(data, bytes):
            return data
        if not isinstance(path, str):
            return ValueError("the row has neither bytes nor a path")
        file = self.path.parent / Path(path)
        return read_file(file) if file.is_file() else ValueError(f"the row has no bytes, and {path} is missing")
