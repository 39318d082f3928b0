import io

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import encoded, photo
from PIL import Image
from scipy.spatial.distance import cdist
from skimage.metrics import structural_similarity

import odstkit
from odstkit.cli import main
from odstkit.data import duplicates


@pytest.fixture(autouse=True)
def no_lpips_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


def planted(originals):
    """Of three images: an exact copy, a brighter one, and one saved again as JPEG."""
    again = Image.open(io.BytesIO(encoded(originals[2], "JPEG", quality=75)))
    return np.stack([originals[0], (originals[1] + 20.0).clip(0, 255).astype(np.uint8), again])


@pytest.fixture
def sets():
    made = np.stack([photo(seed % 4, seed, (32, 32)) for seed in range(60)])
    return np.concatenate([made[20:], planted(made)]), made[:20]


def test_neighbours_equal_brute_force_across_blocks_at_extremes_and_on_ties(monkeypatch):
    monkeypatch.setattr(duplicates, "AGAINST_BLOCK", 16)
    pixels = np.random.default_rng(0).integers(0, 2, (90, 32, 32, 3), dtype=np.uint8) * 255
    pixels[0], pixels[40], pixels[1], pixels[80] = 0, 255, pixels[50], pixels[50]
    match, distance = duplicates.nearest(pixels[:30], odstkit.read_images(pixels[30:]), "cpu")
    wanted = cdist(*(part.reshape(len(part), -1).astype(float) for part in (pixels[:30], pixels[30:])))
    assert np.array_equal(match, wanted.argmin(axis=1))
    assert (match[1], distance[1]) == (20, 0)
    assert distance == pytest.approx(wanted.min(axis=1) / 255, rel=1e-12)


def test_the_verdicts_by_hand():
    measures = [
        (2.9, np.nan, np.nan),
        (5, 0.7, 0.02),
        (5, 0.7, 0.03),
        (5, 0.5, np.nan),
        (5, 0.7, np.nan),
        (7.9, 0.9, 0.0),
    ]
    verdicts = duplicates.Pairs(None, None, *np.array(measures).T).verdict.tolist()
    assert verdicts == ["duplicate", "duplicate", "distinct", "distinct", "undecided", "distinct"]


def test_the_command_finds_planted_copies_and_says_what_is_undecided(sets, capsys):
    np.save("pool.npy", sets[0]), np.save("test.npy", sets[1])
    assert main(["duplicates", "pool.npy", "--against", "test.npy", "--out", "found.csv"]) == 0
    table = pd.read_csv("found.csv").set_index("id")
    assert table["match"].to_dict() == {40: 0, 41: 1, 42: 2}
    assert list(table)[:2] == ["match", "distance"]
    assert table["verdict"][[40, 41]].tolist() == ["duplicate", "undecided"]
    assert "undecided because" in capsys.readouterr().out
    theirs = structural_similarity(
        sets[0][41], sets[1][1], channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert table["ssim"][41] == pytest.approx(theirs, abs=0.01)
    assert main(["duplicates", "pool.npy", "--against", "test.npy", "--out", "test.npy"]) == 1
    for draw in (odstkit.figures.duplicate_distances, odstkit.figures.duplicate_pairs):
        assert len(draw(*sets).png()) > 5000


def test_with_weights_lpips_decides(sets):
    """The weights are random, so this checks how LPIPS is called, and not what it finds."""
    from torchmetrics.functional.image import learned_perceptual_image_patch_similarity
    from torchvision.models import alexnet

    duplicates.lpips_weights().parent.mkdir(parents=True)
    with torch.device("meta"):
        shapes = alexnet().state_dict()
    torch.manual_seed(0)
    weights = {
        name: 0.05 * torch.randn(each.shape) if "features" in name else torch.zeros(()).expand(each.shape)
        for name, each in shapes.items()
    }
    torch.save(weights, duplicates.lpips_weights())
    table = odstkit.duplicates(*sets, close=True).set_index("id")
    pair = (torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in (sets[0][41], sets[1][1]))
    assert table["lpips"]["41"] == pytest.approx(
        learned_perceptual_image_patch_similarity(*pair, normalize=True).item(), rel=1e-3
    )
    assert "undecided" not in set(table["verdict"])


def test_a_manifest_keeps_them_out_of_the_pool_and_searches_once(sets, tmp_path, monkeypatch):
    np.save("pool.npy", sets[0]), np.savez("known.npz", images=sets[1], labels=np.arange(20) % 2)
    (tmp_path / "task.toml").write_text("""format = 1
        labelled = [{ source = "known", per_class = 3 }]
        validation = [{ source = "known", per_class = 3 }]
        pool = [{ source = "web", without_duplicates_of = "known" }]
        sources = { known.path = "./known.npz", web.path = "./pool.npy" }""")
    task = odstkit.load_task("task.toml")
    assert task.pool.ids == [f"web/{row}" for row in range(40)]
    assert "undecided" in " ".join(task.notes)
    monkeypatch.setattr(duplicates, "nearest", None)
    assert odstkit.load_task("task.toml").fingerprint == task.fingerprint


def test_planted_copies_of_real_images_are_found(cifar):
    test = odstkit.read_images(cifar / "cifar10/test-*.parquet").take(np.arange(300))
    copies = np.concatenate([planted(test[start : start + 3]) for start in range(0, 300, 3)])
    table = odstkit.duplicates(copies, test)
    assert len(table) == 300
    assert (table["id"] == table["match"]).all()
