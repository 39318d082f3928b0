import inspect
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import pictures

import odstkit
from odstkit.cli import commands, main
from odstkit.cli.arguments import parser, settings_of, sweep_of


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "digit"], "Did you mean 'digits'?"),
        (["run", "TINY", "--set", "stepz=3"], "Did you mean 'steps'?"),
        (["run", "TINY", "--set", "steps=many"], "must be a whole number"),
        (["run", "TINY", "--set", "alpha=98"], "between 0 and 1"),
        (["run", "TINY", "--set", "steps"], "KEY=VALUE"),
        (["run", "TINY", "--set", "relevant=9999"], "but 132 are left"),
        (["run", "TINY", "--set", "lr=1e6"], "Training diverged"),
        (["run", "TINY", "--method", "odts"], "Did you mean 'odst'?"),
        (["run", "TINY", "--seed", "-1"], "seed"),
        (["run", "TINY", "--pool", "."], "not both"),
        (["run", "--labelled", "."], "--pool"),
        (["compare", "TINY", "--methods", "plain,bad"], "Unknown method 'bad'"),
        (["run", "TINY", "--method", "pi", "--set", "pi.wieght=1"], "Did you mean 'weight'?"),
        (["run", "TINY", "--set", "fixmach.weight=1"], "Did you mean 'fixmatch'?"),
        (["run", "TINY", "--method", "nowhere:Mine"], "Cannot import nowhere"),
        (["compare", "TINY", "--methods", "oe", "--sweep", "pi.weight=1,2"], "for none of these methods"),
        (["download", "tiny-images"], "withdrew"),
        (["download", "cifar11"], "Did you mean 'cifar10"),
        (["report", "."], "neither a search nor a run"),
        (["inspect", "missing"], "does not exist"),
    ],
)
def test_a_mistake_ends_in_one_message(manifest, capsys, arguments, message):
    assert main([str(manifest) if word == "TINY" else word for word in arguments]) == 1
    [line] = [line for line in capsys.readouterr().err.splitlines() if line.strip() and "%|" not in line]
    assert line.startswith("Error: ")
    assert message in line


@pytest.mark.parametrize("record", ["run.json", "search.json"])
def test_the_folder_above_a_run_or_a_search_points_to_it(tmp_path, capsys, record):
    (meant := tmp_path / "work" / "hats").mkdir(parents=True)
    (meant / record).write_text("{}")
    assert main(["report", str(meant.parent)]) == 1
    assert f"Did you mean {meant}?" in capsys.readouterr().err


def test_a_class_without_validation_images_is_named(capsys):
    for name, labels in [("labelled", [0, 1, 2] * 3), ("validation", [0, 1]), ("pool", [3] * 5)]:
        np.savez(name, images=pictures(labels, len(labels)), labels=np.array(["ant", "bee", "cat", "x"])[labels])
    sources = [word for name in ("labelled", "validation", "pool") for word in (f"--{name}", f"{name}.npz")]
    assert main(["run", *sources, "--set", "model=small-cnn"]) == 1
    assert "The class 'cat' has no validation images" in capsys.readouterr().err


def test_a_run_that_never_got_going_gives_way_to_a_corrected_command(manifest, capsys):
    assert main(["run", str(manifest), "--method", "plain", "--set", "lr=1e6"]) == 1
    assert main(["run", str(manifest), "--method", "plain", "--set", "lr=.02", "--set", "warm_start=True"]) == 0
    assert capsys.readouterr().out.strip().endswith("runs/tiny/plain-0/report.html")


def test_settings_are_typed():
    found = settings_of(["steps=5", "model=facebook/dinov2-small", "purity=none", "schedule=[{epochs=2}]"])
    assert found == {"steps": 5, "model": "facebook/dinov2-small", "purity": "none", "schedule": [{"epochs": 2}]}
    assert sweep_of(["mean-teacher.ramp-share=0, 0.5", "purity=none"]) == {
        "mean-teacher.ramp_share": [0, 0.5],
        "purity": ["none"],
    }


def test_inspect_prints_only_json(photos, capsys):
    assert main(["inspect", str(photos / "birds"), "--json"]) == 0
    wanted = {"images": 48, "classes": {"=green": 16, "blue": 16, "red": 16}, "skipped": []}
    assert json.loads(capsys.readouterr().out) == wanted


def test_compare_prints_its_table(manifest, capsys):
    assert main(["compare", str(manifest), "--methods", "plain, oe", "--seeds", "1", "--out", "table"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-3:]] == ["Method", "plain", "oe"]


def test_help_needs_no_torch_and_training_no_plotting(manifest):
    program = f"""
import sys, odstkit, odstkit.cli
odstkit.cli.parser()
assert "torch" not in sys.modules and "numpy" not in sys.modules
odstkit.Run(odstkit.load_task({str(manifest)!r}), steps=2, rounds=1).evaluate(1)
assert not sys.modules.keys() & {{"matplotlib", "plotly", "IPython", "ipywidgets", "anywidget", "transformers"}}
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_every_public_name_exists():
    assert {"Run", "figures", "find", "self_train"} < set(dir(odstkit))
    assert all(hasattr(odstkit, name) for name in odstkit.__all__)


def test_help_lists_find_and_run_first_and_every_command_has_its_function():
    names = re.findall(r"^    (\w+)", parser().format_help(), re.MULTILINE)
    assert names[:2] == ["find", "run"]
    functions = inspect.getmembers(commands, lambda value: inspect.getmodule(value) is commands)
    assert set(names) == {name for name, _ in functions if not name.startswith("_")}
