"""Animations, colour profiles and TIFF files, and what the cache may keep of them."""

import io
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import encoded, photo
from PIL import Image, ImageCms
from test_ordinary_inputs import SMALL, fill

import odstkit
from odstkit.data import colour, pack, thumbnails
from odstkit.data.decode import decode
from odstkit.data.originals import originals, picture, tiles
from odstkit.data.snapshot import restore_task, save_task
from odstkit.embeddings import Embedder

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def encoder():
    """An image's embedding is its mean colour."""
    return odstkit.Encoder(torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()), 8)


def flat(name, value, dtype=np.uint16, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(name, np.full((16, 16), value, dtype), **options)


def levels(images):
    return {id: int(image[0, 0, 0]) for id, image in zip(images.ids, images, strict=True)}


def wide_profile():
    """sRGB's profile with the primaries of ProPhoto."""
    profile = bytearray(SRGB)
    for tag, point in {b"rXYZ": (0.7977, 0.288, 0), b"gXYZ": (0.1352, 0.7119, 0), b"bXYZ": (0.0313, 0, 0.8249)}.items():
        [start] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(65536 * each) for each in point))
    return bytes(profile)


def in_wide_colours(image):
    return ImageCms.profileToProfile(image, io.BytesIO(SRGB), io.BytesIO(wide_profile()))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_that_fades_in_is_shown_by_a_later_frame(kind):
    shown = photo(0, 0)
    frames = [Image.blend(Image.new("RGB", shown.size), shown, share) for share in (0, 0.3, 1, 0.2)]
    found = decode(encoded(frames[0], kind, save_all=True, append_images=frames[1:], lossless=True))
    assert np.abs(np.asarray(found, int) - shown).mean() < 6


def test_any_other_animation_is_shown_by_its_first_frame():
    content = encoded(photo(0, 0), save_all=True, append_images=[photo(1, 1), photo(2, 2)])
    assert np.array_equal(decode(content), photo(0, 0))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "16-bit TIFF"])
def test_a_wide_colour_profile_is_converted_to_srgb(kind):
    shown, file = photo(0, 0), io.BytesIO()
    if kind == "16-bit TIFF":
        tifffile.imwrite(file, np.asarray(in_wide_colours(shown), np.uint16) * 257, iccprofile=wide_profile())
    else:
        in_wide_colours(shown).save(file, kind, icc_profile=wide_profile(), quality=98, subsampling=0)
    assert np.abs(np.asarray(decode(file.getvalue()), int) - shown).mean() < 4


def test_so_is_that_of_an_image_in_memory():
    shown = photo(0, 0)
    found, wanted = odstkit.read_images([in_wide_colours(shown), shown])
    assert np.abs(found.astype(int) - wanted).mean() < 4


@pytest.mark.parametrize("profile", [SRGB, b"damaged"], ids=["sRGB", "damaged"])
def test_another_profile_changes_nothing(profile):
    notes = []
    assert np.array_equal(decode(encoded(photo(0, 0), icc_profile=profile), None, notes), photo(0, 0))
    assert not notes


def test_only_the_images_that_are_now_decoded_otherwise_are_embedded_again(encoder, monkeypatch, empty_cache):
    empty_cache()
    Path("set").mkdir()
    photo(1, 0).save("set/plain.png")
    in_wide_colours(photo(0, 0)).save("set/wide.png", icc_profile=wide_profile())
    with monkeypatch.context() as earlier:
        earlier.setattr(colour, "_transform", lambda _: None)
        earlier.setattr(pack, "FORMAT", 3)
        earlier.setattr(thumbnails, "thumbnail_store", lambda _=3, store=thumbnails.thumbnail_store: store(3))
        stale = encoder.images("set")
    embedded, forward = [], Embedder.forward
    monkeypatch.setattr(Embedder, "forward", lambda self, pixels: (embedded.extend(pixels), forward(self, pixels))[1])
    found = encoder.images("set").vectors
    assert len(embedded) == 1
    assert found[1] == pytest.approx(np.mean(photo(0, 0), axis=(0, 1)) / 255, abs=0.02)
    assert found[1] != pytest.approx(stale.vectors[1], abs=0.02)
    shutil.rmtree("set")
    assert len(tiles(stale.images, np.arange(2))) == 2


