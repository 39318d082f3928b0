"""The whole frame, its regions, and the search for a small subject."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

import odstkit
from odstkit import Encoder, OdstError, Search
from odstkit.curate.scorer import pool_scores
from odstkit.data.manifest import built_in, read_manifest
from odstkit.embeddings.regions import Regions, as_records, boxes_of, vectors_of
from odstkit.heads import linear, pool_regions, region_signs
from odstkit.heads.pool_regions import PoolRegions
from odstkit.heads.share import best_share, prior_share
from odstkit.labels import Box
from odstkit.models.regions import REGIONS, RegionPooling, region_width, subject_boxes
from odstkit.runs.loading import framing_for

CORNERS, WIDTH, HEIGHT, SIDE = ["x0", "y0", "x1", "y1"], 128, 64, 16


class Colours(nn.Module):
    """An encoder whose patches show their colour. Its vector is the middle patch's, which misses the edges."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Conv2d(3, 32, 1)

    def forward(self, images):
        patches = torch.sin(6 * self.layer(F.avg_pool2d(images, 4)))
        return patches[:, :, 4, 4], patches


def street(seed, has_subject):
    """Blotches without much red, and perhaps a red square at the left or right edge."""
    random = np.random.default_rng(seed)
    blotches = random.integers(0, (120, 256, 256), (4, 4, 3)).astype(np.uint8)
    image = Image.fromarray(blotches).resize((WIDTH, HEIGHT), Image.Resampling.NEAREST)
    left, top = (0, WIDTH - SIDE)[seed % 2], 8 * int(random.integers(7))
    box = (left, top, left + SIDE, top + SIDE)
    if has_subject:
        image.paste((250, 20, 20), box)
    return image, box


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    """A folder of 150 streets, and the boxes of the 12 with a subject."""
    folder, boxes = tmp_path_factory.mktemp("streets"), {}
    for number in range(150):
        image, box = street(number, number < 12)
        image.save(folder / f"{number}.png")
        boxes |= {f"{number}.png": box} if number < 12 else {}
    return folder, boxes


@pytest.fixture
def seek(streets):
    image, box = street(1000, True)
    image.save("example.png")

    def seek(like=("example.png", box), **settings):
        settings = {"out": "searches/s", "model": Encoder(Colours(), 32), "precision": "float32"} | settings
        return odstkit.find(streets[0], {"red": like}, **settings)

    return seek


def answer_page(search, boxes):
    page = search.page().set_index("id")
    search.answer({id: "red" if id in boxes else None for id in page.index})
    return page


# The whole frame


@pytest.mark.parametrize("settings", [{"model": "small-cnn"}, {"finetune": True}, {}])
def test_every_kind_of_run_sees_the_corners_unless_told_otherwise(backbone, settings):
    image = Image.new("RGB", (120, 80))
    image.paste((255, 255, 255), (0, 0, 12, 12))
    settings = {"model": backbone} | settings
    assert framing_for(settings, None).apply(image)[0, 0].min() > 200
    assert not framing_for(settings | {"field_of_view": "centre"}, None).apply(image).any()


def test_a_square_image_is_the_same_in_both_views_and_every_manifest_keeps_the_centre():
    image = street(0, True)[0].crop((0, 0, 32, 32))
    assert np.array_equal(framing_for({}, 32).apply(image), image)
    assert {read_manifest(name)["recipe"]["field_of_view"] for name in built_in()} == {"centre"}


def test_two_views_share_no_embedding_and_a_stored_search_keeps_its_own(seek, capsys):
    frame, centre = seek(), seek(out="searches/c", field_of_view="centre")
    assert "learns from an example's whole photo" in capsys.readouterr().out
    assert frame.inputs.embedder.store.folder != centre.inputs.embedder.store.folder
    record = json.loads(Path("searches/c/search.json").read_text())
    del record["settings"]["field_of_view"]
    Path("searches/c/search.json").write_text(json.dumps(record))
    again = seek(out="searches/c")
    assert again.settings.field_of_view == "centre"
    assert again.page()[CORNERS].isna().all(axis=None)


# Regions


def test_an_odd_patch_keeps_a_region_with_its_own_box():
    torch.manual_seed(0)
    patch_map = torch.eye(8)[0, :, None, None] + 0.01 * torch.randn(1, 8, 10, 10)
    patch_map[0, :, 2, 7] = torch.eye(8)[1]
    pooling = RegionPooling(8, 8)
    vectors, boxes = pooling(patch_map)
    odd = vectors[0, :, 1].argmax()
    assert vectors[0, odd, 1] == pytest.approx(1, abs=1e-3)
    assert boxes[0, odd].tolist() == pytest.approx([0.7, 0.2, 0.8, 0.3], abs=5e-3)
    assert pooling.in_boxes(patch_map, torch.tensor([[0.7, 0.2, 0.8, 0.3]]))[0, 1] == pytest.approx(1, abs=1e-3)
    records = as_records(vectors, boxes)
    assert vectors_of(records) == pytest.approx(vectors.numpy(), abs=0.01)
    assert boxes_of(records) == pytest.approx(boxes.numpy(), abs=0.005)


