"""Changed code, damaged files, moved folders and full disks never give a wrong result, and each has a way on."""

import importlib
import os
import shutil
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import photo, same_weights

import odstkit
from odstkit import OdstError, Run
from odstkit.cli import main
from odstkit.data.originals import tiles
from odstkit.methods.outlier_exposure import OutlierExposure
from odstkit.storage.cache import cached_hashes
from odstkit.storage.files import cache_root

OWN_METHOD = """
import odstkit
import torch.nn.functional as F

SCALE = 1.0

def helper(logits):
    return logits * SCALE

class Mine(odstkit.Method):
    streams = {"known": odstkit.Stream("labelled")}

    def loss(self, model, batch, step):
        return {"known": F.cross_entropy(helper(model(batch["known"].strong)), batch["known"].labels)}
"""


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def zero(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_any_damage_in_the_cache_is_mended(empty_cache, start):
    empty_cache()
    run = start()
    wanted, packed = odstkit.predict(run, "roll"), odstkit.read_images("birds").take(np.arange(48))
    thumbnails = tiles(run.task.pool, np.arange(300))
    for pattern in ("values.bin", "index.bin", "pixels.bin", "rows.arrow", "*.json"):
        for damage in (halve, zero, Path.unlink):
            files = [file for file in cache_root().rglob(pattern) if "base-models" not in str(file)]
            for file in files:
                damage(file)
            assert files
            pd.testing.assert_frame_equal(odstkit.predict(run.path, "roll"), wanted, atol=1e-4)
            assert np.array_equal(odstkit.read_images("birds").take(np.arange(48)), packed)
            assert tiles(Run.open(run.path).task.pool, np.arange(300)) == thumbnails


@pytest.mark.parametrize("damage", [halve, zero, Path.unlink])
def test_an_arrays_hashes_are_computed_once_and_again_after_damage(tmp_path, damage):
    path, rows, computed = tmp_path / "hashes.bin", np.array([8, 1, 2, 8, 0]), []

    def compute(row):
        computed.append(row)
        return int(row) << 60

    wanted = [row << 60 for row in rows.tolist()]
    assert cached_hashes(path, 9, rows, compute).tolist() == wanted
    assert cached_hashes(path, 9, rows, compute).tolist() == wanted
    assert computed == [0, 1, 2, 8]
    damage(path)
    assert cached_hashes(path, 9, rows, compute).tolist() == wanted
    assert computed[4:] == ([0, 1, 2, 8] if damage is Path.unlink else [8])


def test_a_damaged_base_model_is_trained_again(empty_cache, task):
    empty_cache()
    first = Run(task, steps=5, out="first").train(0)
    [shared] = cache_root().glob("base-models-*/*/model.pt")
    zero(shared)
    assert same_weights(first, Run(task, steps=5, out="second").train(0))


@pytest.mark.parametrize(
    "name",
    ["run.json", "task.json", "task.npz", *(f"round-?/{name}" for name in ("model.pt", "selection.npz", "*s.json"))],
)
def test_damage_in_a_run_is_named(run, name, no_model, capsys):
    for file in run.path.glob(name):
        halve(file)
    assert main(["export", str(run.path), "--out", "out"]) == 1
    assert f"{Path(name).suffix} is damaged" in capsys.readouterr().err
    assert not list(Path("out").glob("[!.]*"))


def test_the_remedy_for_a_damaged_round_works(run):
    wanted = run.train(2).state_dict()
    zero(run.path / "round-1" / "model.pt")
    with pytest.raises(OdstError, match="delete the folder round-1 and those of later rounds"):
        run.train(1)
    shutil.rmtree(run.path / "round-1"), shutil.rmtree(run.path / "round-2")
    assert same_weights(odstkit.resume(run.path).train(2), wanted)


@pytest.mark.parametrize("edit", [("SCALE = 1.0", "SCALE = 2.5"), ("logits * SCALE", "logits / SCALE")])
def test_an_edited_helper_or_constant_never_gets_the_old_result(task, edit, monkeypatch):
    def run(source, out):
        Path("edited.py").write_text(source)
        sys.modules.pop("edited", None), importlib.invalidate_caches()
        return Run(task, importlib.import_module("edited").Mine, steps=5, out=out).fit()

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    run(OWN_METHOD, "mine")
    assert run(OWN_METHOD + "# A comment changes nothing.", "mine").finished
    with pytest.raises(OdstError, match="method's code was edited"):
        run(OWN_METHOD.replace(*edit), "mine")


def test_an_edited_built_in_loss_gets_neither_the_old_run_nor_the_shared_base_model(task, monkeypatch):
    before, loss = Run(task, "oe", steps=5, out="before").fit(), OutlierExposure.loss
    monkeypatch.setattr(OutlierExposure, "loss", lambda *given: {"labelled": loss(*given)["labelled"]})
    with pytest.raises(OdstError, match="method's code was edited"):
        Run(task, "oe", steps=5, out="before")
    assert not same_weights(before.train(0), Run(task, "oe", steps=5, out="after").train(0))
    assert "Other code began this run" in odstkit.report(before).read_text()


def test_a_checkpoint_with_prefixed_keys_is_refused(start, backbone):
    from safetensors.torch import load_file, save_file

    file = shutil.copytree(backbone, Path("prefixed")) / "model.safetensors"
    save_file({f"module.{name}": weight for name, weight in load_file(file).items()}, file, {"format": "pt"})
    with pytest.raises(OdstError, match=r"would be random.*remove any prefix"):
        start(model="prefixed")


def test_resume_says_that_the_pool_has_grown(start, capsys):
    run = start()
    for number in range(3):
        photo(0, 900 + number).save(f"roll/new-{number}.jpg")
    assert len(odstkit.resume(run.path).task.pool) == 300
    assert "the pool source has 3 more images" in capsys.readouterr().out


def test_a_moved_backbone_is_attached_again(start, backbone, capsys):
    run = start(model=str(shutil.copytree(backbone, Path("here").absolute())))
    wanted = odstkit.predict(run, "birds")
    Path("here").rename("there")
    assert main(["predict", str(run.path), "birds", "--out", "a.csv"]) == 1
    assert "--model" in capsys.readouterr().err
    assert main(["resume", str(run.path), "--model", "there"]) == 0
    pd.testing.assert_frame_equal(odstkit.predict(run, "birds"), wanted)


def test_the_same_command_follows_a_moved_pool(start, no_model):
    start()
    Path("roll").rename("moved")
    table = pd.read_csv(odstkit.export(start(pool="moved").path, "out") / "selection.csv")
    assert len(table) > 20
    assert table["problem"].isna().all()


def test_a_run_outlasts_its_cache_and_a_new_photo(empty_cache, start, no_model):
    empty_cache()
    run = start()
    wanted = run.task.pool.ids_at(run.select(0).index)
    shutil.rmtree(cache_root())
    assert len(Run.open(run.path).task.pool) == 300
    photo(0, 901).save("roll/0 new.jpg")
    assert odstkit.report(run.path).exists()
    assert pd.read_csv(odstkit.export(run.path, "out") / "selection.csv")["id"].tolist() == wanted


def test_packing_asks_for_its_space_first_and_goes_on_once_there_is_room(empty_cache, start, monkeypatch):
    empty_cache()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(500_000))
        with pytest.raises(OdstError, match=r"Reading 300 images of roll needs about .* ODSTKIT_CACHE"):
            start()
    assert start().finished


