"""Embeddings that were computed elsewhere: a NumPy or Parquet file with an id for each."""

import zipfile
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch import nn

from odstkit.data.readers.archives import check_expansion
from odstkit.data.readers.columns import PATH_HEADERS
from odstkit.data.shard import as_text
from odstkit.data.tables import plain
from odstkit.errors import OdstError, some
from odstkit.models.backbone import Backbone

ENDINGS = (".npz", ".npy", ".parquet")
ID_NAMES = ("ids", "id", "imageid", *PATH_HEADERS, "paths", "files", "filenames", "names")
LAYOUT = "It must be an .npz with the arrays `ids` and `embeddings`, or Parquet with a column `id` and one of lists."


class Precomputed(Backbone):
    @classmethod
    def of(cls, name: str, file: Path, version: str) -> "Precomputed":
        return cls(name, str(file), version, _read(file, version)[1].shape[1], size=64)

    def table(self) -> tuple[dict[str, int], np.ndarray]:
        """Return the row of each id, and the embeddings."""
        return _read(Path(self.folder), self.version)

    def trunk(self, size: int | None = None) -> nn.Module:
        raise OdstError(f"{self.name} holds embeddings, and no network to run or to fine-tune. Give a model.")


@lru_cache(2)
def _read(file: Path, _version: str) -> tuple[dict[str, int], np.ndarray]:
    try:
        columns = _parquet(file) if file.suffix.lower() == ".parquet" else _arrays(file)
    except (ValueError, EOFError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
        reason = "it holds Python objects, or is no NumPy file" if "pickle" in str(error) else error
        raise OdstError(f"Cannot read embeddings from {file}: {reason}. {LAYOUT}") from None
    ids = next((columns[name] for wanted in ID_NAMES for name in columns if plain(name) == wanted), None)
    matrices = [array for array in columns.values() if array.ndim == 2 and array.dtype.kind in "fiu" and array.size]
    if ids is None or ids.ndim != 1 or len(matrices) != 1 or len(ids) != len(matrices[0]):
        shapes = some(f"{name} {array.shape}" for name, array in columns.items())
        raise OdstError(f"Cannot tell the ids and the embeddings of {file}, which holds {shapes}. {LAYOUT}")
    vectors = matrices[0].astype(np.float32, copy=False)
    rows: dict[str, int] = {}
    for row, value in enumerate(ids.tolist()):
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        first = rows.setdefault(as_text(text).replace("\\", "/").removeprefix("./"), row)
        if first != row and not np.array_equal(vectors[first], vectors[row]):
            raise OdstError(f"{file} has two different embeddings for the id {text!r}. Give each image its own id.")
    bad = np.flatnonzero(~np.isfinite(vectors.sum(axis=1)))
    if len(bad):
        raise OdstError(f"In {file}, the embedding of {some(ids[bad].tolist(), 3)} is not finite. Compute it again.")
    return rows, vectors


def _arrays(file: Path) -> dict[str, np.ndarray]:
    loaded = np.load(file, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        raise ValueError("it is a single array, with no ids")
    with loaded:
        check_expansion(file, sum(member.file_size for member in loaded.zip.infolist()))
        return dict(loaded)


def _parquet(file: Path) -> dict[str, np.ndarray]:
    table, found = pq.read_table(file), {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not hasattr(column.type, "value_field"):
            found[name] = column.to_numpy()
        elif pa.types.is_floating(column.type.value_type) or pa.types.is_integer(column.type.value_type):
            lists = column.combine_chunks()
            if len(lists.value_lengths().unique()) != 1 or lists.null_count:
                raise ValueError(f"the lists in its column {name!r} differ in length")
            found[name] = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)
    return found
