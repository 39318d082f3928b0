import gc
import os
import shutil
import sqlite3
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch
from helpers import save_backbone, tiny_task, write_photos
from hypothesis import settings

import odstkit
from odstkit.compute import device, fast_paths
from odstkit.training.loop import Trainer

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
with suppress(ModuleNotFoundError):  # A bare GPU node has no matplotlib.
    import_module("quick_figures").install()
ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("ODSTKIT_DATA", ROOT / "data")).absolute()


def connect_without_sync(*arguments, connect=sqlite3.connect, **options):
    """A connection whose commits do not wait for the disk. That guards only against a power cut, not against a kill."""
    database = connect(*arguments, **options)
    with suppress(sqlite3.Error):  # A damaged store is for the code under test to find.
        database.execute("PRAGMA synchronous = OFF")
    return database


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache of the tests' own. One thread, here and in child processes, since tests run side by side."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ODSTKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ODSTKIT_DEVICE", os.environ.get("ODSTKIT_DEVICE", "cpu"))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("ODSTKIT_DATA", raising=False)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or each child compiles odstkit again.
        patch.chdir(tmp_path_factory.mktemp("work"))
        patch.setattr("odstkit.runs.run.ON_FINISH", [])  # Most runs need no report, which takes a second.
        patch.setattr(sqlite3, "connect", connect_without_sync)
        torch.set_num_threads(1)
        gc.freeze()  # Or each full collection walks all that the libraries imported.
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Call it to go on with nothing cached, so that no base model is shared."""
    names = iter(range(100))
    return lambda: monkeypatch.setenv("ODSTKIT_CACHE", str(tmp_path / f"cache-{next(names)}"))


@pytest.fixture
def nothing_tried(monkeypatch):
    """As in a new process, which has tried no fast path and no precision yet."""
    monkeypatch.setattr(fast_paths, "DROPPED", {})
    monkeypatch.setattr(device, "_PASSED", set())
    monkeypatch.setattr(device, "_ANNOUNCED", set())
    monkeypatch.setattr(device, "_fastest_precision", cache(device._fastest_precision.__wrapped__))


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return tiny_task(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def task(manifest, isolated):
    return odstkit.load_task(manifest)


@pytest.fixture(scope="session")
def finished(task, tmp_path_factory):
    """Finished runs, for reading only."""
    root = tmp_path_factory.mktemp("finished")
    return {name: odstkit.run(task, name, out=root / "runs" / name) for name in ("odst", "nsst")}


@pytest.fixture
def run(finished, tmp_path):
    """A finished ODST run of this test's own, with an empty label store."""
    return odstkit.Run.open(shutil.copytree(finished["odst"].path, tmp_path / "runs" / "odst"))


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture
def quick(backbone):
    """Settings with which the tiny backbone finds the colours of `photos`."""
    return {"model": backbone, "steps": 40, "folds": 2, "rounds": 0, "lr": 0.03, "precision": "float32"}


@pytest.fixture
def start(photos, quick):
    """Puts `birds` and `roll` in the working folder. Call it for a finished run on them, without a report."""
    shutil.copytree(photos, ".", dirs_exist_ok=True)

    def fit(labelled="birds", pool="roll", out=None, **options):
        return odstkit.Run(odstkit.load_task(labelled=labelled, pool=pool, **quick | options), out=out).fit()

    return fit


@pytest.fixture
def no_model(monkeypatch):
    """Exports skip the tracing of their model, which takes seconds."""
    for name in ("write_torch", "write_onnx"):
        monkeypatch.setattr(f"odstkit.deploy.model_files.ModelFiles.{name}", lambda _, path: path.write_bytes(b"model"))


@pytest.fixture
def cifar():
    if not all((REAL_DATA / name).is_dir() for name in ("cifar10", "cifar100")):
        pytest.skip("needs real CIFAR-10 and CIFAR-100 under ODSTKIT_DATA")
    return REAL_DATA


@pytest.fixture(scope="session")
def public(tmp_path_factory):
    """A data folder with a little of every public dataset."""
    import layouts

    return layouts.everything(tmp_path_factory.mktemp("public"))


@pytest.fixture
def trained(monkeypatch):
    """The folders of the models that get trained."""
    folders, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda self, what: (folders.append(self.folder.name), fit(self, what)))
    return folders


@pytest.fixture
def find(photos, backbone):
    """Puts `birds` and `roll` in the working folder. Call it for a search, by default for red from one photo."""
    shutil.copytree(photos, ".", dirs_exist_ok=True)

    def find(pool="roll", **options):
        given = {} if {"like", "text"} & options.keys() else {"like": {"red": "birds/red/0.jpg"}}
        return odstkit.find(pool, **{"out": "searches/s", "model": backbone, "precision": "float32"} | given | options)

    return find
