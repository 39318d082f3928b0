"""Tasks that hold no labelled image out, pools with a set relevant share, and the figure of a sweep."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import answer, pictures, training_set
from scipy.special import softmax

import odstkit
from odstkit import OdstError, figures
from odstkit.data.splits import thinned
from odstkit.figures.whatif import WhatIf


def variant(manifest, lines):
    Path("mine.toml").write_text(f"format = 1\nextends = '{manifest}'\n{lines}")
    return "mine.toml"


def test_without_validation_images_the_quota_alone_selects_and_the_last_round_is_reported(manifest):
    task = odstkit.load_task(variant(manifest, "validation = []"), rounds=1, steps=15)
    assert not task.held_out
    assert len(task.known) == 18
    assert " validation" not in repr(task)
    run = odstkit.Run.open(odstkit.run(task).path)
    assert not run.task.held_out
    assert run.best == 1
    assert run.metrics["validation_accuracy"].isna().all()
    assert run.calibrate(0).temperature == 1
    assert run.select(1).counts.tolist() == [24] * 3
    assert WhatIf(run, 1).at(0.9, 24, False).accepted.sum() == len(task.pool)
    assert run.estimate().purity is None
    assert "No labelled image is held out" in (run.path / "report.html").read_text()
    assert odstkit.predict(run, task.test)["confidence"].isna().all()


@pytest.mark.parametrize("labels", [1, 3])
def test_very_few_labels_train_on_a_quota_and_export_only_what_is_confirmed(photos, quick, labels, capsys):
    for folder in (photos / "birds").iterdir():
        (Path("few") / folder.name).mkdir(parents=True)
        for name in (f"{number}.jpg" for number in range(labels)):
            (Path("few") / folder.name / name).write_bytes((folder / name).read_bytes())
    run = odstkit.run(labelled="few", pool=photos / "roll", **quick | {"rounds": 1, "quota": 4})
    assert "odstkit find" in capsys.readouterr().out
    assert len(run.task.labelled) == 3 * labels
    assert run.best == 1
    assert run.targets(0).selection.counts.tolist() == [4 * labels] * 3
    assert len(training_set(run, 1).selected) == 12 * labels
    table = odstkit.predict(run, photos / "birds")
    assert np.mean(table["label"] == table["id"].str.partition("/")[0]) > 0.8
    assert not table["accepted"].any()
    assert table["confidence"].isna().all()
    answer(run, [0], "relevant", "red")
    assert pd.read_csv(odstkit.export(run, onnx=False) / "selection.csv")["origin"].tolist() == ["confirmed"]


def test_labelled_images_keep_their_share_of_a_students_batch_and_targets_their_temperature(task):
    run = odstkit.Run(task, steps=10, min_labelled_share=0.6, target_temperature=0.25)
    models, data = run.steps.models, training_set(run, 1)
    rows = models.trainer(models.spec(1), data).method.streams["known"].rows
    assert len(data.selected) == 36
    assert np.bincount(rows[rows < 18]).tolist() == [3] * 18
    wanted = softmax(run.score(0).logits[data.selected] / 0.25, axis=1)
    assert np.allclose(data.targets[data.selected], wanted, atol=1e-5)


@pytest.mark.parametrize(("counts", "held_out"), [([4] * 4, False), ([7, 7], False), ([8] * 3, True), ([3], True)])
def test_your_own_images_are_split_once_there_are_enough_for_an_estimate(counts, held_out):
    labels = np.repeat(range(len(counts)), counts)
    sources = {"labelled": (pictures(labels), labels), "pool": pictures([3] * 9, 1)}
    task = odstkit.load_task(**sources, model="small-cnn", copies="exact")
    assert task.held_out == held_out == ("train_on" not in task.defaults)
    assert task.defaults["purity"] == 0.9
    assert len(task.known) == sum(counts)


def test_a_lower_relevant_share_keeps_every_relevant_image_and_adds_outliers():
    truth = np.where(np.arange(1000) % 50, -2, 1)
    high, low = (thinned(truth, share, seed=3) for share in (0.5, 0.04))
    assert (len(high), len(low)) == (40, 500)
    assert set(np.flatnonzero(truth == 1)) < set(high) < set(low)
    with pytest.raises(OdstError, match=r"takes 1,980 outliers, and the pool has 980\. Give at least 0\.02"):
        thinned(truth, 0.01, 3)
    with pytest.raises(OdstError, match="needs a pool with labelled images"):
        thinned(None, 0.5, 3)


def test_a_setting_changes_a_manifests_size(manifest):
    assert odstkit.load_task(variant(manifest, "size = '$size'\nsettings.size = 12"), size=8).framing.size == 8


def test_a_sweep_of_the_relevant_share_writes_its_figure(manifest):
    mine = variant(manifest, "relevant_share = '$relevant_share'\nsettings.relevant_share = 0.5")
    table = odstkit.compare(mine, ["plain"], seeds=1, sweep={"relevant_share": [0.6, 0.2]}, steps=3)
    assert [len(odstkit.Run.open(path).task.pool) for path in sorted(Path("runs/mine").glob("plain-*"))] == [600, 200]
    [picture] = Path("runs/mine").glob("compare-*.png")
    assert picture.read_bytes() == figures.sweep(table).png()


def test_a_sweeps_figure_has_a_line_a_method_and_a_level_one_for_a_method_left_out():
    names = ["odst odst.lr=0.1", "odst odst.lr=0.01", "my.file:Mine"]
    table = pd.DataFrame({"method": names, "test_accuracy": [0.9, 0.8, 0.7], "test_accuracy_std": [0.01, 0.02, np.nan]})
    figure = figures.sweep(table, ["test_accuracy"])
    [axes], [legend] = figure.axes, figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["odst", "Mine"]
    assert axes.get_xscale() == "log"
    assert axes.lines[0].get_xydata().tolist() == [[0.01, 80], [0.1, 90]]
    assert axes.lines[-1].get_xydata().tolist() == [[0.01, 70], [0.1, 70]]
    detected = table.assign(fpr95=0.5, fpr95_std=0.0, detector_fpr95=[np.nan, np.nan, 0.2], detector_fpr95_std=np.nan)
    lines = figures.sweep(detected, ["fpr95"]).axes[0].lines
    assert (list(lines[0].get_ydata()), list(lines[-1].get_ydata())) == ([50, 50], [20, 20])
    with pytest.raises(OdstError, match="varies no number"):
        figures.sweep(table.assign(method=["odst view=weak", "odst view=strong", "oe"]))
    with pytest.raises(OdstError, match="column"):
        figures.sweep(table, ["accuracy"])
