"""The notebooks at a tiny size. `make notebooks` runs them at their real one."""

import re
from pathlib import Path

import nbformat
import pytest
from helpers import task_without_truth
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from run_notebooks import NOTEBOOKS, SEARCH, SMALL_SUBJECTS, execute

import odstkit
from odstkit import Run, widgets
from odstkit.labels import Box

QUICK = {"rounds": 1, "steps": 15, "cafa-*.discriminator_width": 16}


@pytest.fixture(scope="module")
def kernel():
    """One for all, since importing torch takes longer than most of the notebooks."""
    manager = AsyncKernelManager()
    first = f"import sys, gc; sys.path.append({str(Path(__file__).parent)!r}); import quick_figures, odstkit.widgets"
    cell = nbformat.v4.new_code_cell(f"{first}; quick_figures.install(); gc.freeze()")
    (client := NotebookClient(nbformat.v4.new_notebook(cells=[cell]), manager)).execute()
    client.kc.stop_channels()
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.fixture
def run_all(kernel, manifest, tmp_path):
    """Gives all that a notebook shows as text."""

    def run_all(number, manifest=manifest, settings=QUICK, **parameters):
        executed = execute(NOTEBOOKS[number], tmp_path, kernel, MANIFEST=str(manifest), SETTINGS=settings, **parameters)
        outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
        assert any("image/png" in output.get("data", ()) or "widget" in str(output.get("data")) for output in outputs)
        shown = [{"text/plain": output.get("text", "")} | output.get("data", {}) for output in outputs]
        return "\n".join(data.get("text/markdown") or data["text/plain"] for data in shown)

    return run_all


