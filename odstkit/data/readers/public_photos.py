"""Public datasets that come as image files. Each reader takes the data root and the framing first."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from scipy.io import loadmat

from odstkit.data.catalogue import locate
from odstkit.data.containers import Container, Content, Entry, Listing, Skipped
from odstkit.data.decode import Framing
from odstkit.data.images import Images, join
from odstkit.data.pack import pack
from odstkit.data.readers.cifar import expecting
from odstkit.data.readers.folders import Folder
from odstkit.errors import OdstError
from odstkit.storage.files import stamp


@dataclass
class Lmdb(Container):
    """One of LSUN's folders. Its keys are hashes, so the first `most` are a fair sample."""

    most: int | None = None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import lmdb

        try:
            with lmdb.open(str(self.path), readonly=True, lock=False, readahead=False) as store:
                if (self.path / "data.mdb").stat().st_size < (store.info()["last_pgno"] + 1) * store.stat()["psize"]:
                    raise lmdb.Error("data.mdb is cut short")  # Reading past its end would crash the process.
                with store.begin() as reading:
                    yield reading
        except lmdb.Error as error:
            raise OdstError(f"{self.path} is not a whole LSUN folder ({error}). Unpack it again.") from None

    def listing(self) -> Listing:
        with self._opened() as reading:
            version, label = stamp(self.path / "data.mdb"), self.path.name.rsplit("_", 2)[0]
            keys = islice(reading.cursor().iternext(values=False), self.most)
            return Listing([Entry(key.decode("latin1"), version, label) for key in keys])

    def read(self, names: Sequence[str]) -> Iterator[Content]:
        with self._opened() as reading:
            for name in names:
                yield reading.get(name.encode("latin1"), b"")


def read_lsun(root: Path, framing: Framing, folders: tuple[str, ...], count: int | None = None) -> Images:
    """Read LSUN `folders`, named without `_lmdb`, such as classroom_val. `count` is shared evenly among them."""
    if not folders or (count is not None and count < 1):
        raise OdstError("An LSUN source needs at least one of `folders`, and any `count` must be above 0.")
    each = count and -(-count // len(folders))
    return join([pack(Lmdb(locate("lsun", root, name)[0], each), framing).prefixed(f"{name}/") for name in folders])


def _listed(folder: Path, files: Iterable[tuple[Path, str]], framing: Framing) -> Images:
    listing = Listing()
    for path, label in files:
        name = path.relative_to(folder).as_posix()
        if path.is_file():
            listing.entries.append(Entry(name, stamp(path), label))
        else:
            listing.skipped.append(Skipped(name, "the dataset lists it, but it is missing"))
    return pack(Folder(folder), framing, listing)


def read_flowers(root: Path, framing: Framing, split: Literal["train", "val", "test"] = "test") -> Images:
    """Read Oxford Flowers. Its classes are named by the files' own numbers, "1" to "102"."""
    folder = locate("flowers", root)[0].parent
    with expecting(folder, "Flowers"):
        numbers = loadmat(folder / "setid.mat")[{"train": "trnid", "val": "valid", "test": "tstid"}[split]].ravel()
        labels = loadmat(folder / "imagelabels.mat")["labels"].ravel()
        files = [(folder / f"jpg/image_{number:05}.jpg", str(labels[number - 1])) for number in numbers.tolist()]
    return _listed(folder, files, framing)


def _by_torchvision(name: str, folder: Path, split: str, framing: Framing) -> Images:
    from torchvision import datasets

    with expecting(folder, name):
        try:
            found = getattr(datasets, name)(folder.parent, split, loader=Path)
        except RuntimeError:
            raise ValueError("some of its folders are missing") from None
        files = [(path, found.classes[label]) for path, label in found]
    return _listed(folder, files, framing)


def read_food101(root: Path, framing: Framing, split: Literal["train", "test"] = "test") -> Images:
    return _by_torchvision("Food101", locate("food101", root)[0], split, framing)


def read_aircraft(root: Path, framing: Framing, split: Literal["train", "val", "trainval", "test"] = "test") -> Images:
    return _by_torchvision("FGVCAircraft", locate("aircraft", root)[0], split, framing)


def read_office31(root: Path, framing: Framing, domain: Literal["amazon", "dslr", "webcam"]) -> Images:
    return pack(Folder(locate("office31", root, domain)[0]), framing)


def read_visda(root: Path, framing: Framing, split: Literal["train", "validation"]) -> Images:
    """Read VisDA, whose `train` is synthetic and `validation` real. Its image_list.txt only repeats the folders."""
    folder = Folder(locate("visda", root, split)[0])
    listing = folder.listing()
    listing.skipped = [entry for entry in listing.skipped if entry.path != "image_list.txt"]
    return pack(folder, framing, listing)
