import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, pictures
from PIL import ImageEnhance

import odstkit
from odstkit import OdstError, load_task
from odstkit.data.manifest import built_in, parse, read_manifest
from odstkit.recipe import resolve

SCRATCH = {"model": "small-cnn"}


def disjoint(task):
    return all(set(first.ids).isdisjoint(second.ids) for first, second in combinations(task.sets.values(), 2))


def test_the_digits_haystack_has_its_stated_sizes():
    task = load_task()
    sizes = {"labelled": 60, "validation": 480, "pool": 75_000, "test": 900, "ood_validation": 2000}
    assert {role: len(images) for role, images in task.sets.items()} == sizes | {
        "ood_test:near": 562,
        "ood_test:far": 1000,
    }
    assert task.classes == tuple("012345")
    assert np.bincount(task.truth + 2).tolist() == [73_500, 0, *[250] * 6]
    assert disjoint(task)
    assert np.all(task.pool.labels == -1)
    assert task.pool[0].shape == (28, 28, 3)


def test_the_cifar_manifests_on_the_real_images(cifar):
    task = load_task("cifar10-4k-cifar100", data=cifar)
    assert [len(task.sets[role]) for role in ("labelled", "validation", "test")] == [4000, 5000, 10_000]
    assert np.sum(task.truth >= 0) == 41_000
    assert len(task.ood_validation) == 2000
    assert disjoint(task)
    source = odstkit.read_images(cifar / "cifar100")
    label = dict(zip((f"cifar100/{id}" for id in source.ids), source.labels, strict=True))
    seen = {label[id] for id in task.pool.ids + task.ood_validation.ids if id in label}
    assert seen == {n for n in range(100) if n % 5 and source.classes[n] not in ("bus", "pickup_truck")}
    assert {label[id] for id in task.ood_tests["cifar100"].ids} == set(range(0, 100, 5))

    first, second = (load_task("cifar10-haystack", data=cifar, seed=seed, relevant=250, **SCRATCH) for seed in (0, 1))
    assert np.bincount(first.truth[first.truth >= 0]).tolist() == [25] * 10
    assert disjoint(first)
    assert first.labelled.ids != second.labelled.ids
    assert first.test.ids == second.test.ids


@pytest.mark.parametrize("name", built_in())
def test_built_in_manifests_are_valid(name):
    assert resolve(parse(read_manifest(name)).recipe, {}).rounds >= 1


def test_a_manifest_extends_another_and_its_settings_can_be_set(manifest):
    Path("mine.toml").write_text(f"format = 1\nextends = '{manifest}'\nsettings.relevant = 30\nrecipe.steps = 7")
    task = load_task("mine.toml")
    assert (task.name, np.sum(task.truth >= 0), task.defaults["steps"], task.defaults["alpha"]) == ("mine", 30, 7, 0.9)
    assert np.sum(load_task("mine.toml", relevant=0).truth >= 0) == 0
    assert disjoint(task)


def test_another_kind_of_model_drops_the_tasks_optimiser():
    defaults = {"model": "wrn-28-2", "lr": 0.1, "alpha": 0.9}
    assert resolve(defaults, {"model": "resnet50"}).lr == 0.1
    frozen = resolve(defaults, {"model": "some/backbone"})
    assert (frozen.optimizer, frozen.lr, frozen.alpha) == ("adamw", 0.003, 0.9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("poool = []", "Did you mean 'pool'"),
        ("pool = [{ source = 'othr' }]", "Did you mean 'other'"),
        ("pool = [{ source = 'other', cuont = 3 }]", "Did you mean 'count'"),
        ("pool = [{ source = 'known', only = ['bleu'] }]", "Did you mean 'blue'"),
        ("pool = [{ count = 3 }]", "'source' is missing"),
        ("pool = 3", "'pool' must be a table"),
        ("validation = [{ source = 'known', per_class = 99 }]", "99 images of the class '<b>x</b>'"),
        ("validation = [{ source = 'other', count = 5 }]", "class 'grey', which the labelled set lacks"),
        ("validation = [{ source = 'known', only = 'blue', count = 5 }]", "'=green' has no validation images"),
        ("sources.other = { reader = 'letters' }", "needs the key 'alphabet'"),
        ("recipe.schedule = [{ shape = 'cosin' }]", "Did you mean 'cosine'"),
        ("size = = 3", "line 3"),
    ],
)
def test_a_faulty_manifest_is_refused_with_the_cause(manifest, line, message):
    Path("mine.toml").write_text(f"format = 1\nextends = '{manifest}'\n{line}")
    with pytest.raises(OdstError, match=message):
        load_task("mine.toml")


