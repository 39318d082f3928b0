"""What release 0.2 stored still opens whole. Its project may not be changed to make a test pass."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from footage import film
from helpers import tag

import odstkit
from odstkit import Audit, LabelStore, Run, Search
from odstkit.labels import Label

ARCHIVE = Path(__file__).parent / "release_0_2" / "project.tar.xz"
WRITTEN_AT = "/tmp/odstkit-0.2-project"


@pytest.fixture(params=["with its cache", "without its cache"])
def expected(request, tmp_path, monkeypatch):
    """Unpacks the project as if it had been written here, and gives what release 0.2 said of it."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for file in tmp_path.rglob("*.json"):
        file.write_text(file.read_text().replace(WRITTEN_AT, tmp_path.as_posix()))
    if request.param == "without its cache":
        shutil.rmtree("cache")
    monkeypatch.setenv("ODSTKIT_CACHE", str(tmp_path / "cache"))
    return json.loads(Path("expected.json").read_text())


def test_its_runs_open_whole(expected):
    for folder, selection in expected["selections"].items():
        saved, run = pd.read_csv(f"{folder}/metrics.csv"), Run.open(folder)
        assert run.finished
        assert run.select(run.best).index.tolist() == selection
        pd.testing.assert_frame_equal(run.metrics[list(saved)], saved, check_dtype=False)
    run = Run.open("runs/birds/odst-0")
    assert str(Audit.draw(run, 3)) == expected["audit"]
    assert "3 of 3" in odstkit.report(run).read_text()
    found = odstkit.predict(run, "roll")
    assert found["label"].tolist() == expected["predictions"]["label"]
    assert found["accepted"].tolist() == expected["predictions"]["accepted"]


def test_its_runs_go_on(expected):
    assert not Run.open("runs/tiny/odst-0").finished
    assert odstkit.resume("runs/tiny/odst-0").finished
    before = Run.open("runs/birds/odst-0").metrics
    run = odstkit.resume("runs/birds/odst-0", rounds=2)
    assert run.metrics["selected"][:2].tolist() == before["selected"].tolist()
    rejected = {label[1] for label in expected["labels"] if label[3] in ("ood", "mistake")}
    assert len(rejected) == 6
    assert rejected.isdisjoint(run.task.pool.ids_at(run.select(2).index))


def test_the_videos_that_it_skipped_are_new_images(expected):
    pytest.importorskip("av")
    before = len(Search.open("searches/sky").pool)
    for name in ("roll/clip.mp4", "birds/red/clip.mp4"):
        film(name)
    run, search = Run.open("runs/birds/odst-0"), Search.open("searches/sky")
    assert run.task.fingerprint == run.info["fingerprint"]
    assert len(search.pool) == before + 3
    assert search.labels.labels() == [Label(*label) for label in expected["search_labels"]]


def test_its_label_store_and_table_open_whole(expected):
    wanted = [Label(*label) for label in expected["labels"]]
    assert LabelStore("labels/birds.sqlite").labels() == wanted
    assert LabelStore("new.sqlite").import_csv("answers.csv") == 11
    assert LabelStore("new.sqlite").labels() == wanted


def test_its_search_opens_whole_and_goes_on(expected):
    search = Search.open("searches/sky")
    assert search.classes == ("azure",)
    assert search.labels.labels() == [Label(*label) for label in expected["search_labels"]]
    saved = pd.DataFrame(expected["search_scores"])
    assert search.scores["confirmed_as"].fillna("").tolist() == saved["confirmed_as"].fillna("").tolist()
    assert search.scores["rejected"].tolist() == saved["rejected"].tolist()
    answered = {label[1] for label in expected["search_labels"]}
    assert answered.isdisjoint(search.page(size=8)["id"])


def test_once_its_search_was_opened_its_answers_follow_tagged_photos(expected):
    before = Search.open("searches/sky").scores[["confirmed_as", "rejected"]]
    for file in Path("roll").rglob("*.jpg"):
        tag(file, "holiday")
    assert before["rejected"].any()
    assert Search.open("searches/sky").scores[["confirmed_as", "rejected"]].equals(before)


@pytest.mark.parametrize(("result", "folder"), [("runs/birds/odst-0", "found"), ("searches/sky", "searched")])
def test_its_exports_are_replaced_by_the_same_selection(expected, result, folder):
    before = pd.read_csv(f"{folder}/selection.csv")
    after = pd.read_csv(odstkit.export(result, folder, onnx=False) / "selection.csv")
    assert sorted(after[["id", "label", "file"]].values.tolist()) == sorted(
        before[["id", "label", "file"]].values.tolist()
    )
    assert {path.relative_to(folder).as_posix() for path in Path(folder).glob("images/*/*")} == set(before["file"])


def test_its_embeddings_file_serves_as_an_encoder(expected):
    saved = np.load("roll.npz")
    found = odstkit.embed("roll", model="roll.npz")
    assert list(found.ids) == saved["ids"].tolist()
    assert np.array_equal(found.vectors, saved["embeddings"])


@pytest.mark.parametrize("expected", ["with its cache"], indirect=True)
def test_its_estimates_keep_their_figures_and_show_none(expected):
    paths = list(Path("runs").glob("*/*/round-*/estimate.json"))
    assert any("holds about" in path.read_text() for path in paths)
    for path in paths:
        estimate = Run.open(path.parents[1]).estimate(int(path.parent.name.removeprefix("round-")))
        assert estimate.purity == json.loads(path.read_text())["purity"]
        assert "is not known" in str(estimate)
        assert not any("holds about" in text or "its estimate" in text for text in estimate.warnings)
