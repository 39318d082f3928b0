"""Execute the notebooks, whose own cells assert what their prose claims.

python tests/run_notebooks.py [--manifest NAME] [--folder DIR] [NUMBER ...]

Without numbers it runs notebooks 0 to 9, which need no download. The executed copies are left in the folder.
"""

import argparse
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


def execute(path, folder, manifest=None, settings=None, kernel=None):
    """In a new kernel, or in a running one with its names cleared."""
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if manifest and "parameters" in cell.metadata.get("tags", ()):
            cell.source += f"\nMANIFEST, SETTINGS = {str(manifest)!r}, {settings or {}!r}"
    if kernel:
        notebook.cells.insert(0, nbformat.v4.new_code_cell(f"%reset -f\n__import__('os').chdir({str(folder)!r})"))
    client = NotebookClient(notebook, kernel, timeout=3600, resources={"metadata": {"path": str(folder)}})
    client.execute()
    if kernel:
        client.kc.stop_channels()
    return notebook


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", type=int, nargs="*", default=range(10))
    parser.add_argument("--manifest")
    parser.add_argument("--folder", type=Path, default=Path("runs/notebooks"))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    began, failed = time.monotonic(), []
    for path in (NOTEBOOKS[number] for number in args.numbers):
        start = time.monotonic()
        try:
            nbformat.write(execute(path, args.folder, args.manifest), args.folder / path.name)
        except CellExecutionError as error:
            failed.append(path.name)
            print(error)
        print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")
    print(f"All claims hold. {time.monotonic() - began:.0f} s in all.")
