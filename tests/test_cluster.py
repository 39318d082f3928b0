"""A comparison as separate jobs, and its table as LaTeX and Markdown."""

import shutil
import subprocess
import sys
from pathlib import Path

import children
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import odstkit
from odstkit import figures
from odstkit.cli import main
from odstkit.runs import comparison
from odstkit.runs.folder import RunFolder
from odstkit.storage.files import read_json, write_json

SHORT = {"steps": 4, "rounds": 1}
FLAGS = ["--seeds", "1", "--set", "steps=4", "rounds=1"]
KILLED_IN_TRAINING = """
import os, sys, odstkit
from odstkit.training.loop import Trainer

def save_and_die(self, what):
    self.step(1)
    self.save(1, self.folder / "checkpoint.pt")
    os._exit(9)

Trainer.fit = save_and_die
odstkit.compare(sys.argv[1], "oe,odst", seeds=1, job=1, steps=4, rounds=1)
"""
AWKWARD = [r"[a] \input{x} 5% & $b_c$ #1", '*d* | <b>e</b> `f` ~^ "g" --h _i_\n&amp; [j](k)']


@pytest.fixture(autouse=True)
def reports_are_written(monkeypatch):
    from odstkit.api.results import write_first_report

    monkeypatch.setattr("odstkit.runs.run.ON_FINISH", [write_first_report])


def measures(table):
    return table.drop(columns=["seconds", "seconds_std", "folder"])


