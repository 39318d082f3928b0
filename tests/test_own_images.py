"""From two folders to predictions and an export, on a tiny backbone with random weights."""

import json
import shutil
import subprocess
import sys
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import answer, photo, pictures
from odstkit.widgets import Auditor
from PIL import Image

import odstkit
from odstkit import OdstError, Run
from odstkit.cli import main
from odstkit.embeddings import Embedder
from odstkit.labels import Answer, Label

QUICK = {"steps": 60, "rounds": 1, "lr": 0.03, "precision": "float32"}


@pytest.fixture
def own(photos, backbone):
    shutil.copytree(photos, ".", dirs_exist_ok=True)
    Path("roll/broken.jpg").write_bytes(b"<html>")
    settings = [f"{key}={value}" for key, value in (QUICK | {"model": backbone}).items()]
    assert main(["run", "--labelled", "birds", "--pool", "roll", "--set", *settings]) == 0
    return Run.open("runs/birds/odst-0")


def test_one_command_from_folders_to_a_report(own):
    row, page = own.metrics.iloc[own.best], (own.path / "report.html").read_text()
    assert row["rule"] == "purity"
    assert row[["test_accuracy", "fpr95", "precision"]].isna().all()
    assert "broken.jpg" in page
    assert "purity rule" in page
    assert ">nan" not in page
    chosen = pd.read_csv(own.path / "selection.csv")
    wanted = [{"0": "red", "1": "'=green", "2": "blue"}.get(id[5]) for id in chosen["id"]]
    assert len(chosen) > 20
    assert np.mean(chosen["label"] == wanted) > 0.8


def test_predict_can_keep_95_percent_of_validation_images(own):
    assert main(["predict", str(own.path), "roll", "--out", "new/roll.csv", "--accept", "recall"]) == 0
    table = pd.read_csv("new/roll.csv")
    assert list(table) == ["id", "label", "confidence", "accepted", "score", "x0", "y0", "x1", "y1"]
    assert len(table) == 300
    assert table["accepted"][table["id"].str[5] == "3"].mean() < 0.3
    assert Path("new/roll.skipped.csv").exists()
    known = odstkit.predict(own, "birds", accept="recall").set_index("id").loc[own.task.validation.ids]
    assert known["accepted"].all()
    curve = own.acceptance(own.best).curve
    assert known["confidence"].to_numpy() == pytest.approx(np.interp(known["score"], *curve), abs=1e-4)


def test_the_recall_threshold_rejects_the_lowest_twentieth(finished, task):
    assert odstkit.predict(finished["odst"], task.validation, accept="recall")["accepted"].sum() == 57


def test_export_copies_originals_and_its_models_need_only_torch_or_onnxruntime(own):
    import onnxruntime

    photo(0, 777).save("roll/added later.jpg")
    assert main(["export", str(own.path), "--out", "out"]) == 0
    table = pd.read_csv("out/selection.csv")
    assert set(table["id"]) == set(pd.read_csv(own.path / "selection.csv")["id"])
    assert all(
        Path("out", row.file).read_bytes() == Path("roll", row.source).read_bytes() for row in table.itertuples()
    )
    wanted = odstkit.predict(own, "roll")[::10]
    torch.save(
        [torch.tensor(np.asarray(Image.open(f"roll/{id}"))).permute(2, 0, 1) for id in wanted["id"]], "images.pt"
    )
    program = """
import json, sys, torch
sys.modules.update(odstkit=None, transformers=None, torchvision=None, PIL=None)
model = torch.export.load("out/model.pt2").module()
outputs = [model(image[None]) for image in torch.load("images.pt")]
print(json.dumps([[p.argmax().item(), p.max().item(), a.item()] for p, a in outputs]))
"""
    label, confidence, accepted = zip(
        *json.loads(subprocess.check_output([sys.executable, "-c", program])), strict=True
    )
    classes = json.loads(Path("out/export.json").read_text())["classes"]
    assert [classes[k] for k in label] == wanted["label"].tolist()
    assert list(accepted) == wanted["accepted"].tolist()
    assert confidence == pytest.approx(wanted["confidence"].tolist(), abs=0.01)

    session = onnxruntime.InferenceSession("out/model.onnx")
    outputs = [session.run(None, {"images": image[None].numpy()}) for image in torch.load("images.pt")]
    probabilities, accepted = map(np.concatenate, zip(*outputs, strict=True))
    assert [classes[k] for k in probabilities.argmax(axis=1)] == wanted["label"].tolist()
    assert accepted.tolist() == wanted["accepted"].tolist()
    assert probabilities.max(axis=1) == pytest.approx(wanted["confidence"].to_numpy(), abs=0.01)


