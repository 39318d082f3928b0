"""Bundle the code, wheels and data for a Linux GPU node that has torch and torchvision, but no network.

python benchmarks/bundle.py --data DIR [--out build/gpu] [--python 3.12] [--have FREEZE.txt]
python benchmarks/bundle.py --fill results.json

Copy the folder's files to the node, in any order, and run `python start.py` there until it says that nothing is left.
Bring back its results.json, and `--fill` writes that into docs/results.md.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from results_page import PAGE, write_section

from odstkit.data import catalogue
from odstkit.data.manifest import data_root
from odstkit.errors import OdstError

ROOT = Path(__file__).parent.parent
PART_BYTES = 59_000_000
NEEDED = ("filelock", "numpy", "pandas", "pillow", "psutil", "pyarrow", "pydantic", "scipy", "threadpoolctl", "tqdm")
FOR_TABLES = ("jinja2", "markupsafe", "matplotlib")
FOR_TESTS = ("hypothesis", "pytest", "pytest-xdist")
SOURCES = ("pyproject.toml", "README.md", "odstkit", "data_manifests", "notebooks", "widgets")
TESTS = ("conftest", "helpers", "quick_figures", "searching", "test_gpu")
PROGRAMS = ("pyproject.toml", "benchmarks/*.py", *(f"tests/{name}.py" for name in TESTS))
DATA = (("cifar10", "train"), ("cifar10", "test"), ("cifar100", "train"))


def pip(*arguments: str | Path) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode:
        raise SystemExit("pip failed; see above.")


def requirements() -> list[str]:
    """What the node needs beside torch and torchvision, in the versions that pyproject.toml allows."""
    stated = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    return [line for line in stated if Requirement(line).name in (*NEEDED, *FOR_TABLES)] + [*FOR_TESTS]


def gather_wheels(folder: Path, python: str, machine: str, have: set[str]) -> None:
    """Download the wheels of all requirements but those that the node has, and build odstkit's own."""
    tags = [f"manylinux_2_{minor}_{machine}" for minor in range(17, 29)] + [f"manylinux2014_{machine}"]
    target = ["--only-binary=:all:", "--python-version", python, *(f"--platform={tag}" for tag in tags)]
    pip("download", *target, "--dest", folder, "pip", *requirements())
    for wheel in folder.glob("*.whl"):
        if parse_wheel_filename(wheel.name)[0] in have - {"pip"}:
            wheel.unlink()
    with tempfile.TemporaryDirectory() as copy:  # A build in place would take in the leftovers of an earlier one.
        for name in SOURCES:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, Path(copy, name))
        pip("wheel", "--no-deps", "--wheel-dir", folder, copy)


def frozen_names(path: Path) -> set[str]:
    """The packages in the output of `pip freeze` or `pip list`."""
    lines = path.read_text("utf-8-sig").replace("==", " ").splitlines()
    return {canonicalize_name(line.split()[0]) for line in lines if line.strip()}


def contents(data: Path, wheels: Path) -> Iterator[tuple[Path, str]]:
    """Each file or folder of the bundle, with its name there."""
    for pattern in PROGRAMS:
        yield from ((path, path.relative_to(ROOT).as_posix()) for path in sorted(ROOT.glob(pattern)))
    yield wheels, "wheels"
    yield from ((path, f"data/{path.relative_to(data).as_posix()}") for path in data_files(data))


def data_files(data: Path) -> list[Path]:
    return sorted({path for dataset, split in DATA for path in catalogue.locate(dataset, data, split)})


def split(archive: Path, out: Path, size: int = PART_BYTES) -> dict[str, str]:
    """Cut a file into parts in `out`, in place of any earlier ones. Returns each part's name and SHA-256."""
    out.mkdir(parents=True, exist_ok=True)
    for earlier in out.glob("part-[0-9][0-9]"):
        earlier.unlink()
    parts = {}
    with archive.open("rb") as file:
        while content := file.read(size):
            name = f"part-{len(parts) + 1:02}"
            (out / name).write_bytes(content)
            parts[name] = hashlib.sha256(content).hexdigest()
    return parts


def commit() -> str:
    found = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    return found.stdout.strip() or "unknown"


def bundle(data: Path, out: Path, python: str, machine: str, have: set[str]) -> None:
    data_files(data)  # Missing data shows before any download.
    with tempfile.TemporaryDirectory() as name:
        wheels, archive = Path(name, "wheels"), Path(name, "bundle.tar")
        gather_wheels(wheels, python, machine, have)
        with tarfile.open(archive, "w", dereference=True) as tar:
            for path, inside in contents(data, wheels):
                tar.add(path, inside)
        parts = split(archive, out)
    facts = {"commit": commit(), "python": python, "requirements": requirements(), "parts": parts}
    (out / "bundle.json").write_text(json.dumps(facts, indent=1), "utf-8")
    shutil.copy(Path(__file__).with_name("node.py"), out / "start.py")
    print(f"{out} has {len(parts)} parts. Copy its files to the node, and run there: python start.py")


def fill(results: Path, page: Path = PAGE) -> None:
    """Write each finished piece into its section of the page. Figures from a rehearsal or a CPU are refused."""
    found = json.loads(results.read_text("utf-8"))
    if found["rehearsal"] or not found["gpu"]:
        raise SystemExit(f"{results} is from a rehearsal or from a CPU, so its figures do not belong in the docs.")
    for name, piece in found["pieces"].items():
        if piece["passed"]:
            write_section(f"gpu-{name}", piece["text"], page)
        print(f"{name}: {'written' if piece['passed'] else 'FAILED on the node, so its section is unchanged'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", metavar="DIR", help="the folder with CIFAR-10 and CIFAR-100; default: as for a run")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu", metavar="DIR")
    parser.add_argument("--python", default="3.12", metavar="VERSION", help="the node's Python; default: 3.12")
    parser.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"], help="the node's processor")
    parser.add_argument("--have", type=Path, metavar="FILE", help="the node's `pip freeze`, to leave those wheels out")
    parser.add_argument("--fill", type=Path, metavar="FILE", help="write the node's results.json into the docs")
    args = parser.parse_args()
    try:
        if args.fill:
            fill(args.fill)
        else:
            have = frozen_names(args.have) if args.have else set()
            bundle(data_root(args.data), args.out, args.python, args.machine, have)
    except (OdstError, OSError, json.JSONDecodeError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
