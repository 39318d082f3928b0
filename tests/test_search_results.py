"""What a search hands on, how searches and runs feed each other, and new photos in a run's pool."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import answer, contents, photo, pictures
from PIL import Image
from searching import answer_page, colour, until_done

import odstkit
from odstkit import OdstError, Search
from odstkit.cli import main


@pytest.fixture
def large(find):
    """A search that has selected images unseen."""
    for number in range(150):
        photo(0, 6000 + number).save(f"roll/0-more-{number}.jpg")
    search = find(like={"<b>red</b>": "birds/red/0.jpg"})
    for _ in range(4):
        search.answer({id: search.classes[0] if colour(id) == "red" else None for id in search.page().id})
    return search


def test_the_export_has_the_finds_the_scores_and_two_models_that_agree_with_the_search(find):
    import onnxruntime

    search = until_done(find(like={"red": "birds/red/0.jpg", "=green": "birds/=green/0.jpg"}))
    assert main(["export", "searches/s", "--out", "out", "--embeddings", "--format", "scores"]) == 0
    table, scores = pd.read_csv("out/selection.csv"), search.scores
    assert table.label.value_counts().to_dict() == {"red": 20, "'=green": 20}
    assert all(
        Path("out", file).read_bytes() == Path("roll", id).read_bytes() for id, file in table[["id", "file"]].values
    )
    assert np.allclose(pd.read_csv("out/scores.csv").probability, scores.probability, atol=1e-6)
    assert np.load("out/embeddings.npz")["ids"].tolist() == scores.id.tolist()

    predicted = odstkit.predict("searches/s", "roll")
    assert np.abs(predicted.confidence - scores.probability).mean() < 0.05
    assert set(predicted.id[predicted.accepted].map(colour)) == {"red", "=green"}
    ids = ["2020/0-0.jpg", "2021/1-1.jpg", "2020/2-2.jpg", "2020/3-100.jpg", "2021/3-101.jpg"]
    batch = torch.tensor(np.stack([Image.open(Path("roll", id)) for id in ids])).permute(0, 3, 1, 2).contiguous()
    ours, module = predicted.set_index("id").loc[ids], torch.export.load("out/model.pt2").module()
    for model in (module, lambda x: onnxruntime.InferenceSession("out/model.onnx").run(None, {"images": x.numpy()})):
        probabilities, accepted = map(np.asarray, model(batch))
        assert np.allclose(probabilities.max(axis=1), ours.confidence, atol=0.03)
        assert accepted.tolist() == ours.accepted.tolist()
        assert model(batch[:1, :, :30])[0].shape == (1, 2)
    assert max(json.loads(Path("out/export.json").read_text())["largest_differences"].values()) < 0.1


def test_a_second_export_follows_the_answers_and_new_names(find, no_model):
    search = until_done(find())
    assert (out := odstkit.export(search, embeddings=True)) == Path("exports/s").absolute()
    search.answer({"2020/0-0.jpg": None})
    search.rename("red", "warm")
    files = contents(odstkit.export(search))
    assert sum(name.startswith("images/warm/") for name in files) == 19 == len(files) - 5
    with pytest.raises(OdstError, match="which the search needs"):
        odstkit.export(search, ".")
    assert contents(out) == files


def test_the_report_opens_with_the_outcome_and_keeps_names_as_text(large):
    row, text = large.progress.iloc[0], odstkit.report("searches/s").read_text()
    places = [text.index(words) for words in ("Found", "How pure", "Likely missed", "Looking", "<h2>")]
    assert places == sorted(places)
    assert f"{row.selected} of 450 images" in text
    assert f"{row.answers} images were looked at" in text
    assert "own estimate" not in text
    assert "<b>red" not in text
    assert row.selected > row.confirmed + 30


def test_a_search_feeds_a_run_and_only_whole_random_pages_are_a_fair_sample(find, quick):
    search = find(like={"red": "birds/red/0.jpg", "=green": "birds/=green/0.jpg"})
    for _ in range(3):
        answer_page(search)
    search.answer({id: None for id in search.page(mode="random").id[:5] if colour(id) is None})
    random = answer_page(search, size=60, mode="random")
    search.add("bare")
    run = odstkit.run("searches/s", "odst", **quick | {"alpha": 0.9})
    task, scores = run.task, search.scores
    assert task.classes == ("=green", "red")
    assert len(task.labelled) + len(task.validation) == 2 + 40
    assert set(task.pool.ids_at(run.feedback(0).rejected)) == set(scores.id[scores.confirmed_as.isna()]) & {
        label.id for label in search.labels.labels()
    }
    plus = odstkit.Run(task, "odst+", labels=search.labels.path)
    assert set(task.pool.ids_at(plus.feedback(0).ood)) == {id for id in random.id if colour(id) in ("blue", None)}
    assert odstkit.run(search, **quick | {"alpha": 0.9}).path == run.path


def test_a_search_of_images_in_memory_feeds_a_run(find, quick):
    labels = np.where(np.arange(200) < 40, 0, 3)
    search = find(odstkit.read_images(pictures(labels), 12), like={"red": pictures([0], 1)})
    search.answer({str(row): "red" for row in range(10)})
    task = odstkit.run(search, **quick).task
    assert (len(task.labelled) + len(task.validation), len(task.pool)) == (11, 190)


def test_a_run_opens_as_a_search_and_they_share_their_answers(start):
    run = start()
    answer(run, [run.task.pool.ids.index("2020/0-0.jpg")], "relevant", "red")
    search = Search.open(run.path)
    assert search.progress.confirmed.to_dict() == {"=green": 0, "blue": 0, "red": 1}
    page = answer_page(search, "blue", size=10)
    finds = page.id[page.id.map(colour) == "blue"]
    assert len(finds) >= 9
    assert set(run.task.pool.ids_at(run.answers.people().confirmed[0])) == {*finds, "2020/0-0.jpg"}
    assert odstkit.find(run).path == search.path
    assert search.inputs.embedder.key == run.steps.models.inputs.embedder.key


def test_a_run_from_scratch_on_a_manifest_opens_as_a_search_even_with_an_empty_cache(run, backbone, empty_cache):
    search = odstkit.find(run, model=backbone)
    page = search.page("blue", 10)
    assert (run.task.truth[page.row] == run.classes.index("blue")).mean() >= 0.8
    empty_cache()
    assert Search.open(run).page("blue", 10).id.tolist() == page.id.tolist()


def test_new_photos_join_a_run_by_an_explicit_step(start, no_model, capsys):
    run = start()
    before, trained = pd.read_csv(odstkit.export(run, "out") / "selection.csv"), contents(run.path / "round-0")
    for number in range(12):
        photo(number % 2 * 3, 7000 + number).save(f"roll/{number % 2 * 3}-new-{number}.jpg")
    shutil.copy("birds/red/0.jpg", "roll/labelled-copy.jpg")
    assert len(pd.read_csv(odstkit.export(run, "out") / "selection.csv")) == len(before)
    assert main(["grow", str(run.path)]) == 0
    assert "Photos added: 12." in capsys.readouterr().out
    accepted = pd.read_csv(run.path / "added.csv").query("accepted").id.tolist()
    assert len(accepted) >= 2
    assert set(map(colour, accepted)) == {"red"}
    Search.open(run).answer({accepted[0]: None})
    after = pd.read_csv(odstkit.export(run, "out") / "selection.csv")
    assert set(after.id) == {*before.id, *accepted[1:]}
    assert trained.items() <= contents(run.path / "round-0").items()
