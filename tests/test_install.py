"""The package as users get it. The dependencies are this environment's, so nothing is fetched."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "-q", "--no-cache-dir"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]
PROGRAM = """
import sys, odstkit, odstkit.cli, odstkit.lab, odstkit.widgets
from pathlib import Path
from odstkit.data.manifest import built_in
odstkit.lab.copy_notebooks(Path("lab"))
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
    assert Path("runs/tiny/odst-0/report.html").exists() and Path("site/bin/odstkit").exists()
    assert len(list(Path("lab").glob("*.ipynb"))) == len(list((ROOT / "notebooks").glob("*.ipynb")))
