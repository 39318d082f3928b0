"""An export as a training set: labelled, selected, confirmed and rejected images, in splits."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from footage import shot
from helpers import answer, contents
from torchvision.datasets import ImageFolder

import odstkit

pytestmark = pytest.mark.usefixtures("no_model")


def table_of(folder):
    return pd.read_csv(folder / "selection.csv")


def test_it_holds_the_labelled_and_the_rejected_images_and_validates_only_on_known_ones(start):
    run = start()
    grey = [row for row, id in enumerate(run.task.pool.ids) if id[5] == "3"]
    answer(run, grey[:30], "ood")
    answer(run, grey[30:31], "mistake", "red", drawn="flag")  # It may be of another class.
    answer(run, [row for row, id in enumerate(run.task.pool.ids) if id[5] == "0"], "relevant", "red")
    plain = contents(odstkit.export(run, "out") / "images")
    table = table_of(out := odstkit.export(run, "out", training_set=True))
    wanted = {"labelled": 48, "rejected": 30, "confirmed": 20, "proposed": len(plain) - 20}
    assert table["origin"].value_counts().to_dict() == wanted
    assert set(table.query("origin == 'proposed'")["split"]) == {"train"}
    assert set(table.query("origin == 'rejected'")["split"]) == {"train", "validation"}
    assert set(table.query("origin == 'rejected'")["label"]) == {"none"}
    assert len(table.query("origin == 'labelled' and split == 'validation'")) == len(run.task.validation)
    assert {f"images/{name}" for name in contents(out / "images")} == set(table["file"])
    for split, rows in table.groupby("split"):
        loaded = ImageFolder(out / "images" / split, allow_empty=True)
        assert (len(loaded), len(loaded.classes)) == (len(rows), 4)

    assert contents(odstkit.export(run, "out") / "images") == plain
    assert not (out / "images" / "train").exists()


def test_an_answered_image_keeps_its_split_and_its_copies_go_with_it(start, photos):
    shutil.copytree(photos / "roll", "twice/a")
    shutil.copytree(photos / "roll" / "2020", "twice/b")
    run = start(pool="twice")
    grey = [row for row, id in enumerate(run.task.pool.ids) if Path(id).name[0] == "3"]
    answer(run, grey[:20], "ood")
    before = table_of(odstkit.export(run, training_set=True)).query("origin == 'rejected'").set_index("id")["split"]
    answer(run, grey[20:60], "ood")
    after = table_of(odstkit.export(run, training_set=True)).query("origin == 'rejected'").set_index("id")["split"]
    assert after[before.index].equals(before)
    assert after.groupby(lambda id: Path(id).name).nunique().max() == 1


def test_a_class_that_is_called_none_stays_apart_from_the_negatives(start, photos):
    shutil.copytree(photos / "birds", "named")
    Path("named/red").rename("named/None")
    run = start(labelled="named")
    answer(run, [299], "ood")
    table = table_of(odstkit.export(run, training_set=True))
    assert table.query("origin == 'rejected'")["label"].tolist() == ["none-2"]
    assert "None/" not in table.query("origin == 'rejected'")["file"].item()


def test_a_search_exports_one_too(find):
    search = find()
    page = search.page(size=30)
    name = search.classes[0]
    search.answer({id: name if id[5] == "0" else None for id in page["id"]})
    table = table_of(odstkit.export(search, training_set=True))
    counts, confirmed = table["origin"].value_counts(), sum(id[5] == "0" for id in page["id"])
    assert (counts["labelled"], counts["confirmed"], counts["rejected"]) == (1, confirmed, 30 - confirmed)
    assert table["file"].notna().all()


def test_a_burst_stays_on_one_side_of_the_split(find):
    for burst in range(12):
        for frame in range(4):
            shot(f"bursts/{burst}-{frame}.jpg", 600 * burst + frame)
    search = find("bursts")
    search.answer(dict.fromkeys(search.pool.ids))
    splits = table_of(odstkit.export(search, training_set=True)).query("origin == 'rejected'").set_index("id")["split"]
    assert splits.groupby(lambda id: id.partition("-")[0]).nunique().max() == 1
    assert set(splits) == {"train", "validation"}
