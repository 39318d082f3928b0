"""The bundle for a GPU node: its parts, its pieces that stop and resume, and the results that fill the docs."""

import json
import tarfile
import time
from importlib import import_module
from pathlib import Path

import psutil
import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


@pytest.fixture
def bundle(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module("bundle")


@pytest.fixture
def node(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return import_module("node")


@pytest.fixture
def copied(bundle, tmp_path):
    """A folder as it arrives on the node, with one file cut into three parts."""
    Path("data.bin").write_bytes(bytes(range(256)) * 100)
    with tarfile.open("bundle.tar", "w") as tar:
        tar.add("data.bin")
    folder = tmp_path / "node"
    parts = bundle.split(Path("bundle.tar"), folder, 12_000)
    (folder / "bundle.json").write_text(json.dumps({"commit": "abc", "parts": parts}))
    return folder


@pytest.fixture
def start(node, copied, monkeypatch):
    """Call start.py with pieces that are lines of Python. Returns its status and its results."""
    monkeypatch.setattr(node, "install", lambda *_: None)
    monkeypatch.setattr(node, "uses_gpu", lambda _: True)

    def call(pieces, *arguments):
        monkeypatch.setattr(node, "PIECES", {name: node.Piece(("-c", code)) for name, code in pieces.items()})
        monkeypatch.setattr("sys.argv", ["start.py", *arguments])
        return node.main(copied), json.loads((copied / "results.json").read_text())

    return call


def test_the_parts_are_small_and_join_again(start, copied):
    assert [path.stat().st_size for path in sorted(copied.glob("part-*"))] == [12_000, 12_000, 6_720]
    status, results = start({"size": "print(len(open('data.bin', 'rb').read()))"})
    assert status == 0
    assert results["pieces"]["size"]["text"] == "25600"


def test_a_missing_or_damaged_part_is_named(start, copied):
    content = (copied / "part-02").read_bytes()
    (copied / "part-02").unlink()
    with pytest.raises(SystemExit, match=r"Still to copy .*: part-02\."):
        start({})
    (copied / "part-02").write_bytes(content[:-1])
    with pytest.raises(SystemExit, match=r"Damaged.*: part-02\."):
        start({})


def test_a_call_stops_in_time_with_all_its_processes_and_the_next_goes_on(start, node, copied):
    slow = """
import os, subprocess, sys
if not os.path.exists('pid'):
    child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'])
    print(child.pid, file=open('pid', 'w'), flush=True)
    child.wait()
"""
    pieces = {"first": "print(file=open('count', 'a'))", "slow": slow}
    status, results = start(pieces, "--minutes", "0.04")
    [work] = copied.glob("work-*")
    assert (status, list(results["pieces"])) == (node.MORE_TO_DO, ["first"])
    time.sleep(0.2)
    pid = int((work / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    status, results = start(pieces)
    assert (status, list(results["pieces"])) == (0, ["first", "slow"])
    assert (work / "count").read_text() == "\n"


def test_a_failed_piece_stops_no_other_and_runs_again_when_named(start):
    status, results = start({"bad": "raise SystemExit('no kernel')", "good": "print(1)"})
    assert status == 1
    assert "no kernel" in results["pieces"]["bad"]["errors"]
    assert results["pieces"]["good"]["passed"]
    assert start({"bad": "print(2)", "good": "1 / 0"}, "bad")[0] == 0


def test_results_fill_their_sections_and_a_rehearsals_do_not(start, bundle, copied):
    page = Path("results.md")
    page.write_text("a\n<!-- gpu-one -->\nNot run.\n<!-- end -->\n<!-- gpu-two -->\nNot run.\n<!-- end -->\n")
    before, pieces = page.read_text(), {"one": "print('| 1 |')", "two": "print('| 2 |'); 1 / 0"}
    start(pieces, "--rehearse")
    with pytest.raises(SystemExit, match="rehearsal"):
        bundle.fill(copied / "results.json", page)
    start(pieces)
    bundle.fill(copied / "results.json", page)
    assert page.read_text() == before.replace("Not run.", "| 1 |", 1)


def test_the_docs_have_a_section_for_each_piece(node):
    page = (BENCHMARKS.parent / "docs" / "results.md").read_text("utf-8")
    assert [name for name in node.PIECES if f"<!-- gpu-{name} -->" not in page] == []


@pytest.mark.parametrize("text", ["Pillow==11.3\npydantic_core==2.4\n", "Pillow  11.3\n\npydantic-core  2.4\n"])
def test_a_nodes_packages_are_read_from_pip_freeze_or_pip_list(bundle, text):
    Path("have.txt").write_text(text)
    assert bundle.frozen_names(Path("have.txt")) == {"pillow", "pydantic-core"}
