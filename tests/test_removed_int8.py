"""Runs, searches and manifests that have release 0.2's setting `int8` open whole, and get ordinary embeddings."""

import json
from pathlib import Path

import numpy as np
import pytest

import odstkit
from odstkit import Run, recipe
from odstkit.storage.files import cache_root, digest
from odstkit.storage.keyed import KeyedStore

NOTICE = "The setting int8 has been removed"


@pytest.fixture(autouse=True)
def nothing_said():
    recipe._say_int8_is_ignored.cache_clear()


def store_int8(file, table, value):
    saved = json.loads(file.read_text())
    saved[table]["int8"] = value
    file.write_text(json.dumps(saved))


@pytest.mark.parametrize("on", [False, True])
def test_a_stored_run_keeps_its_results_and_resumes_and_is_reused_only_if_int8_was_off(on, start, capsys):
    before = start()
    selected, labels = before.select(0).index, odstkit.predict(before, "birds")["label"]
    store_int8(before.path / "run.json", "recipe", on)
    store_int8(before.path / "task.json", "defaults", on)
    run = Run.open(before.path)
    assert np.array_equal(run.select(0).index, selected)
    assert odstkit.predict(run, "birds")["label"].equals(labels)
    assert odstkit.resume(run.path, rounds=1).finished
    assert (Run(run.task).path == run.path) is not on
    said = capsys.readouterr().out
    assert said.count(NOTICE) == on
    assert ("is kept, since it was trained on int8 embeddings" in said) is on


def test_a_stored_search_keeps_its_answers_and_reads_no_int8_embeddings(find, empty_cache, capsys):
    search = find(out="search")
    search.answer({search.page("red").id[0]: "red"})
    page, embedder = search.page("red").id.tolist(), search.inputs.embedder
    keys = embedder.keys(search.inputs.images)
    empty_cache()
    int8_store = KeyedStore(cache_root() / "embeddings-1" / digest(embedder.backbone.version, embedder.size, "int8"))
    int8_store.add(keys, np.ones((len(keys), embedder.backbone.width), np.float32))
    store_int8(Path("search/search.json"), "settings", True)
    reopened = odstkit.Search.open("search")
    assert len(reopened.labels.history()) == len(search.labels.history())
    assert reopened.page("red").id.tolist() == page
    assert capsys.readouterr().out.count(NOTICE) == 1


def test_int8_in_a_manifest_or_a_call_is_ignored_with_one_message(find, manifest, backbone, capsys):
    plain = odstkit.embed("birds", model=backbone, int8=False)
    assert NOTICE not in capsys.readouterr().out
    Path("task.toml").write_text(f"format = 1\nextends = '{manifest}'\n[recipe]\nint8 = true\nodst.int8 = true\n")
    assert odstkit.load_task("task.toml", int8=True).defaults == odstkit.load_task(manifest).defaults
    assert np.array_equal(odstkit.embed("birds", model=backbone, int8=True).vectors, plain.vectors)
    assert find(int8=True).settings.model == backbone
    assert capsys.readouterr().out.count(NOTICE) == 1
