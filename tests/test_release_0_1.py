"""What release 0.1 stored still opens, and a program written against it still runs. No later change may edit these."""

import json
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from release_0_1 import program

import odstkit
from odstkit import Audit, LabelStore, Run
from odstkit.labels import Label

ARCHIVE = Path(__file__).parent / "release_0_1" / "project.tar.xz"
WRITTEN_AT = "/tmp/odstkit-0.1-project"
SETTINGS = {"model": "backbone", "image_size": 14, "steps": 40, "lr": 0.03, "precision": "float32", "folds": 2}


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture(params=["with its cache", "without its cache"])
def expected(request, tmp_path, monkeypatch):
    """Unpacks the project as if it had been written here, and gives what release 0.1 said of it."""
    found = unpack(tmp_path)
    for file in tmp_path.rglob("*.json"):
        file.write_text(file.read_text().replace(WRITTEN_AT, tmp_path.as_posix()))
    if request.param == "without its cache":
        shutil.rmtree("cache")
    monkeypatch.setenv("ODSTKIT_CACHE", str(tmp_path / "cache"))
    return found


def test_its_runs_open_whole(expected):
    for folder, selection in expected["selections"].items():
        saved, run = pd.read_csv(f"{folder}/metrics.csv"), Run.open(folder)
        assert run.finished
        assert run.select(run.best).index.tolist() == selection
        pd.testing.assert_frame_equal(run.metrics[list(saved)], saved, check_dtype=False)
    run = Run.open("runs/birds/odst-0")
    assert (run.task.pool.ids, run.task.validation.ids) == (expected["pool"], expected["validation"])
    assert (len(run.feedback(1).rejected), len(run.feedback(1).flagged), len(run.feedback(0))) == (2, 1, 0)
    assert str(Audit.draw(run, 5)) == expected["audit"]
    assert "4 of 5" in odstkit.report(run).read_text()
    found = odstkit.predict(run, "roll")
    assert found["label"].tolist() == expected["predictions"]["label"]
    assert found["confidence"].tolist() == pytest.approx(expected["predictions"]["confidence"], abs=1e-3)


def test_its_runs_go_on_by_the_same_commands(expected):
    assert not Run.open("runs/tiny/nsst-0").finished
    assert odstkit.resume("runs/tiny/nsst-0").finished
    before = Run.open("runs/birds/odst-0").metrics
    run = odstkit.run(labelled="birds", pool="roll", rounds=2, **SETTINGS)
    assert run.metrics["selected"][:2].tolist() == before["selected"].tolist()
    rejected = {label[1] for label in expected["labels"] if label[3] in ("ood", "mistake") and label[2] != "random"}
    assert len(rejected) == 4
    assert rejected.isdisjoint(run.task.pool.ids_at(run.select(2).index))


def test_its_label_store_and_table_open_whole(expected):
    wanted = [Label(*label) for label in expected["labels"]]
    assert LabelStore("labels/birds.sqlite").labels() == wanted == Run.open("runs/birds/odst-0").labels.labels()
    assert LabelStore("new.sqlite").import_csv("answers.csv") == len(wanted) == 13
    assert LabelStore("new.sqlite").labels() == wanted


def test_its_export_is_replaced_by_the_same_selection(expected):
    before = pd.read_csv("found/selection.csv")
    Path("found/images/red/mine.txt").write_text("mine")
    after = pd.read_csv(odstkit.export("runs/birds/odst-0", "found", onnx=False) / "selection.csv")
    assert after[["id", "label", "file"]].equals(before[["id", "label", "file"]])
    files = {path.relative_to("found").as_posix() for path in Path("found").glob("images/*/*")}
    assert files == {*before["file"], "images/red/mine.txt"}


def test_a_program_written_against_it_runs(tmp_path):
    unpack(tmp_path)
    for result in ("runs", "labels", "found"):
        shutil.rmtree(result)
    program.everything()