def test_nothing_is_written_through_a_memory_map(empty_cache, start, monkeypatch):
    """A full disk kills a process that does so, with no message."""
    maps, new = [], np.memmap.__new__

    def read_only(*given, **more):
        maps.append(array := new(*given, **more))
        if array.filename:  # A ranking's nameless file is filled before it is mapped.
            array.flags.writeable = False
        return array

    monkeypatch.setattr(np.memmap, "__new__", read_only)
    empty_cache()
    assert start().finished
    assert maps


def test_what_a_kill_left_in_packing_is_removed(empty_cache, photos):
    empty_cache()
    home = odstkit.read_images(photos / "birds").shards[0].path.parent
    (home / ".draft-0123").mkdir(), (home / ".draft-0123" / "pixels.bin").write_bytes(os.urandom(99))
    assert len(odstkit.read_images(photos / "birds")) == 48
    assert not list(home.glob(".draft-*"))


def test_only_a_lack_of_memory_is_called_that(monkeypatch, capsys):
    def fail(message):
        monkeypatch.setattr("odstkit.cli.commands.report", lambda args: (_ for _ in ()).throw(RuntimeError(message)))
        return main(["report", "."])

    assert fail("DefaultCPUAllocator: can't allocate memory") == 1
    assert "out of memory" in capsys.readouterr().err
    with pytest.raises(RuntimeError):
        fail("more than one element of the written-to tensor refers to a single memory location")
