"""An export never deletes an only copy, knows whose it is, and tells nothing beyond the selected images."""

import os
import re
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import contents, photo, tag
from searching import answer_page

import odstkit
from odstkit import OdstError, Search
from odstkit.models.standalone import Encode


@pytest.fixture
def search(find):
    search = find()
    answer_page(search, size=12)
    return search


def table(out):
    return pd.read_csv(out / "selection.csv")


def confirmed(search):
    return search.scores.dropna(subset="confirmed_as").id.tolist()


def delete(path):
    path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[:200])


def replace(path):
    photo(3, len(str(path)) + path.stat().st_size).save(path)


@pytest.mark.parametrize("change", [delete, truncate, replace])
def test_images_whose_originals_are_gone_stay_and_stay_listed(search, change, no_model, capsys):
    out = odstkit.export(search)
    before, ids = contents(out / "images"), table(out).id
    for id in ids:
        change(Path("roll", id))
    odstkit.export(search.path)
    assert contents(out / "images").items() >= before.items()
    assert set(table(out).id) >= set(ids)
    assert f"whose originals are missing or have changed: {len(ids)}." in capsys.readouterr().out


def test_confirmed_photos_that_were_never_exported_and_are_gone_are_counted(search, no_model, capsys):
    for id in confirmed(search)[:3]:
        Path("roll", id).unlink()
    odstkit.export(search.path)
    assert "Confirmed photos that are missing from the pool, and so from the export: 3." in capsys.readouterr().out


def test_a_rejected_image_is_deleted_only_if_its_original_is_there(search, no_model):
    out, (kept, lost, *_) = odstkit.export(search), confirmed(search)
    only_copy = Path("roll", lost).read_bytes()
    search.answer({kept: None, lost: None})
    Path("roll", lost).unlink()
    odstkit.export(search.path)
    assert not {kept, lost} & set(table(out).id)
    assert list(contents(out / "withdrawn").values()) == [only_copy]
    assert only_copy not in contents(out / "images").values()


def test_an_original_that_is_a_link_to_the_export_is_no_other_copy(search, no_model):
    out = odstkit.export(search)
    id, file = table(out)[["id", "file"]].values[0]
    content = (out / file).read_bytes()
    Path("roll", id).unlink()
    Path("roll", id).symlink_to(out / file)
    search.answer({id: None})
    odstkit.export(search.path)
    assert list(contents(out / "withdrawn").values()) == [content]


def test_a_tagged_photo_keeps_its_answer_and_its_place_in_the_export(search, no_model):
    out, ids = odstkit.export(search), confirmed(search)
    files = table(out).set_index("id").file
    for id in ids:
        tag(Path("roll", id), "five stars")
    assert confirmed(Search.open(search.path)) == ids
    odstkit.export(search.path)
    assert all((out / files[id]).read_bytes() == Path("roll", id).read_bytes() for id in ids)


def test_each_result_has_a_default_folder_of_its_own(find, no_model):
    searches = [find(out=f"{year}/finds") for year in (2024, 2025)]
    for search in searches:
        answer_page(search, size=12)
    results = [*searches, odstkit.Run(searches[0].as_task(steps=10, rounds=0, folds=2)).fit()]
    places = [odstkit.export(result) for result in results]
    assert not any(one.is_relative_to(other) for one in places for other in places if one is not other)
    assert [odstkit.export(result) for result in results] == places
    with pytest.raises(OdstError, match="export of another project"):
        odstkit.export(searches[1], places[0])


def test_the_export_of_a_run_on_a_search_holds_every_confirmed_image(search, no_model):
    run = odstkit.run(search, steps=10, rounds=0, folds=2)
    found = table(odstkit.export(run))
    assert set(found.id[found.origin == "confirmed"]) == set(confirmed(search))


def test_an_export_names_no_other_image_and_no_place_on_the_disk(search, tmp_path, backbone):
    out = odstkit.export(search, onnx=False)
    with zipfile.ZipFile(out / "model.pt2") as model:
        files = contents(out) | {name: model.read(name) for name in model.namelist()}
    text = b" ".join(files.values()).decode(errors="ignore")
    assert set(re.findall(r"202\d/\d-\d+\.jpg", text)) == set(table(out).id)
    for place in (tmp_path, Path(backbone).parent, Path(torch.__file__).parent):
        assert str(place) not in text


def test_the_scores_of_the_pool_come_on_request(search, no_model):
    assert len(pd.read_csv(odstkit.export(search, format="scores") / "scores.csv")) == 300
    assert not (odstkit.export(search) / "scores.csv").exists()


@pytest.mark.parametrize("kind", ["search", "run"])
def test_a_model_that_exports_wrongly_is_not_shipped(kind, search, start, monkeypatch, capsys):
    result, forward = search if kind == "search" else start(), Encode.forward
    monkeypatch.setattr(Encode, "forward", lambda self, images: forward(self, images.flip(1)))
    out = odstkit.export(result, onnx=False)
    assert not (out / "model.pt2").exists()
    assert len(table(out)) > 10
    assert "does not export faithfully" in capsys.readouterr().out


def test_dates_are_kept_and_companions_go_along(search, no_model):
    original = Path("roll", confirmed(search)[0])
    os.utime(original, (1e9, 1e9))
    endings = [".CR2", ".mov", ".jpg.xmp"]
    for ending in endings:
        original.with_name(original.stem + ending).write_text(ending)
    copy = odstkit.export(search.path) / "images" / "red" / original.name
    assert copy.stat().st_mtime == 1e9
    assert [copy.with_name(copy.stem + ending).read_text() for ending in endings] == endings


def test_a_search_on_a_full_disk_says_so_and_exports_to_another(search, no_model, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    shutil.copy("birds/red/1.jpg", "roll/0-new.jpg")
    monkeypatch.setattr("odstkit.curate.folder.write_json", refuse)
    opened = Search.open(search.path)
    assert set(table(odstkit.export(opened, "elsewhere")).id) >= set(confirmed(search))
    with pytest.raises(OdstError, match=r"No space left on device.*another disk"):
        opened.rename("red", "crimson")


def test_added_and_removed_photos_are_counted_apart(search, start, capsys):
    run = odstkit.resume(start())
    for number, id in enumerate(search.pool.ids[-5:]):
        Path("roll", id).unlink()
        photo(0, 7000 + number).save(f"roll/0-new-{number}.jpg")
    assert odstkit.grow(search.path) == 5
    assert "Photos added: 5. Photos removed: 5." in capsys.readouterr().out
    assert odstkit.grow(run) == 5
    assert "of 5 new photos" in (run.path / "report.html").read_text()
