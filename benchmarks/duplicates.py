"""The time and memory of the search for duplicates. It needs the real CIFAR-10 under ODSTKIT_DATA."""

import time
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist
from timing import Row, in_child

from odstkit.compute.hardware import device_name
from odstkit.data import catalogue
from odstkit.data.decode import Framing
from odstkit.data.duplicates import nearest
from odstkit.data.images import Images, join
from odstkit.data.manifest import data_root
from odstkit.data.readers.cifar import read_cifar


def cifar10(split: str) -> Images:
    return read_cifar(data_root(None), Framing(32), split, dataset="cifar10")


def search(queries: int, copies: int) -> None:
    test, train = cifar10("test").take(np.arange(queries)), join([cifar10("train")] * copies)
    start = time.perf_counter()
    nearest(test, train, device_name())
    print(time.perf_counter() - start)


def measure() -> Iterator[Row]:
    what = "The nearest of CIFAR-10's 50,000 training images to each of its 10,000 test images"
    if not catalogue.find("cifar10", data_root(None)):
        yield what, "Not measured: it needs CIFAR-10"
        return
    sample, train = cifar10("test").take(np.arange(0, 10_000, 200)), cifar10("train")
    blocks = (train.take(rows).reshape(len(rows), -1) for rows in train.blocks(5000))
    exact = np.hstack([cdist(sample.reshape(len(sample), -1), block) for block in blocks]) / 255
    match, distance = nearest(sample, train, device_name())
    same = np.array_equal(match, exact.argmin(axis=1)) and np.allclose(distance, exact.min(axis=1), rtol=1e-12, atol=0)
    took, peak = in_child("import duplicates; duplicates.search(10_000, 1)")
    verdict = "equals" if same else "DIFFERS FROM"
    yield what, f"{float(took):.0f} s and {peak:.2f} GB. On 50 it {verdict} float64 brute force"
    few, many = (in_child(f"import duplicates; duplicates.search(200, {copies})")[1] for copies in (1, 10))
    yield "Memory for 200 of them, against 50,000 and against 500,000", f"{few:.2f} and {many:.2f} GB"
