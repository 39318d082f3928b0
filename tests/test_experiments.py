"""The papers' manifests, on small files in the real layouts."""

import shutil
from dataclasses import replace
from functools import wraps

import layouts
import numpy as np
import pandas as pd
import pytest

import odstkit
from odstkit.cli import main
from odstkit.data import corruptions, sources, splits
from odstkit.data.manifest import built_in, parse, read_manifest
from odstkit.methods import METHODS
from odstkit.methods.settings import recipe_for

SHORT = {"model": "small-cnn", "steps": 2, "rounds": 1, "batch_size": 4, "precision": "float32", "compile": False}


@pytest.fixture
def few(monkeypatch):
    """Every draw shrinks to an image a class, or a dozen."""
    choose = splits.choose

    def shrunk(images, draw, *rest):
        smaller = replace(draw, count=draw.count and min(draw.count, 12), per_class=draw.per_class and 1)
        return choose(images, smaller, *rest)

    monkeypatch.setattr(splits, "choose", shrunk)
    monkeypatch.setattr(splits, "thinned", lambda truth, share, seed: np.arange(len(truth)))
    for name in ("letters", "photo-crops"):
        read = sources.READERS[name]
        fewer = wraps(read)(lambda *given, read=read, **keys: read(*given, **keys | {"count": 60}))
        monkeypatch.setitem(sources.READERS, name, fewer)


@pytest.mark.parametrize("name", built_in())
def test_every_manifest_runs(name, public, few):
    run = odstkit.Run(odstkit.load_task(name, data=public, **SHORT), "odst").fit()
    assert run.metrics["steps"].tolist() == [2, 2]
    assert run.metrics["test_accuracy"].notna().all()


@pytest.mark.parametrize("name", built_in())
def test_every_method_has_a_recipe_in_every_manifest(name):
    manifest = parse(read_manifest(name))
    recipes = {method: recipe_for(method, manifest.recipe, {}, 4000) for method in METHODS}
    assert {label.split()[0] for label in (manifest.published.figures if manifest.published else ())} <= recipes.keys()
    assert len({recipe.model for recipe in recipes.values()}) == 1


def test_the_floor_on_the_targets_temperature_is_on_except_in_the_papers_manifests():
    floors = {name: recipe_for("odst", parse(read_manifest(name)).recipe, {}, 40) for name in built_in()}
    ours = {name for name in floors if name.startswith("digits")} | {"cifar10-small", "cifar10-4k-fast"}
    assert {floors[name].min_target_temperature for name in ours} == {0.6}
    assert {floors[name].min_target_temperature for name in floors.keys() - ours} == {0}
    assert recipe_for("odst", {}, {}, 40).min_target_temperature == 0.6


def test_the_papers_recipes():
    def recipe(name, method="odst"):
        return recipe_for(method, parse(read_manifest(name)).recipe, {}, 4000)

    assert recipe("cifar10-4k-ti10m").budget(4000) == 2_656_250
    fixmatch, large = recipe("svhn-4k-ti1m", "fixmatch"), recipe("cifar10-50k-pyramidnet")
    assert (fixmatch.steps, fixmatch.lr, fixmatch.options["ratio"], fixmatch.ema) == (2**20, 0.03, 7, 0.999)
    assert (large.alpha, large.batch_size, large.warm_start, large.ood_validation_size) == (0.998, 64, True, None)
    assert [[phase.epochs for phase in large.phases(n)] for n in range(4)] == [[1000], [50, 5], [40, 15], [30, 25]]
    assert {recipe("cafa-visda-subset", method).steps for method in ("supervised", "pi", "cafa-fm")} == {10_000}
    assert recipe("cafa-cifar10-subset", "pi").lr == 3e-4
    assert not recipe("cafa-office31-subset", "uasd").learn_validation


def test_all_missing_data_is_named_before_anything_is_read(capsys):
    assert main(["run", "cifar10-4k-ti1m", "--data", "nowhere"]) == 1
    message = capsys.readouterr().err
    assert message.count("Error: ") == 1
    assert "CIFAR-10-C" not in message
    assert all(text in message for text in ("cifar-10-python.tar.gz", "download svhn", "withdrew", "cifar10-4k-300k"))


def test_manifests_says_what_is_present_and_how_to_get_the_rest(tmp_path, capsys):
    layouts.cifar(tmp_path)
    assert main(["manifests", "--data", "."]) == 0
    text = capsys.readouterr().out
    assert all(f"{name}: " in text for name in built_in())
    assert "odstkit download flowers" in text
    assert "cifar10-haystack: ready" in text
    assert "svhn-4k-ti1m: needs data" in text


def roles_share_no_image(task):
    ids = [set(task.sets[role].ids) for role in ("labelled", "validation", "test", "pool")]
    return len(set.union(*ids)) == sum(map(len, ids))


@pytest.mark.parametrize(
    ("kind", "wanted"), [("domain", range(20)), ("subset", range(30)), ("intersectional", [*range(10), *range(20, 30)])]
)
def test_the_office31_protocols(public, kind, wanted):
    task, again, other = (
        odstkit.load_task(f"cafa-office31-{kind}", data=public, seed=seed, **SHORT) for seed in (0, 0, 1)
    )
    counts = pd.Series([id.split("/")[1] for id in task.pool.ids]).value_counts()
    assert list(task.classes) == layouts.OFFICE[:20]
    assert set(counts.index) == {layouts.OFFICE[k] for k in wanted}
    assert (len(task.pool), len(task.test), counts.max() - counts.min()) == (400, 40, kind == "subset")
    assert len(odstkit.Run(task, "pi").steps.base_set().labelled) == 100
    assert len(odstkit.Run(task, "uasd").steps.base_set().labelled) == 80
    assert roles_share_no_image(task)
    assert task.fingerprint == again.fingerprint != other.fingerprint


