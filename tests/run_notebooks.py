"""Execute the notebooks, whose own cells assert what their prose claims.

python tests/run_notebooks.py [--manifest NAME] [--folder DIR] [NUMBER ...]

Each runs twice in the same folder, in a fresh kernel: as it is, and then with a changed setting. Without numbers it
runs them all. Some download CIFAR if it is not under ODSTKIT_DATA. The executed copies are left in the folder.
"""

import argparse
import os
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SEARCH, SMALL_SUBJECTS = 16, 17
CHANGED = {"steps": 100}


def execute(path, folder, kernel=None, allow_errors=False, **parameters):
    """In a new kernel, or in a running one. `parameters` replace those of the first cell."""
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    if kernel:
        notebook.cells.insert(0, nbformat.v4.new_code_cell(f"__import__('os').chdir({str(folder)!r})"))
    client = NotebookClient(
        notebook, kernel, timeout=3600, allow_errors=allow_errors, resources={"metadata": {"path": str(folder)}}
    )
    client.execute()
    if kernel:
        client.kc.stop_channels()
    return notebook


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", default=range(len(NOTEBOOKS)))
    parser.add_argument("--manifest")
    parser.add_argument("--folder", type=Path, default=Path("runs/notebooks"))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    os.environ["ODSTKIT_DATA"] = str(Path(os.environ.get("ODSTKIT_DATA", "data")).absolute())
    first, failed = {"MANIFEST": args.manifest} if args.manifest else {}, []
    for number in args.numbers:
        path = NOTEBOOKS[number]
        changed = first | {"SETTINGS": {"purity": 0.8} if number in (SEARCH, SMALL_SUBJECTS) else CHANGED}
        for name, parameters in ((path.name, first), (f"{path.stem}-changed.ipynb", changed)):
            start = time.monotonic()
            try:
                nbformat.write(execute(path, args.folder, **parameters), args.folder / name)
            except CellExecutionError as error:
                failed.append(name)
                print(error)
            print(f"{name}: {time.monotonic() - start:.0f} s", flush=True)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")
    print("All claims hold.")


if __name__ == "__main__":
    main()
