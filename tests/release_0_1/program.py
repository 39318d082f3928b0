"""A program written against release 0.1, from what its docs and notebooks name. It must go on passing.

It runs in a folder that holds the inputs of project.tar.xz. Do not edit it to suit a later release.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from odstkit.widgets import (
    Auditor,
    ComparisonGallery,
    OodLabeller,
    Review,
    SelectionGallery,
    ThresholdExplorer,
    TrainingMonitor,
)

import odstkit
from odstkit import figures, stages
from odstkit.cli import main
from odstkit.labels import Answer, Label

QUICK = {"model": "backbone", "image_size": 14, "steps": 30, "lr": 0.03, "precision": "float32", "folds": 2}


class LowEntropy(odstkit.Method):
    weight: float = 0.5
    streams = {"known": odstkit.Stream("labelled"), "pool": odstkit.Stream("pool", ["weak"])}

    def loss(self, model, batch, step):
        known, pool = model.together(batch["known"].strong, batch["pool"].weak)
        entropy = F.cross_entropy(pool, pool.softmax(dim=1))
        return {"labelled": F.cross_entropy(known, batch["known"].labels), "pool": self.weight * entropy}

    def relevance(self, model, data, pool):
        confidence = pool.probabilities().max(axis=1)
        return odstkit.Relevance(confidence, confidence >= 0.9)


def step_by_step():
    task = odstkit.load_task("tiny.toml", relevant=24, steps=20)
    assert task.classes == ("=green", "blue", "red")
    assert np.sum(task.truth >= 0) == 24
    assert set(task.sets) == {"labelled", "validation", "pool", "test", "ood_validation", "ood_test:grey"}
    run = odstkit.Run(task, "odst", seed=0, rounds=1)
    assert "About" in repr(run.forecast())
    assert isinstance(run.train(0), torch.nn.Module)
    assert run.calibrate(0).temperature > 0
    pool, validation = run.score(0), run.score(0, "validation")
    assert pool.logits.shape == (84, 3)
    assert pool.probabilities(np.arange(2)).shape == (2, 3)
    threshold = stages.in_thresholds(validation.log_odds(), torch.tensor(task.validation.labels), run.recipe.alpha)
    quota = stages.quota(len(task.labelled), len(task.classes), round=1, factor=run.recipe.quota)
    mine, selection = stages.select(pool, threshold.numpy(), quota=quota, barred=run.feedback(0).barred), run.select(0)
    assert np.array_equal(mine.index, selection.index)
    assert len(selection.confidence) == len(selection.label)
    assert len(selection.threshold) == len(selection.stopped_by) == len(selection.accepted) == 3
    assert run.targets(0)[np.arange(4)].shape == (4, 3)
    assert run.evaluate(1)["round"] == 1
    assert run.fit().finished
    assert run.best in (0, 1)
    assert run.rounds == 1
    assert {"round", "best", "test_accuracy", "fpr95", "selected", "precision", "recall"} < set(run.metrics)
    estimate = run.estimate()
    assert all(hasattr(estimate, name) for name in ("relevant", "low", "high", "purity", "warnings"))
    figures.gallery(run).savefig("selection.pdf")
    assert odstkit.report(odstkit.Run.open(run.path)).name == "report.html"
    return task, run


def comparing(task, run):
    table = odstkit.compare(task, ["plain", LowEntropy], seeds=1, sweep={"LowEntropy.weight": [0.1]}, out="compared")
    assert len(table) == 2
    assert {"test_accuracy", "total_steps", "seconds"} < set(table)
    plus = odstkit.Run(task, "odst+", ood_labels=25, out="runs/plus")
    assert len(plus.feedback(0).ood) == 25
    assert set(plus.feedback(0).ood).isdisjoint(plus.select(0).index)
    assert len(ComparisonGallery(plus, run, 0).only) == 2
    explorer = ThresholdExplorer(run, round=0)
    explorer.alpha, explorer.quota = 0.9, 2
    assert len(explorer.selected) == explorer.outcome.selected.sum() <= 6
    monitor = TrainingMonitor(run)
    assert monitor.state == "finished"
    assert len(monitor.history) == 2
    monitor.close()
    assert str(odstkit.Audit.draw(run, 5, simulated=True)).startswith("Simulated audit")


def own_images():
    assert odstkit.inspect("birds") == {"images": 36, "classes": {"=green": 12, "blue": 12, "red": 12}, "skipped": []}
    images = odstkit.read_images("roll", size=16)
    assert images[0].shape == (16, 16, 3)
    assert images.skipped[0].path == "broken.jpg"
    assert set(images.labels) == {-1}
    task = odstkit.load_task(labelled="birds", pool="roll", **QUICK)
    store = odstkit.label_store(task)
    assert store.path == Path("labels/birds.sqlite").resolve()
    assert store.labels() == []
    labeller = OodLabeller(task, page_size=4)
    labeller.confirm({labeller.page[0]: {"answer": "unsure"}})
    assert labeller.counts == {"ood": 3, "relevant": 0, "unsure": 1}
    assert not labeller.enough
    labeller.undo()

    run = odstkit.run(task, rounds=0)
    assert run.path == Path("runs/birds/odst-0").absolute()
    assert run.labels.path == store.path
    gallery = SelectionGallery(run, name="red", order="most confident")
    gallery.flag(flagged := gallery.page[:1])
    assert gallery.flagged.tolist() == flagged.tolist()
    review = Review(run, page_size=4)
    review.confirm({review.page[0]: {"answer": "ood"}})
    assert len(review.feedback.rejected) == 1
    assert len(review.feedback.confirmed[0]) == 3
    assert len(review.feedback) == 5
    content, id, drawn, answer, name = odstkit.LabelStore("labels/birds.sqlite").labels("flag")[0]
    assert (drawn, answer) == ("flag", "mistake")
    assert id == task.pool.ids[flagged[0]]
    store.undo(store.add([Answer(Label(content, id, "review", "relevant", name or "red"))]))

    run = odstkit.resume(run, rounds=1)
    assert flagged[0] not in run.select(1).index
    auditor = Auditor(run, size=3)
    auditor.confirm()
    assert auditor.result["purity"][0] == 1
    assert list(auditor.result)[:3] == ["class", "sampled", "right"]
    assert list(odstkit.predict(run, "roll", "predictions.csv"))[:4] == ["id", "label", "confidence", "accepted"]
    out = odstkit.export(run, "exported")
    table = pd.read_csv(out / "selection.csv")
    assert list(table)[:6] == ["id", "label", "confidence", "file", "source", "problem"]
    assert id not in set(table["id"])
    facts = json.loads((out / "export.json").read_text())
    assert facts["classes"] == list(run.classes)
    assert set(facts["files"]) == set(table["file"])
    assert 0 <= facts["accepts_from_confidence"] <= 1
    assert {"rule", "estimate", "audit", "versions"} < set(facts)
    batch = torch.zeros(1, 3, 20, 30, dtype=torch.uint8)  # By the changelog's upgrade step.
    probabilities, accepted = torch.export.load(out / "model.pt2").module()(batch)
    assert probabilities.shape == (1, 3)
    assert accepted.dtype == torch.bool


def commands():
    settings = ["--set", "steps=5", "rounds=0"]
    for line in [
        ["run", "tiny.toml", "--method", "oe", "--seed", "1", "--out", "cli", "--labels", "cli.sqlite", *settings],
        ["resume", "cli"],
        ["report", "cli"],
        ["inspect", "birds", "--json"],
        ["predict", "cli", "birds", "--out", "cli.csv"],
        ["labels", "runs/birds/odst-0", "--export", "mine.csv"],
        ["labels", "runs/birds/odst-0", "--import", "mine.csv"],
        ["duplicates", "birds/red", "--against", "roll", "--out", "duplicates.csv", "--close"],
        ["manifests", "digits"],
    ]:
        assert main(line) == 0, line
    assert Path("mine.csv").read_text().startswith("hash,id,drawn,answer,class")
    assert main(["report", "nowhere"]) == 1
    assert odstkit.list_manifests("digits")[0]["name"] == "digits"


def everything():
    comparing(*step_by_step())
    own_images()
    commands()


if __name__ == "__main__":
    everything()
