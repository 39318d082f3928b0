"""Folders, and image files as cameras and editors really write them."""

import os
import unicodedata
import warnings
from pathlib import Path
from unittest.mock import DEFAULT, Mock

import numpy as np
import pytest
from helpers import encoded, lopsided, photo
from PIL import Image

import odstkit
from odstkit.data import pack
from odstkit.data.decode import decode
from odstkit.data.originals import picture, tiles


def write(name, content=None):
    path = Path("source", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encoded(lopsided(len(name))) if content is None else content)
    return path


def only(content, name="a.png", size=32):
    write(name, content)
    with warnings.catch_warnings(action="error"):
        images = odstkit.read_images("source", size)
    assert len(images) == 1, images.skipped
    return images[0]


@pytest.fixture
def decoded(monkeypatch):
    calls = []
    monkeypatch.setattr("odstkit.data.decode.decode", lambda *given: (calls.append(1), decode(*given))[1])
    return calls


def test_class_folders_ids_and_pixels():
    for name in ("10/a.png", "2/deep/er/b.png", "1/c.png", "Bee/d.png", "ant/e.png", "loose.png"):
        write(name)
    Path("source/empty").mkdir()
    images = odstkit.read_images("source")
    assert images.classes == ("1", "2", "10", "ant", "Bee", "empty")
    labels = dict(zip(images.ids, images.labels, strict=True))
    assert labels == {
        "1/c.png": 0,
        "2/deep/er/b.png": 1,
        "10/a.png": 2,
        "ant/e.png": 3,
        "Bee/d.png": 4,
        "loose.png": -1,
    }
    assert all(np.array_equal(image, lopsided(len(id))) for id, image in zip(images.ids, images, strict=True))
    assert odstkit.inspect("source")["classes"]["empty"] == 0


def test_clutter_is_ignored_at_any_depth():
    for name in ("cat/a.png", ".ipynb_checkpoints/a.png", "cat/.ipynb_checkpoints/a.png", "__MACOSX/cat/a.png"):
        write(name)
    for name in ("cat/._a.jpg", ".DS_Store", "cat/Thumbs.db"):
        write(name, b"junk")
    assert odstkit.inspect("source") == {"images": 1, "classes": {"cat": 1}, "skipped": []}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.JPG", "JPEG"),
        ("a.Jpeg", "JPEG"),
        ("a.jpg", "PNG"),
        ("a.jfif", "JPEG"),
        ("a.webp", "WEBP"),
        ("a.bmp", "BMP"),
        ("a.tif", "TIFF"),
        ("a.gif", "GIF"),
        ("a.avif", "AVIF"),
        ("a.ppm", "PPM"),
        ("a.HEIC", "HEIF"),
    ],
)
def test_endings_match_in_any_case_and_content_picks_the_decoder(name, kind):
    import pillow_heif

    pillow_heif.register_heif_opener()
    image = photo(0, 0, (32, 32))
    assert np.abs(only(encoded(image, kind), name).astype(int) - image).mean() < 16


