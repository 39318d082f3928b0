"""Export, predict, report, grow, audit and the gallery do the same for a run, a search, and a result of one's own."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import contents, photo
from PIL import Image
from searching import answer_page, colour

import odstkit
from odstkit import Audit, OdstError, Result, widgets
from odstkit.cli import main
from odstkit.deploy import formats, onnx_file
from odstkit.labels import Feedback
from odstkit.result import Description, Growth


@pytest.fixture(params=["run", "search"])
def engine(request, start, find):
    """A run or a search that has selected red images which nobody has seen."""
    if request.param == "run":
        return start()
    for number in range(150):
        photo(0, 6000 + number).save(f"roll/0-more-{number}.jpg")
    search = find()
    for _ in range(4):
        answer_page(search)
    return search


def exported(engine, **options):
    return pd.read_csv(odstkit.export(engine, "out", **options) / "selection.csv")


def test_an_export_has_the_same_files_and_its_model_takes_batches_as_predict_does(engine):
    options = ["--out", "out", "--format", "scores", "--embeddings", "--no-onnx"]
    assert main(["export", str(engine.path), *options]) == 0
    beside = {name for name in contents("out") if "/" not in name}
    assert beside == {"selection.csv", "report.html", "model.pt2", "scores.csv", "embeddings.npz", "export.json"}
    table, scores = pd.read_csv("out/selection.csv"), pd.read_csv("out/scores.csv")
    assert set(table.id) == set(scores.id[scores.selected_as.notna()])
    assert np.load("out/embeddings.npz")["ids"].tolist() == scores.id.tolist()
    assert json.loads(Path("out/export.json").read_text())["counts"]["curated"] == len(table)

    ids = ["2020/0-0.jpg", "2021/1-1.jpg", "2020/3-100.jpg"]
    predicted = odstkit.predict(engine.path, "roll").set_index("id").loc[ids]
    batch = torch.tensor(np.stack([Image.open(Path("roll", id)) for id in ids])).permute(0, 3, 1, 2).contiguous()
    probabilities, accepted = torch.export.load("out/model.pt2").module()(batch)[:2]
    assert np.allclose(probabilities.amax(dim=1), predicted.confidence, atol=0.05)
    assert accepted.tolist() == predicted.accepted.tolist()
    assert not accepted[2]


def test_a_flag_in_the_gallery_leaves_the_export_and_its_report_until_it_is_taken_back(engine, no_model):
    gallery = widgets.SelectionGallery(engine, name="red", order="nearest the threshold")
    row = int(gallery.page[0])
    [id] = engine.result().pool.ids_at(np.array([row]))
    gallery.flag([row])
    assert id not in set(exported(engine).id)
    assert f'"{id}"' not in Path("out/report.html").read_text()
    reopened = widgets.SelectionGallery(engine.path, name="red", page_size=1000)
    assert row in reopened.grid.marked
    reopened.flag([row], False)
    assert id in set(exported(engine).id)


def test_the_report_opens_with_the_outcome_and_the_exported_one_names_no_path(engine, no_model, backbone):
    text, count = odstkit.report(engine.path).read_text(), len(exported(engine))
    places = [text.index(words) for words in ("Found", "How pure", "By class", "What was found")]
    assert places == sorted(places)
    found = f"{count} of {len(engine.result().pool)} images"
    assert found in text
    handed_on = Path("out/report.html").read_text()
    assert found in handed_on
    assert str(Path.cwd()) not in handed_on
    assert str(backbone) not in handed_on


def test_new_photos_join_the_scores_the_gallery_and_the_export(engine, no_model, capsys):
    size = len(engine.result().pool)
    for number in range(12):
        photo(number % 2 * 3, 7000 + number).save(f"roll/{number % 2 * 3}-new-{number}.jpg")
    assert odstkit.grow(engine.path) == 12
    assert "Photos added: 12. Photos removed: 0." in capsys.readouterr().out
    assert odstkit.grow(engine.path) == 0
    new = {id for id in exported(engine).id if "-new-" in id}
    assert set(map(colour, new)) == {"red"}
    result = engine.result()
    assert len(result.table()) == size + 12
    assert new <= set(result.pool.ids_at(widgets.SelectionGallery(engine, name="red", page_size=1000).page))
    Path("roll/3-new-1.jpg").unlink()
    odstkit.grow(engine)
    assert "Photos added: 0. Photos removed: 1." in capsys.readouterr().out


def test_an_audit_reaches_the_report_and_the_export(engine, no_model):
    auditor = widgets.Auditor(engine, 30, page_size=20)
    [wrong] = auditor.run.pool.ids_at(auditor.page[:1])
    auditor.confirm({auditor.page[0]: {"answer": "ood"}})
    while not auditor.audit.finished:
        widgets.Auditor(engine.path, 30).confirm()
    assert wrong not in set(exported(engine).id)
    assert Audit.draw(engine, 30).result().right[0] == 29
    assert "30 answers" in Path("out/report.html").read_text()
    assert "30 answers" in Path("out/export.json").read_text()


def test_onnx_is_left_out_with_a_note_unless_it_was_asked_for(engine, monkeypatch, capsys):
    monkeypatch.setattr("odstkit.deploy.model_files.ModelFiles.write_torch", lambda _, path: path.write_bytes(b""))
    monkeypatch.setattr(onnx_file, "find_spec", lambda name: None)
    before = contents(odstkit.export(engine, "out"))
    assert "odstkit[onnx]" in capsys.readouterr().out
    for options, message in (
        ({"onnx": True}, "odstkit.onnx."),
        ({"format": "score"}, "Did you mean 'scores'"),
        ({"accept": "all"}, "Unknown way to accept"),
        ({"round": 7}, "round"),
    ):
        with pytest.raises(OdstError, match=message):
            odstkit.export(engine, "out", **options)
    assert contents("out") == before


def test_a_new_format_is_one_function(start, no_model, monkeypatch):
    monkeypatch.setitem(formats.FORMATS, "list", None)  # So that it is removed afterwards.

    @formats.file_format("list", "files.txt")
    def write(export, path):
        path.write_text("\n".join(row.file for row in export.rows))

    run = start()
    assert main(["export", str(run.path), "--out", "out", "--format", "list"]) == 0
    assert Path("out/files.txt").read_text().split() == pd.read_csv("out/selection.csv").file.tolist()
    assert not (odstkit.export(run, "out") / "files.txt").exists()


class Shortlist(Result):
    """A third kind of result: the ten surest images of a run, in a folder of its own."""

    kind = "shortlist"

    def __init__(self, whole):
        self.whole, self.path, self.name = whole, Path("shortlist").absolute(), "shortlist"
        for name in ("classes", "labels", "framing", "pool", "labelled"):
            setattr(self, name, getattr(whole, name))
        self.selection = whole.selection.subset(np.sort(np.argsort(-whole.selection.score)[:10]))
        self.answers = Feedback.of(self.labels.history(), self)

    def result(self, round=None):
        return Shortlist(self.whole)

    def scores(self, rows):
        return self.whole.scores(rows)

    def classifier(self, accept, embeddings):
        return self.whole.classifier(accept, embeddings)

    def grow(self):
        return Growth(0, 0)

    def describe(self):
        return Description("The surest ten")


def test_a_new_kind_of_result_is_one_class(start, no_model):
    shortlist = Shortlist(start().result())
    gallery = widgets.SelectionGallery(shortlist)
    gallery.flag(gallery.page[:1])
    assert len(exported(shortlist)) == 9
    assert "The surest ten" in odstkit.report(shortlist).read_text()
    assert len(odstkit.predict(shortlist, "birds")) == len(odstkit.read_images("birds"))
    assert odstkit.grow(shortlist) == 0
