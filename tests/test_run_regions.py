"""Runs that look for small subjects, and the boxes that teach them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from test_regions import CORNERS, HEIGHT, SIDE, WIDTH, Colours, street, streets  # noqa: F401

import odstkit
from odstkit import Encoder, OdstError, Run
from odstkit.heads.focus import FittedFocus, places_of, row_share
from odstkit.labels import Box, Shown
from odstkit.models.focus import SHARPNESS, Focus
from odstkit.models.regions import REGIONS
from odstkit.training import logits_of

QUICK = {"steps": 60, "folds": 2, "rounds": 0, "lr": 0.02, "precision": "float32"}
SIZES = [WIDTH, HEIGHT] * 2


def write_coco(shift=0, second=None):
    """Sixteen streets with a red square, and their boxes. Each may also get a square of a `second` colour."""
    Path("labelled").mkdir(exist_ok=True)
    images, annotations = [], []
    for number in range(16):
        image, (left, top, _, _) = street(2000 + number, True)
        annotations.append({"image_id": number, "category_id": 1, "bbox": [left, top, SIDE - shift, SIDE]})
        if second:
            image.paste(second, (56, top, 56 + SIDE, top + SIDE))
            annotations.append({"image_id": number, "category_id": 2, "bbox": [56, top, SIDE, SIDE]})
        image.save(f"labelled/{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT})
    categories = [{"id": 1, "name": "red"}, {"id": 2, "name": "white"}][: 2 if second else 1]
    content = {"images": images, "annotations": annotations, "categories": categories}
    Path("labelled/boxes.json").write_text(json.dumps(content))
    return "labelled/boxes.json"


@pytest.fixture
def load(streets):  # noqa: F811
    def load(labelled, pool=streets[0], **settings):
        given = {"model": Encoder(Colours(), 32), "copies": "exact"} | QUICK | settings
        return odstkit.load_task(labelled=labelled, pool=pool, **given)

    return load


@pytest.fixture
def boxes(streets):  # noqa: F811
    return streets[1]


def test_a_row_holds_the_frame_and_the_best_regions_by_their_shares():
    heads = {"centre": [0, 0], "damping": np.eye(2), "shares": [1], "weight": [[np.log(3) / SHARPNESS, 0]], "bias": [0]}
    vectors, regions = torch.tensor([[4.0, 5]]), torch.eye(2).repeat(REGIONS // 2, 1)[None]
    wanted = [0.8 * 0.6, 0.8 * 0.8, 0.6 * 3 / 10**0.5, 0.6 / 10**0.5]
    assert Focus([1, 1], 0.36, **heads)(vectors, regions)[0].tolist() == pytest.approx(wanted)
    assert Focus([1, 1], 0, **heads)(vectors, regions) is vectors


@pytest.mark.parametrize("boxed", [True, False])
def test_a_run_finds_small_subjects_and_says_where(load, boxes, boxed):
    file = write_coco()
    task = load(file)
    run = Run(task if boxed else replace(task, boxes=())).fit()
    assert len(task.boxes) == 16
    rows = [task.pool.ids.index(id) for id in boxes]
    assert set(np.argsort(-run.score().top()[1])[: len(rows)]) == set(rows)
    assert set(run.select().index) <= set(rows)
    assert len(run.select()) >= len(rows) / 2
    found = Run.open(run.path).result().boxes(rows, [0] * len(rows)) * SIZES
    assert found == pytest.approx(np.array(list(boxes.values())), abs=SIDE / 2)
    near = run.result().model_boxes(np.array(rows[:1]), np.array([0]), np.array([[0.5, 0.5]]))[0]
    assert near[0] <= 0.5 <= near[2]


def test_a_labelled_images_box_teaches_but_has_no_say_in_its_own_score(load):
    task = load(write_coco())
    moved = replace(task, boxes=(task.boxes[0]._replace(x0=0.4, x1=0.6), *task.boxes[1:]))
    inputs = Run(task).steps.models.inputs
    known, row = inputs.embedder.embed(task.known), np.flatnonzero(task.known.hashes() == task.boxes[0].content)
    fitted = FittedFocus.of(moved, known, inputs.features("pool"))
    subject = inputs.rows(task.known, "known").stored.subjects[row[0]].astype(float)
    assert fitted.rows(task.known, known).subjects[row[0]] @ subject > 0.9
    assert fitted.rows(task.known, known, places_of(moved)).subjects[row[0]] @ subject < 0.5


def test_predict_and_the_model_give_the_pools_scores_and_boxes(load, streets):  # noqa: F811
    run = Run(load(write_coco())).fit()
    pool, result = run.task.pool, run.result()
    shutil.rmtree("labelled")
    table = odstkit.predict(run.path, streets[0]).set_index("id").loc[pool.ids]
    folds = [run.steps.model(0, fold) for fold in (1, 2)]
    margins = [-logits_of(model, run.steps.models.inputs.pool).diff()[:, 0].numpy() for model in folds]
    assert table["score"].tolist() == pytest.approx(np.mean(margins, axis=0), abs=1e-3)
    rows = np.arange(len(pool))
    assert table[CORNERS].to_numpy() == pytest.approx(result.boxes(rows, 0 * rows) * SIZES, abs=0.1)
    image = torch.tensor(np.asarray(Image.open(streets[0] / "3.png"))).permute(2, 0, 1)[None]
    probabilities, accepted, [box] = result.model().standalone().eval().requires_grad_(False)(image)
    assert float(probabilities[0, 0]) == pytest.approx(table["confidence"]["3.png"], abs=0.02)
    assert bool(accepted[0]) == table["accepted"]["3.png"]
    assert np.multiply(box.tolist(), SIZES) == pytest.approx(table.loc["3.png", CORNERS], abs=1)


def test_a_run_without_regions_gives_no_box(load, streets):  # noqa: F811
    run = Run(load(write_coco(), field_of_view="centre", steps=2)).fit()
    assert "x0" not in odstkit.predict(run, streets[0])
    with pytest.raises(OdstError, match="gives no boxes"):
        odstkit.export(run, format="boxes")


def test_a_changed_box_makes_a_new_run(load, capsys):
    def fit(shift=0):
        return Run(load(write_coco(shift), rounds=1, steps=20)).fit()

    def confirm(box):
        shown = Shown.of(first.task.pool, np.array([first.task.pool.ids.index("0.png")]))[0]
        first.labels.add(shown.confirmed("review", ["red"], None, boxes={"red": box}))

    first = fit()
    assert fit(shift=4).path != first.path
    assert "the labelled set's boxes have changed" in capsys.readouterr().out
    assert fit().path == first.path
    confirm(Box(0, 0, 0.2, 0.2))
    second = fit()
    confirm(Box(0.4, 0.4, 0.6, 0.6))
    assert second.late_answers(1) == 1
    third = fit()
    assert third.path != second.path
    assert not torch.equal(third.train(1).head.weight, second.train(1).head.weight)


def test_boxes_pass_from_a_search_to_a_run_and_back(streets):  # noqa: F811
    (folder, boxes), (image, box) = streets, street(1000, True)
    image.save("example.png")
    search = odstkit.find(folder, {"red": ("example.png", box)}, model=Encoder(Colours(), 32), precision="float32")
    places = {"0.png": boxes["0.png"], "1.png": (120, 30)}
    search.answer(dict.fromkeys(boxes, "red"), boxes=places)
    run = Run.open(odstkit.run(search, **QUICK | {"steps": 2}).path)
    wanted = sorted(tuple(np.divide(each, SIZES)) for each in (box, boxes["0.png"], (120, 30, 120, 30)))
    assert sorted(each[2:] for each in run.task.boxes) == wanted
    back = odstkit.find(run.path)
    assert sorted(each for own in back.record.classes.boxes["red"].values() for each in own) == wanted


def test_a_photo_teaches_each_of_its_classes_by_its_own_box(load, streets, boxes, capsys):  # noqa: F811
    shutil.copytree(streets[0], "pool")
    for number in range(12):
        image = street(3000 + number, False)[0]
        image.paste((255, 255, 255), (56, 24, 56 + SIDE, 24 + SIDE))
        image.save(f"pool/white-{number}.png")
    run = Run(load(write_coco(second=(255, 255, 255)), "pool")).fit()
    assert "Labelled photos of several classes: 16." in capsys.readouterr().out
    names = run.result().table().set_index("id")["selected_as"]
    assert (names[list(boxes)] == "red").all()
    assert (names.filter(like="white") == "white").sum() >= 10
    assert sorted(odstkit.find(run.path).as_task(copies="exact").boxes) == sorted(run.task.boxes)


@pytest.mark.parametrize("settings", [{"method": "fixmatch"}, {"method": "cafa-pi", "hidden": 8}, {"purity": "none"}])
def test_other_methods_read_the_same_rows(load, settings):
    run = Run(load(write_coco(second=(255, 255, 255)), steps=10), **settings)
    assert run.estimate_cost().seconds["training"] > 0
    assert not run.folder.learns_boxes
    assert run.fit().folder.learns_boxes
    assert odstkit.predict(run, "labelled")[CORNERS].notna().all(axis=None)


def test_rows_take_in_the_subject_only_if_regions_serve_some_class_better_than_the_frame():
    frame, half_by_frame, half_by_regions = [1, 2, 3, 4, 5], [5, 2, 1, 2, 4], [19, 2, 1, 2, 4]
    assert row_share(np.array([half_by_frame, frame])) == 0
    assert row_share(np.array([half_by_regions, frame])) == 0.25
    assert row_share(np.array([[3, 2, 2, 1, 4], frame, frame])) == 0.25
