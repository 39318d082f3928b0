"""The package as users get it. The dependencies are this environment's, so nothing is fetched."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import odstkit

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "-q", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
PROGRAM = """
import sys, odstkit, odstkit.cli, odstkit.api.lab, odstkit.widgets
from pathlib import Path
from odstkit.data.manifest import built_in
odstkit.api.lab.copy_notebooks(Path("lab"))
assert all("site" in Path(file).parts for file in [odstkit.__file__, odstkit.widgets.__file__, built_in()["digits"]])
sys.exit(odstkit.cli.main(["run", sys.argv[1], "--set", "rounds=1", "steps=3"]))
"""


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_odstkit_runs_when_installed_outside_the_checkout(route, manifest, tmp_path):
    for name in ("odstkit", "widgets", "data_manifests", "notebooks", "pyproject.toml", "README.md"):
        (tmp_path / "source").mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "source" / name)
    if route == "git":
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "t"],
        ):
            subprocess.run(["git", *words], cwd="source", check=True, capture_output=True)
        wanted = f"git+{(tmp_path / 'source').as_uri()}"
    else:
        subprocess.run([*PIP, "wheel", *OFFLINE, "./source"], check=True)
        [wanted] = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", "site", wanted], check=True)
    subprocess.run([sys.executable, "-c", PROGRAM, manifest], env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert Path("runs/tiny/odst-0/report.html").exists()
    assert any(Path("site/bin").glob("odstkit*"))
    assert len(list(Path("lab").glob("*.ipynb"))) == len(list((ROOT / "notebooks").glob("*.ipynb")))


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    return [Requirement(line) for line in project["dependencies"]], [Requirement(line) for line in extras]


def test_all_that_is_imported_is_declared(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    graph = grimp.build_graph("odstkit", "widgets", include_external_packages=True, cache_dir=None)
    imported = {name.partition(".")[0] for name in graph.modules} - {"odstkit", "widgets", *sys.stdlib_module_names}
    declared = {canonicalize_name(each.name) for group in requirements() for each in group}
    sources = {"PIL": "pillow", "sklearn": "scikit-learn", "open_clip": "open-clip-torch"}
    assert len(imported) > 20
    assert not {canonicalize_name(sources.get(name, name)) for name in imported} - declared


def test_a_plain_install_takes_colabs_versions_and_no_mlxtend_that_upgrades_numpy():
    """Its ipywidgets 7.7 is the exception, since JupyterLab 4 cannot draw that."""
    colab = {"anywidget": "0.9.21", "matplotlib": "3.10.0", "mlxtend": "0.23.4"}
    colab |= {"numpy": "2.1.3", "pandas": "2.2.3", "pillow": "11.3.0", "plotly": "5.24.1", "psutil": "5.9.5"}
    colab |= {"scikit-learn": "1.6.1", "torch": "2.11.0", "torchvision": "0.26.0", "traitlets": "5.7.1"}
    wanted = {each.name: each.specifier for each in requirements()[0]}
    assert [name for name in colab if colab[name] not in wanted[name]] == []
    assert "0.24.0" not in wanted["mlxtend"]
    assert "7.8.5" not in wanted["ipywidgets"]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(odstkit.OdstError, match=r'pip install "odstkit\[tensorboard\]"'):
        odstkit.TensorBoard("curves")
