"""Bursts, limits by folder and date, and splits that keep an event on one side."""

import shutil
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pytest
from footage import shot
from helpers import photo

import odstkit
from odstkit import OdstError
from odstkit.data import Framing
from odstkit.data.events import Timeline
from odstkit.data.limits import folder_names, within
from odstkit.data.readers import read_source
from odstkit.data.snapshot import HASHES, restore_task, save_task
from odstkit.data.user_task import user_task
from odstkit.recipe import Recipe
from odstkit.selftrain.crossfit import Folds
from odstkit.storage.files import read_json, write_json


def read(source="pool"):
    return read_source(source, Framing(8))


def pool_at(*times):
    for number, when in enumerate(times):
        shot(f"pool/{number:03}.jpg", when)
    return read()


def events(images, *gap):
    return Timeline(images).events(*gap).tolist()


def test_a_burst_ends_at_a_pause():
    images = pool_at(100, 0, 1, None, 6, 11.5, 101)
    assert events(images) == [0, 1, 1, 2, 1, 3, 0]
    assert events(images, 1) == [0, 1, 1, 2, 3, 4, 0]
    assert events(images, 0) == list(range(7))
    assert events(images.subset(np.arange(0))) == []
    with pytest.raises(OdstError, match="from 0 to 30 seconds"):
        events(images, -1)


def test_cameras_and_folders_have_their_own_bursts():
    for number, (folder, serial) in enumerate(["a1", "a2", "a1", "b1"]):
        shot(f"pool/{folder}/{number}.jpg", number, BodySerialNumber=serial)
    assert events(read()) == [0, 1, 0, 2]
    assert Timeline(read(), by_folder=False).events().tolist() == [0, 1, 0, 0]
    assert len(set(events(read(shutil.make_archive("all", "zip", "pool"))))) == 3


@pytest.mark.parametrize(("step", "sizes"), [(2, [15, 15, 15, 15]), (0.1, [30, 30])])
def test_a_long_series_is_cut_into_equal_events(step, sizes):
    assert np.bincount(events(pool_at(*(step * number for number in range(60))))).tolist() == sizes


@pytest.mark.parametrize("times", [["0000:00:00 00:00:00"] * 2, ["1970:01:01 00:10:00"] * 2, [0] * 4, [0] * 11 + [99]])
def test_a_wrong_clock_makes_no_event_and_one_message(times):
    images = pool_at(*times, None)
    wrong = times.count(times[0])
    assert events(images) == list(range(len(images)))
    assert np.isnat(Timeline(images).times()[:wrong]).all()
    [note] = images.notes
    assert f"{wrong} with a date outside 1990 to 2059 or from a reset or stopped clock, such as 000.jpg" in note
    assert "1 with no date" in note


def test_a_quick_burst_is_no_stopped_clock_and_scans_of_one_day_are_no_burst():
    images = pool_at(0, 0, 0, 0, 1, *["2001:05:05 00:00:00"] * 2)
    assert events(images) == [0, 0, 0, 0, 0, 1, 2]
    assert not images.notes


def test_images_without_dates_are_alone_and_need_no_message():
    np.save("mapped.npy", np.zeros((2, 8, 8, 3), np.uint8))
    for images in (pool_at(None, None), read("mapped.npy")):
        assert events(images) == [0, 1]
        assert not images.notes


@pytest.fixture
def sites():
    shot("pool/north/1/a.jpg", "2024:05:31 23:59:59")
    shot("pool/north/b.jpg", "2024:06:30 18:00:30")
    shot("pool/northé/c.jpg", "2024:07:01 00:00:01")
    shot("pool/top.jpg")
    return read()


