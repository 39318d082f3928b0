"""Public datasets that come as arrays. Each reader takes the data root and the framing first."""

import gzip
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.io import loadmat

from odstkit.data.catalogue import locate
from odstkit.data.decode import Framing
from odstkit.data.images import Images, class_order, join
from odstkit.data.readers.arrays import Made, converted_once, load_array_file, read_array, read_array_file
from odstkit.data.readers.cifar import CIFAR10_CLASSES, expecting, unpickle
from odstkit.data.shard import map_in_place
from odstkit.errors import OdstError

RECORD = 3 * 32 * 32
TINY_LISTS = {"cifar": 1, "cifar10_train": 0, "cifar10_test": 0, "cifar100_train": 0, "cifar100_test": 0, "cifar101": 0}
"""The lists of CIFAR's images within Tiny Images, and the number that each counts from."""
DIGITS = [str(digit) for digit in range(10)]


def read_tiny_images(root: Path, framing: Framing, exclude_cifar: bool = True) -> Images:
    """Map a user's own copy of Tiny Images, or its start, in place. An image's id is its record's number, from 0."""
    [path] = locate("tiny-images", root)
    if replace(framing, squash=False) != Framing(32):
        raise OdstError("Tiny Images is read in place, at 32x32. Give its manifest the line: size = 32")
    count = path.stat().st_size // RECORD
    if not count:
        raise OdstError(f"{path} is shorter than one image. Copy it again.")
    kept = np.ones(count, bool)
    if exclude_cifar:
        for name, first in TINY_LISTS.items():
            [listed] = locate("tiny-images-lists", root, name)
            with expecting(listed, "that list"):
                rows = np.loadtxt(listed, np.int64, ndmin=1, encoding="utf-8-sig") - first
            kept[rows[(rows >= 0) & (rows < count)]] = False
    shard = map_in_place(path, (count, 3, 32, 32), axes=(0, 3, 2, 1))  # Each record is column-major.
    index = np.flatnonzero(kept)
    return Images((shard,), index, index).unlabelled()


def read_300k(root: Path, framing: Framing) -> Images:
    return read_array_file(locate("300k-random", root)[0], framing)


def read_cifar10_1(root: Path, framing: Framing, version: Literal["v4", "v6"] = "v6") -> Images:
    [path] = locate("cifar10.1", root, version)
    with expecting(path, "CIFAR-10.1"):
        labels = np.load(path.with_name(f"cifar10.1_{version}_labels.npy"))
    return read_array(load_array_file(path)[0], framing, labels, CIFAR10_CLASSES, path)


def read_svhn(root: Path, framing: Framing, split: Literal["train", "test", "extra"] = "train") -> Images:
    [path] = locate("svhn", root, split)

    def make() -> Made:
        with expecting(path, "SVHN"):
            table = loadmat(path)
            return table["X"].transpose(3, 0, 1, 2), table["y"].ravel() % 10, DIGITS  # The digit 0 is stored as 10.

    return converted_once(path, make, framing)


def read_mnist(root: Path, framing: Framing, split: Literal["train", "t10k"] = "train") -> Images:
    path = locate("mnist", root, split)[0]

    def values(file: Path, magic: int, axes: int) -> np.ndarray:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        found, *shape = np.frombuffer(content, ">u4", 1 + axes)
        if found != magic:
            raise ValueError(f"{file.name} has the wrong header")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)

    def make() -> Made:
        with expecting(path, "MNIST"):
            labels = path.with_name(f"{split}-labels-idx1-ubyte")
            labels = labels if labels.exists() else labels.with_suffix(".gz")
            return values(path, 2051, 3), values(labels, 2049, 1), DIGITS

    return converted_once(path, make, framing)


def read_imagenet32(root: Path, framing: Framing, split: Literal["train", "val"] = "train") -> Images:
    """Read ImageNet32. Its classes are named by the files' own numbers, "1" to "1000", as in map_clsloc.txt."""

    def make(path: Path) -> Made:
        with expecting(path, "ImageNet32"), path.open("rb") as file:
            table = np.load(file) if path.suffix == ".npz" else unpickle(file)
            pixels = table["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            return pixels, np.asarray(table["labels"]) - 1, [str(number) for number in range(1, 1001)]

    files = {path.stem: path for path in locate("imagenet32", root, split)}  # A pickle and its .npz count once.
    parts = {name: converted_once(path, partial(make, path), framing) for name, path in files.items()}
    return join([parts[name].prefixed(f"{name}/") for name in class_order(files)])