@pytest.mark.parametrize("width", [384, 768, 1024, 2048])
def test_an_embedding_and_its_regions_leave_room_for_a_thumbnail_in_16_kb(width):
    assert 4 * width + REGIONS * (region_width(width, width) + 4) < 11_500


def test_a_box_takes_in_the_good_regions_that_touch_the_best():
    boxes = torch.tensor([[[0, 0, 0.2, 0.2], [0.2, 0, 0.4, 0.3], [0, 0.2, 0.2, 0.9], [0.8, 0.8, 1, 1]]])
    assert subject_boxes(torch.tensor([[10, 9, 2, 9.5]]), boxes, 1)[0].tolist() == pytest.approx([0, 0, 0.4, 0.3])
    assert subject_boxes(torch.tensor([[10, 9, 2, 5]]), boxes, 0)[0].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("slots", [np.arange(700), np.append(np.arange(700), -1)])
def test_a_large_pool_is_scored_exactly_where_it_matters(monkeypatch, slots):
    random = np.random.default_rng(0)
    weight, vectors = random.normal(size=100).astype("f4"), 0.5 + random.normal(size=(700, REGIONS, 100))
    vectors[::70, 5] += 0.9 * weight
    stored = Regions(as_records(torch.tensor(vectors), torch.zeros(700, REGIONS, 4)), slots)
    monkeypatch.setattr(pool_regions, "SHORTLIST", 50)
    monkeypatch.setattr(region_signs, "BLOCK", 256)
    monkeypatch.setattr(pool_regions, "CACHED_FROM", 500)
    pool = PoolRegions(stored, np.arange(300), np.arange(len(slots)))
    found, exact = pool.best_products(weight, np.zeros(len(slots))), (pool.scaled(stored.records) @ weight).max(axis=1)
    assert sorted(np.argsort(-found)[:10]) == list(range(0, 700, 70))
    assert found[:700:70] == pytest.approx(exact[::70], abs=1e-3)
    assert found[:700].mean() == pytest.approx(exact.mean(), abs=0.15)
    assert np.array_equal(np.isinf(found), slots < 0)


def test_the_held_out_head_is_near_scikit_learns_without_that_row():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 5)).astype("f4")
    positive, weights = inputs[:, 0] + random.normal(size=200) > 0, np.ones(200)
    changes = linear.held_out_changes(linear.fit_head(inputs, positive, weights), inputs, positive, weights, 1)
    full, without = (LogisticRegression(C=10, tol=1e-8).fit(inputs[at:], positive[at:]) for at in (0, 1))
    wanted = np.append(without.coef_ - full.coef_, without.intercept_ - full.intercept_)
    assert changes[0] == pytest.approx(wanted, abs=0.1 * float(np.abs(wanted).max()))


def test_held_out_answers_overrule_the_prior_either_way():
    assert [prior_share(each) for each in ([], [Box(0, 0, 0.2, 0.2)], [Box(0, 0, 1, 0.9)])] == [0, 1, 0]
    random = np.random.default_rng(0)
    misses, sample, noise = (random.normal(size=(count, 2)) for count in (30, 500, 20))
    assert best_share(noise + np.array([0, 3]), misses, sample, 2, prior=0) >= 0.75
    assert best_share(noise + np.array([3, 0]), misses, sample, 2, prior=1) <= 0.25
    assert best_share(noise[:2] + 9, misses, sample, 2, prior=1) == 1


# The search


def test_one_box_finds_the_subjects_at_the_edge_and_shows_where(seek, streets):
    search, boxes = seek(), streets[1]
    page = answer_page(search, boxes)
    assert set(boxes) <= set(page.index)
    assert page.loc[list(boxes), CORNERS].to_numpy() == pytest.approx(np.array(list(boxes.values())), abs=SIDE / 2)
    for _ in range(4):
        answer_page(search, boxes)
    assert search.progress["done"].all()
    assert Search.open(search.path).page().equals(search.page())


def test_without_a_box_the_answers_turn_a_search_to_regions(seek, streets):
    search = seek("example.png")
    assert search.state.class_models[0].scorer.region_share == 0
    search.answer({f"{number}.png": "red" for number in range(6)} | {f"{number}.png": None for number in range(20, 40)})
    assert search.state.class_models[0].scorer.region_share >= 0.5
    assert set(search.page(size=6)["id"]) == {f"{number}.png" for number in range(6, 12)}


