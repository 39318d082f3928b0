import shutil

import layouts
import numpy as np
import pytest
from layouts import FIRST

from odstkit import OdstError
from odstkit.data.decode import Framing
from odstkit.data.originals import originals
from odstkit.data.sources import source_of


def read(root, reader, size=32, **keys):
    return source_of("x", {"x": {"reader": reader, **keys}}).read(root, Framing(size))


@pytest.mark.parametrize(
    ("reader", "keys", "count", "label"),
    [
        ("tiny-images", {"exclude_cifar": False}, 40, None),
        ("300k-random", {}, 20, None),
        ("cifar10.1", {}, 20, "cat"),
        ("svhn", {"split": "test"}, 40, "0"),
        ("imagenet32", {}, 15, "1"),
        ("lsun", {"folders": "classroom_val"}, 3, "classroom"),
        ("flowers", {}, 2, "77"),
        ("food101", {}, 2, "waffles"),
        ("aircraft", {}, 2, "Cessna 172"),
        ("office31", {"domain": "amazon"}, 217, "back_pack"),
        ("visda", {"split": "train"}, 60, "aeroplane"),
    ],
)
def test_a_reader_gives_the_publishers_pixels_and_labels(public, reader, keys, count, label):
    images = read(public, reader, **keys)
    assert len(images) == len(set(images.ids)) == count
    assert not images.skipped
    assert np.array_equal(images[0], FIRST)
    assert images.labels[0] == -1 if label is None else images.classes[images.labels[0]] == label
    assert not isinstance(next(originals(images, np.arange(1)))[2], Exception)


def test_mnist_with_and_without_gzip(public):
    images = read(public, "mnist", 28)
    assert images.labels.tolist() == [7, 0, 9]
    assert np.array_equal(images[0], FIRST[:28, :28, [0, 0, 0]])


def test_labels_that_count_from_one(public):
    assert read(public, "svhn").labels[:3].tolist() == [0, 9, 8]
    imagenet = read(public, "imagenet32")
    assert imagenet.labels[[0, -1]].tolist() == [0, 999]
    assert imagenet.ids[-1] == "x/train_data_batch_10/2"


def test_only_one_exclusion_list_counts_from_one_and_entries_past_the_end_are_ignored(public):
    assert {f"x/{n}" for n in range(40)} - set(read(public, "tiny-images").ids) == {f"x/{n}" for n in (2, 5, 7, 11, 39)}


def test_lsun_shares_a_count_among_its_folders(public):
    assert read(public, "lsun", folders=["tower_train", "church_outdoor_train"], count=4).counts() == {
        "church_outdoor": 2,
        "tower": 2,
    }


def test_office31_without_the_images_level(public):
    assert list(read(public, "office31", domain="webcam").classes) == layouts.OFFICE


@pytest.mark.parametrize(
    ("reader", "keys", "file"),
    [
        ("svhn", {}, "train_32x32.mat"),
        ("mnist", {}, "MNIST/raw/train-images-idx3-ubyte.gz"),
        ("imagenet32", {}, "train_data_batch_1"),
        ("imagenet32", {}, "train_data_batch_2.npz"),
        ("cifar10.1", {}, "cifar10.1_v6_labels.npy"),
        ("300k-random", {}, "300K_random_images.npy"),
        ("flowers", {}, "flowers-102/setid.mat"),
        ("food101", {}, "food-101/meta/test.json"),
        ("lsun", {"folders": "tower_train"}, "tower_train_lmdb/data.mdb"),
    ],
)
def test_a_file_that_was_cut_off_gets_a_message(public, tmp_path, reader, keys, file):
    root = shutil.copytree(public, tmp_path / "data", ignore=shutil.ignore_patterns("amazon", "office31", "visda"))
    content = (root / file).read_bytes()
    (root / file).write_bytes(content[: len(content) // 2])
    with pytest.raises(OdstError, match="again"):
        read(root, reader, **keys)