def test_a_manifest_keeps_exact_copies_of_test_images_out_of_the_pool(manifest, task):
    np.save("extra.npy", np.concatenate([task.test.take(np.arange(3)), pictures([3] * 9, 5)]))
    lines = "pool = [{ source = 'extra' }]\nsources.extra.path = './extra.npy'"
    Path("mine.toml").write_text(f"format = 1\nextends = '{manifest}'\n{lines}")
    mine = load_task("mine.toml")
    assert len(mine.pool) == 9
    assert mine.notes[0].startswith("3 exact copies")
    assert mine.truth is None


def test_the_split_is_stratified_and_loses_no_image(photos):
    labels = [0] * 40 + [1] * 9 + [2] * 2
    task = load_task(labelled=(pictures(labels, size=32), labels), pool=photos / "roll", **SCRATCH)
    assert (task.labelled.counts(), task.validation.counts()) == ({"0": 30, "1": 7, "2": 1}, {"0": 10, "1": 2, "2": 1})
    assert len(task.pool) == 300
    assert task.truth is None
    assert task.test is None
    assert not task.notes
    with pytest.raises(OdstError, match="class '2' is too small"):
        load_task(labelled=(pictures(labels[:-1], size=32), labels[:-1]), pool=photos / "roll", **SCRATCH)


def versions(label, seed):
    scene = photo(label, seed, (420, 320))
    shot, later = scene.crop((0, 0, 400, 300)), scene.crop((9, 7, 409, 307)).rotate(0.7)
    return {
        "": shot,
        "-same": shot,
        "-small": shot.resize((120, 90)),
        "-burst": ImageEnhance.Brightness(later).enhance(1.05),
    }


def test_copies_never_straddle_the_split_and_stay_out_of_the_pool(photos):
    shutil.copytree(photos / "roll", "pool")
    for seed in range(16):
        Path("mine", str(seed % 2)).mkdir(parents=True, exist_ok=True)
        for ending, image in versions(seed % 2, 9000 + seed).items():
            image.save(f"mine/{seed % 2}/{seed}{ending}.jpg", quality=75)
            image.save(f"pool/copy-{seed}{ending}.png")
    task = load_task(labelled="mine", pool="pool", **SCRATCH)
    scenes = [{Path(id).stem.split("-")[0] for id in images.ids} for images in (task.labelled, task.validation)]
    assert scenes[0].isdisjoint(scenes[1])
    assert (len(task.labelled), len(task.validation)) == (48, 16)
    assert len(task.pool) == 300
    assert "kept out of the pool: 64" in task.notes[0]


def test_given_splits_map_by_name_and_lose_their_copies(photos):
    shutil.copytree(photos / "birds", "birds")
    Path("birds/aardvark").mkdir(), Path("test/red").mkdir(parents=True)
    shutil.copy("birds/red/0.jpg", "test/red")
    task = load_task(labelled="birds", test="test", pool=photos / "roll", **SCRATCH)
    assert task.classes == ("=green", "blue", "red")
    assert task.test.labels.tolist() == [2]
    assert "red/0.jpg" not in task.labelled.ids + task.validation.ids
    assert all(
        words in " ".join(task.notes)
        for words in ("'aardvark' has no labelled", "'blue' has no test", "Copies of test")
    )
    Path("test/red").rename("test/owl")
    with pytest.raises(OdstError, match=r"'owl', which the labelled set lacks.*--ood-test"):
        load_task(labelled="birds", test="test", pool=photos / "roll", **SCRATCH)
