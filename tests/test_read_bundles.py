"""Archives, Parquet, arrays, Python objects and the official CIFAR files."""

import io
import json
import os
import pickle
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import encoded, lopsided
from PIL import Image

import odstkit
from odstkit import OdstError
from odstkit.data.decode import Framing
from odstkit.data.readers.cifar import read_cifar

STACK = np.stack([lopsided(seed) for seed in range(4)])
PNG = [encoded(image) for image in STACK]


def archive(name, members):
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as file:
            for member, content in members.items():
                file.writestr(member, content)
        return name
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as file:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            info.size = len(content)
            file.addfile(info, io.BytesIO(content))
    return name


def named(images):
    return {
        id: images.classes[label] if label >= 0 else None for id, label in zip(images.ids, images.labels, strict=True)
    }


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
@pytest.mark.parametrize("wrapper", ["", "my.set/"])
def test_archives_of_class_folders(name, wrapper):
    members = {"cat/1.png": PNG[0], "dög/1.png": PNG[1], "dög/bad.png": b"x", "cat/._1.png": b"x", ".DS_Store": b"x"}
    images = odstkit.read_images(archive(name, {wrapper + k: v for k, v in members.items()} | {"__MACOSX/a.png": b"x"}))
    assert named(images) == {f"{wrapper}cat/1.png": "cat", f"{wrapper}dög/1.png": "dög"}
    assert np.array_equal(list(images), STACK[:2])
    assert [path for path, _ in images.skipped] == [f"{wrapper}dög/bad.png"]


def test_webdataset_members_pair_by_key_across_dots_distance_and_shards():
    first = {"v1.0/a.v2.jpg": PNG[0], "v1.0/a.v3.jpg": PNG[1], "b.cls": b"10\n", "b.json": b"{}", "b.left.png": PNG[2]}
    archive("shards/0.tar", first | {"v1.0/a.v3.cls": b"2", "v1.0/a.v2.cls": b"10"})
    archive("shards/1.tar", {"b.left.png": PNG[3], "b.cls": b"-1"})
    for source in ("shards", "shards/*.tar"):
        images = odstkit.read_images(source)
        wanted = {"0.tar/v1.0/a.v2.jpg": "10", "0.tar/v1.0/a.v3.jpg": "2", "0.tar/b.left.png": "10"}
        assert named(images) == wanted | {"1.tar/b.left.png": None}
        assert np.array_equal(list(images), STACK)
        assert not images.skipped
        assert images.classes == ("2", "10")


def test_a_cut_off_or_broken_shard_is_reported_and_the_rest_is_read():
    whole = Path(archive("shards/0.tar", {f"{n}.png": PNG[n] for n in range(4)})).read_bytes()
    Path("shards/0.tar").write_bytes(whole[:9500])
    Path("shards/1.zip").write_bytes(b"not a zip")
    images = odstkit.read_images("shards")
    assert images.ids == ["0.tar/0.png", "0.tar/1.png"]
    assert {"0.tar/2.png", "1.zip"} <= dict(images.skipped).keys()
    with pytest.raises(OdstError, match="Cannot read the archive"):
        odstkit.read_images("shards/1.zip")


def test_an_archive_that_expands_past_the_limit_is_refused_unread(monkeypatch):
    with zipfile.ZipFile("bomb.zip", "w") as file:
        file.writestr("a.png", b"0")
        file.filelist[0].file_size = 1 << 40
    info = tarfile.TarInfo("a.png")
    info.size = 1 << 32
    Path("bomb.tar").write_bytes(info.tobuf() + bytes(2048))
    monkeypatch.setattr("odstkit.data.pack._append", None)
    for name in ("bomb.zip", "bomb.tar"):
        with pytest.raises(OdstError, match="past the limit"):
            odstkit.read_images(name)


