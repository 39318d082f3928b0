"""Small files in the publishers' layouts, written from their descriptions and without odstkit.

In each, the first image is `FIRST`, which no flip, transposition or change of channel order leaves alone.
"""

import gzip
import json
import pickle
import struct
from itertools import count

import lmdb
import numpy as np
from helpers import encoded, lopsided
from scipy.io import savemat

FIRST = lopsided()
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
NAMED = (
    "apple bed bowl bus camel chair couch dolphin girl lamp lobster mouse otter pickup_truck plain rabbit rose skunk"
)
CIFAR100 = sorted([*NAMED.split(), "squirrel", "tank", "train", "whale", *(f"other_{n:02}" for n in range(78))])
SCENES = "bedroom bridge church_outdoor classroom conference_room dining_room kitchen living_room restaurant tower"
OFFICE_NAMES = (
    "back_pack bike bike_helmet bookcase bottle calculator desk_chair desk_lamp desktop_computer file_cabinet "
    "headphones keyboard laptop_computer letter_tray mobile_phone monitor mouse mug paper_notebook pen phone printer "
    "projector punchers ring_binder ruler scissors speaker stapler tape_dispenser trash_can"
)
OFFICE = OFFICE_NAMES.split()
VISDA = "aeroplane bicycle bus car horse knife motorcycle person plant skateboard train truck".split()  # noqa: SIM905
SEEDS = count(1)


def images(number, first=True):
    found = np.random.default_rng(next(SEEDS)).integers(0, 256, (number, 32, 32, 3), dtype=np.uint8)
    found[0] = FIRST if first else found[0]
    return found


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def planes(pixels):
    """All of the red values row by row, then the green, then the blue."""
    return np.array([np.concatenate([image[:, :, channel].ravel() for channel in range(3)]) for image in pixels])


def cifar(root, each=3):
    def batch(path, key, classes, per_class):
        labels = list(range(classes)) * per_class
        put(path, pickle.dumps({"data": planes(images(len(labels), first=False)), key: labels}, 2))

    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        batch(root / "cifar-10-batches-py" / name, "labels", 10, each)
    put(root / "cifar-10-batches-py/batches.meta", pickle.dumps({"label_names": CIFAR10}, 2))
    batch(root / "cifar-100-python/train", "fine_labels", 100, 3)
    batch(root / "cifar-100-python/test", "fine_labels", 100, 1)
    put(root / "cifar-100-python/meta", pickle.dumps({"fine_label_names": CIFAR100}, 2))


def corruptions(root, names, classes=10):
    folder = root / f"CIFAR-{classes}-C"
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "labels.npy", np.tile(np.arange(classes, dtype=np.uint8)[::-1], 5))
    for name in names:
        np.save(folder / f"{name}.npy", images(5 * classes))


def tiny_images(root):
    put(root / "tiny_images.bin", b"".join(image.tobytes(order="F") for image in images(40)) + b"half a record")
    lists = {"cifar": "3\n3\n79302017\n", "cifar10_train": "5\n", "cifar10_test": "7\n9000000\n", "cifar101": "39\n"}
    for name, lines in (lists | {"cifar100_train": "5\n", "cifar100_test": "11\n"}).items():
        put(root / "TinyImagesExclusionIdcs" / f"80mn_{name}_idxs.txt", lines)


def lsun(folder, number):
    folder.mkdir(parents=True)
    with lmdb.open(str(folder), map_size=1 << 22) as store, store.begin(write=True) as writing:
        for place, image in enumerate(images(number, first=folder.name.startswith("classroom_val"))):
            writing.put(f"{place:040x}".encode(), encoded(image, "WEBP", lossless=True))


def arrays(root):
    np.save(root / "cifar10.1_v6_data.npy", images(20))
    np.save(root / "cifar10.1_v6_labels.npy", (np.arange(20, dtype=np.int32) + 3) % 10)
    np.save(root / "300K_random_images.npy", images(20))
    for split in ("train", "test"):
        savemat(
            root / f"{split}_32x32.mat",
            {"X": np.stack(list(images(40)), axis=-1), "y": 10 - np.arange(40)[:, None] % 10},
        )
    put(
        root / "train_data_batch_1",
        pickle.dumps({"data": planes(images(9)), "labels": [1] * 9, "mean": np.zeros(3072)}),
    )
    for number in (2, 10):
        np.savez(root / f"train_data_batch_{number}.npz", data=planes(images(3, False)), labels=[1000] * 3, mean=[0.0])
    grey = images(3)[:, :28, :28, 0]
    put(
        root / "MNIST/raw/train-images-idx3-ubyte.gz",
        gzip.compress(struct.pack(">4I", 2051, 3, 28, 28) + grey.tobytes()),
    )
    put(root / "MNIST/raw/train-labels-idx1-ubyte", struct.pack(">2I", 2049, 3) + bytes([7, 0, 9]))


def photos(root):
    """Lossless, under the publishers' names, so that pixels can be compared."""
    for number, image in enumerate(images(3)[::-1], 1):
        put(root / f"flowers-102/jpg/image_{number:05}.jpg", encoded(image))
    savemat(root / "flowers-102/imagelabels.mat", {"labels": np.array([[1, 102, 77]], np.uint8)})
    savemat(root / "flowers-102/setid.mat", {"trnid": [[1]], "valid": [[1]], "tstid": np.array([[3, 2]], np.uint16)})
    for name, image in zip(("waffles/11", "pho/22", "pho/33"), images(3), strict=True):
        put(root / f"food-101/images/{name}.jpg", encoded(image))
    put(root / "food-101/meta/test.json", json.dumps({"waffles": ["waffles/11"], "pho": ["pho/22"]}))
    data = root / "fgvc-aircraft-2013b/data"
    for name, image in zip(("0034309", "1025794", "0000001"), images(3), strict=True):
        put(data / f"images/{name}.jpg", encoded(image))
    put(data / "variants.txt", "707-320\nF-16A/B\nCessna 172\n")
    put(data / "images_variant_test.txt", "0034309 Cessna 172\n1025794 F-16A/B\n")


def domains(root, office=7, visda=5):
    for folder, classes, number, ending in [
        ("amazon/images", OFFICE, office, "jpg"),
        ("office31/webcam", OFFICE, office, "jpg"),
        ("visda/train", VISDA, visda, "png"),
        ("visda/validation", VISDA, visda, "jpg"),
    ]:
        names = [f"{name}/frame_{n:04}.{ending}" for name in classes for n in range(number)]
        for name, image in zip(names, images(len(names), folder in ("amazon/images", "visda/train")), strict=True):
            put(root / folder / name, encoded(image))
        if "visda" in folder:
            put(
                root / folder / "image_list.txt",
                "".join(f"{name} {place // number}\n" for place, name in enumerate(names)),
            )


def everything(root):
    for write in (cifar, tiny_images, arrays, photos, domains):
        write(root)
    for name in ["classroom_val", *(f"{scene}_train" for scene in SCENES.split())]:
        lsun(root / f"{name}_lmdb", 3)
    corruptions(root, ["fog"])
    corruptions(root, ["fog"], 100)
    return root
