"""Measure, print, and write the figures into docs/results.md.

python benchmarks/run.py [NAME ...] [--semilearn PYTHON] [--print]

`loop` is the GPU benchmark too, and needs only the core's dependencies. `duplicates` and `search_speed` need CIFAR
under ODSTKIT_DATA, and `embedding` needs photos there.
"""

import argparse
from importlib import import_module

from results_page import machine, write_section

from odstkit.compute.device import choose_device

NAMES = ("loop", "scale", "duplicates", "packing", "embedding", "million_files", "widget_speed", "search_speed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(NAMES)}")
    parser.add_argument("--semilearn", metavar="PYTHON", help="the interpreter of an environment that has semilearn")
    parser.add_argument("--rehearse", action="store_true", help="`loop` times only its smallest network")
    parser.add_argument("--print", action="store_true", help="only print the tables")
    args = parser.parse_args()
    unknown = [name for name in args.names if name not in NAMES]
    if unknown:
        parser.error(f"there is no benchmark {unknown[0]!r}")
    for name in args.names or NAMES:
        lines = ["| Work | Measured |", "|---|---|"]
        print("\n".join(lines))
        options = {"semilearn": args.semilearn, "rehearse": args.rehearse} if name == "loop" else {}
        for row in import_module(name).measure(**options):
            lines.append(f"| {' | '.join(row)} |")
            print(lines[-1], flush=True)
        print(f"\n{machine()}")
        if not (args.print or args.rehearse):
            on_gpu = name == "loop" and choose_device().type != "cpu"
            write_section("gpu-loop" if on_gpu else name, "\n".join([*lines, "", machine()]))


if __name__ == "__main__":
    main()
