"""Inputs as cameras, microscopes, phones and dataset hubs really write them."""

import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from helpers import encoded, photo
from PIL import Image, ImageEnhance
from skimage import data

import odstkit
from odstkit import OdstError, Run
from odstkit.data import copies

SMALL = {"model": "small-cnn", "image_size": 32, "steps": 5, "rounds": 0}
STEPS = np.repeat([[0, 0.2, 0.6, 1]], 32, axis=0).repeat(8, axis=1)


def save(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        photo(len(name) % 4, list(name.encode())).save(name)


def fill(*folders):
    save(*(f"{folder}/{number}.jpg" for folder in folders for number in range(4)))


def labels_of(source):
    images = odstkit.read_images(source)
    return {id: images.classes[k] if k >= 0 else None for id, k in zip(images.ids, images.labels, strict=True)}


def test_frames_of_a_fixed_camera_stay_and_true_copies_are_listed_with_their_match():
    scene, random = Image.fromarray(data.coffee()), np.random.default_rng(0)
    fill("known/a", "known/b", "pool")
    for number, folder in enumerate(["known/a", "known/b"] * 4 + ["pool"] * 12):
        frame = scene.copy()
        frame.paste(photo(number % 4, number, (36, 28)), tuple(random.integers([110, 10], [460, 360]).tolist()))
        frame.save(f"{folder}/frame-{number}.jpg", quality=85)
    first = Image.open("known/a/frame-0.jpg")
    first.resize((300, 200)).save("pool/small.jpg", quality=60)
    ImageEnhance.Brightness(first).enhance(0.9).save("pool/dark.jpg")

    def left_out(rule):
        return odstkit.load_task(labelled="known", pool="pool", copies=rule, **SMALL)

    table = pd.read_csv(Run(left_out("near")).fit().path / "copies.csv")
    assert table[["id", "match"]].to_numpy().tolist() == [[f"{id}.jpg", "a/frame-0.jpg"] for id in ("dark", "small")]
    Path("pool/same.jpg").write_bytes(Path("known/b/0.jpg").read_bytes())
    assert [len(left_out(rule).left_out) for rule in ("similar", "near", "exact", "off")] == [15, 3, 1, 0]


@pytest.mark.parametrize("source", ["set", "set.zip"])
def test_split_folders_become_the_sets(source):
    fill("pool", *(f"set/{split}/{name}" for split in ("Train", "valid", "test") for name in ("cat", "dog")))
    with zipfile.ZipFile("set.zip", "w") as archive:
        for file in Path("set").rglob("*.jpg"):
            archive.write(file)
    task = odstkit.load_task(labelled=source, pool="pool", **SMALL)
    splits = [{id.split("/")[-3] for id in task.sets[role].ids} for role in ("labelled", "validation", "test")]
    assert task.classes == ("cat", "dog")
    assert splits == [{"Train"}, {"valid"}, {"test"}]


def test_a_train_beside_a_truck_is_a_class():
    fill("set/train", "set/truck")
    assert odstkit.read_images("set").classes == ("train", "truck")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,label\na.jpg,cat\nmore/b.jpg,dog\n"),
        ("metadata.jsonl", '{"file_name": "a.jpg", "label": "cat"}\n{"file_name": "more/b.jpg", "label": "dog"}\n'),
    ],
)
def test_a_metadata_table_labels_its_folder(name, text):
    save("set/a.jpg", "set/more/b.jpg", "set/unlisted.jpg")
    Path("set", name).write_text(text)
    assert labels_of("set") == {"a.jpg": "cat", "more/b.jpg": "dog", "unlisted.jpg": None}


def test_loose_images_and_the_archives_beside_them_are_all_read():
    save("set/cover.jpg", "a.jpg", "b.jpg")
    with zipfile.ZipFile("set/part.zip", "w") as archive:
        archive.write("a.jpg"), archive.write("b.jpg")
    assert len(odstkit.read_images("set")) == 3


@pytest.mark.parametrize(
    ("values", "options", "note"),
    [
        ((4095 * STEPS).astype(np.uint16), {}, "scaled from 0 to 4,095"),
        ((65535 * STEPS).astype(np.uint16), {"compression": "lzw"}, "scaled from 0 to 65,535"),
        (STEPS, {}, "scaled from 0 to 1"),
        (np.float32(40 * STEPS - 7), {}, "scaled from -7 to 33"),
        (np.float32(np.dstack([STEPS] * 3)), {"photometric": "rgb"}, "scaled from 0 to 1"),
        (np.uint8([0 * STEPS, 255 * STEPS, 100 * STEPS]), {"imagej": True, "metadata": {"axes": "ZYX"}}, "stack"),
        (
            np.uint8(255 * np.dstack([STEPS] * 3 + [1 - STEPS] * 2)),
            {"photometric": "minisblack", "planarconfig": "contig"},
            "first three of a TIFF file's 5 channels",
        ),
    ],
)
def test_scientific_tiff_is_scaled_and_says_how(values, options, note, capsys):
    tifffile.imwrite("cell.tif", values, **options)
    assert odstkit.read_images("cell.tif")[0][0, ::8].tolist() == [[level] * 3 for level in (0, 51, 153, 255)]
    assert note in capsys.readouterr().out