@pytest.mark.parametrize(
    ("limit", "rows"),
    [
        ({}, [0, 1, 2, 3]),
        ({"folders": "north"}, [0, 1]),
        ({"folders": ["north\\1\\", "northe\u0301"]}, [0, 2]),
        ({"since": "2024-06"}, [1, 2]),
        ({"until": "2024-06"}, [0, 1]),
        ({"since": date(2024, 6, 30), "until": "2024-06-30 18:00"}, [1]),
        ({"folders": "north", "since": datetime(2024, 6, 1)}, [1]),
    ],
)
def test_a_limit_by_folder_and_date(sites, limit, rows):
    assert np.flatnonzero(within(sites, **limit)).tolist() == rows
    assert folder_names(sites) == ["north", "north/1", "northé"]


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"folders": "nort"}, "Did you mean 'north'"),
        ({"since": "30/06/2024"}, "is no date"),
        ({"until": "2024-02-30"}, "is no date"),
        ({"since": "2025", "until": "2024"}, "Swap them"),
        ({"since": "2025"}, "Give dates from 2024-05-31 to 2024-07-01"),
    ],
)
def test_a_bad_limit_is_refused(sites, limit, message):
    with pytest.raises(OdstError, match=message):
        within(sites, **limit)


def test_a_pool_without_dates_or_folders_cannot_be_limited():
    images = pool_at(None)
    with pytest.raises(OdstError, match="No image has a usable capture time"):
        within(images, since="2024")
    with pytest.raises(OdstError, match="no subfolders"):
        within(images, "north")


def bursts(folder, numbers, frames=range(3)):
    for number in numbers:
        for frame in frames:
            image = photo(number % 2, 10 * number + frame)
            shot(f"{folder}/{'ab'[number % 2]}/{number}-{frame}.jpg", 100 * number + frame, image)


def burst_numbers(images):
    return np.array([int(Path(id).name.partition("-")[0]) for id in images.ids])


@pytest.fixture
def sources():
    bursts("labelled", range(16))
    bursts("pool", range(20, 50))
    return {"labelled": "labelled", "pool": "pool"}


def keeps_bursts_whole(images, folds):
    return len(set(zip(burst_numbers(images), folds, strict=True))) == len(set(burst_numbers(images)))


def test_splits_and_folds_keep_each_burst_on_one_side(sources):
    task = user_task(sources, Framing(16))
    assert len(task.validation) == 12
    assert not set(burst_numbers(task.labelled)) & set(burst_numbers(task.validation))
    for by_events in (True, False):
        folds = Folds(task, Recipe(model="facebook/dinov2-small"), by_events)
        for role, images in (("known", folds.known), ("pool", task.pool)):
            assert keeps_bursts_whole(images, folds.of(role, np.arange(len(images)))) == by_events


def test_a_class_or_a_pool_of_one_burst_is_still_split(sources):
    bursts("few", [0], range(12))
    bursts("few", [1, 3, 5, 7])
    bursts("one", [21], range(20))
    task = user_task({"labelled": "few", "pool": "one"}, Framing(16))
    assert task.validation.counts() == {"a": 3, "b": 3}
    assert "Images of the labelled set that share a burst or clip with validation images: 9." in " ".join(task.notes)
    assert len(Folds(task, Recipe()).pool_rows(1)) not in (0, 20)


def test_labelled_images_from_a_test_images_burst_are_left_out(sources):
    bursts("test", [0, 1], [3])
    task = user_task(sources | {"test": "test"}, Framing(16))
    assert not {0, 1} & set(burst_numbers(task.known))
    assert ("labelled", "a/0-0.jpg", "test", "a/0-3.jpg") in task.left_out
    assert len(user_task(sources | {"test": "test"}, Framing(16), "exact").known) == 48


def test_a_task_saved_without_hashes_is_rebuilt_without_events(sources, empty_cache):
    task, folder = user_task(sources, Framing(16), footage=False), Path("run")
    save_task(task, folder)
    (folder / HASHES).unlink()
    empty_cache()
    assert restore_task(folder).fingerprint == task.fingerprint
    assert user_task(sources, Framing(16)).fingerprint != task.fingerprint


def test_a_run_keeps_the_folds_that_it_began_with(sources, quick):
    def pool_folds(run):
        return odstkit.Run.open(run.path).steps.models.folds.of("pool", np.arange(90))

    run = odstkit.Run(odstkit.load_task(**sources, **quick))
    assert keeps_bursts_whole(run.task.pool, pool_folds(run))
    write_json(run.path / "run.json", read_json(run.path / "run.json") | {"format": 2})
    assert np.array_equal(pool_folds(run), 1 + run.task.pool.hashes() % run.recipe.folds)