def test_a_rejection_filters_the_next_export_which_spares_other_files(run, no_model):
    out = odstkit.export(run, "out")
    first = pd.read_csv(out / "selection.csv").iloc[0]
    (out / first["file"]).with_name("mine.txt").write_text("mine")
    row = run.task.pool.ids.index(first["id"])
    assert np.array_equal(Image.open(out / first["file"]), run.task.pool[row])
    run.labels.add([Answer(Label(int(run.task.pool.hashes_at([row])[0]), first["id"], "review", "ood"))])
    table = pd.read_csv(odstkit.export(run, "out") / "selection.csv")
    assert first["id"] not in set(table["id"])
    assert len(table) == len(run.select(run.best)) - 1
    assert len(list(out.glob("images/*/*"))) == len(table) + 1
    assert (out / first["file"]).with_name("mine.txt").exists()
    with pytest.raises(OdstError, match="inside the export"):
        odstkit.export(run, (out / first["file"]).parent)


def test_no_name_makes_export_write_outside_its_folder(no_model, tmp_path):
    names, labels = ["../../up", "/tmp/CON", "..", "A", "a"], np.arange(100) % 5
    with zipfile.ZipFile("pool.zip", "w") as file:
        for number in range(60):
            image = photo(number % 4, number, (32, 32))
            with file.open(
                ["../../../x.png", f"/abs/{number}/x.png", f"..\\{number}\\x.png"][min(number, 1 + number % 2)], "w"
            ) as member:
                image.save(member, "PNG")
    labelled = pictures(labels % 4, size=32), np.array(names)[labels]
    run = odstkit.run(
        labelled=labelled, pool="pool.zip", method="plain", model="small-cnn", purity=None, alpha=0.3, steps=20
    )
    before = set(tmp_path.parent.rglob("x*.png"))
    out = odstkit.export(run, "a/b/c/out")
    written = set(tmp_path.parent.rglob("x*.png")) - before
    assert len(written) == len(run.select(0)) > 5
    assert all(path.parent.parent == out / "images" for path in written)


def test_embedding_happens_once_and_resumes(photos, backbone, empty_cache, monkeypatch):
    empty_cache()
    forward, counts = Embedder.forward, []

    def counted(self, pixels):
        counts.append(len(pixels))
        if len(counts) == 3:
            raise KeyboardInterrupt
        return forward(self, pixels)

    monkeypatch.setattr(Embedder, "forward", counted)
    task = odstkit.load_task(labelled=photos / "birds", pool=photos / "roll", model=backbone, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        Run(task, "oe").fit()
    Run(task, "oe").fit(), Run(task, "nsst", purity=None).fit()
    assert sum(counts) - counts[2] == 348


def test_fine_tuning_changes_the_backbone(photos, backbone):
    from safetensors.torch import load_file

    sources = {"labelled": photos / "birds", "pool": photos / "roll"}
    run = odstkit.run(**sources, method="oe", model=backbone, finetune=True, steps=30, lr=0.003, purity=None)
    name = "embeddings.patch_embeddings.projection.weight"
    assert not torch.equal(
        run.train().state_dict()[f"trunk.net.{name}"], load_file(f"{backbone}/model.safetensors")[name]
    )
    assert odstkit.predict(run, photos / "birds" / "red")["label"].mode()[0] == "red"


def test_a_single_class_works_under_the_purity_rule_only(photos, backbone):
    task = odstkit.load_task(labelled=photos / "birds" / "red", pool=photos / "roll", model=backbone, **QUICK)
    run = odstkit.run(task)
    found = task.pool.ids_at(run.select(run.best).index)
    assert run.classes == ("red",)
    assert len(found) >= 8
    assert np.mean([id[5] == "0" for id in found]) > 0.8
    assert odstkit.predict(run, photos / "birds" / "blue")["accepted"].mean() < 0.2
    with pytest.raises(OdstError, match=r"paper's rule needs at least two classes.*purity=0\.9"):
        Run(task, purity=None, out="other")


def test_the_report_can_be_read_alone(own):
    answer(own, own.select(own.best).index[:3], "relevant", own.classes[0])
    odstkit.resume(own, rounds=2)
    Auditor(own, size=5).confirm()
    page = (own.path / "report.html").read_text()
    assert str(Path("roll").absolute()) in page
    assert f"Begun on {date.today()}" in page
    assert "<td></td>" not in page.split("<h2>Rounds")[1].split("</table>")[0]
    assert "FPR95" not in page
    assert "follows 3 saved answers" in page
    assert "Confirmed by answers" in page
    assert "Thresholds are scores" in page
    assert "confirmed</figure>" in page
    assert "5 answers, of which 5 were right" in page