def parquet(path, cells, labels, names, image="image", label="label"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": {label: {"names": names}}}})}
    pq.write_table(pa.table({image: cells, label: labels}).replace_schema_metadata(metadata), path, row_group_size=2)
    return path


def test_parquet_rows_with_paths_and_without_labels():
    Path("beside.png").write_bytes(PNG[1])
    cells = [{"bytes": PNG[0], "path": None}, *({"bytes": None, "path": path} for path in ("beside.png", "gone.png"))]
    images = odstkit.read_images(parquet("a.parquet", [*cells, None, cells[0]], [1, -1, 0, 0, 0], ["zebra", "ant"]))
    assert named(images) == {"0": "ant", "1": None, "4": "zebra"}
    assert images.classes == ("zebra", "ant")
    assert np.array_equal(list(images), STACK[[0, 1, 0]])
    assert "gone.png is missing" in dict(images.skipped)["2"]


@pytest.mark.parametrize(
    "array",
    [
        STACK,
        STACK.transpose(0, 3, 1, 2),
        STACK / 255,
        STACK.astype(np.float32),
        STACK.astype(np.int64),
        STACK.astype(np.uint16) * 257,
        np.asfortranarray(STACK),
    ],
    ids=["plain", "channels first", "0 to 1", "float 0 to 255", "int64", "16-bit", "fortran"],
)
def test_arrays_are_converted_when_there_is_no_doubt(array):
    np.save("a.npy", array)
    np.savez("a.npz", X=array, y=[2, 10, -1, 2])
    for source in ("a.npy", "a.npz", array):
        assert np.array_equal(list(odstkit.read_images(source)), STACK)
    assert list(named(odstkit.read_images("a.npz")).values()) == ["2", "10", None, "2"]


def test_grey_arrays_get_three_channels():
    for grey in (STACK[..., 0], STACK[..., :1], STACK[:, None, :, :, 0]):
        assert np.array_equal(odstkit.read_images(grey)[1], STACK[1][..., [0, 0, 0]])


@pytest.mark.parametrize(
    "array", [STACK / 64 - 2, STACK / 50, STACK[0], STACK.reshape(4, -1), STACK[:, :3], STACK * np.nan]
)
def test_a_doubtful_array_is_refused_with_its_facts(array):
    with pytest.raises(OdstError, match=rf"shape \({len(array)}, .*dtype {array.dtype} and values from"):
        odstkit.read_images(array)


def test_a_fitting_array_file_is_mapped_in_place(empty_cache):
    empty_cache()
    np.save("a.npy", STACK)
    assert np.array_equal(odstkit.read_images("a.npy")[3], STACK[3])
    assert sum(file.stat().st_size for file in Path(os.environ["ODSTKIT_CACHE"]).rglob("*.*")) < 1000


def test_python_objects():
    from torchvision.datasets import ImageFolder

    for number, name in enumerate(["cat", "cat", "dog", "dog"]):
        Path("pets", name).mkdir(parents=True, exist_ok=True)
        Path("pets", name, f"{number}.png").write_bytes(PNG[number])
    paths, labels = sorted(Path("pets").rglob("*.png")), ["cat", "cat", "dog", "dog"]
    tensors = torch.utils.data.TensorDataset(torch.tensor(STACK).permute(0, 3, 1, 2) / 255, torch.tensor([0, 0, 1, 1]))
    for source in [
        ImageFolder("pets"),
        tensors,
        (STACK, labels),
        (paths, labels),
        pd.DataFrame({"File Name": paths, "Class": labels}),
        pd.DataFrame({"image": list(STACK), "label": [0.0, 0, 1, 1]}),
        [{"img": Image.fromarray(image), "label": label} for image, label in zip(STACK, labels, strict=True)],
    ]:
        images = odstkit.read_images(source)
        assert np.array_equal(list(images), STACK)
        assert images.labels.tolist() == [0, 0, 1, 1]
        assert images.classes in (("cat", "dog"), ("0", "1"))
    with pytest.raises(OdstError, match="4 images, but the labels"):
        odstkit.read_images((STACK, [0, 1]))


def official(dataset):
    """The publisher's layout: rows of all red, then all green, then all blue values."""
    data = np.array([[image[y, x, c] for c in range(3) for y in range(32) for x in range(32)] for image in STACK])
    if dataset == "cifar10":
        files = {f"data_batch_{n}": {"data": data, "labels": [1, 0, 1, 1]} for n in range(1, 6)}
        files |= {"test_batch": {"data": data[:1], "labels": [1]}, "batches.meta": {"label_names": ["plane", "car"]}}
        return "cifar-10-batches-py", "cifar-10-python.tar.gz", files
    files = {"train": {"data": data, "fine_labels": [1, 0, 1, 1], "coarse_labels": [0] * 4}}
    files |= {"test": {"data": data[:1], "fine_labels": [1]}, "meta": {"fine_label_names": ["plane", "car"]}}
    return "cifar-100-python", "cifar-100-python.tar.gz", files


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100"])
@pytest.mark.parametrize("form", ["archive", "folder", "parquet"])
def test_cifar_in_each_of_its_forms(dataset, form):
    folder, name, files = official(dataset)
    archive(f"root/{name}", {f"{folder}/{file}": pickle.dumps(table, 2) for file, table in files.items()})
    if form != "archive":
        with tarfile.open(f"root/{name}") as file:
            file.extractall("root" if form == "folder" else "elsewhere", filter="data")
        Path("root", name).unlink()
    for split, count in [("train", 4), ("test", 1)] * (form == "parquet"):
        cells, path = [{"bytes": png, "path": "x"} for png in PNG[:count]], f"root/{dataset}/{split}-00000.parquet"
        parquet(path, cells, [1, 0, 1, 1][:count], ["plane", "car"], "img", "fine_label")
    train, test = (read_cifar(Path("root"), Framing(), split, dataset=dataset) for split in ("train", "test"))
    assert np.array_equal(train.take(np.arange(4)), STACK)
    assert train.labels[:4].tolist() == [1, 0, 1, 1]
    assert (len(train), len(test)) == (20 if (dataset, form == "parquet") == ("cifar10", False) else 4, 1)
    assert train.classes == ("plane", "car")
    assert len(set(train.ids)) == len(train)


def test_data_files_never_run_code():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    archive("cifar-100-python.tar.gz", {"cifar-100-python/meta": pickle.dumps(Payload())})
    np.save("a.npy", np.array([Payload()]))
    np.savez("a.npz", images=np.array([Payload()]))
    for name in ("cifar-100-python.tar.gz", "a.npy", "a.npz"):
        with pytest.raises(OdstError):
            odstkit.read_images(name)
    assert not Path("ran").exists()
