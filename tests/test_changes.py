"""A changed setting, label or piece of code gives a new run beside the old one, and changing it back finds the old."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from children import Child
from helpers import answer, same_weights

import odstkit
from odstkit import OdstError, Run
from odstkit.cli import main
from odstkit.remedies import as_python, command


def test_a_changed_setting_goes_beside_and_changing_back_trains_nothing(task, trained, empty_cache, capsys):
    first = Run(task, steps=5).fit()
    second = Run(task, steps=6).fit()
    assert (first.path.name, second.path.name) == ("odst-0", "odst-0-v2")
    assert "odst-0 is kept, since steps was 5 and is now 6" in capsys.readouterr().out
    empty_cache(), trained.clear()
    assert [Run(task, steps=steps).fit().path for steps in (5, 6)] == [first.path, second.path]
    assert not trained


@pytest.mark.parametrize(
    ("change", "again"),
    [({"alpha": 0.8}, ["round-1", "round-2"]), ({"rounds": 1}, []), ({"report": "latest"}, [])],
)
def test_stages_that_a_change_leaves_alone_are_reused_and_equal_fresh_ones(task, trained, empty_cache, change, again):
    Run(task, steps=8).fit()
    empty_cache(), trained.clear()
    changed = Run(task, steps=8, **change).fit()
    assert trained == again
    assert changed.path.name == "odst-0-v2"
    empty_cache()
    fresh = Run(task, steps=8, out="fresh", **change).fit()
    pd.testing.assert_frame_equal(changed.metrics, fresh.metrics)
    assert same_weights(changed.train(1), fresh.train(1))


@pytest.mark.parametrize(("method", "again"), [("odst", ["round-1", "round-2"]), ("fixmatch", [])])
def test_a_changed_label_gives_a_new_run_and_undoing_it_the_old(task, trained, empty_cache, method, again):
    first = Run(task, method).fit()
    wrong = first.select(0).index[:2]
    action = answer(first, wrong[:1], "ood")
    empty_cache(), trained.clear()
    second = Run(task, method).fit()
    assert trained == again
    assert wrong[0] not in second.select(0).index
    assert wrong[0] in first.select(0).index
    first.labels.undo(action)
    assert Run(task, method).path == first.path
    answer(first, wrong[1:], "ood")
    assert Run(task, method).path not in (first.path, second.path)


def test_a_continued_run_stays_continued_and_exports(start, quick, no_model):
    run = start(rounds=1)
    flagged = run.select(1).index[[run.select(1).score.argmin()]]
    answer(run, flagged, "mistake", drawn="flag")
    odstkit.resume(run, rounds=2)
    again = start(rounds=1)
    assert (again.path, again.rounds, len(again.metrics)) == (run.path, 2, 3)
    assert start(rounds=1, out=run.path).rounds == 2
    assert odstkit.resume(again, rounds=2).finished
    out = odstkit.export(again)
    exported = set(pd.read_csv(out / "selection.csv")["id"])
    assert exported == set(run.task.pool.ids_at(again.curated().selection.index))
    assert len(exported) > 20
    assert run.task.pool.ids[flagged[0]] not in exported
    assert out == Path("exports/birds/odst-0").absolute()
    with pytest.raises(OdstError, match="can only add"):
        odstkit.resume(run, rounds=0)


def test_a_lone_rejection_of_the_surest_image_asks_for_more_answers(start):
    run = start(rounds=1, field_of_view="centre")
    surest, *others = run.select(1).index[np.argsort(-run.select(1).score)]
    answer(run, np.array([surest]), "ood")
    odstkit.resume(run, rounds=2)
    assert not len(run.select(2))
    assert "the rejections (1 of 1) cast doubt" in run.estimate(2).warnings[0]
    label = run.score(2).top(np.array(others[:20]))[0]
    for number, name in enumerate(run.classes):
        answer(run, np.array(others[:20])[label == number], "relevant", name)
    odstkit.resume(run, rounds=3)
    assert len(run.select(3)) > 40


def test_rounds_raised_as_a_setting_can_be_lowered_again(task, trained):
    before = Run(task, steps=5, rounds=1).fit().metrics
    assert Run(task, steps=5, rounds=2).fit().path.name == "odst-0"
    trained.clear()
    assert Run(task, steps=5, rounds=1).fit().metrics.equals(before)
    assert not trained


def test_answers_given_while_a_run_trains_do_not_start_another(task):
    run = Run(task, steps=5)
    answer(run, run.select(0).index[:1], "ood")
    with run.folder.locked():
        assert Run(task, steps=5).path == run.path
    assert Run(task, steps=5).path != run.path


def test_two_runs_that_have_not_begun_keep_their_own_folders(task):
    first, second = Run(task, steps=5), Run(task, steps=6)
    assert (first.recipe.steps, second.recipe.steps) == (5, 6)
    del first
    assert Run(task, steps=7).path.name == "odst-0"


def test_changed_data_other_files_and_a_moved_project(task, tmp_path, monkeypatch):
    Path("a/runs/tiny/oe-0").mkdir(parents=True)
    Path("a/runs/tiny/oe-0/mine.txt").write_text("mine")
    monkeypatch.chdir("a")
    tasks = [task, replace(task, pool=task.pool.subset(np.arange(700)), truth=None)]
    assert [Run(each, "oe", steps=5).fit().path.name for each in tasks] == ["oe-0-v2", "oe-0-v3"]
    monkeypatch.chdir(shutil.copytree(tmp_path / "a", tmp_path / "b"))
    assert Run(tasks[1], "oe", steps=5).finished
    assert Path("runs/tiny/oe-0/mine.txt").exists()


def test_an_explicit_out_still_refuses(manifest, capsys):
    line = ["run", str(manifest), "--method", "plain", "--set"]
    assert [main([*line, f"steps={steps}", "--out", "mine"]) for steps in (2, 3)] == [0, 1]
    assert "holds another run: steps was 2" in capsys.readouterr().err


@pytest.mark.parametrize(("method", "purity", "same"), [("odst", None, False), ("odst", 0.9, True), ("oe", None, True)])
def test_a_stored_run_keeps_its_floor_which_makes_a_new_run_only_where_it_acts(task, method, purity, same):
    old = Run(task, method, steps=2, purity=purity, min_target_temperature=0)
    old.train(0)
    assert (Run(task, method, steps=2, purity=purity, min_target_temperature=0.6).path == old.path) == same
    assert Run.open(old.path).recipe.min_target_temperature == 0


def test_each_comparison_keeps_its_own_page(task):
    for methods in (["plain"], ["oe"], ["plain"]):
        table = odstkit.compare(task, methods, seeds=1, steps=3)
    assert len(list(Path("runs/tiny").glob("compare-*.html"))) == 2
    assert table[["round", "total_steps"]].to_numpy().tolist() == [[0, 3]]
    assert table["round"].dtype.kind == "i"


def test_a_comparison_uses_answers_only_if_asked_and_then_says_so(task, trained):
    def compare(**options):
        return odstkit.compare(task, ["odst"], seeds=1, steps=5, rounds=1, **options)

    flagged = Run(task, steps=5, rounds=1)
    row = flagged.select(0).index[0]
    answer(flagged, [row], "ood")
    plain = compare()
    assert plain["answers"][0] == 0
    assert row in Run.open(plain["folder"][0]).select(0).index
    assert not Run.open(plain["folder"][0]).feedback(1)
    assert Run.open(plain["folder"][0]).labels.labels()
    assert "Nobody's answers were used" in Path("runs/tiny/compare.html").read_text()

    asked = compare(labels=flagged.labels.path)
    assert row not in Run.open(asked["folder"][0]).select(0).index
    assert odstkit.figures.summary(asked, ["selected"])["Answers used"].tolist() == ["1"]
    assert "used people's answers about up to 1 " in Path("runs/tiny/compare.html").read_text()

    trained.clear()
    assert compare().equals(plain)
    assert not trained
    shutil.copytree(asked["folder"][0], "runs/mine/odst-0")
    with pytest.raises(OdstError, match="has learnt from people's answers"):
        compare(out="runs/mine")


def method_with(reduce):
    class Mine(odstkit.Method):
        streams = {"known": odstkit.Stream("labelled")}

        def loss(self, model, batch, step):
            return reduce(F.cross_entropy(model(batch["known"].strong), batch["known"].labels, reduction="none"))

    return Mine


def test_an_edit_goes_beside_and_a_bare_loss_is_the_same_as_a_named_one(task):
    edits = [lambda each: each.mean(), lambda each: {"a": each.mean()[None]}, lambda each: each.mean()]
    bare, named, again = (Run(task, method_with(edit), steps=3).fit() for edit in edits)
    assert again.path == bare.path != named.path
    assert same_weights(*(torch.load(run.path / "round-0/model.pt") for run in (bare, named)))


def test_versions_of_a_notebooks_method_have_plain_folders_and_names_of_their_own(task):
    first, second = method_with(lambda each: each.mean()), method_with(lambda each: each.sum())
    first.__module__ = second.__module__ = "__main__"
    tables = [odstkit.compare(task, [method], seeds=1, steps=2) for method in (first, second)]
    assert [table["folder"][0] for table in tables] == ["runs/tiny/Mine-0", "runs/tiny/Mine-0-v2"]
    assert [odstkit.figures.summary(table).index[0] for table in tables] == ["Mine", "Mine v2"]
    assert odstkit.figures.training("runs/tiny/Mine-0").axes[0].get_legend_handles_labels()[1] == ["Mine"]
    with pytest.raises(OdstError, match="2 of these methods are called Mine"):
        odstkit.compare(task, [first, second])


@pytest.mark.parametrize(
    "reduce",
    [lambda each: each[each < 0].mean(), lambda each: {"a": each.mean(), "b": (0 * each).sum() / (each < 0).sum()}],
)
def test_a_nan_from_an_empty_mask_is_not_blamed_on_the_learning_rate(task, reduce):
    with pytest.raises(OdstError, match=r"term '(loss|b)' was NaN at step 1\. .* mask is empty") as caught:
        Run(task, method_with(reduce)).fit()
    assert "learning rate" not in str(caught.value)


def test_a_name_in_other_letters_is_given_its_own_spelling(task):
    with pytest.raises(OdstError, match="Did you mean 'fixmatch'"):
        Run(task, "FixMatch")


@pytest.mark.parametrize("given", [{"manifest": "cifar10-haystack"}, {"labelled": ".", "pool": "absent"}])
def test_absent_data_is_reported_before_a_model_is_downloaded(given, monkeypatch):
    monkeypatch.setattr("odstkit.models.encoders.hub.download", lambda *_: pytest.fail("A model was downloaded."))
    with pytest.raises(OdstError, match=r"download cifar10|absent does not exist"):
        odstkit.load_task(**given)


@pytest.mark.parametrize(
    ("reduce", "message"),
    [
        (lambda each: each, r"shape \[16\]\. Reduce it"),
        (lambda each: {"a": each.mean(), "b": each}, "Reduce it"),
        (lambda each: each.mean().item(), "type float"),
        (lambda each: None, "type NoneType"),
        (lambda each: each.mean().detach(), "depends on the model's weights"),
    ],
)
def test_any_other_loss_is_told_what_to_return(task, reduce, message):
    with pytest.raises(OdstError, match=message):
        Run(task, method_with(reduce)).fit()


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        (command("resume", "Ann's `runs`/a b", rounds=4), '`odstkit.resume("Ann\'s `runs`/a b", rounds=4)`'),
        (command("resume", "7", ood_test="PATH"), "`odstkit.resume('7', ood_test='PATH')`"),
        (command("labels", "r", attach="x"), "`odstkit.Run.open('r').labels.attach('x')`"),
        (command("labels", "r", recover=True), "`odstkit.Run.open('r').labels.recover()`"),
        ("Try --set purity=0.9, or --set copies=exact.", "Try `purity=0.9`, or `copies='exact'`."),
        ("Give --ood-validation. `--accept recall` is", "Give `ood_validation`. `accept='recall'` is"),
        ("`odstkit x --y`.jpg", "`odstkit x --y`.jpg"),
        ("a--out.jpg and --outside", "a--out.jpg and --outside"),
    ],
)
def test_a_remedy_is_shown_as_python_in_a_notebook(message, wanted):
    assert as_python(message) == wanted == OdstError(message)._render_traceback_()[0]


def test_simulated_answers_are_not_counted_as_changed(task, capsys):
    Run(task, "odst+", ood_labels=45, rounds=0).fit()
    Run(task, "odst+", rounds=0)
    assert "the answers about" not in capsys.readouterr().out


def test_fit_writes_the_report(manifest):
    program = f"import odstkit; odstkit.Run(odstkit.load_task({str(manifest)!r}), 'plain', out='run').fit()"
    assert Child(program).wait() == 0
    assert Path("run/report.html").exists()
