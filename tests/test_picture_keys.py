"""A picture stays the same picture when a photo manager writes into its file."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pillow_heif
import pyarrow.feather
import pytest
import tifffile
from helpers import photo
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile

from odstkit.data import Framing, thumbnails
from odstkit.data.identity import picture_key
from odstkit.data.images import new_and_gone
from odstkit.data.originals import originals, picture_keys_by_hash
from odstkit.data.readers import read_source
from odstkit.data.shard import Shard

PACKED, ON_DEMAND = Framing(16), Framing(200, keep_pixels=False)
pillow_heif.register_heif_opener()


def write(name, seed, tag=""):
    Path("set").mkdir(exist_ok=True)
    exif, options = Image.Exif(), {"enc_params": {"preset": "ultrafast"}, "speed": 10, "max_threads": 1}
    exif[ExifTags.Base.ImageDescription] = tag
    photo(0, seed).resize((168, 160)).save(f"set/{name}", exif=exif.tobytes(), thumbnails=[144], **options)


def keys(images):
    return images.pictures_at(np.arange(len(images))).tolist()


def as_format_3(images):
    [shard] = images.shards
    path = Path(shutil.copytree(shard.path, "old-shard"))
    pyarrow.feather.write_feather(shard.table.drop_columns("picture"), path / "rows.arrow")
    (path / "shard.json").write_text(json.dumps(shard.meta | {"format": 3}))
    return replace(images, shards=(Shard(path),))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif", "a.heic", "a.avif"])
def test_the_key_follows_the_picture_through_tags_and_framings(name):
    write(name, 0)
    before, row = read_source("set", PACKED), np.array([0])
    write(name, 0, "five stars")
    now, content = read_source("set", ON_DEMAND), Path("set", name).read_bytes()
    assert now.hashes_at(row) != before.hashes_at(row)
    assert keys(before) == keys(now) == [picture_key(content)]
    assert now.find(before.pictures_at(row)).tolist() == [0]
    assert now.find(now.hashes_at(row)).tolist() == [0]
    assert next(originals(before, row))[2] == content
    write(name, 1)
    assert isinstance(next(originals(before, row))[2], ValueError)
    for cut in (40, len(content) // 2):
        Path("set", name).write_bytes(content[:cut])
        assert isinstance(next(originals(before, row))[2], ValueError)


def test_a_tiff_file_is_known_by_its_values_on_any_scale():
    Path("set").mkdir()
    tifffile.imwrite("set/a.tif", np.full((16, 16), 1000, np.uint16))
    [alone] = keys(read_source("set", PACKED))
    tifffile.imwrite("set/b.tif", np.full((16, 16), 1001, np.uint16))
    tifffile.imwrite("set/c.tif", np.full((16, 16), 64000, np.uint16))
    together = keys(read_source("set", ON_DEMAND))
    assert together[0] == alone == picture_key(Path("set/a.tif").read_bytes())
    assert len(set(together)) == 3


def test_a_picture_is_decoded_once_and_not_again_when_it_moves(monkeypatch, empty_cache):
    empty_cache()
    write("a.png", 0)
    decoded, prepare = [], ImageFile.load_prepare
    monkeypatch.setattr(ImageFile, "load_prepare", lambda image: (decoded.append(1), prepare(image))[1])
    before = read_source("set", ON_DEMAND)
    Path("set").rename("moved")
    assert keys(read_source("moved", ON_DEMAND)) == keys(before)
    assert len(decoded) == 1


def test_a_thumbnail_of_format_3_is_read():
    assert thumbnails.Thumbnail.parse(memoryview(b'["note"]\na\tb\n')) == (b"a\tb\n", ["note"], 0)


def test_a_tagged_file_is_neither_new_nor_gone():
    for seed, name in enumerate(["a.jpg", "b.jpg", "c.jpg"]):
        write(name, seed)
    before = read_source("set", PACKED)
    write("a.jpg", 0, "five stars")
    write("b.jpg", 7)
    new, gone = new_and_gone(before, read_source("set", PACKED))
    assert new.tolist() == [False, True, False]
    assert gone.tolist() == [False, True, False]


def test_an_older_shard_has_hashes_and_gets_keys_from_the_files_that_are_left():
    write("a.jpg", 0)
    write("b.jpg", 1)
    images, rows = read_source("set", PACKED), np.arange(2)
    old, hashes = as_format_3(images), images.hashes_at(rows).tolist()
    write("b.jpg", 7)
    write("copy.jpg", 0, "five stars")
    new, gone = new_and_gone(old, read_source("set", PACKED))
    assert keys(old) == hashes
    assert picture_keys_by_hash(old, hashes) == {hashes[0]: keys(images)[0]}
    assert new.tolist() == [False, True, False]
    assert gone.tolist() == [False, True]
