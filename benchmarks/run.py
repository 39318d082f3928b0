"""Measure, print, and write the figures into docs/results.md.

python benchmarks/run.py [NAME ...] [--semilearn PYTHON]

`loop` is the GPU benchmark too, and needs only the core's dependencies. `duplicates` and `search_speed` need CIFAR
under ODSTKIT_DATA, and `embedding` needs photos there.
"""

import argparse
from importlib import import_module
from pathlib import Path

import torch
from timing import CORES

from odstkit.compute.device import choose_device
from odstkit.compute.hardware import cpu_name

NAMES = ("loop", "scale", "duplicates", "packing", "embedding", "million_files", "widget_speed", "search_speed")
PAGE = Path(__file__).parent.parent / "docs" / "results.md"


def machine() -> str:
    device = choose_device()
    cores = "one core" if CORES == 1 else f"{CORES} cores"
    cpu = f"{cores} of {cpu_name()} ({torch.backends.cpu.get_cpu_capability()})"
    threads = "one thread" if torch.get_num_threads() == 1 else f"{torch.get_num_threads()} threads"
    gpu = "" if device.type == "cpu" else f"{device.describe()} and "
    precision = f"The precision chosen there is {device.precision}."
    return f"Measured on {gpu}{cpu}, with torch {torch.__version__} on {threads}. {precision}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--semilearn", metavar="PYTHON", help="the interpreter of an environment that has semilearn")
    args = parser.parse_args()
    unknown = [name for name in args.names if name not in NAMES]
    if unknown:
        parser.error(f"there is no benchmark {unknown[0]!r}")
    for name in args.names or NAMES:
        lines = ["| Work | Measured |", "|---|---|"]
        options = {"semilearn": args.semilearn} if name == "loop" else {}
        for row in import_module(name).measure(**options):
            lines.append(f"| {' | '.join(row)} |")
            print(lines[-1], flush=True)
        where = machine()
        print(where)
        section = name + ("-gpu" if name == "loop" and choose_device().type != "cpu" else "")
        before, mark, rest = PAGE.read_text("utf-8").partition(f"<!-- {section} -->\n")
        PAGE.write_text(before + mark + "\n".join([*lines, "", where, rest[rest.index("<!-- end -->") :]]), "utf-8")


if __name__ == "__main__":
    main()
