"""Run a bundle's checks and benchmarks on a node with no network. In the bundle, this file is start.py.

python start.py [PIECE ...] [--minutes 9] [--workers N] [--rehearse]

Each call stops within its minutes, and the next goes on from there. The status is 0 when all is done, 75 when more is
left, and 1 if a piece failed. Naming a piece runs it again. All that was found is in results.json, beside this file.
Nothing is installed or written outside this folder.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MORE_TO_DO = 75


class Piece(NamedTuple):
    arguments: tuple[str, ...]
    """Python's arguments. The piece prints its findings, and its progress goes to the standard error."""
    rehearsal: tuple[str, ...] = ()
    """Further arguments that make it small."""
    resumes: bool = False
    lines: int = 0
    """How many of its last lines are its findings, or 0 for all."""


def experiment(name: str) -> Piece:
    return Piece(("benchmarks/claims.py", name, "--workers", "{workers}"), ("--rehearse",), resumes=True)


PIECES = {
    "check": Piece(("-m", "odstkit", "check", "--out", "check.json"), lines=2),
    "tests": Piece(("-m", "pytest", "-q", "--tb=short", "-n", "{workers}", "tests/test_gpu.py"), lines=1),
    "loop": Piece(("benchmarks/run.py", "loop", "--print"), ("--rehearse",)),
    "cifar10-small": experiment("cifar10-small"),
    "cifar10-4k-fast": experiment("cifar10-4k-fast"),
}


def check_parts(folder: Path, parts: dict[str, str]) -> None:
    missing = [name for name in parts if not (folder / name).is_file()]
    if missing:
        raise SystemExit(f"Still to copy into {folder}: {', '.join(missing)}.")
    damaged = [name for name, sha in parts.items() if hashlib.sha256((folder / name).read_bytes()).hexdigest() != sha]
    if damaged:
        raise SystemExit(f"Damaged, or from another bundle: {', '.join(damaged)}. Copy those again.")


def unpack(folder: Path, parts: dict[str, str], work: Path) -> None:
    check_parts(folder, parts)
    work.mkdir(exist_ok=True)
    archive = work / "bundle.tar"
    with archive.open("wb") as file:
        for name in parts:
            file.write((folder / name).read_bytes())
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(work)
    archive.unlink()


def install(work: Path, bundle: dict[str, Any]) -> None:
    """Put odstkit in work/site, with those wheels that pip finds to be missing here."""
    wheels, report = work / "wheels", work / "missing.json"
    pip = [sys.executable, next(wheels.glob("pip-*.whl")) / "pip", "--isolated", "--quiet", "install", "--no-index"]
    pip += ["--no-cache-dir", "--disable-pip-version-check", "--root-user-action=ignore"]
    plan = [*pip, "--dry-run", "--break-system-packages", "--report", report, "--find-links", wheels]
    if subprocess.run([*plan, *bundle["requirements"]]).returncode:
        version = ".".join(map(str, sys.version_info[:2]))
        raise SystemExit(f"The wheels do not suit this node. Bundle again with --python {version}, and without --have.")
    missing = [each["download_info"]["url"] for each in json.loads(report.read_text("utf-8"))["install"]]
    shutil.rmtree(work / "site", ignore_errors=True)
    subprocess.run([*pip, "--no-deps", "--target", work / "site", *missing, *wheels.glob("odstkit-*.whl")], check=True)


def environment(work: Path) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(work / "site"), os.environ.get("PYTHONPATH")]))
    places = {"ODSTKIT_DATA": "data", "ODSTKIT_CACHE": "cache", "TORCHINDUCTOR_CACHE_DIR": "compiled"}
    places |= {"TRITON_CACHE_DIR": "compiled/triton", "MPLCONFIGDIR": "cache/matplotlib"}
    return os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | {key: str(work / places[key]) for key in places}


def uses_gpu(work: Path) -> bool:
    program = "import torchvision; from odstkit.compute.hardware import device_name; print(device_name())"
    found = subprocess.run([sys.executable, "-c", program], cwd=work, env=environment(work), stdout=subprocess.PIPE)
    if found.returncode:
        raise SystemExit(f"{sys.executable} needs torch 2.11 or newer, and torchvision. See above.")
    return found.stdout.split()[-1] != b"cpu"