def test_a_person_corrects_the_place_by_a_box_or_a_click(seek):
    search = seek()
    search.answer({"0.png": "red", "1.png": "red"}, boxes={"0.png": (32, 16, 64, 32), "1.png": (70, 40)})
    drawn, clicked = search.page(mode="confirmed").set_index("id").loc[["0.png", "1.png"], CORNERS].to_numpy()
    assert drawn.tolist() == [32, 16, 64, 32]
    assert np.all(clicked[:2] <= (70, 40))
    assert np.all(clicked[2:] >= (70, 40))
    before = search.state.class_models[0].scores
    search.answer({"0.png": "red"}, boxes={"0.png": (0, 0, 16, 16)})
    assert not np.allclose(search.state.class_models[0].scores, before)
    search.undo()
    assert search.result().boxes([search.pool.ids.index("0.png")], [0]).tolist() == [[0.25, 0.25, 0.5, 0.5]]
    assert np.array_equal(search.state.class_models[0].scores, before)


def test_a_bad_box_saves_nothing(seek):
    with pytest.raises(OdstError, match=r"not inside example\.png, which reaches from \(0, 0\) to \(128, 64\)"):
        seek(("example.png", (0, 0, 64, 128)))
    assert not Path("searches/s").exists()
    search = seek()
    for answers, message in [({"0.png": "red", "1.png": "red"}, "is empty"), ({"0.png": None}, "not confirmed")]:
        with pytest.raises(OdstError, match=message):
            search.answer(answers, boxes={"0.png": (9, 9, 3, 3)})
    assert not search.labels.labels()


def test_an_example_gets_its_box_later_and_in_upright_pixels(seek):
    image, box = street(1001, True)
    exif = Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    search = seek(["example.png", "turned.png"])
    search.add("red", like=[("turned.png", box)])
    assert list(search.record.classes.boxes["red"].values()) == [[tuple(np.divide(box, [WIDTH, HEIGHT] * 2))]]
    assert search.state.class_models[0].scorer.region_share == 1
    search.undo()
    assert not search.record.classes.boxes


def test_a_score_by_regions_alone_is_the_same_whether_or_not_the_frames_are_read(seek, monkeypatch):
    state = seek().state
    [model], by_frame = state.class_models, replace(state.class_models[0].scorer, prior_share=0)
    beside_another = pool_scores(state.pool, [model.scorer, by_frame])[0]
    monkeypatch.delattr(type(state.pool), "products")
    assert np.array_equal(pool_scores(state.pool, [model.scorer])[0], beside_another)


def test_one_photo_is_an_example_of_two_classes_if_each_has_a_box(seek, streets):
    (folder, boxes), ground = streets, (48, 16, 64, 32)
    search = seek((folder / "0.png", boxes["0.png"]))
    with pytest.raises(OdstError, match="or with a box for each"):
        search.add("ground", like=folder / "0.png")
    alone = search.state.class_models[0].scores
    search.add("ground", like=(folder / "0.png", ground))
    state = search.state
    assert np.array_equal(state.class_models[0].scores, alone)
    assert state.progress()["confirmed"].tolist() == [1, 1]
    shown = state.boxes(np.repeat(state.example_rows, 2), np.arange(2)) * ([WIDTH, HEIGHT] * 2)
    assert shown.tolist() == [list(boxes["0.png"]), list(ground)]
    assert set(boxes) - {"0.png"} <= set(search.page("red")["id"])
    assert len(set(boxes) & set(search.page("ground")["id"])) < 6
    search.undo()
    assert list(search.record.classes.boxes) == ["red"]


def test_predict_and_the_model_files_give_the_searchs_scores_and_boxes(seek, streets):
    onnxruntime = pytest.importorskip("onnxruntime")
    search, (folder, boxes) = seek(), streets
    for _ in range(2):
        answer_page(search, boxes)
    table = odstkit.predict(search, folder, accept="recall").set_index("id")
    assert table["confidence"].tolist() == pytest.approx(search.scores["probability"].tolist(), abs=1e-3)
    assert table.loc["3.png", CORNERS].tolist() == pytest.approx(boxes["3.png"], abs=SIDE / 2)
    out = odstkit.export(search, onnx=False, format="boxes,boxes-onnx")
    image = np.asarray(Image.open(folder / "3.png")).transpose(2, 0, 1)[None].copy()
    session = onnxruntime.InferenceSession(out / "model-with-boxes.onnx")
    assert len(torch.export.load(out / "model.pt2").module()(torch.tensor(image))) == 2
    for probabilities, _, box in (
        torch.export.load(out / "model-with-boxes.pt2").module()(torch.tensor(image)),
        session.run(["probabilities", "accepted", "boxes"], {"images": image}),
    ):
        assert float(probabilities[0, 0]) == pytest.approx(table["confidence"]["3.png"], abs=0.02)
        assert np.multiply(box[0].tolist(), [WIDTH, HEIGHT] * 2) == pytest.approx(table.loc["3.png", CORNERS], abs=1)