def test_bad_files_are_skipped_with_a_reason():
    whole = encoded(photo(0, 0, (600, 600)), "JPEG")
    bad = {"cut.jpg": whole[: len(whole) // 2], "empty.jpg": b"", "page.jpg": b"<html>404</html>", "clip.mov": b"x"}
    for name, content in {"good.jpg": whole, "program.png": b"%!PS-Adobe-3.0 EPSF-3.0\n", **bad}.items():
        write(name, content)
    Path("source/gone.jpg").symlink_to("nowhere")
    Path("source/circle").symlink_to(".")
    before = {path: path.lstat().st_mtime_ns for path in Path("source").iterdir()}
    for _ in range(2):
        images = odstkit.read_images("source")
        reasons = dict(images.skipped)
        assert images.ids == ["good.jpg"]
        assert reasons.keys() == {*bad, "gone.jpg", "program.png"}
        assert "truncated" in reasons["cut.jpg"]
        assert "empty" in reasons["empty.jpg"]
    assert before == {path: path.lstat().st_mtime_ns for path in Path("source").iterdir()}


def test_an_image_past_the_pixel_limit_is_skipped():
    write("huge.png", encoded(Image.new("1", (14_000, 14_000))))
    assert odstkit.inspect("source")["skipped"] == [{"path": "huge.png", "reason": "more than 178,956,970 pixels"}]


def palette():
    image = Image.new("P", (32, 32), 1)
    image.putpalette([0, 0, 0, 255, 0, 0])
    return encoded(image, transparency=bytes([255, 0]))


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (encoded(Image.new("CMYK", (32, 32), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (encoded(Image.new("L", (32, 32), 70)), (70, 70, 70)),
        (encoded(Image.new("1", (32, 32), 1)), (255, 255, 255)),
        (encoded(np.full((32, 32), 32896, np.uint16)), (128, 128, 128)),
        (encoded(np.full((32, 32), 65535, np.uint16), "TIFF"), (255, 255, 255)),
        (encoded(np.full((32, 32), 200, np.uint16), "TIFF"), (200, 200, 200)),
        (encoded(Image.new("RGBA", (32, 32), (255, 0, 0, 0))), (255, 255, 255)),
        (encoded(Image.new("RGBA", (32, 32), (0, 0, 0, 51))), (204, 204, 204)),
        (encoded(Image.new("LA", (32, 32), (0, 0))), (255, 255, 255)),
        (palette(), (255, 255, 255)),
    ],
    ids=[
        "cmyk",
        "grey",
        "1-bit",
        "16-bit png",
        "16-bit tiff",
        "dark 16-bit",
        "hidden",
        "faint",
        "grey alpha",
        "palette",
    ],
)
def test_every_mode_looks_as_in_a_viewer(content, colour):
    assert np.array_equal(only(content), np.full((32, 32, 3), colour))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation_is_undone_before_resizing_and_in_galleries(orientation):
    upright, exif = photo(3, 0, (900, 600)), Image.Exif()
    exif[0x0112] = orientation
    turns = ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270"]
    stored = upright.transpose(Image.Transpose[turns[orientation - 2]])
    found = only(encoded(stored, "JPEG", exif=exif, quality=95), "a.jpg")
    assert np.abs(found.astype(int) - upright.resize((32, 32))).mean() < 3
    images = odstkit.read_images("source")
    assert decode(tiles(images, np.arange(1))[0]).size == (128, 85)
    assert decode(picture(images, 0)[0]).size == (900, 600)


def test_names_compare_in_nfc_and_survive_bytes_that_are_no_text():
    write(unicodedata.normalize("NFD", "café/é.png")), write("café/b.png"), write(os.fsdecode(b"caf\xc3\xa9/\xff.png"))
    images = odstkit.read_images("source")
    assert images.counts() == {"café": 3}
    assert "café/é.png" in images.ids
    assert all("cannot be opened" not in picture(images, row)[1] for row in range(3))


def test_only_new_and_changed_files_are_decoded(decoded):
    write("a.png"), write("bb.png"), write("bad.png", b"bad")
    first = odstkit.read_images("source")
    write("ccc.png"), write("a.png", encoded(lopsided(99))), Path("source/bb.png").unlink()
    second = odstkit.read_images("source")
    odstkit.read_images("source")
    assert len(decoded) == 5
    assert second.ids == ["a.png", "ccc.png"]
    assert np.array_equal(second[0], lopsided(99))
    assert np.array_equal(first[0], lopsided(5))
    assert "has changed" in picture(first, 0)[1]


def test_interrupted_packing_keeps_its_finished_shards(decoded, monkeypatch):
    for number in range(7):
        write("a" * number + "a.png")
    monkeypatch.setattr(pack, "SHARD_ROWS", 3)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pack, "write_json", Mock(wraps=pack.write_json, side_effect=[DEFAULT, KeyboardInterrupt]))
        odstkit.read_images("source")
    decoded.clear()
    images = odstkit.read_images("source")
    assert len(decoded) == 4
    assert all(np.array_equal(images[n], lopsided(5 + n)) for n in range(7))


def test_the_content_hash_ignores_name_and_size():
    write("a.png", encoded(lopsided())), write("b/c.png", encoded(lopsided()))
    assert len({int(each) for size in (16, 32) for each in odstkit.read_images("source", size).hashes_at([0, 1])}) == 1
