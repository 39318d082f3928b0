"""The rules of Windows, Colab and clusters, imitated."""

import json
import ntpath
import shutil
import signal
import sys
import threading
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from children import Child
from helpers import answer
from imitations import windows_files

import odstkit
from odstkit import widgets
from odstkit.compute import processes
from odstkit.labels.link import Link
from odstkit.storage import files
from odstkit.storage.keyed import KeyedStore
from odstkit.training.log import Log


@pytest.fixture
def refused(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("finds the open files in /proc")
    monkeypatch.setattr(files, "PAUSES", (0.001,))
    with windows_files(monkeypatch) as refused:
        yield refused


def test_a_whole_project_moves_no_file_that_it_has_open(refused, empty_cache, start, no_model):
    empty_cache()
    run = start()
    answer(run, run.select(0).index[:2], "ood")
    for _ in range(2):
        odstkit.export(odstkit.resume(run, rounds=1) if _ else run, "found")
    assert len(odstkit.predict(run, "roll", "predicted.csv")) == 300
    assert Path("found/selection.csv").exists()
    assert not refused


def test_a_folder_takes_the_place_of_an_empty_one_and_leaves_a_full_one(refused):
    Path("made").mkdir()
    for content in ("first", "second"):
        with files.atomic(Path("made")) as draft:
            draft.mkdir()
            (draft / "file").write_text(content)
    assert Path("made/file").read_text() == "first"
    assert not refused
    assert len(list(Path().iterdir())) == 1


def test_a_file_is_replaced_once_its_reader_lets_go(refused, monkeypatch):
    files.write_json(path := Path("run.json"), 1)
    with path.open() as reader:
        with pytest.raises(PermissionError):
            files.write_json(path, 2)
        monkeypatch.setattr(files, "PAUSES", (0.05,) * 100)
        threading.Timer(0.1, reader.close).start()
        files.write_json(path, 3)
    assert files.read_json(path) == 3
    assert [each.name for each in Path().iterdir()] == ["run.json"]


def test_training_goes_on_while_a_viewer_holds_its_log(refused):
    files.write_json(path := Path("training.json"), {})
    log = Log(path, 2, 0, 0.1)
    with path.open():
        log.add({"labelled": torch.tensor(1.0)}, 8)
        log.close_interval(1)
    log.add({"labelled": torch.tensor(0.5)}, 8)
    log.close_interval(2)
    assert refused
    assert [row["loss"] for row in json.loads(path.read_text())["rows"]] == [1, 0.5]


def test_trimming_a_store_that_is_in_use_loses_nothing(refused):
    store, keys = KeyedStore(Path("store").absolute()), np.array([1, 2], np.uint64)
    store.add(keys, [b"kept", b"trimmed"])
    in_use = store.snapshot()
    assert store.keep_only(keys[:1])
    assert refused
    assert store.snapshot().has(keys).all()
    del in_use
    assert store.keep_only(keys[:1])
    assert list(store.snapshot().read(keys)) == [b"kept", None]


def test_a_label_store_may_lie_on_another_drive(monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath, sep="\\"))
    run = SimpleNamespace(resolve=lambda: PureWindowsPath(r"C:\work\runs\birds"))
    assert Link.to(PureWindowsPath(r"C:\work\labels\a.sqlite"), run, False).relative == "../../labels/a.sqlite"
    assert run.resolve() / Link.to(far := PureWindowsPath(r"D:\labels\a.sqlite"), run, True).relative == far


def test_on_windows_a_server_is_waited_for_and_its_status_passed_on(monkeypatch):
    handlers = {}
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32", stdout=sys.stdout, exit=sys.exit))
    monkeypatch.setattr(processes, "os", None)
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    with pytest.raises(SystemExit, match="7"):
        processes.become([sys.executable, "-S", "-c", "import sys; sys.exit(len(sys.argv[1]))", "a space"])
    assert handlers[signal.SIGINT](signal.SIGINT, None) is None


def test_the_monitor_answers_the_browser_where_a_threads_news_is_dropped(run, monkeypatch):
    """The other thread has set the traits already, so setting them again would send nothing."""
    shutil.move(run.path / "round-2", "later")
    monitor, shown = widgets.TrainingMonitor(run.path), {}

    def send(message, buffers=None):
        if threading.current_thread() is threading.main_thread():
            shown.update(message["state"])

    for view in monitor.children:
        monkeypatch.setattr(view, "_send", send)
    shutil.move("later", run.path / "round-2")
    (thread := threading.Thread(target=monitor.refresh)).start()
    thread.join()
    assert not shown
    monitor._panel._handle_custom_msg({"command": "poll"}, [])
    monitor.close()
    assert shown["state"] == "finished"
    assert shown["polls"] == 1
    assert "Round 2" in shown["text"]
    assert shown["figure"]["data"]


WITHOUT_FLOCK = """
import errno, fcntl, os, sys
from odstkit.runs.folder import RunFolder

def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = flock
with RunFolder("run").locked():
    os._exit(7)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has its own locks")
def test_without_flock_a_killed_runs_lock_is_taken_over():
    assert Child(WITHOUT_FLOCK).wait() == 7
    assert Path("run/.lock").read_text()
    assert Child(WITHOUT_FLOCK).wait() == 7
