"""Exports as COCO and as MegaDetector's JSON, and reading them back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from footage import film
from helpers import photo
from PIL import Image
from searching import propose

import odstkit
from odstkit.curate.result import SearchResult
from odstkit.labels import Box, LabelStore, Shown

pytestmark = pytest.mark.usefixtures("no_model")
TURNED = "2020/0-turned.jpg"


@pytest.fixture
def search(find, monkeypatch):
    """TURNED is 80 by 40 pixels when upright. It is confirmed as red with a box, and as blue without one."""
    exif = Image.Exif()
    exif[274] = 6
    photo(0, 5000, (40, 80)).save(f"roll/{TURNED}", exif=exif)
    monkeypatch.setattr(SearchResult, "model_boxes", lambda _, rows, *more: np.tile([0.5, 0.5, 1, 1], (len(rows), 1)))
    search = find(like={"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"})
    search.answer({"2020/0-0.jpg": "red", "2020/2-2.jpg": "blue"})
    propose(monkeypatch, ["2021/0-3.jpg", "2020/0-6.jpg"])
    [shown] = Shown.of(search.pool, [search.pool.ids.index(TURNED)])
    search.labels.add(shown.confirmed("review", ["red", "blue"], None, boxes={"red": Box(0.25, 0.5, 0.75, 0.75)}))
    return odstkit.Search.open(search.path)


def exported(result, format, **options):
    out = odstkit.export(result, "out", format=format, **options)
    return json.loads((out / f"{format}.json").read_text()), pd.read_csv(out / "selection.csv")


def coco_annotations(coco):
    """A row for each annotation, with its image's and its category's fields."""
    images = pd.DataFrame(coco["images"]).rename(columns={"id": "image_id"})
    categories = pd.DataFrame(coco["categories"]).rename(columns={"id": "category_id"})
    return pd.DataFrame(coco["annotations"]).merge(images).merge(categories)


def test_coco_has_each_image_once_with_boxes_in_upright_pixels(search):
    coco, table = exported(search, "coco")
    found = coco_annotations(coco)
    turned = found[found.pool_path == TURNED].set_index("name")
    assert turned.bbox.to_dict() == {"red": [20, 20, 40, 10], "blue (confirmed, rough box)": [40, 20, 40, 20]}
    assert turned[["width", "height"]].values.tolist() == [[80, 40]] * 2
    assert sorted(each["pool_path"] for each in coco["images"]) == sorted(set(table.id))
    assert all(Path("out", each["file_name"]).is_file() for each in coco["images"])
    proposed = found[found.name.str.endswith("(proposed)")]
    assert len(proposed) == sum(table.origin == "proposed") > 0
    assert proposed.score.max() < 1
    assert found.score.count() == len(proposed)


def test_the_table_has_the_box_and_says_whose_it_is(search):
    table = exported(search, "coco")[1].set_index(["id", "label"])[["x0", "y0", "x1", "y1", "box"]]
    assert table.loc[TURNED, "red"].tolist() == [20, 20, 60, 30, "drawn"]
    assert table.loc[TURNED, "blue"].tolist() == [40, 20, 80, 40, "model"]


def test_a_drawn_box_outlasts_its_original(search):
    exported(search, "coco")
    Path("roll", TURNED).unlink()
    found = coco_annotations(exported(search.path, "coco")[0])
    assert found[found.pool_path == TURNED].set_index("name").bbox["red"] == [20, 20, 40, 10]


def test_megadetector_names_the_originals_and_verifies_only_a_persons_box(search):
    file, table = exported(search, "megadetector")
    images = {each["file"]: each["detections"] for each in file["images"]}
    classes, qualified = file["detection_categories"], file["classification_categories"]
    turned = {classes[each["category"]]: each for each in images[TURNED]}
    assert sorted(images) == sorted(set(table.id))
    assert turned["red"] == {"category": "1", "conf": 1.0, "bbox": [0.25, 0.5, 0.5, 0.25], "verified": True}
    assert qualified[turned["blue"]["classifications"][0][0]] == "blue (confirmed, rough box)"
    assert sum(each["verified"] for detections in images.values() for each in detections) == 1
    for row in table[table.origin == "proposed"].itertuples():
        [detection] = images[row.id]
        assert qualified[detection["classifications"][0][0]] == f"{row.label} (proposed)"
        assert file["info"]["detector_metadata"]["typical_detection_threshold"] <= detection["conf"] < 1


@pytest.mark.parametrize("format", ["coco", "megadetector", "bare coco"])
def test_a_round_trip_brings_only_what_a_person_gave(search, find, format):
    file, table = exported(search, format.split()[-1])
    if format == "bare coco":  # As Label Studio and CVAT give it back, with the standard fields alone.
        file["images"] = [{key: each[key] for key in ("id", "file_name")} for each in file["images"]]
        kept = ("image_id", "category_id", "bbox")
        file["annotations"] = [{key: each[key] for key in kept} for each in file["annotations"]]
    Path("out/back.json").write_text(json.dumps(file))
    other = find(like={"red": "birds/red/1.jpg", "blue": "birds/blue/1.jpg"}, out="searches/other")
    other.labels.import_csv("out/back.json#confidence=0", other.pool)
    answers = odstkit.Result.of(other.path).answers
    rows, labels = answers.confirmations
    confirmed = table[table.origin == "confirmed"]
    assert sorted(zip(other.pool.ids_at(rows), np.array(other.classes)[labels], strict=True)) == sorted(
        zip(confirmed.id, confirmed.label, strict=True)
    )
    assert len(answers) == confirmed.id.nunique()
    assert list(answers.boxes.values()) == [(0.25, 0.5, 0.75, 0.75)]


def test_a_training_sets_rejected_images_have_no_annotation(search):
    search.answer({"2021/3-299.jpg": None})
    coco, table = exported(search, "coco", training_set=True)
    rejected = set(table.file[table.origin == "rejected"])
    assert {each["file_name"] for each in coco["images"]} - set(coco_annotations(coco).file_name) == rejected
    images = exported(search, "megadetector", training_set=True)[0]["images"]
    assert {each["export_path"] for each in images if not each["detections"]} == rejected
    assert len(rejected) > 0


def test_a_run_without_boxes_or_files_gives_whole_frames_of_the_exported_images(run):
    found = coco_annotations(exported(run, "coco")[0])
    assert set(map(tuple, found.bbox)) == {(0, 0, 12, 12)}
    assert set(found.name) == {"<b>x</b> (proposed)", "=green (proposed)", "blue (proposed)"}
    assert all(Path("out", each["file"]).is_file() for each in exported(run, "megadetector")[0]["images"])
    assert not Path("out/coco.json").exists()


def test_simulated_answers_are_not_passed_off_as_a_persons(task):
    run = odstkit.run(task, "odst", review=20, rounds=1)
    coco, table = exported(run, "coco")
    names = coco_annotations(coco).name
    assert names.str.endswith("(simulated)").sum() == sum(table.origin == "confirmed") > 0


@pytest.mark.parametrize("format", ["coco", "megadetector"])
def test_frames_are_handed_off_and_read_back(find, format, monkeypatch):
    film("clips/site/a.mp4", seconds=4, rate=5)
    search = find("clips")
    propose(monkeypatch, ["site/a.mp4#t=3.0"])
    [shown] = Shown.of(search.pool, [search.pool.ids.index("site/a.mp4#t=2.0")])
    search.labels.add(shown.confirmed("review", ["red"], None, boxes={"red": Box(0, 0, 0.5, 0.5)}))
    file = exported(search.path, format)[0]
    if format == "megadetector":
        [video] = file["images"]
        assert (video["file"], video["frame_rate"], video["frames_processed"]) == ("site/a.mp4", 5, [10, 15])
        assert [each["frame_number"] for each in video["detections"]] == [10, 15]
        video["frame_rate"] = 5.01  # As another program may measure it.
    Path("clips/back.json").write_text(json.dumps(file))
    store = LabelStore("other.sqlite")
    store.import_csv("clips/back.json", search.pool, ["red"])
    assert [(each.label.id, each.box) for each in store.history()] == [(shown.id, (0, 0, 0.5, 0.5))]
    images = odstkit.read_images("clips/back.json")
    assert images.subset(images.labels >= 0).pictures_at([0]).tolist() == [shown.picture]
    assert images.counts() == {"red": 1}
