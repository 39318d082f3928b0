"""Folders and archives with all that drives, photo programs, labelling tools and other systems leave in them."""

import io
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import encoded, photo
from PIL import Image
from skimage import data
from test_ordinary_inputs import SMALL, fill, labels_of, save
from torchvision import datasets, transforms

import odstkit
from odstkit import OdstError
from odstkit.data.readers import folders
from odstkit.data.snapshot import restore_task, save_task


@pytest.fixture(params=["folder", "zip"])
def source(request):
    """Call it once `set` is filled."""
    return lambda: "set" if request.param == "folder" else shutil.make_archive("set", "zip", "set")


@pytest.mark.parametrize(
    "folder",
    [
        "#recycle/",
        "@Recycle/",
        "cat/#snapshot/",
        "@Recently-Snapshot/",
        "Catalog Previews.lrdata/",
        "cat/CaptureOne/Cache/",
        "cat/Mine.photoslibrary/resources/",
    ],
)
def test_bins_snapshots_and_previews_are_skipped_and_counted(source, folder):
    save("set/cat/Mine.photoslibrary/originals/a.jpg", "set/dog/a.jpg", f"set/{folder}x/a.jpg", f"set/{folder}b.jpg")
    found = odstkit.inspect(source())
    assert found["classes"] == {"cat": 1, "dog": 1}
    assert [entry["path"] for entry in found["skipped"]] == [folder]


def test_a_photo_library_can_itself_be_the_source():
    save("Mine.photoslibrary/originals/A/a.jpeg", "Mine.photoslibrary/resources/derivatives/A/a_1_105_c.jpeg")
    assert odstkit.read_images("Mine.photoslibrary").ids == ["originals/A/a.jpeg"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/images/a.jpg", "{}/masks/a.png"),
        ("images/{}/a.jpg", "masks/{}/a.jpg"),
        ("{}/a.jpg", "{}/a_mask.png"),
        ("JPEGImages/{}/a.jpg", "SegmentationClass/{}/a.png"),
        ("{}/a.jpg", "thumbnails/{}/a.jpg"),
    ],
)
def test_masks_and_previews_beside_their_photos_are_skipped(source, image, mask):
    save(*(f"set/{name.format(each)}" for name in (image, mask) for each in ("cat", "dog")))
    found = odstkit.inspect(source())
    assert found["classes"] == {"cat": 1, "dog": 1}
    assert {entry["path"] for entry in found["skipped"]} == {mask.format("cat"), mask.format("dog")}


def test_photos_of_masks_are_photos():
    save("set/mask/0.png", "set/no_mask/0.png", "set/people/ann.jpg", "set/people/ann_mask.jpg")
    assert odstkit.inspect("set")["classes"] == {"mask": 1, "no_mask": 1, "people": 2}


def test_a_saved_task_that_holds_such_files_opens_without_its_cache(monkeypatch, empty_cache):
    fill("known/a", "known/b", "pool", "pool/#recycle")
    with monkeypatch.context() as patch:
        patch.setattr(folders, "software_folder", lambda _: None)
        task = odstkit.load_task(labelled="known", pool="pool", **SMALL)
    save_task(task, Path("saved"))
    empty_cache()
    assert restore_task(Path("saved")).pool.ids == task.pool.ids


@pytest.mark.parametrize("name", [".b.jpg.icloud", "b.jpg.nextcloud"])
def test_a_photo_that_is_only_in_the_cloud_is_listed_with_the_remedy(source, name):
    save("set/a.jpg")
    Path("set", name).write_bytes(b"placeholder")
    [skipped] = odstkit.inspect(source())["skipped"]
    assert skipped["path"] == name
    assert "download it" in skipped["reason"]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["pets/v2/cat/a.jpg", "pets/v2/dog/a.jpg"], ("cat", "dog")),
        (["pets/train/cat/a.jpg", "pets/test/dog/a.jpg"], ("cat", "dog")),
        (["cat/a.jpg", "cat/b.jpg"], ("cat",)),
        (["cat/images/a.jpg"], ("cat",)),
    ],
)
def test_a_folder_that_wraps_the_classes_is_no_class(source, names, classes):
    save(*(f"set/{name}" for name in names))
    assert odstkit.read_images(source()).classes == classes