@pytest.mark.parametrize(("dtype", "dim", "bright"), [(np.uint16, 1028, 65535), (np.float32, 8.0, 510.0)])
def test_tiff_files_share_one_scale_which_follows_their_source(encoder, dtype, dim, bright):
    flat("set/black.tif", 0, dtype)
    flat("set/dim.tif", dim, dtype)
    assert encoder.images("set").vectors[1, 0] > 0.2
    flat("set/lit.tif", bright, dtype)
    found = encoder.images("set")
    assert levels(odstkit.read_images("set")) == {"black.tif": 0, "dim.tif": 4, "lit.tif": 255}
    assert found.vectors[:, 0] == pytest.approx([0, 4 / 255, 1])
    assert decode(tiles(found.images, np.array([1]))[0]).getpixel((0, 0)) == (4, 4, 4)
    assert decode(picture(found.images, 1)[0]).getpixel((0, 0)) == (4, 4, 4)


def test_trimming_keeps_what_was_made_of_such_a_file_once_it_is_gone(encoder, empty_cache):
    empty_cache()
    flat("set/dim.tif", 1028)
    found = encoder.images("set")
    shutil.rmtree("set")
    odstkit.cache_usage(trim=True, everything=True)
    assert len(tiles(found.images, np.arange(1))) == 1
    assert np.array_equal(encoder.images(found.images).vectors, found.vectors)


def test_the_scale_spans_archives_but_not_other_types_of_number_or_gaps_in_a_map():
    flat("a/dim.tif", 1028)
    flat("b/lit.tif", 65535)
    flat("b/share.tif", 0.2, np.float32)
    flat("b/gap.tif", -9999, np.float32, extratags=[(42113, "s", 0, "-9999", True)])
    for name in "ab":
        shutil.make_archive(f"set/{name}", "zip", name)
    wanted = {"a.zip/dim.tif": 4, "b.zip/lit.tif": 255, "b.zip/share.tif": 51, "b.zip/gap.tif": 0}
    assert levels(odstkit.read_images("set")) == wanted


def test_the_sets_of_a_task_share_one_scale_which_is_saved_with_it(empty_cache):
    fill("known/a", "known/b")
    flat("known/a/dim.tif", 1028)
    flat("pool/lit.tif", 65535)
    task = odstkit.load_task(labelled="known", pool="pool", **SMALL)
    save_task(task, Path("saved"))
    empty_cache()
    assert levels(task.labelled)["a/dim.tif"] == 4
    assert levels(restore_task(Path("saved")).labelled)["a/dim.tif"] == 4


@pytest.mark.parametrize("writer", ["Pillow", "tifffile", "grey"])
def test_each_page_of_a_document_is_an_image(encoder, writer):
    colours = [(90,) * 3, (0,) * 3, (200,) * 3] if writer == "grey" else [(255, 0, 0), (0, 0, 255), (0, 255, 0)]
    pages = [Image.new("RGB", (20, 16), each).convert("L" if writer == "grey" else "RGB") for each in colours]
    Path("set").mkdir()
    if writer == "tifffile":
        tifffile.imwrite("set/scan.tif", np.stack(pages), photometric="rgb")
    else:
        pages[0].save("set/scan.tif", save_all=True, append_images=[pages[1].resize((30, 30)), pages[2]])
    for source in ("set", shutil.make_archive("set", "gztar", "set")):
        found = encoder.images(source)
        assert found.ids == ["scan.tif", "scan.tif#page=2", "scan.tif#page=3"]
        assert 255 * found.vectors == pytest.approx(np.array(colours), abs=0.01)
        [(_, _, content)] = originals(found.images, np.array([2]))
        assert tuple(content[0, 0]) == colours[2]


def test_colour_slices_are_still_one_image():
    slices = np.uint8([np.full((16, 16, 3), each) for each in [(255, 0, 0), (0, 0, 255)]])
    tifffile.imwrite("cell.tif", slices, imagej=True, metadata={"axes": "ZYXS"})
    assert [image[0, 0].tolist() for image in odstkit.read_images("cell.tif")] == [[255, 0, 255]]
