"""Sizes, capture times and cameras."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from footage import noise, shot
from PIL import Image

from odstkit.data import Framing
from odstkit.data.capture import ABSURD_TIME, NO_TIME, capture_of, parse_time
from odstkit.data.decode import decode
from odstkit.data.readers import read_source
from odstkit.data.shard_captures import CAPTURES


@pytest.mark.parametrize("keep_pixels", [True, False])
@pytest.mark.parametrize("ending", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_a_size_is_that_of_the_upright_original(ending, keep_pixels):
    if ending == "heic":
        pytest.importorskip("pillow_heif").register_heif_opener()
    Path("pool").mkdir()
    for orientation in (1, 6):
        exif = Image.Exif()
        exif[274] = orientation
        Image.new("RGB", (600, 280), "red").save(f"pool/{orientation}.{ending}", exif=exif.tobytes())
    images = read_source("pool", Framing(8, keep_pixels=keep_pixels))
    assert images.sizes_at(np.array([1, 0])).tolist() == [[280, 600], [600, 280]]
    assert decode(Path(f"pool/6.{ending}").read_bytes()).size == (280, 600)


def test_arrays_and_scientific_files_have_sizes():
    import tifffile

    np.save("mapped.npy", np.stack([noise(8, 8)] * 2))
    tifffile.imwrite("stack.tif", np.ones((6, 20, 30), np.float64), photometric="minisblack")
    sources = ["mapped.npy", np.stack([noise(12, 10)]), [Image.fromarray(noise(9, 14))], "stack.tif"]
    sizes = [read_source(source, Framing(8)).sizes_at(np.array([0])).tolist() for source in sources]
    assert sizes == [[[8, 8]], [[12, 10]], [[9, 14]], [[30, 20]]]


def test_a_shard_without_captures_reads_its_originals_once():
    Path("pool").mkdir()
    for seed in range(2):
        Image.fromarray(noise(256, 64, seed)).save(f"pool/{seed}.png")
    images = read_source("pool", Framing(8))
    (images.shards[0].path / CAPTURES).unlink()
    assert images.sizes_at(np.array([0])).tolist() == [[256, 64]]
    shutil.rmtree("pool")
    assert images.sizes_at(np.arange(2)).tolist() == [[256, 64], [128, 32]]  # The second is its thumbnail's.
    assert images.sizes_at(np.arange(0)).shape == (0, 2)


@pytest.mark.parametrize(
    ("text", "fraction", "expected"),
    [
        ("2024:06:01 09:30:05", "", "2024-06-01T09:30:05"),
        ("2024:06:01 09:30:05", "05", "2024-06-01T09:30:05.050"),
        ("2024:06:01 09:30:05", "123456", "2024-06-01T09:30:05.123"),
        ("2024/6/1 9:30:05", "n/a", "2024-06-01T09:30:05"),
        ("2024:06:01 24:30:05", "", "2024-06-01T00:30:05"),
        ("2024-06-01T09:30:05.250000Z", "", "2024-06-01T09:30:05.250"),
        ("2024-06-01T09:30:05+0200", "", "2024-06-01T09:30:05"),
    ],
)
def test_dates_are_read_as_cameras_write_them(text, fraction, expected):
    assert np.datetime64(parse_time(text, fraction), "ms") == np.datetime64(expected)


@pytest.mark.parametrize("day", ["0000:00:00", "1970:01:02", "2099:06:01", "2024:02:30", "2017:01:01", "soon"])
def test_an_absurd_date_is_told_from_a_blank_one(day):
    assert parse_time(f"{day} 00:00:01") == ABSURD_TIME
    assert parse_time("    :  :     :  :  ") == NO_TIME


def test_the_date_of_saving_counts_only_beside_a_camera():
    shot("edited.jpg", DateTime="2024:06:01 09:30:00")
    shot("trap.jpg", DateTime="2024:06:01 09:30:00", Model="BTC-8E")
    assert capture_of(Path("edited.jpg").read_bytes()).time == NO_TIME
    assert capture_of(Path("trap.jpg").read_bytes()).time == 1_717_234_200_000


def test_damaged_exif_costs_only_the_date():
    Image.new("RGB", (30, 20)).save("odd.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f")
    assert read_source("odd.jpg", Framing(8)).captures_at(np.array([0])).tolist()[0][:3] == (30, 20, NO_TIME)
