import nbformat
import pytest
from run_notebooks import NOTEBOOKS, execute


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_when_opened_first(path, manifest, backbone, tmp_path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells)
    settings = {"rounds": 1, "steps": 15, "cafa-*.discriminator_width": 16} | (
        {"model": backbone, "image_size": 28} if "own-images" in path.name else {}
    )
    executed = execute(path, tmp_path, manifest, settings)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) or "widget" in str(output.get("data")) for output in outputs)
    assert not (tmp_path / "labels").exists()
