import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from children import Child, command
from helpers import same_weights
from scipy.special import softmax

import odstkit
from odstkit import OdstError, Run
from odstkit.methods import METHODS
from odstkit.methods.rules import QuotaRule
from odstkit.recipe import Recipe
from odstkit.selftrain import evaluation


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].outline().self_training])
def test_each_form_of_self_training_learns_and_fills_its_folder(task, method):
    run = Run(task, method).fit()
    table, chosen = pd.read_csv(run.path / "metrics.csv"), pd.read_csv(run.path / "selection.csv")
    assert run.path.parts[-3:] == ("runs", "tiny", f"{method}-0")
    assert table["round"].tolist() == ([0] if method in ("plain", "oe") else [0, 1, 2])
    assert table["best"].sum() == 1
    assert table["test_accuracy"].min() > 0.9
    assert {"ece", "temperature", "fpr95", "fpr95_grey", "auroc", "auroc_grey", "recall", "relevant_share"} < set(table)
    assert list(chosen) == ["id", "label", "confidence", "score"]
    assert chosen["id"].is_unique
    assert len(chosen) == table["selected"][run.best] <= 36 * (run.best + 1)
    assert np.isfinite(run.select(0).ood_threshold).all() == method.endswith("+")


def test_odst_selects_relevant_images(finished):
    last = finished["odst"].metrics.iloc[-1]
    assert last["precision"] > 0.9
    assert last["recall"] > 0.7


def test_any_step_can_come_first_and_gives_what_fit_gives(task, finished):
    run = Run(task)
    assert np.array_equal(run.targets(1)[np.arange(720)], finished["odst"].targets(1)[np.arange(720)])
    assert not run.finished
    assert not (run.path / "round-2").exists()
    with pytest.raises(OdstError, match="rounds 0 to 2"):
        run.select(3)


def test_a_step_computes_no_more_than_it_needs(task, trained, empty_cache):
    empty_cache()
    run = Run(task, purity=0.8, steps=10)
    run.calibrate(0)
    assert not (run.path / "round-0/cross-fitted").exists()
    run.train(1)
    assert trained == ["round-0", "fold-1", "fold-2", "round-1"]
    assert not (run.path / "round-1/calibration.json").exists()
    run.feedback(1)
    assert trained[4:] == ["fold-1", "fold-2"]
    assert not (run.path / "round-1/selection.npz").exists()


@pytest.mark.parametrize("settings", [{}, {"purity": 0.8}], ids=["quota", "purity"])
def test_hidden_and_test_labels_choose_nothing(task, empty_cache, settings):
    random = np.random.default_rng(0)
    test = replace(task.test, labels=random.permutation(task.test.labels))
    runs = []
    for number, each in enumerate([task, replace(task, truth=random.permutation(task.truth), test=test)]):
        empty_cache()
        runs.append(Run(each, "odst+", out=f"run-{number}", rounds=1, **settings).fit())
    assert runs[0].best == runs[1].best
    assert runs[1].metrics["test_accuracy"].max() < 0.6
    assert (runs[0].path / "selection.csv").read_text() == (runs[1].path / "selection.csv").read_text()
    for round in range(2):
        assert same_weights(runs[0].train(round), runs[1].train(round))
        assert np.array_equal(runs[0].select(round).index, runs[1].select(round).index)
        assert len(runs[0].select(round))


def test_a_killed_run_ends_like_an_unbroken_one(manifest, tmp_path, empty_cache):
    settings = {"steps": 150, "augment": "photos", "rounds": 1}
    empty_cache()
    whole = odstkit.run(manifest, out="whole", **settings)
    empty_cache()
    program = "from odstkit import cli; from odstkit.training import loop; loop.SAVE_SECONDS = 0.05; cli.main()"
    arguments = [
        "run",
        str(manifest),
        "--out",
        "broken",
        "--set",
        *(f"{key}={value}" for key, value in settings.items()),
    ]
    for moment in ("round-0/checkpoint.pt", "round-0/model.pt", "round-1/checkpoint.pt"):
        child = Child(program, *arguments)
        while not (tmp_path / "broken" / moment).exists():
            assert child.process.is_alive(), child.output
            time.sleep(0.005)
        child.kill()
    assert not Run.open("broken").finished
    broken = odstkit.run(manifest, out="broken", **settings)
    assert same_weights(whole.train(1), broken.train(1))
    assert (whole.path / "metrics.csv").read_text() == (broken.path / "metrics.csv").read_text()


def test_a_finished_run_trains_nothing_and_more_rounds_extend_it(task, run, trained):
    before = run.metrics.drop(columns="best")
    odstkit.run(task, out=run.path)
    assert trained == []
    longer = odstkit.resume(run.path, rounds=3)
    assert trained == ["round-3"]
    assert longer.metrics.drop(columns="best")[:3].equals(before)


def test_compare_shares_base_models_and_reuses_runs(task, trained, empty_cache, tmp_path):
    empty_cache()
    table = odstkit.compare(task, ["oe", "odst"], seeds=2, rounds=1, steps=8).set_index("method")
    assert trained == ["round-0", "round-1"] * 2
    odstkit.compare(task, ["odst"], seeds=2, rounds=1, steps=8)
    each = [Run.open(f"runs/tiny/oe-{seed}").metrics["auroc"][0] for seed in range(2)]
    assert len(trained) == 4
    assert each[0] != each[1]
    assert (table["auroc"]["oe"], table["auroc_std"]["oe"]) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert " ± " in (tmp_path / "runs/tiny/compare.html").read_text()
    assert pd.read_csv("runs/tiny/compare.csv")["method"].tolist() == ["odst"]


