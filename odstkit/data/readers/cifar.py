"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton), from the official files or from Parquet copies."""

import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from scipy.io.matlab import MatReadError

from odstkit.data.catalogue import locate
from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.pack import pack
from odstkit.data.readers.arrays import Made, made_once
from odstkit.data.readers.parquet import Parquet
from odstkit.errors import OdstError
from odstkit.storage.files import stamp


class Layout(NamedTuple):
    folder: str
    archive: str
    meta: str
    splits: dict[str, list[str]]
    labels: str
    names: str


DAMAGE = (
    *(AttributeError, EOFError, IndexError, KeyError, MatReadError, OSError, TypeError, ValueError),
    *(pickle.PickleError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
LAYOUTS = {
    "cifar10": Layout(
        "cifar-10-batches-py",
        "cifar-10-python.tar.gz",
        "batches.meta",
        {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]},
        "labels",
        "label_names",
    ),
    "cifar100": Layout(
        "cifar-100-python",
        "cifar-100-python.tar.gz",
        "meta",
        {"train": ["train"], "test": ["test"]},
        "fine_labels",
        "fine_label_names",
    ),
}


class ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain values. A pickle that asks for anything else could run code, and is refused."""

    ALLOWED = {
        ("_codecs", "encode"),
        ("numpy", "dtype"),
        ("numpy", "ndarray"),
        ("numpy._core.multiarray", "_reconstruct"),
        ("numpy._core.multiarray", "scalar"),
        ("numpy._core.numeric", "_frombuffer"),
    }

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which no data file needs")
        return super().find_class(module, name)


@contextmanager
def expecting(path: Path, dataset: str) -> Iterator[None]:
    """Turn an error in reading a public dataset's file into a message that says to get it again."""
    try:
        yield
    except DAMAGE as error:
        raise OdstError(f"{path} is not a whole copy of {dataset} ({error}). Get it again.") from None


def unpickle(file: IO[bytes]) -> dict[str, Any]:
    table = ArraysOnly(file, encoding="latin1").load()
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in table.items()}


def read_official(path: Path, dataset: str, split: str, framing: Framing) -> Images:
    """Read a split from the official archive, or from the folder that it unpacks to."""
    layout = LAYOUTS[dataset]
    wanted = [layout.meta, *layout.splits[split]]

    def make() -> Made:
        with expecting(path, dataset):
            tables = {}
            if path.is_dir():
                for name in wanted:
                    with (path / name).open("rb") as file:
                        tables[name] = unpickle(file)
            else:
                with tarfile.open(path) as archive:
                    for member in archive:
                        name = PurePosixPath(member.name).name
                        content = archive.extractfile(member) if name in wanted else None
                        if content:
                            tables[name] = unpickle(content)
            meta, *batches = (tables[name] for name in wanted)
            pixels = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            names = [name.decode() if isinstance(name, bytes) else name for name in meta[layout.names]]
            return pixels, np.concatenate([batch[layout.labels] for batch in batches]), names

    files = [path / name for name in wanted] if path.is_dir() else [path]
    for file in files:
        if not file.exists():
            raise OdstError(f"{file} is missing. Unpack {layout.archive} again.")
    key = [(file.absolute(), stamp(file), split) for file in files]
    return made_once(key, make, framing, files).prefixed(f"{split}/")


def read_cifar(root: Path, framing: Framing, split: Literal["train", "test"] = "train", *, dataset: str) -> Images:
    files = locate(dataset, root, split)
    if files[0].suffix != ".parquet":
        return read_official(files[0], dataset, split, framing)
    return join([pack(Parquet(file), framing).prefixed(f"{file.name}/") for file in files])