def windows_zip(names, code_page, unicode_field):
    """Python cannot write such names, so they replace placeholders of the same length."""
    raw = {f"{number}".ljust(len(name.encode(code_page)), "~"): name for number, name in enumerate(names)}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, (placeholder, name) in enumerate(raw.items()):
            info = zipfile.ZipInfo(placeholder)
            field = struct.pack("<BI", 1, zlib.crc32(name.encode(code_page))) + name.encode()
            info.create_system = 0
            info.extra = struct.pack("<HH", 0x7075, len(field)) + field if unicode_field else b""
            archive.writestr(info, encoded(photo(0, number)))
    content = file.getvalue()
    for placeholder, name in raw.items():
        content = content.replace(placeholder.encode(), name.encode(code_page))
    Path("set.zip").write_bytes(content)
    return "set.zip"


@pytest.mark.parametrize(("code_page", "classes"), [("cp932", ["ソファ", "ソース", "表紙"]), ("gbk", ["乗客", "乗车"])])
def test_a_zip_from_a_chinese_or_japanese_windows_keeps_its_classes(code_page, classes, capsys):
    names = [f"{name}/a.png" for name in classes]
    assert labels_of(windows_zip(names, code_page, True)) == dict(zip(names, classes, strict=True))
    assert "code page" not in capsys.readouterr().out
    Path("set.zip").unlink()
    assert len(odstkit.read_images(windows_zip(names, code_page, False)).classes) == len(classes)
    assert "code page" in capsys.readouterr().out


@pytest.mark.parametrize(
    "spelling", ["red hat.", "ｒｅｄ　ｈａｔ", "red\u00a0hat", "red  hat ", "red hat\u200b", "\ufeffred\u200d hat"]
)
def test_labels_that_look_the_same_are_one_class(spelling):
    save("set/red hat/a.jpg", f"set/{spelling}/b.jpg")
    Path("t.csv").write_text(f"path,label\nset/red hat/a.jpg,{spelling}\na/../set/red hat/a.jpg,red hat\n", "utf-8")
    assert odstkit.inspect("set")["classes"] == {"red hat": 2}
    assert len(odstkit.inspect("t.csv")["classes"]) == 1
    assert odstkit.read_images((np.zeros((2, 8, 8, 3), np.uint8), [spelling, "red hat"])).classes == ("red hat",)


def test_sets_are_matched_through_such_spellings():
    fill("known/hat", "known/cap", "test/ｈａｔ", "test/cap.", "pool")
    task = odstkit.load_task(labelled="known", test="test", pool="pool", **SMALL)
    assert task.test.counts() == {"cap": 4, "hat": 4}


def test_a_faulty_metadata_table_does_not_leave_one_class():
    fill("known", "pool")
    Path("known/metadata.csv").write_text("file_name,label\n0.jpg,hat\n1.jpg,Hat\n2.jpg,cap\n")
    with pytest.raises(OdstError, match="'hat' in row 2 and 'Hat' in row 3"):
        odstkit.load_task(labelled="known", pool="pool", **SMALL)


def test_frames_whose_subject_is_a_few_pixels_or_outside_the_crop_stay_in_the_pool():
    scene, random = data.coffee(), np.random.default_rng(0)
    fill("known/a", "known/b", "pool")

    def frame(left, side):
        pixels = scene + random.normal(0, 2, scene.shape)
        pixels[200 : 200 + side, left : left + side] = (40, 160, 220)
        return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))

    frame(300, 4).save("known/a/frame.jpg", quality=90)
    for left, side in [(150, 3), (250, 4), (450, 5), (20, 40)]:
        frame(left, side).save(f"pool/frame-{left}.jpg", quality=90)
    Image.open("known/a/frame.jpg").resize((450, 300)).save("pool/copy.jpg", quality=70)
    for _ in range(2):
        task = odstkit.load_task(labelled="known", pool="pool", **SMALL)
        assert [copy.id for copy in task.left_out] == ["copy.jpg"]


def test_a_dataset_with_random_augmentation_is_refused_with_the_remedy():
    fill("set/a")
    torch.manual_seed(0)
    with pytest.raises(OdstError, match="without its random transforms"):
        odstkit.read_images(datasets.ImageFolder("set", transforms.RandomHorizontalFlip()))
    assert len(odstkit.read_images(datasets.ImageFolder("set", transforms.CenterCrop(32)))) == 4