def test_another_recipe_or_changed_data_is_refused_by_name(task, run):
    shuffled = replace(task.labelled, labels=np.roll(task.labelled.labels, 1))
    for changed, options, message in [
        (task, {"alpha": 0.5}, r"alpha was 0\.9 and is now 0\.5"),
        (task, {"rounds": 1}, "rounds was 2"),
        (task, {"method": "nsst", "seed": 4}, "method was 'odst' and is now 'nsst'; seed was 0"),
        (
            replace(task, pool=task.pool.subset(np.arange(700)), truth=None),
            {},
            "pool set had 720 images and now has 700",
        ),
        (replace(task, pool=task.pool.subset(np.arange(720)[::-1])), {}, "pool set's images have changed"),
        (replace(task, labelled=shuffled), {}, "labelled set's labels have changed"),
    ]:
        with pytest.raises(OdstError, match=message):
            Run(changed, out=run.path, **options)
    assert Run.open(run.path).finished


def test_two_commands_cannot_write_one_run(task, manifest):
    run = Run(task, out="taken")
    with run.folder.locked():
        second = command("run", manifest, "--out", "taken")
        assert second.wait() == 1
        assert "Another process is writing" in second.output


def test_a_folder_of_other_files_and_a_newer_format_are_refused(task, run, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.html").write_text("precious")
    with pytest.raises(OdstError, match="not a run"):
        Run(task, out="mine")
    (run.path / "run.json").write_text(json.dumps(run.info | {"format": 99}))
    with pytest.raises(OdstError, match="Upgrade odstkit"):
        Run.open(run.path)


def test_a_run_opens_after_it_moved_and_the_cache_was_cleared(run, empty_cache):
    moved = shutil.move(run.path, "elsewhere")
    empty_cache()
    assert "data:image/png" in odstkit.report(moved).read_text()


def test_a_student_trains_when_nothing_passes_the_threshold(task):
    confused = replace(task.validation, labels=np.roll(task.validation.labels, 1))
    run = odstkit.run(replace(task, validation=confused), rounds=1, alpha=0.999, keep_from=1)
    assert run.metrics["selected"][0] == 0
    assert run.metrics["precision"].isna()[0]
    assert run.finished


def test_the_best_round_follows_validation_and_a_fall_can_stop_the_run(task, monkeypatch):
    row, accuracy = evaluation.metrics_row, [0.8, 0.8, 0.7, 0.9]
    monkeypatch.setattr(
        evaluation, "metrics_row", lambda n, *parts: row(n, *parts) | {"validation_accuracy": accuracy[n]}
    )
    run = Run(task, rounds=3, steps=3, stop_early=True).fit()
    assert (run.best, len(run.metrics), run.finished) == (1, 3, True)
    assert not (run.fit().path / "round-3").exists()


def test_mixed_precision_learns_and_a_resumed_run_keeps_it(task, monkeypatch):
    monkeypatch.setattr("odstkit.compute.device._fastest_precision", lambda name: "bfloat16")
    run = Run(task, "oe", precision="auto").fit()
    monkeypatch.setattr("odstkit.compute.device._fastest_precision", lambda name: "float32")
    assert run.metrics["test_accuracy"][0] > 0.9
    assert Run.open(run.path).steps.models.inputs.device.precision == "bfloat16"


def test_a_floor_on_the_targets_temperature_changes_only_the_targets(task):
    paper, floored = Run(task), Run(task, min_target_temperature=30, out="floored")
    rows = paper.select(0).index
    assert floored.calibrate(0) == paper.calibrate(0)
    assert np.array_equal(floored.select(0).index, rows)
    assert floored.targets(0)[rows] == pytest.approx(softmax(paper.score(0).logits[rows] / 30, axis=1), abs=1e-6)


def test_a_warm_start_begins_at_the_teachers_weights(task):
    run = Run(task, warm_start=True, student_schedules=[[{"scale": 1e-9}]])
    assert (run.train(1).head.weight - run.train(0).head.weight).abs().max() < 1e-6


def test_the_report_is_self_contained_and_keeps_names_as_text(finished):
    page = (finished["nsst"].path / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>x</b>" not in page
    assert "http" not in page.replace("http-equiv", "").split("base64")[0]
    assert "<script" not in page
    assert page.count('src="data:') == page.count("src=") > 30
    assert "Stopped by" in page
    assert "'=green" in (finished["nsst"].path / "selection.csv").read_text()


def test_mistakes_are_framed(task):
    run = odstkit.run(replace(task, truth=np.full(720, -2)), "oe")
    assert (run.path / "report.html").read_text().count('<figure class="wrong">') == len(run.select(0)) > 0


def test_the_latest_round_is_reported_unless_it_is_clearly_less_accurate():
    """With 500 images near 98%, two standard errors of a difference are 1.85 points."""
    rule = QuotaRule(Recipe(report="latest"))
    for last, wanted in ((0.963, 2), (0.96, 1)):
        rows = [{"round": n, "validation_accuracy": each} for n, each in enumerate([0.98, 0.97, last])]
        assert (rule.reported(rows, 500), QuotaRule(Recipe()).reported(rows, 500)) == (wanted, 0)


def test_odst_selects_more_purely_than_nsst():
    """The paper's central claim, on a fifth of `digits`' outliers and a short schedule."""
    digits = odstkit.load_task("digits", steps=200, rounds=1, precision="float32")
    rows = np.flatnonzero((digits.truth >= 0) | (np.arange(len(digits.pool)) % 5 == 0))
    task = replace(digits, pool=digits.pool.subset(rows), truth=digits.truth[rows], ood_tests={})
    nsst, odst = (Run(task, method).evaluate(1) for method in ("nsst", "odst"))
    assert odst["selected"] == nsst["selected"]
    assert odst["precision"] > max(0.9, nsst["precision"] + 0.05)