@pytest.mark.parametrize("number", range(len(NOTEBOOKS)), ids=[path.stem for path in NOTEBOOKS])
def test_a_notebook_runs_on_a_task_with_no_truth_and_some_again_with_one(number, run_all, backbone, tmp_path):
    cells = nbformat.read(NOTEBOOKS[number], 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert not any(re.search(r"\bout=|\b[Dd]elete", cell.source) for cell in cells)
    settings = QUICK | ({"model": backbone, "image_size": 28, "folds": 2} if number == 10 else {})
    settings = {"model": backbone, "image_size": 28} if number in (SEARCH, SMALL_SUBJECTS) else settings
    shown = run_all(number, task_without_truth(tmp_path), settings)
    if number in (0, 4, 5, 6, 11):
        kept = {path: path.read_bytes() for path in tmp_path.glob("runs/*/*/round-0/model.pt")}
        shown += run_all(number, settings=settings | {"steps": 12})
        assert all(path.read_bytes() == content for path, content in kept.items())
        assert len(list(tmp_path.glob("runs/*/*/round-0/model.pt"))) > len(kept)
    if number == SEARCH:
        assert "simulated answers" in run_all(number, settings=settings)
    assert not any(odstkit.LabelStore(store).history() for store in tmp_path.glob("labels/*"))
    assert not re.search(r"NaN|UserWarning|Warning: .*deprecated| --(out|set)", shown)


def test_a_label_corrected_without_changing_the_count_is_used(run_all, manifest):
    task = odstkit.load_task(manifest, **QUICK)
    labeller, used = widgets.OodLabeller(task, page_size=50), []
    for relevant in labeller.page[:2]:
        labeller.confirm({relevant: {"answer": "relevant"}})
        assert "Using your 49 labels" in run_all(4)
        used.append(set(Run(task, "odst+").feedback(0).ood))
        assert relevant not in used[-1]
        labeller.undo()
    assert len(used[0]) == len(used[1])
    assert len(used[0] ^ used[1]) == 2


def test_an_audit_is_answered_in_two_sittings_on_a_task_with_no_truth(run_all, tmp_path):
    manifest, settings = task_without_truth(tmp_path), {"rounds": 1, "steps": 40}
    assert "Confirm a page above" in (shown := run_all(11, manifest, settings))
    assert "has 0 answers" in shown
    run = Run(odstkit.load_task(manifest, **settings), purity=0.9)
    folders, auditor = set(run.path.parent.iterdir()), widgets.Auditor(run, page_size=10)
    auditor.confirm()
    assert "has 10 answers" in run_all(11, manifest, settings)
    assert set(run.path.parent.iterdir()) == folders


def test_only_the_named_methods_train(run_all, tmp_path):
    shown = run_all(12, METHODS=["oe", "fixmatch"])
    assert Path(re.findall(r"\[Open the comparison's page\]\((.*)\)", shown)[0]).exists()
    assert {path.parent.name for path in tmp_path.glob("runs/tiny/*/run.json")} == {"oe-0", "fixmatch-0"}


def test_nothing_of_the_last_task_shows_after_a_manifest_whose_data_is_absent(run_all, kernel, tmp_path):
    run_all(3)
    executed = execute(NOTEBOOKS[3], tmp_path, kernel, allow_errors=True, MANIFEST="svhn-4k-ti1m")
    assert {output.output_type for cell in executed.cells for output in cell.get("outputs", ())} == {"error"}
    assert all("%reset -f" in nbformat.read(path, 4).cells[1].source for path in NOTEBOOKS)


@pytest.mark.parametrize("number", [10, 11, 15, SEARCH])
def test_a_notebook_fetches_the_data_of_its_example(number, monkeypatch):
    fetched, names = [], {}
    monkeypatch.setattr("odstkit.data.download.fetch", lambda remote, root: fetched.append(remote.url.split("/")[-1]))
    cells = [cell.source for cell in nbformat.read(NOTEBOOKS[number], 4).cells if cell.cell_type == "code"]
    with pytest.raises(odstkit.OdstError):  # Nothing arrives.
        exec("\n".join(cells[:3]).replace("%reset -f", ""), names)
    assert fetched == ["cifar-10-python.tar.gz", "cifar-100-python.tar.gz"]
    needs = odstkit.list_manifests(names["MANIFEST"])[0]["needs"]
    assert {need["dataset"] for need in needs if not need["optional"]} == {"cifar10", "cifar100"}


def test_notebook_11_goes_on_from_a_run_on_ones_own_folders(run_all, start, quick):
    earlier = start()
    shown = run_all(11, settings=quick, LABELLED="birds", POOL="roll")
    assert f"{earlier.path} is already finished" in shown
    assert {Run.open(path).rule.name for path in Path("runs/birds").glob("odst-*")} == {"purity", "quota"}
    assert list(Path("exports").rglob("selection.csv"))


def test_notebook_17_takes_ones_own_folder_from_a_drawn_box_to_a_coco_export(run_all, find, backbone):
    own = {"settings": {"model": backbone}, "POOL": "roll", "NAME": "red", "PHOTO": "birds/red/0.jpg"}
    assert "Confirm a page above" in run_all(SMALL_SUBJECTS, **own)
    screen = widgets.Curator("searches/roll-red", page_size=2).marking
    screen.examples.draw(0, Box(0.1, 0.1, 0.5, 0.5))
    screen.confirm({screen.page[0]: {"answer": "relevant"}})
    assert "coco.json" in run_all(SMALL_SUBJECTS, **own)
    assert Path("exports/roll-red/coco.json").exists()
    assert odstkit.Search.open("searches/roll-red").record.classes.boxes


def test_the_notebook_whose_method_is_edited_asserts_nothing():
    assert not any("assert" in cell.source for cell in nbformat.read(NOTEBOOKS[14], 4).cells)


def test_a_mistake_shows_as_its_message_with_a_remedy_in_python(run_all):
    with pytest.raises(CellExecutionError) as caught:
        run_all(3, settings={"lr": 1e6})
    assert "say with `lr=0.05`" in caught.value.traceback
    assert "odstkit/training" not in caught.value.traceback