def test_jobs_that_start_together_on_a_cold_cache_give_the_serial_table(manifest, empty_cache, trained):
    empty_cache()
    methods = "plain,nsst,oe,odst"
    jobs = [children.command("compare", manifest, "--methods", methods, *FLAGS, "--job", job) for job in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    assert not [*Path().glob("runs/**/*.html"), *Path().glob("runs/tiny/compare*")]
    gathered = odstkit.compare(manifest, methods, seeds=1, train=False, **SHORT)
    assert trained == []
    assert len(list(Path().glob("runs/tiny/*/report.html"))) == 4
    logs = {name: Path(f"runs/tiny/{name}-0/round-0/training.json").read_text() for name in methods.split(",")}
    assert logs["oe"] == logs["odst"]  # The logs hold times, so only a shared training gives equal ones.
    assert logs["plain"] == logs["nsst"]
    empty_cache()
    serial = odstkit.compare(manifest, methods, seeds=1, out="serial", **SHORT)
    pd.testing.assert_frame_equal(measures(gathered), measures(serial), check_exact=True)


def test_a_killed_job_holds_up_no_other_and_goes_on(manifest, empty_cache, trained):
    empty_cache()
    assert children.Child(KILLED_IN_TRAINING, manifest).wait() == 9
    odstkit.compare(manifest, "oe,odst", seeds=1, job=0, **SHORT)
    with pytest.raises(odstkit.OdstError, match=r"unfinished: 1 \(odst, seed 0\)"):
        odstkit.compare(manifest, "oe,odst", seeds=1, train=False, **SHORT)
    assert len(odstkit.compare(manifest, "oe,odst", seeds=1, job=1, **SHORT)) == 2
    assert trained == ["round-0", "round-1"]
    assert sorted(path.name for path in Path("runs/tiny").glob("[!.]*")) == ["odst-0", "oe-0"]
    assert not list(Path().glob("runs/**/checkpoint.pt"))


def test_jobs_are_listed_without_data_and_each_loads_only_its_task(manifest, monkeypatch, capsys):
    loaded = []

    def load_task(task, **options):
        loaded.append((options["seed"], options["relevant"]))
        return odstkit.load_task(task, **options)

    monkeypatch.setattr(comparison, "load_task", load_task)
    line = ["compare", str(manifest), "--methods", "plain", "--sweep", "relevant=30,60", *FLAGS, "--seeds", "2"]
    assert main([*line, "--seed", "5", "--list-jobs"]) == 0
    listed = capsys.readouterr().out.splitlines()
    assert len(listed) == 4
    assert listed[2] == "2\tplain relevant=30\tseed 6"
    assert main([*line, "--seed", "5", "--job", "2"]) == 0
    assert loaded == [(6, 30)]
    for wrong in ("4", "-1"):
        assert main([*line, "--job", wrong]) == 1
        assert "has the jobs 0 to 3" in capsys.readouterr().err


@pytest.mark.parametrize("out", [None, "mine"])
def test_a_gather_without_training_begins_nothing(task, out):
    def gather(**changes):
        return odstkit.compare(task, "oe,odst", seeds=1, out=out, train=False, **SHORT | changes)

    with pytest.raises(odstkit.OdstError, match="unfinished: 0,1 "):
        gather()
    assert not list(Path().iterdir())
    for job in (0, 1):
        odstkit.compare(task, "oe,odst", seeds=1, out=out, job=job, **SHORT)
    folder = RunFolder(Path(out or "runs/tiny", "odst-0"))
    with folder.locked(), pytest.raises(odstkit.OdstError, match="unfinished: 1 "):
        gather()
    with pytest.raises(odstkit.OdstError, match="unfinished: 1 "):
        gather(**{"odst.rounds": 2})
    assert folder.info()["recipe"]["rounds"] == 1


def test_runs_from_a_gpu_are_gathered_elsewhere_without_their_cache(manifest, empty_cache, trained):
    odstkit.compare(manifest, "odst", seeds=1, job=0, **SHORT)
    record = Path("runs/tiny/odst-0/run.json")
    write_json(record, read_json(record) | {"device": {"name": "cuda", "precision": "bfloat16", "hardware": "A GPU"}})
    empty_cache()
    trained.clear()
    table = odstkit.compare(manifest, "odst", seeds=1, **SHORT)
    assert trained == []
    assert table["folder"].tolist() == ["runs/tiny/odst-0"]
    assert "on A GPU" in Path("runs/tiny/compare.html").read_text()
    assert figures.latex(table) in Path("runs/tiny/compare.tex").read_text()
    assert figures.markdown(table) == Path("runs/tiny/compare.md").read_text()


def test_a_job_imports_no_plotting(manifest):
    program = f"""
import sys, odstkit.cli
assert odstkit.cli.main(["compare", {str(manifest)!r}, "--methods", "odst", *{FLAGS}, "--job", "0"]) == 0
assert not sys.modules.keys() & {{"matplotlib", "plotly", "jinja2", "IPython", "ipywidgets"}}
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.fixture
def table():
    columns = {"method": AWKWARD, "seeds": 3, "test_accuracy": [0.5, 0.912], "test_accuracy_std": [0.01, 0.0]}
    found = pd.DataFrame(columns | {"published_test_accuracy": [0.8662, None], "answers": 0})
    found.attrs["published"] = "Smith & Jones"
    return found


def test_markdown_shows_text_as_it_is(table):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(figures.markdown(table))
    parts = [token.children for token in tokens if token.type == "inline"]
    caption, *cells = ("".join(part.content for part in each) for each in parts)
    assert {part.type for each in parts for part in each} == {"text"}
    assert "Published figures are from Smith & Jones" in caption
    assert cells[:3] == ["Method", "Test accuracy", "Test accuracy, published"]
    assert cells[3:6] == [AWKWARD[0], "50.0 ± 1.0", "86.6"]
    assert cells[6:] == [AWKWARD[1].replace("\n", " "), "91.2 ± 0.0", ""]


def test_latex_escapes_text_and_credits_published_figures(table):
    text = figures.latex(table, ["test_accuracy"])
    assert r"{[}a{]} \textbackslash{}input\{x\} 5\% \& \$b\_c\$ \#1 & 50.0 $\pm$ 1.0 & 86.6 \\" in text
    assert r"Published figures are from Smith \& Jones" in text
    with pytest.raises(odstkit.OdstError, match="Unknown column 'accuracy'"):
        figures.latex(table, ["accuracy"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_latex_compiles(table):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(start + figures.latex(table) + r"\end{document}", encoding="utf-8")
    assert subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]).returncode == 0
