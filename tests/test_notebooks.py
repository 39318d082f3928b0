import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from run_notebooks import NOTEBOOKS, execute


@pytest.fixture(scope="module")
def kernel():
    """One for all, since importing torch takes longer than most of the notebooks."""
    manager = AsyncKernelManager()
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_when_opened_first(path, manifest, backbone, kernel, tmp_path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells)
    settings = {"rounds": 1, "steps": 15, "cafa-*.discriminator_width": 16} | (
        {"model": backbone, "image_size": 28} if "own-images" in path.name else {}
    )
    executed = execute(path, tmp_path, manifest, settings, kernel)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) or "widget" in str(output.get("data")) for output in outputs)
    assert not (tmp_path / "labels").exists()