@pytest.mark.parametrize(
    ("kind", "wanted"), [("domain", range(9)), ("subset", range(12)), ("intersectional", [*range(6), 9, 10, 11])]
)
def test_the_visda_protocols(public, few, kind, wanted):
    task, stated = (
        odstkit.load_task(f"cafa-visda-{kind}", data=public, **SHORT),
        parse(read_manifest(f"cafa-visda-{kind}")),
    )
    assert (stated.labelled[0].per_class, stated.pool[0].count, stated.test[0].count) == (200, 20_000, 1000)
    assert list(task.classes) == layouts.VISDA[:9]
    assert roles_share_no_image(task)
    assert {id.split("/")[1] for id in task.pool.ids} == {layouts.VISDA[k] for k in wanted}
    assert all(id.endswith(".png") for id in task.pool.ids)
    assert all(id.endswith(".jpg") for id in task.test.ids)


@pytest.mark.parametrize(("kind", "shared", "each"), [("subset", 6, 2222), ("intersectional", 3, 3333)])
def test_the_cifar10_protocols_on_the_real_images(cifar, kind, shared, each):
    task = odstkit.load_task(f"cafa-cifar10-{kind}", data=cifar, **SHORT)
    assert task.classes == ("bird", "cat", "deer", "dog", "frog", "horse")
    assert roles_share_no_image(task)
    assert (len(task.labelled), len(task.test)) == (2400, 5000)
    assert len(task.pool) == pytest.approx(20_000, abs=3)
    assert np.bincount(task.truth[task.truth >= 0]).tolist() == pytest.approx([each] * shared, abs=2)


def test_corruptions_are_scored_by_severity_even_if_they_arrive_late(public, few, tmp_path):
    root = shutil.copytree(
        public, tmp_path / "data", ignore=shutil.ignore_patterns("CIFAR-*", "amazon", "office31", "visda")
    )
    run = odstkit.run("cifar10-4k-cifar100", "oe", data=root, **SHORT)
    assert "Corruptions were not measured" in (run.path / "report.html").read_text()
    assert not run.pending
    layouts.corruptions(root, corruptions.SCORED[:14] + corruptions.EXTRA)
    assert run.pending
    assert np.isnan(run.fit().metrics["corruption_accuracy"][0])
    layouts.corruptions(root, corruptions.SCORED[14:])
    odstkit.resume(run.path)
    table = pd.read_csv(run.path / "corruptions.csv")
    for name in ("fog", "spatter"):
        right = odstkit.predict(run, root / f"CIFAR-10-C/{name}.npy")["label"] == layouts.CIFAR10[::-1] * 5
        assert table[table["corruption"] == name]["accuracy"].tolist() == pytest.approx(
            right.to_numpy().reshape(5, 10).mean(axis=1)
        )
    mean = table[table["corruption"].isin(corruptions.SCORED)]["accuracy"].mean()
    assert len(table) == 95
    assert pd.read_csv(run.path / "metrics.csv")["corruption_accuracy"][0] == pytest.approx(mean)
    assert "spatter (not in the mean)" in (run.path / "report.html").read_text()
    np.save(root / "CIFAR-10-C/fog.npy", layouts.images(7))
    with pytest.raises(odstkit.OdstError, match=r"fog\.npy has the shape"):
        odstkit.load_task("cifar10-4k-cifar100", data=root, **SHORT)


def test_published_figures_stand_apart_and_only_beside_their_own_task(public, few, capsys):
    settings = [f"{key}={value}" for key, value in SHORT.items()]
    assert (
        main(
            [
                "compare",
                "cifar10-4k-ti1m",
                "--data",
                str(public),
                "--methods",
                "plain,pi",
                "--seeds",
                "1",
                "--set",
                *settings,
            ]
        )
        == 0
    )
    table, text = pd.read_csv("runs/cifar10-4k-ti1m/compare.csv"), capsys.readouterr().out
    assert table["published_test_accuracy"].fillna(0).tolist() == [0.8662, 0]
    assert "Test accuracy, published" in text
    assert "published" not in odstkit.load_task("cifar10-4k-ti1m", data=public, outliers=9, **SHORT).origin["manifest"]
    assert parse(read_manifest("cifar10-4k-300k")).published is None


def test_a_sweep_runs_each_value_and_the_ood_set_shrinks(task):
    sweep = {"odst+.ood_validation_size": [40, "none"]}
    table = odstkit.compare(task, ["oe", "odst+"], seeds=1, rounds=0, sweep=sweep)
    assert table["method"].tolist() == [
        "oe",
        "odst+ odst+.ood_validation_size=40",
        "odst+ odst+.ood_validation_size=none",
    ]
    runs = [odstkit.Run.open(f"runs/tiny/{name.replace(' ', '-')}-0") for name in table["method"][1:]]
    assert [
        len(run.answers.outliers(run.score(0), run.score(0, "ood_validation"), run.feedback(0))) for run in runs
    ] == [40, 60]