def test_a_tiffs_channels_become_colours():
    channels = np.uint8([0 * STEPS, 255 * STEPS, 255 - 255 * STEPS])
    tifffile.imwrite("cell.tif", channels, imagej=True, metadata={"axes": "CYX"})
    assert np.array_equal(odstkit.read_images("cell.tif")[0], channels.transpose(1, 2, 0))


def test_a_16_bit_png_keeps_its_transparency():
    Image.fromarray(np.uint16(65535 * STEPS)).save("a.png", transparency=0)
    assert odstkit.read_images("a.png")[0][0, ::8, 0].tolist() == [255, 51, 153, 255]


def test_a_table_says_which_column_it_used_and_takes_another(capsys):
    save("a.jpg")
    Path("t.csv").write_text("file,Class,family,species\na.jpg,Aves,Corvidae,jay\n")
    assert labels_of("t.csv") == {"a.jpg": "jay"}
    assert "'species', and not 'Class'" in capsys.readouterr().out
    assert labels_of("t.csv#label=family") == {"a.jpg": "Corvidae"}
    with pytest.raises(OdstError, match="Did you mean 'family'"):
        labels_of("t.csv#label=famly")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_list_of_labels_is_no_class_name(kind):
    save(*(names := ["a.jpg", "b.jpg", "c.jpg"]))
    images = names if kind == "csv" else [Path(name).read_bytes() for name in names]
    table = pd.DataFrame({"image": images, "labels": [["jay"], ["jay", "owl"], []]})
    getattr(table, f"to_{kind}")(f"t.{kind}", index=False)
    assert odstkit.inspect(f"t.{kind}") == {"images": 3, "classes": {"jay": 2, "owl": 1}, "skipped": []}
    assert odstkit.read_images(table).labels.tolist() == [0, 0, 1, -1]


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("Folder,File,Species\nsite 1,7.jpg,jay\nsite 2,7.jpg,owl\n", "t.csv"),
        ("id,label\nsite 1/7,jay\nsite 2/7,owl\n", "t.csv"),
        ("camera,shot,bird\nsite 1,7,jay\nsite 2,7,owl\n", "t.csv#folder=camera#path=shot#label=bird"),
    ],
)
def test_files_named_in_two_columns_or_without_an_ending(text, source):
    save("site 1/7.jpg", "site 2/7.jpg")
    Path("t.csv").write_text(text)
    assert labels_of(source) == {"site 1/7.jpg": "jay", "site 2/7.jpg": "owl"}


def test_a_long_image_keeps_its_ends(capsys):
    strip = np.full((40, 640, 3), 255, np.uint8)
    strip[:, :80] = 0
    Image.fromarray(strip).save("strip.png")
    assert odstkit.read_images("strip.png")[0][5, [1, 30], 0].tolist() == [0, 255]
    assert "squeezed" in capsys.readouterr().out


def test_a_jpeg_with_a_trailer_is_whole_and_a_truncated_one_is_not():
    content = encoded(photo(0, 0, (160, 120)), "JPEG")
    Path("set").mkdir()
    Path("set/panorama.jpg").write_bytes(content[:-2] + b"SEFT\xff\xcf\x00\x10" + bytes(99))
    Path("set/cut.jpg").write_bytes(content[: len(content) // 2])
    Path("set/plain.jpg").write_bytes(content)
    images = odstkit.read_images("set")
    assert images.ids == ["panorama.jpg", "plain.jpg"]
    assert np.array_equal(images[0], images[1])


def test_a_hard_link_in_a_tar_is_read():
    save("set/a/0.jpg", "set/b/0.jpg")
    os.link("set/a/0.jpg", "set/b/1.jpg")
    with tarfile.open("set.tar.gz", "w:gz") as archive:
        archive.add("set")
    images = odstkit.read_images("set.tar.gz")
    assert images.labels.tolist() == [0, 1, 1]
    assert np.array_equal(images[0], images[2])


@pytest.mark.parametrize("role", ["test", "validation"])
def test_the_labelled_folder_in_another_role_is_refused(role):
    fill("known/a", "known/b", "pool")
    with pytest.raises(OdstError, match=f"Every image of the labelled set is a copy of a {role} image"):
        odstkit.load_task(labelled="known", pool="pool", **{role: "known"}, **SMALL)


def test_the_correlation_under_every_shift_is_numpys():
    first, second = np.random.default_rng(0).normal(0.3, 1, (2, 2, copies.SIDE, copies.SIDE))
    second[1] = 0.3
    found = copies._correlations(torch.tensor(first), torch.tensor(second))
    windows = np.lib.stride_tricks.sliding_window_view(second[0], (42, 42)).reshape(49, -1)
    assert found[0].numpy() == pytest.approx(np.corrcoef(first[0, 3:-3, 3:-3].ravel(), windows)[0, 1:], abs=1e-9)
    assert found[1].abs().max() < 1e-3
