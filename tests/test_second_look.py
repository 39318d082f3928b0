"""A larger encoder on the best candidates only."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import answer, photo
from PIL import Image
from torch import nn

import odstkit
from odstkit import Encoder, OdstError, Run, widgets
from odstkit.embeddings import Embedder
from odstkit.selftrain.estimate import estimate
from odstkit.stages import HeldOut, Scores, select


@pytest.fixture
def second(monkeypatch):
    monkeypatch.setattr("odstkit.selftrain.first_look.FEWEST", 10)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 48, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1))
    return {"second_look": Encoder(module, 12, mean=[0.5] * 3, std=[0.25] * 3, crop=0.8), "second_look_size": 16}


@pytest.mark.parametrize("purity", [0.9, None])
def test_only_the_labelled_and_the_best_are_embedded_again_and_selected(
    start, second, empty_cache, monkeypatch, purity
):
    empty_cache()
    counts, forward = {35: 0, 16: 0}, Embedder.forward

    def counted(self, pixels):
        counts[pixels.shape[1]] += len(pixels)
        return forward(self, pixels)

    monkeypatch.setattr(Embedder, "forward", counted)
    run = start(**second, rounds=1, purity=purity, alpha=0.8, quota=0.5)
    passed, ids = run.first_look().passed["pool"], run.task.pool.ids_at(run.select(1).index)
    assert 100 < passed.sum() < 250, "The pool has 60 relevant images, so 12% of it would be too few."
    assert counts == {35: 348, 16: 48 + passed.sum()}
    assert passed[run.select(1).index].all()
    assert len(ids) > 12
    assert np.mean([id[5] != "3" for id in ids]) > 0.8
    assert f"passed {passed.sum()} of 300 pool images" in odstkit.report(run).read_text()
    review = widgets.Review(run.path, page_size=300)
    assert sorted(review.page) == np.flatnonzero(passed).tolist()
    assert widgets.ThresholdExplorer(run).figure().png()

    answer(run, missed := np.flatnonzero(~passed)[:1], "relevant", "red")
    assert missed[0] in odstkit.resume(run.path, rounds=2).select(2).index
    assert counts[16] == 49 + passed.sum()


def test_predict_and_the_standalone_model_apply_both_looks(start, second):
    run = start(**second, test=(np.stack([photo(3, 7000)]), ["red"]))
    assert not run.first_look().passed["test"].any()
    assert run.metrics["test_accuracy"].notna().all()
    table = odstkit.predict(run, "roll")
    assert abs(table["second_look"].sum() - run.first_look().passed["pool"].sum()) <= 1
    assert not table["accepted"][~table["second_look"]].any()
    assert 0.5 <= table["accepted"].sum() / len(run.select(0)) <= 1.05
    assert not odstkit.predict(run, run.task.test, accept="recall")["accepted"].any()
    model, some = torch.export.load(odstkit.export(run, onnx=False) / "model.pt2").module(), table[::6]
    images = (torch.tensor(np.asarray(Image.open(f"roll/{id}"))).permute(2, 0, 1) for id in some["id"])
    probabilities, accepted = map(torch.cat, zip(*(model(image[None]) for image in images), strict=True))
    assert np.mean(accepted.numpy() == some["accepted"]) > 0.95
    assert np.mean(np.array(run.classes)[probabilities.argmax(dim=1)] == some["label"]) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_count_allows_for_what_the_first_look_filtered(seed):
    """Of 1,000 relevant images and 2,000 held-out ones, a first look loses 40%."""
    random = np.random.default_rng(seed)

    def scores(means, passed):
        return Scores(np.stack([random.normal(means), np.zeros(len(means))], axis=1), 1, passed=passed)

    relevant = np.arange(20_000) < 1000
    pool = scores(np.where(relevant, 4.0, 0.0), random.random(20_000) < np.where(relevant, 0.6, 0.1))
    held = HeldOut(pool, scores(np.full(2000, 4.0), random.random(2000) < 0.6), np.zeros(2000, int))
    nothing, unfiltered = select(pool, np.array([np.inf]), quota=1), replace(held.known, passed=None)
    assert estimate(nothing, ["a"], held, random).relevant == pytest.approx(1000, rel=0.15)
    assert estimate(nothing, ["a"], held._replace(known=unfiltered), random).relevant < 750
    assert select(pool, np.array([-np.inf]), quota=20_000).accepted == pool.passed.sum()


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("fixmatch", {}, "reads the whole pool"),
        ("odst", {"finetune": True}, "two frozen"),
        ("odst", {"second_look": None, "second_look_size": 16}, "Name that in second_look"),
        ("odst", {"second_look": "nowhere"}, "Unknown model"),
        ("odst", {"second_look_share": 0}, "above 0"),
    ],
)
def test_a_second_look_that_cannot_work_is_refused(photos, quick, second, method, settings, message):
    task = odstkit.load_task(labelled=photos / "birds", pool=photos / "roll", **quick)
    with pytest.raises(OdstError, match=message):
        Run(task, method, **second | settings)
