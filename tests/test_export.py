"""An export never destroys anything, and shows the run as it is now."""

import errno
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from children import Child
from helpers import answer, contents, photo

import odstkit
from odstkit import OdstError, widgets
from odstkit.cli import main

pytestmark = pytest.mark.usefixtures("no_model")


def listed(folder="out"):
    return pd.read_csv(f"{folder}/selection.csv")


def test_with_the_pool_gone_the_earlier_export_stays_whole_until_the_pool_is_attached_again(start, capsys):
    run = start()
    before = contents(odstkit.export(run, "out"))
    Path("roll").rename("unplugged")
    assert main(["export", str(run.path), "--out", "out"]) == 1
    assert "--pool PATH" in capsys.readouterr().err
    assert contents("out") == before
    assert len(before) > 20
    assert main(["resume", str(run.path), "--pool", "unplugged"]) == 0
    assert contents(odstkit.export(run, "out") / "images") == {
        name.removeprefix("images/"): content for name, content in before.items() if name.startswith("images/")
    }


def test_an_original_that_is_lost_survives_in_the_export(start):
    run = start()
    odstkit.export(run, "out")
    first = listed().iloc[0]
    original = Path("roll", first["source"]).read_bytes()
    Path("roll", first["source"]).unlink()
    odstkit.export(run, "out")
    assert Path("out", listed()["file"][0]).read_bytes() == original
    assert listed()["problem"].count() == 1


def test_an_export_around_its_own_pool_is_refused(start):
    odstkit.export(start(), "out")
    shutil.copytree("roll", "out/images", dirs_exist_ok=True)
    run, before = start(pool="out/images", out="second"), contents("out")
    for folder in ("out", "out/images", "."):
        with pytest.raises(OdstError, match="which the run needs"):
            odstkit.export(run, folder)
    assert contents("out") == before


def test_own_output_inside_the_pool_is_never_input(start):
    run = start(out="roll/run")
    odstkit.export(run, "roll/found")
    again = start(out="roll/run")
    assert again.task.pool.ids == run.task.pool.ids
    assert len(again.task.pool) == 300


@pytest.mark.parametrize("edit", ["image", "table", "removed", "moved"])
def test_edits_by_hand_are_not_undone(run, edit):
    out = odstkit.export(run, "out")
    image = out / listed()["file"][0]
    {
        "image": lambda: photo(0, 1).save(image),
        "table": lambda: (out / "selection.csv").write_text("mine"),
        "removed": image.unlink,
        "moved": lambda: image.rename(out / "images" / "blue" / "corrected.png"),
    }[edit]()
    edited = contents(out)
    with pytest.raises(OdstError, match="since the last export"):
        odstkit.export(run, out)
    assert contents(out) == edited


def test_a_changed_file_stays_when_its_image_leaves_the_selection(run):
    out = odstkit.export(run, "out")
    first = listed().iloc[0]
    (out / first["file"]).write_bytes(b"retouched")
    answer(run, [run.task.pool.ids.index(first["id"])], "ood")
    odstkit.export(run, out)
    assert (out / first["file"]).read_bytes() == b"retouched"
    assert first["id"] not in set(listed()["id"])


def test_a_record_cannot_make_export_remove_files_elsewhere(run):
    out = odstkit.export(run, "out")
    shutil.copy(out / "model.pt2", "precious")
    record = json.loads((out / "export.json").read_text())
    for name in ("../precious", "images/../../precious", str(Path("precious").absolute())):
        record["files"].append(name)
        record["checksums"][name] = record["checksums"]["model.pt2"]
    (out / "export.json").write_text(json.dumps(record))
    odstkit.export(run, out)
    assert Path("precious").exists()


def test_a_full_disk_leaves_the_earlier_export_whole(run, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(odstkit.export(run, "out"))
    answer(run, run.select(run.best).index[:9], "ood")
    monkeypatch.setattr("odstkit.deploy.model_files.ModelFiles.write_torch", full)
    assert main(["export", str(run.path), "--out", "out"]) == 1
    assert contents("out") == before
    assert "free space" in capsys.readouterr().err


@pytest.mark.parametrize("step", ["write_bytes", "replace"])
def test_after_a_kill_the_next_export_is_exactly_the_selection(run, step):
    odstkit.export(run, "out")
    outside = sorted(set(range(len(run.task.pool))) - set(run.select(run.best).index))
    action = answer(run, outside[:40], "relevant", "blue")
    program = f"""
import itertools, os, pathlib, odstkit, odstkit.deploy.model_files
odstkit.deploy.model_files.ModelFiles.write_torch = lambda self, path: path.write_bytes(b"model")
real, calls = pathlib.Path.{step}, itertools.count()
pathlib.Path.{step} = lambda *given: os._exit(9) if next(calls) == 20 else real(*given)
odstkit.export({str(run.path)!r}, "out")
"""
    assert Child(program).wait() == 9
    run.labels.undo(action)
    odstkit.export(run, "out")
    assert {f"images/{name}" for name in contents("out/images")} == set(listed()["file"])
    assert sorted(listed()["id"]) == sorted(run.task.pool.ids_at(run.select(run.best).index))
    assert not Path("out/.odstkit-draft").exists()


def test_a_run_object_shows_the_rounds_that_another_has_added(start):
    run = start()
    longer = odstkit.resume(run.path, rounds=1)
    assert (run.rounds, run.best, len(run.metrics)) == (1, longer.best, 2)
    assert longer.best == 1
    facts = json.loads((odstkit.export(run, "out") / "export.json").read_text())
    assert facts["round"] == 1
    assert sorted(listed()["id"]) == sorted(run.task.pool.ids_at(longer.select(1).index))
    assert "Round 1 selects" in odstkit.report(run).read_text()


def test_the_report_follows_an_audit_and_its_undoing(run):
    auditor = widgets.Auditor(run, 10)
    auditor.confirm({auditor.page[0]: {"answer": "ood"}})
    assert "10 answers, of which 9 were right" in (run.path / "report.html").read_text()
    assert run.late_answers(run.rounds) == 0  # An audit's answers are no reason to train again.
    auditor.undo()
    assert "of which 9 were right" not in (run.path / "report.html").read_text()


def test_report_and_export_give_one_curated_count_and_its_reasons(run):
    selection = run.select(run.best)
    answer(run, selection.index[:3], "mistake", drawn="flag")
    answer(run, selection.index[3:7], "ood")
    answer(run, [min(set(range(720)) - set(selection.index))], "relevant", "blue")
    counts = json.loads((odstkit.export(run, "out") / "export.json").read_text())["counts"]
    steps = {"selected": len(selection), "removed": 7, "added": 1, "moved": 0, "curated": len(listed())}
    assert counts == steps | {"confirmed": 1, "event": 0, "certified": 0, "proposed": len(selection) - 7}
    words = f"has {len(selection) - 6} images: {len(selection)} selected, less 7 rejected"
    assert words in (run.path / "report.html").read_text()
