"""The comparisons of docs/results.md that test the papers' claims, and its figure of the sweep.

python benchmarks/claims.py [NAME ...] [--data DIR] [--seeds 20 21 22]

Each is an `odstkit compare` command without its reports. Finished runs are reused, so it can be interrupted.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from odstkit import figures
from odstkit.figures.table import summarise
from odstkit.runs import comparison
from odstkit.runs.run import Run

FIGURE = Path(__file__).parent.parent / "docs" / "images" / "sweep.png"
COLUMNS = ("test_accuracy", "fpr95", "detector_fpr95", "selected", "precision", "recall", "relevance_auroc", "seconds")
FROZEN = {"model": "microsoft/resnet-18", "finetune": False, "image_size": 64, "hidden": 256, "steps": 250}
CAFA = FROZEN | {"batch_size": 50, "cafa-*.discriminator_width": 128}
CAFA_SWEEP: dict[str, list[Any]] = {"supervised.view": ["noisy", "weak"], "cafa-pi.zero_lightest": [False, True]}


class Comparison(NamedTuple):
    manifest: str
    methods: str
    sweep: Mapping[str, Sequence[Any]] = {}
    settings: Mapping[str, Any] = {}


EXPERIMENTS = {
    "few": [Comparison("cifar10-few", "plain,supervised,nsst,odst", {"per_class": [2, 5], "relevant": [1000, 0]})],
    "sweep": [
        Comparison(
            "digits-few", "odst,nsst,fixmatch,openmatch,iomatch,ssb,supervised", {"relevant_share": [0.6, 0.04, 0.01]}
        ),
    ],
    "full": [Comparison("digits-few", "supervised", settings={"per_class": 62})],
    "plus": [
        Comparison("digits-scarce", "odst,odst+"),
        Comparison("cifar10-haystack", "odst,odst+", settings={"alpha": 0.998}),
    ],
    "open-set": [Comparison("digits", "openmatch,iomatch,ssb,mtcf", settings={"steps": 250, "batch_size": 32})],
    "cafa": [
        Comparison(f"cafa-cifar10-{kind}", "supervised,pi,fixmatch,cafa-pi,cafa-fm", CAFA_SWEEP, CAFA)
        for kind in ("subset", "intersectional")
    ],
}


def measure(wanted: Comparison, seeds: Sequence[int], data: str | None) -> pd.DataFrame:
    variants = comparison.variants(wanted.methods.split(","), wanted.sweep)
    compared = comparison.Comparison(wanted.manifest, variants, seeds, options={**wanted.settings, "data": data})
    runs: dict[str, list[Run]] = {}
    with redirect_stdout(sys.stderr):
        for job in compared.jobs:
            runs.setdefault(str(job.variant), []).append(compared.open(job).fit(report=False).reopened())
        return summarise(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(EXPERIMENTS)}")
    parser.add_argument("--data", metavar="DIR", help="the folder with CIFAR-10 and CIFAR-100")
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21, 22])
    args = parser.parse_args()
    missing = [name for name in args.names if name not in EXPERIMENTS]
    if missing:
        parser.error(f"there is no experiment {missing[0]!r}")
    for name in args.names or EXPERIMENTS:
        for wanted in EXPERIMENTS[name]:
            table = measure(wanted, args.seeds, args.data)
            text = figures.markdown(table, [column for column in COLUMNS if column in table])
            print(f"{name}: {wanted.manifest} {dict(wanted.settings) or ''}\n\n{text}", flush=True)
            if name == "sweep":
                figures.sweep(table).savefig(FIGURE)


if __name__ == "__main__":
    main()
