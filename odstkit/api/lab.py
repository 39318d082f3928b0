"""Copy the notebooks out of the package, and open JupyterLab on them."""

import os
import shutil
import sys
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

from odstkit.compute.processes import become


class ThisPython(KernelSpecManager):
    """Jupyter's kernels, of which "python3" is always the Python that odstkit runs in, whatever else has that name."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        found = super().get_kernel_spec(kernel_name)
        if kernel_name == "python3":
            found.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            found.env, found.display_name = {}, "Python 3 (odstkit)"
        return found


def copy_notebooks(folder: Path) -> None:
    """Copy the notebooks into `folder`. One that is already there is the user's, and is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in Path(str(resources.files("odstkit.notebooks"))).glob("*.ipynb"):
        if not (folder / notebook.name).exists():
            shutil.copyfile(notebook, folder / notebook.name)


def open_lab(folder: Path, options: Sequence[str]) -> None:
    """Replace this process by JupyterLab, which asks for its token and listens on this machine only."""
    copy_notebooks(folder)
    if (
        "ODSTKIT_DATA" in os.environ or Path("data").is_dir()
    ):  # Kernels start in `folder`, so the path must be absolute.
        os.environ["ODSTKIT_DATA"] = str(Path(os.environ.get("ODSTKIT_DATA") or "data").expanduser().absolute())
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    os.chdir(folder)
    kernels = f"--ServerApp.kernel_spec_manager_class={__name__}.{ThisPython.__name__}"
    become([sys.executable, "-P", "-m", "jupyterlab", "--ip=127.0.0.1", kernels, *as_root, *options])
