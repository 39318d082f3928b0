"""Every compared method, and a user's own, from training to the report."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch.nn.functional as F
from children import command
from helpers import same_weights
from odstkit.widgets import SelectionGallery

import odstkit
from odstkit.methods import METHODS
from odstkit.runs.tables import work_done
from odstkit.training import loop

COMPARED = [name for name in METHODS if not METHODS[name].outline().self_training]
NO_VIEW = ("supervised", "pi", "mean-teacher", "vat", "mixmatch", "cafa-pi-no-detection")
SHORT = {"steps": 25, "rounds": 1, "batch_size": 8, "cafa-*.discriminator_width": 16, "uasd.ratio": 10}
OWN = """
import torch.nn.functional as F
import odstkit

class Smoothed(odstkit.Method):
    smoothing: float = 0.1
    streams = {"known": odstkit.Stream("labelled")}

    def loss(self, model, batch, step):
        logits = model(batch["known"].strong)
        return {"labelled": F.cross_entropy(logits, batch["known"].labels, label_smoothing=self.smoothing)}
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_is_killed_resumes_exactly_and_reports(task, method, monkeypatch, empty_cache):
    empty_cache()
    whole = odstkit.Run(task, method, out="whole", augment="photos", **SHORT).fit()
    empty_cache()
    step, calls = loop.Trainer.step, iter(range(1000))

    def dying(self, number):
        if (call := next(calls)) % 19 in (4, 17):
            raise KeyboardInterrupt
        step(self, number)
        assert call < 200

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "step", dying)
    kills = 0
    while not (broken := odstkit.Run(task, method, out="broken", augment="photos", **SHORT)).finished:
        try:
            broken.fit()
        except KeyboardInterrupt:
            kills += 1
    assert kills >= 2
    assert same_weights(whole.train(whole.rounds), broken.train(whole.rounds))
    for name in ("metrics.csv", "selection.csv"):
        assert (whole.path / name).read_text() == (broken.path / name).read_text()
    assert whole.metrics["test_accuracy"].max() > 0.8
    assert work_done(broken.path, False)["total_steps"] == (25 if method in ("plain", "oe") else 50)
    page = odstkit.report("broken").read_text()
    assert ("makes no selection" in page) == (method in NO_VIEW) == np.isnan(broken.metrics["selected"][0])
    if method in COMPARED and method not in NO_VIEW:
        assert len(pd.read_csv("broken/selection.csv")) == broken.relevance().selected.sum()
        gallery = SelectionGallery(broken)
        gallery.accepted = True
        assert not gallery.grid.error
        assert broken.relevance().selected[gallery.page].all()


@pytest.mark.parametrize("method", COMPARED)
def test_a_method_learns_on_frozen_features(manifest, backbone, method):
    task = odstkit.load_task(manifest, model=backbone, image_size=14, lr=0.01, **SHORT)
    assert odstkit.Run(task, method).fit().metrics["test_accuracy"][0] > 0.8


def test_a_method_from_a_file_runs_resumes_only_when_named_and_predicts_without_its_code(manifest, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(OWN)
    arguments = ["--method", "code/mine.py:Smoothed", "--out", "own", "--set", "Smoothed.smoothing=0.3"]
    assert command("run", manifest, *arguments).wait() == 0
    run = odstkit.Run.open("own")
    assert run.recipe.options == {"smoothing": 0.3}
    assert run.metrics["test_accuracy"][0] > 0.9
    assert len(odstkit.predict(run, run.task.test)) == 60
    assert odstkit.report(run).exists()
    (run.path / "round-0/metrics.json").unlink()
    with pytest.raises(odstkit.OdstError, match="may not choose code"):
        odstkit.resume("own")


def test_a_class_is_compared_with_its_own_view_and_an_edit_is_noticed(task):
    class Picky(odstkit.Method):
        streams = {"known": odstkit.Stream("labelled")}

        def loss(self, model, batch, step):
            return {"labelled": F.cross_entropy(model(batch["known"].strong), batch["known"].labels)}

        def relevance(self, model, data, pool):
            return odstkit.Relevance(np.arange(720.0), np.arange(720) >= 600)

    table = odstkit.compare(task, ["oe", Picky], seeds=1)
    assert table["total_steps"].tolist() == [30, 90]
    assert table["total_images"].tolist() == [960, 1440]
    assert (table["selected"][1], table["relevant_share"][1], table["relevance_auroc"][1]) == (120, 1, 1)
    Picky.loss = lambda self, model, batch, step: {}
    with pytest.raises(odstkit.OdstError, match="code was"):
        odstkit.Run(task, Picky, out=next(Path("runs/tiny").glob("*Picky-0")))
