"""Generated corruptions: each kind, the sample that they are made of, and their figures in a run."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import color, data
from torchvision.transforms.v2.functional import gaussian_blur

import odstkit
from odstkit.cli import main
from odstkit.data import corruption_kinds as kinds
from odstkit.data import corruptions
from odstkit.data.corruption_kinds import KINDS, corrupt

COLUMN = "generated_corruption_accuracy"
GREY = np.full((40, 32, 32, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def tiles():
    """16 parts of a real photo."""
    photo = np.asarray(Image.fromarray(data.astronaut()).reduce(4))
    return photo.reshape(4, 32, 4, 32, 3).swapaxes(1, 2).reshape(16, 32, 32, 3)


def dot(side=32):
    images = np.zeros((1, side, side, 3), np.float32)
    images[0, side // 2, side // 2] = 1
    return images


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"elastic_transform", "glass_blur", "frost"}))
def test_harm_grows_with_severity(tiles, kind):
    harm = [np.abs(corrupt(tiles, kind, severity) - tiles.astype(float)).mean() for severity in range(1, 6)]
    assert harm[0] > 0.5
    assert harm[0] < harm[2] < harm[4]  # Some neighbouring severities trade one parameter against another.
    assert harm[1] < harm[3]


def test_frost_hides_more_of_the_edges_with_severity(tiles):
    """It dims the image as it adds ice, so the change in brightness says little."""
    edges = [np.diff(corrupt(tiles, "frost", severity).astype(float), axis=1).ravel() for severity in range(1, 6)]
    likeness = [np.corrcoef(np.diff(tiles.astype(float), axis=1).ravel(), each)[0, 1] for each in edges]
    assert likeness == sorted(likeness, reverse=True)


def test_an_elastic_transform_bends_more_with_severity():
    """Its skew shrinks as its displacement grows, and only the displacement bends a ramp."""
    ramp = np.broadcast_to(np.linspace(0, 255, 32).astype(np.uint8)[:, None], GREY.shape)
    middles = [corrupt(ramp, "elastic_transform", severity)[:, 8:24, 8:24].astype(int) for severity in (1, 3, 5)]
    bends = [np.abs(np.diff(each, 2, axis=1)).mean() for each in middles]
    assert bends[0] < bends[1] < bends[2]


@pytest.mark.parametrize("side", [8, 45])
def test_every_kind_is_repeatable_at_any_size_even_on_black(side):
    pixels = np.random.default_rng(0).integers(0, 256, (3, side, side, 3), np.uint8)
    pixels[0] = 0
    for kind in KINDS:
        with np.errstate(all="raise", under="ignore"):
            found = corrupt(pixels, kind, 5)
        assert found.shape == pixels.shape
        assert not np.array_equal(found, pixels)
        assert np.array_equal(found, corrupt(pixels, kind, 5))


def test_noise_has_the_stated_strength():
    assert corrupt(GREY, "gaussian_noise", 3).std() == pytest.approx(0.08 * 255, rel=0.02)
    assert corrupt(GREY, "shot_noise", 3).std() == pytest.approx(255 * np.sqrt(128 / 255 / 100), rel=0.02)
    values, counts = np.unique(corrupt(GREY, "impulse_noise", 4), return_counts=True)
    assert values.tolist() == [0, 128, 255]
    assert counts / GREY.size == pytest.approx([0.025, 0.95, 0.025], abs=0.002)


def test_defocus_spreads_a_dot_over_a_soft_disc(tiles):
    assert kinds.defocus_blur(dot(), None, 1.5, 0.1)[0, 15:18, 15:18] == pytest.approx(1 / 9, abs=1e-5)
    theirs = gaussian_blur(torch.tensor(tiles).permute(0, 3, 1, 2).float(), 3, 0.6).permute(0, 2, 3, 1)
    assert np.abs(corrupt(tiles, "defocus_blur", 3) - theirs.numpy()).max() < 0.51


def test_a_streak_falls_off_to_one_side():
    weights = np.exp([-2, -0.5, 0])
    found = kinds.streaked(dot(), np.array([0.0]), 1, 1)[0, :, :, 0]
    assert found[16, 14:17] == pytest.approx(weights / weights.sum())
    assert kinds.streaked(dot(), np.array([90.0]), 1, 1)[0, :, :, 0] == pytest.approx(found.T)


def test_zoom_blur_is_the_mean_of_scipys_enlargements(tiles):
    image = tiles[5].astype(float)
    shrinks = [1 / (1 + step / 100) for step in (0, *range(6))]
    zooms = [ndimage.affine_transform(image, np.diag([s, s, 1]), [15.5 * (1 - s)] * 2 + [0], order=1) for s in shrinks]
    assert np.abs(corrupt(tiles, "zoom_blur", 1)[5] - np.mean(zooms, axis=0)).max() < 0.51


def test_glass_takes_each_pixel_from_one_of_four_neighbours():
    places = np.dstack([*np.indices((32, 32)), np.zeros((32, 32))]).astype(np.uint8)[None]
    moves = (corrupt(places, "glass_blur", 1).astype(int) - places).reshape(-1, 3)
    assert np.unique(moves, axis=0)[:, :2].tolist() == [[-1, -1], [-1, 0], [0, -1], [0, 0]]
    assert (corrupt(places, "glass_blur", 4).astype(int) - places).min() == -2


def test_an_elastic_transform_of_no_strength_changes_nothing(tiles):
    images = tiles / np.float32(255)
    assert np.abs(kinds.elastic_transform(images, np.random.default_rng(0), 0, 0.1, 0) - images).max() < 1e-4


def test_weather_on_plain_images():
    foggy = corrupt(GREY, "fog", 4)  # Grey g becomes g * (g + cloud) / (g + 1), for clouds from 0 to 1.
    assert set(foggy.min(axis=(1, 2, 3))) == {43}
    assert set(foggy.max(axis=(1, 2, 3))) == {128}
    snowy = corrupt(GREY, "snow", 1)  # Between the flakes, it is 0.95 * g + 0.05 * (1.5 * g + 0.5).
    assert snowy.min() == 138
    assert np.array_equal(snowy, snowy[:, ::-1, ::-1])
    frosty = corrupt(GREY, "frost", 5)  # 0.75 * g + 0.45 * ice, where the blue of ice is from 0.3 to 1.
    assert (frosty[..., 2].min(), frosty[..., 2].max()) == (130, 211)


def test_brightness_matches_scikit_image(tiles):
    hsv = color.rgb2hsv(tiles)
    hsv[..., 2] = np.minimum(1, hsv[..., 2] + 0.3)
    assert np.abs(corrupt(tiles, "brightness", 5) - 255 * color.hsv2rgb(hsv)).max() < 0.51


def test_contrast_pixelation_and_jpeg(tiles):
    halves = GREY[:1].copy()
    halves[:, :16], halves[:, 16:] = (0, 100, 40), (200, 100, 80)
    assert corrupt(halves, "contrast", 2)[0, [0, 31], 0].tolist() == [[50, 100, 50], [150, 100, 70]]
    assert len(np.unique(corrupt(tiles, "pixelate", 4)[5], axis=0)) == 24
    file = io.BytesIO()
    Image.fromarray(tiles[5]).save(file, "JPEG", quality=40)
    assert np.array_equal(corrupt(tiles, "jpeg_compression", 5)[5], Image.open(file))


def test_the_sample_is_as_balanced_as_the_classes_allow():
    for sizes, wanted in [([900, 500, 700], [333] * 3), ([900, 5, 700], [497, 5, 497]), ([990, 5, 5], [990, 5, 5])]:
        labels = np.repeat([0, 1, 2], sizes)
        assert np.bincount(labels[corruptions.balanced_sample(labels, 1000)]).tolist() == wanted


def test_a_comparison_shows_generated_corruptions_as_such(manifest, monkeypatch, empty_cache):
    empty_cache()
    made = []
    monkeypatch.setattr(corruptions, "corrupt", lambda *given: made.append(given[1:]) or corrupt(*given))
    Path("mine.toml").write_text(f"format = 1\nextends = [{str(manifest)!r}]\ncorruptions = 'generated'")
    table = odstkit.compare("mine.toml", "plain,odst", seeds=1, steps=8, rounds=1)
    assert len(made) == 75
    assert "corruption_accuracy" not in table
    run = odstkit.Run.open(table["folder"][1])
    saved = pd.read_csv(run.path / "generated-corruptions.csv").query(f"round == {run.best}")
    assert table[COLUMN][1] == pytest.approx(saved["accuracy"].mean())
    test = run.task.test
    foggy = odstkit.predict(run, corrupt(test.take(np.arange(len(test))), "fog", 5))
    right = foggy["label"] == np.array(test.classes)[test.labels]
    assert saved.query("corruption == 'fog' and severity == 5")["accuracy"].item() == pytest.approx(right.mean())
    for path in [run.path / "report.html", *(run.path.with_name(f"compare.{each}") for each in ("html", "tex", "md"))]:
        assert "not the official CIFAR-10-C" in path.read_text()
    assert main(["manifests", "mine.toml"]) == 0


def test_own_photos_get_generated_corruptions_after_training_too(start, trained):
    Path("test").mkdir()
    for path in Path("birds").glob("*/1[45].jpg"):
        Path("test", path.parent.name).mkdir(exist_ok=True)
        path.rename(Path("test", path.parent.name, path.name))
    with pytest.raises(odstkit.OdstError, match="need test images"):
        start(corruptions="generated")
    with pytest.raises(odstkit.OdstError, match="value of corruptions"):
        start(corruptions="cifar10-c")
    before = start(test="test")
    trained.clear()
    run = start(test="test", corruptions="generated")
    assert run.path == before.path
    assert trained == []
    assert odstkit.Run.open(run.path).metrics[COLUMN][0] > 0.6