def run_piece(arguments: list[str], work: Path, log: Path, seconds: float) -> tuple[int, str] | None:
    """Run Python, and return its status and its output. None if its time ran out, which ends all of its processes."""
    output = log.with_suffix(".out")
    with output.open("w") as out, log.open("a") as errors:
        options = {"cwd": work, "env": environment(work), "start_new_session": True}
        child = subprocess.Popen([sys.executable, *arguments], stdout=out, stderr=errors, **options)
        try:
            return child.wait(seconds), output.read_text("utf-8").strip()
        except subprocess.TimeoutExpired:
            return None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def save(results: dict[str, Any], *paths: Path) -> None:
    for path in paths:
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(results, indent=1), "utf-8")
        draft.replace(path)


def run_pieces(names: list[str], work: Path, results: dict[str, Any], workers: int, deadline: float) -> None:
    """Run the pieces in order until the deadline. One that cannot resume is only ever begun again, never failed."""
    for name in names:
        piece, log, began = PIECES[name], work / f"{name}.log", time.monotonic()
        arguments = [each.format(workers=workers) for each in piece.arguments]
        print(f"{name}: running, with its progress in {log}", flush=True)
        outcome = run_piece([*arguments, *piece.rehearsal * results["rehearsal"]], work, log, deadline - began)
        if outcome is None:
            print(f"{name}: stopped in time. The next call {'resumes it' if piece.resumes else 'begins it again'}.")
            return
        status, output = outcome
        text = "\n".join(output.splitlines()[-piece.lines :]).removesuffix("Saved in check.json").strip()
        found = {"passed": status == 0, "text": text, "output": output, "seconds": round(time.monotonic() - began)}
        errors = log.read_text("utf-8", "replace")[-10_000:] if status else ""
        results["pieces"][name] = found | {"errors": errors}
        save(results, work / "results.json", work.parent / "results.json")
        print(f"{name}: {'FAILED' if status else 'passed'} in {found['seconds']} s")
        print(text, *errors.splitlines()[-3:], "", sep="\n", flush=True)


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PIECE", help=f"default: what is left of {' '.join(PIECES)}")
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--workers", type=int, default=min(8, os.cpu_count() or 1), help="runs that train at once")
    parser.add_argument("--rehearse", action="store_true", help="take a few steps of everything, on any device")
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    if set(args.names) - set(PIECES):
        parser.error(f"the pieces are {', '.join(PIECES)}")
    if not (folder / "bundle.json").is_file():
        raise SystemExit(f"Still to copy into {folder}: bundle.json.")
    bundle = json.loads((folder / "bundle.json").read_text("utf-8"))
    # Each bundle has a folder of its own, and so has its rehearsal, so that their results never mix.
    key = hashlib.sha256(json.dumps(bundle).encode()).hexdigest()[:8]
    work = folder / f"{'rehearsal' if args.rehearse else 'work'}-{key}"
    if not (work / "results.json").exists():
        unpack(folder, bundle["parts"], work)
        install(work, bundle)
        gpu = uses_gpu(work)
        if not (gpu or args.rehearse):
            raise SystemExit("torch finds no GPU here, and a CPU would take days. To try the bundle, give --rehearse.")
        save({"commit": bundle["commit"], "gpu": gpu, "rehearsal": args.rehearse, "pieces": {}}, work / "results.json")
    results = json.loads((work / "results.json").read_text("utf-8"))
    results["pieces"] = {name: piece for name, piece in results["pieces"].items() if name not in args.names}
    save(results, work / "results.json", folder / "results.json")
    left = [name for name in PIECES if name not in results["pieces"]]
    run_pieces(args.names or left, work, results, args.workers, deadline)
    left = [name for name in PIECES if name not in results["pieces"]]
    failed = [name for name, piece in results["pieces"].items() if not piece["passed"]]
    print(f"Failed: {', '.join(failed)}." if failed else "Nothing has failed.", end=" ")
    print(
        f"Call again for: {', '.join(left)}."
        if left
        else f"Nothing is left to run. Bring back {folder / 'results.json'}"
    )
    return MORE_TO_DO if left else int(bool(failed))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(MORE_TO_DO))  # A scheduler's stop then ends the children too.
    sys.exit(main(Path(__file__).resolve().parent))
