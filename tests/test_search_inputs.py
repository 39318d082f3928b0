"""Awkward class names and files of embeddings, in a search and in a run that is made from it."""

from pathlib import Path

import numpy as np
import pytest
from helpers import photo
from PIL import Image
from searching import answer_page

import odstkit
from odstkit import OdstError, Run, Search


@pytest.fixture
def on_embeddings(find, backbone):
    """A search on a file of embeddings."""
    odstkit.embed(".", "all.npz", model=backbone, precision="float32")
    return find(like={"red": "birds/red/0.jpg", "blue": "birds/blue/0.jpg"}, model="all.npz")


def test_a_run_gets_classes_that_differ_in_case_or_look_like_lists(find):
    names = {"hat": "red", "Hat": "blue", "two\nlines": "=green", "[1]": "red"}
    like = {name: [f"birds/{folder}/{2 * n + k}.jpg" for k in (0, 1)] for n, (name, folder) in enumerate(names.items())}
    search = find(like=like)
    assert search.as_task().labelled.counts() == dict.fromkeys(["hat", "Hat", "two lines", "[1]"], 2)
    assert search.classes == ("hat", "Hat", "two lines", "[1]")


def test_another_spelling_of_a_class_is_that_class(find):
    search = find(like={"red": "birds/red/0.jpg", "red.": "birds/red/1.jpg", "blue": "birds/blue/0.jpg"})
    search.add("ｒｅｄ", like="birds/red/2.jpg")
    search.answer({"2020/0-0.jpg": "red\u200b"})
    assert search.classes == ("red", "blue")
    assert search.progress.confirmed["red"] == 1
    with pytest.raises(OdstError, match="a class 'red' already"):
        search.rename("blue", "red.")


def test_a_search_on_a_file_of_embeddings_becomes_a_run(on_embeddings, empty_cache):
    for name in on_embeddings.classes:
        answer_page(on_embeddings, name)
    task = on_embeddings.as_task(steps=5, folds=2, rounds=0)
    run = Run(task, labels=on_embeddings.labels.path).fit()
    empty_cache()
    assert run.finished
    assert odstkit.resume(run.path, rounds=1).finished


def test_a_tagged_file_keeps_its_embedding(on_embeddings):
    file, page = Path("roll/2020/0-0.jpg"), on_embeddings.page("red")
    content = file.read_bytes()
    file.write_bytes(content[:2] + b"\xff\xfe\0\7stars" + content[2:])
    assert Search.open(on_embeddings.path).page("red").id.tolist() == page.id.tolist()


def test_a_replaced_file_is_named_until_the_embeddings_are_computed_again(on_embeddings, backbone):
    photo(2, 7000).save("roll/2020/0-0.jpg")
    with pytest.raises(OdstError, match=r"'2020/0-0\.jpg' in .*roll changed"):
        Search.open(on_embeddings.path).page("red")
    Path("all.npz").unlink()
    odstkit.embed(".", "all.npz", model=backbone, precision="float32")
    assert np.all(Search.open(on_embeddings.path).page("red").id != "2020/0-0.jpg")


def test_an_example_is_read_on_the_scale_of_a_pool_of_tiff_files(find):
    Path("scans").mkdir()
    for number, top in enumerate(range(1000, 64_000, 3000)):
        Image.fromarray(np.linspace(0, top, 900).reshape(30, 30).astype(np.uint16)).save(f"scans/{number}.tif")
    search = find("scans", like={"dim": "scans/0.tif"})
    example = search.inputs.examples.vectors(list(search.record.classes.examples))
    assert np.allclose(example, search.state.pool.features.take(np.array([search.pool.ids.index("0.tif")])), atol=1e-4)
