"""Sizes, capture times and cameras."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from odstkit.data import Framing
from odstkit.data.decode import decode
from odstkit.data.readers import read_source
from odstkit.data.shard_captures import CAPTURES


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)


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
