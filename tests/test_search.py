"""A live search, as a person uses it: also a second time, after a change of mind, a move or a kill."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from filelock import FileLock
from helpers import contents, photo, pictures
from pandas.testing import assert_frame_equal
from searching import answer_page, colour, until_done

import odstkit
from odstkit import OdstError, Search
from odstkit.cli import main
from odstkit.curate import background, words
from odstkit.embeddings import Embedder
from odstkit.models.encoders.transformers import TransformersBackbone


@pytest.fixture
def embedded(monkeypatch):
    """How many images each call of an encoder was given."""
    counts, forward = [], Embedder.forward
    monkeypatch.setattr(
        Embedder, "forward", lambda self, pixels: (counts.append(len(pixels)), forward(self, pixels))[1]
    )
    return counts


def test_from_one_photo_to_done_and_the_same_when_opened_again(find):
    search = find()
    before, first = search.progress.loc["red"], search.page()
    assert list(first)[:3] == ["id", "label", "probability"]
    assert first.probability.is_monotonic_decreasing
    assert (before.left_low, before.left_high, before.done) == (0, 300, False)
    assert "cannot tell" in before.status
    shown = pd.concat([answer_page(search) for _ in range(2)]).id
    again = Search.open("searches/s")
    assert shown.is_unique
    assert not again.page().id.isin(shown).any()
    assert_frame_equal(again.page(), search.page())
    row, scores = until_done(again).progress.loc["red"], search.scores
    assert (row.confirmed, row.selected, row.left_low) == (20, 20, 0)
    assert row.left_high < 10
    assert row.answers <= 140
    assert len(scores) == 300
    assert set(scores.nlargest(20, "probability").id.map(colour)) == {"red"}
    assert scores.confirmed_as.count() == 20
    assert scores.rejected.sum() == row.answers - 20


def test_class_folders_take_turns_and_a_name_aims_at_one(find):
    search = find(like="birds")
    page = search.page(size=12)
    assert page.label.value_counts().tolist() == [4, 4, 4]
    assert (page.label == page.id.map(colour)).all()
    assert (search.page("blue", 10).id.map(colour) == "blue").sum() >= 9
    assert until_done(search).progress.confirmed.to_dict() == {"=green": 20, "blue": 20, "red": 20}


@pytest.mark.parametrize(
    ("like", "names", "count"),
    [
        ("birds/red/3.jpg", ("3",), 1),
        ("birds/blue", ("blue",), 16),
        (["birds/red/1.jpg", "birds/red/2.jpg"], ("1",), 2),
        ({7: ["birds/red/1.jpg", "birds/red/2.jpg"], "b": photo(2, 1)}, ("7", "b"), 3),
        ({"a": pictures([0])[0], "b": pictures([2, 2])}, ("a", "b"), 3),
    ],
)
def test_every_way_to_give_examples(find, like, names, count):
    search = find(like=like)
    assert search.classes == names
    assert len(search.result().labelled) == count


def test_a_class_that_the_pool_lacks_is_done_with_nothing_selected_until_it_arrives(find, embedded):
    Path("later").mkdir()
    for file in Path("roll").glob("*/0-*"):
        file.rename(f"later/{file.name}")
    search = until_done(find())
    row = search.progress.loc["red"]
    assert 80 <= row.answers <= 100
    assert row.selected == 0
    assert "seems to lack it" in row.status
    for number in range(5):
        photo(0, 5000 + number).save(f"roll/0-new-{number}.jpg")
    embedded.clear()
    assert search.grow() == 5 == sum(embedded)
    assert not search.progress.done["red"]
    assert answer_page(search).id.str.contains("new").sum() == 5
    assert search.progress.answers["red"] == row.answers + 20


def test_copies_are_asked_about_once_and_an_example_in_the_pool_not_at_all(find):
    shutil.copytree("roll/2020", "roll/copy")
    search = find(like={"red": "roll/2020/0-0.jpg"})
    page = answer_page(search, size=30)
    assert page.id.map(lambda id: Path(id).name).is_unique
    assert not page.id.str.endswith("/0-0.jpg").any()
    assert search.progress.confirmed["red"] == 30
    assert search.progress.answers["red"] == 30


def test_a_large_class_is_sized_by_probes_and_selected_unseen(find):
    labels = np.where(np.arange(1500) < 600, 0, 3)
    search = find(pictures(labels, spread=12), like={"red": pictures([0], 1, spread=0)})
    for mode in ["collect"] * 4 + ["teach"] * 2:
        page = search.page(mode=mode)
        search.answer({id: None if labels[row] else "red" for id, row in zip(page.id, page.row, strict=True)})
    row, chosen = search.progress.loc["red"], search.scores.selected_as.notna()
    assert 0.1 < (labels[page.row] == 0).mean() < 0.9
    assert row.left_low <= 600 - row.confirmed <= row.left_high < 1000
    assert row.selected == chosen.sum() > 400
    assert (labels[chosen] == 0).mean() > 0.95


def test_rejections_are_no_reason_to_stop_while_the_best_images_have_no_answer(find):
    labels = np.where(np.arange(900) < 300, 0, 3)
    search = find(pictures(labels, spread=12), like={"red": pictures([0], 1, spread=0)})
    search.answer({str(row): "red" for row in range(60)} | {str(row): None for row in range(300, 420)})
    assert search.progress.left_low["red"] > 100
    assert not search.progress.done["red"]


def test_more_like_one_image_looking_over_the_confirmed_and_undo(find):
    search = find()
    assert set(search.page(size=5, like="2020/2-2.jpg").id.map(colour)) == {"blue"}
    answer_page(search, size=10)
    pages = [answer_page(search, size=5, mode="confirmed").id for _ in range(2)]
    assert pd.concat(pages).nunique() == 10
    search.answer({pages[0][0]: None})
    assert search.progress.confirmed["red"] == 9
    search.undo()
    assert search.progress.confirmed["red"] == 10


def test_answers_follow_a_class_through_adding_renaming_merging_and_removing(find):
    search = find()
    answer_page(search, size=10)
    search.answer({"2020/2-2.jpg": None})
    search.add("blue", like="birds/blue/0.jpg")
    assert "2020/2-2.jpg" in set(answer_page(search, "blue", size=25).id)  # It was rejected only as red.
    search.add("bare")
    with pytest.raises(OdstError, match="Nothing says yet"):
        search.page("bare")
    search.answer({"2021/1-1.jpg": "bare"})
    assert set(search.page("bare", 5).id.map(colour)) == {"=green"}
    search.rename("red", "<i>warm</i>")
    with pytest.raises(OdstError, match="merge the two"):
        search.rename("blue", "bare")
    search.remove("blue")
    assert search.classes == ("<i>warm</i>", "bare")
    search.add("blue", like="birds/blue/1.jpg")
    search.merge("bare", "blue")
    again = find(like={"red": "birds/red/5.jpg"})
    assert again.progress.confirmed.to_dict() == {"<i>warm</i>": 10, "blue": 21}


def test_a_name_that_was_given_up_starts_a_new_class_and_adding_again_gives_more_examples(find):
    search = find()
    search.add("bare")
    search.answer({"2020/0-0.jpg": "red", "2020/2-2.jpg": "bare"})
    for name in ("red", "bare"):
        search.rename(name, f"once {name}")
        search.add(name)
    for _ in range(2):
        search.add("once red", like="birds/red/1.jpg")
    assert find().progress.confirmed.to_dict() == {"once red": 1, "once bare": 1, "red": 0, "bare": 0}
    assert search.result().labelled.counts()["once red"] == 2 == len(search.result().labelled)


def test_a_copy_of_a_project_uses_its_own_pool_and_answers(find):
    answer_page(find())
    for name in ("roll", "searches", "labels"):
        shutil.copytree(name, f"copy/{name}")
    photo(0, 999).save("copy/roll/0-new.jpg")
    answer_page(copy := Search.open("copy/searches/s"))
    both = [(len(each.pool), each.progress.answers.item()) for each in (Search.open("searches/s"), copy)]
    assert both == [(300, 20), (301, 40)]


def test_an_answer_is_about_the_classes_that_were_on_show(find):
    first, second = find(), Search.open("searches/s")
    page = first.page(size=4)
    second.rename("red", "warm")
    second.add("blue", like="birds/blue")
    first.answer({page.id[0]: "red", "2020/2-2.jpg": None})
    assert second.progress.confirmed.to_dict() == {"warm": 1, "blue": 0}
    assert "2020/2-2.jpg" in set(second.page("blue", 25).id)


def test_other_settings_a_move_and_an_empty_cache_keep_the_answers(find, empty_cache, monkeypatch, capsys):
    answer_page(find())
    assert find(image_size=21).progress.answers["red"] == 20
    assert find().settings.image_size == 21
    shutil.rmtree("birds")
    Path("project").mkdir()
    for name in ("roll", "searches", "labels"):
        Path(name).rename(Path("project", name))
    assert Search.open("project/searches/s").progress.answers["red"] == 20
    Path("project/roll").rename("unplugged")
    assert len(Search.open("project/searches/s").page()) == 20
    assert "without its originals" in capsys.readouterr().out
    empty_cache()
    with pytest.raises(OdstError, match="odstkit find POOL --out"):
        Search.open("project/searches/s")
    assert odstkit.find("unplugged", out="project/searches/s").progress.answers["red"] == 20
    Path("project/labels/s.sqlite").rename("elsewhere.sqlite")
    with pytest.raises(OdstError, match="--attach"):
        Search.open("project/searches/s")
    assert main(["labels", "project/searches/s", "--attach", "elsewhere.sqlite", "--export", "answers.csv"]) == 0
    assert len(pd.read_csv("answers.csv")) == 20


def test_the_same_command_finds_its_search_again_and_another_pool_gets_its_own(find, backbone, capsys):
    arguments = ["--like", "=green=birds/=green/0.jpg", "birds/blue", "--set", f"model={backbone}"]
    assert main(["find", "roll", *arguments]) == 0
    assert "odstkit curate" in capsys.readouterr().out
    answer_page(search := Search.open("searches/roll-=green"))
    assert search.classes == ("=green", "blue")
    assert main(["find", "roll", *arguments]) == 0
    assert "=green: 10 confirmed" in capsys.readouterr().out
    shutil.copytree("roll/2020", "other/roll")
    assert main(["find", "other/roll", *arguments]) == 0
    assert len(Search.open("searches/roll-=green-2").pool) == 150


def test_a_search_inside_its_pool_is_no_part_of_it(find):
    find(out="roll/search")
    assert len(Search.open("roll/search").pool) == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": "broken.jpg"}, "broken.jpg was skipped: not an image"),
        ({"like": {"a": "missing.jpg"}}, "missing.jpg does not exist"),
        ({"like": {"a": "birds/red/1.jpg", "b": "birds/red/1.jpg"}}, "example of both"),
        ({"like": {" ": "birds/red/1.jpg"}}, "needs a name"),
        ({"pool": "empty"}, "Found no images to search in empty"),
        ({"text": {"a": ""}}, "needs some words"),
        ({"text": {"a": "a rose"}, "text_model": "./none"}, "Words need a text model.*--like"),
        ({"steps": 3}, "Unknown setting 'steps'"),
        ({"purity": 2}, "between 0 and 1"),
        ({"model": "small-cnn"}, "no pretrained weights"),
        ({"out": "birds"}, "not a search"),
    ],
)
def test_bad_input_gets_its_message_and_changes_nothing(find, options, message):
    Path("empty").mkdir()
    Path("broken.jpg").write_bytes(b"no photo")
    with pytest.raises(OdstError, match=message):
        find(**options)
    assert not Path("searches").exists()
    assert not Path("labels").exists()
    answer_page(find())
    before = contents("searches") | contents("labels")
    with pytest.raises(OdstError, match=message):
        find(**options)
    assert contents("searches") | contents("labels") == before


def test_a_faulty_answer_saves_none_and_a_damaged_or_newer_folder_is_named(find):
    search, record = find(), Path("searches/s/search.json")
    for faulty, message in (({"nothing.jpg": None}, "no image with the id"), ({"2020/0-6.jpg": "rde"}, "mean 'red'")):
        with pytest.raises(OdstError, match=message):
            search.answer({"2020/0-0.jpg": "red"} | faulty)
    assert not search.labels.history()
    saved = json.loads(record.read_text())
    for content, message in ((saved | {"format": 9}, "Upgrade"), (saved | {"classes": 3}, "damaged"), ([], "damaged")):
        record.write_text(json.dumps(content))
        with pytest.raises(OdstError, match=message):
            Search.open("searches/s")


def test_words_reach_a_class_that_the_first_looks_miss_and_are_read_once(find, tmp_path, monkeypatch, embedded):
    import transformers as tf

    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision, text = tower | {"image_size": 16, "patch_size": 8}, tower | {"vocab_size": 5}
    torch.manual_seed(0)
    tf.SiglipModel(tf.SiglipConfig(vision_config=vision, text_config=text)).save_pretrained("reader")
    tf.SiglipImageProcessor(size={"height": 16, "width": 16}).save_pretrained("reader")
    blue, prompts = torch.tensor(odstkit.embed("birds/blue", model="reader").vectors.mean(axis=0)), []
    monkeypatch.setattr(TransformersBackbone, "embed_texts", lambda _, texts: (prompts.extend(texts), blue[None])[1])
    monkeypatch.setattr(words, "KINDS", 12)
    find(out="other")
    embedded.clear()
    search = find(text={"blue": "A blue bird."}, text_model="reader")
    assert prompts == ["this is a photo of a blue bird."]
    assert sum(embedded) <= 12 + sum(words.CLOSER_LOOKS)
    assert (Search.open("searches/s").page().id.map(colour) == "blue").mean() > 0.7
    assert len(prompts) == 1
    assert until_done(search).progress.confirmed["blue"] == 20
    assert (find(text="blue", model="reader", out="own").page().id.map(colour) == "blue").mean() > 0.7


def test_a_search_begins_while_another_process_embeds_and_goes_on_when_that_is_gone(find, empty_cache):
    empty_cache()
    Path("searches/s").mkdir(parents=True)
    with FileLock("searches/s/.embedding.lock"):
        search = find()
        answer_page(search)
        row = search.progress.loc["red"]
        assert search.scores.probability.count() == background.FIRST
        assert not row.done
        assert row.left_low <= 20 - row.confirmed <= row.left_high
        with pytest.raises(OdstError, match="100 of the pool's 300"):
            odstkit.export(search, "out")
    deadline = time.monotonic() + 120
    while search.scores.probability.count() < 300:
        assert time.monotonic() < deadline
        assert not search.inputs.embedding.error
        time.sleep(0.3)
    assert until_done(search).progress.confirmed["red"] == 20


def test_a_kill_loses_no_page_whose_answer_has_returned(find):
    find()
    program = (
        "import odstkit\nsearch = odstkit.Search.open('searches/s')\nfor count in range(3, 300, 3):\n"
        "    search.answer(dict.fromkeys(search.page(size=3).id))\n    search.rename(search.classes[0], str(count))\n"
        "    print(count, flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as child:
        for _ in range(5):
            saved = child.stdout.readline()
        child.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        saved = int([saved, *child.stdout][-1])
    assert Search.open("searches/s").progress.answers.item() in (saved, saved + 3)
