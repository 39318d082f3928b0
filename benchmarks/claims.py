"""The comparisons of docs/results.md that test the papers' claims, and its figure of the sweep.

python benchmarks/claims.py [NAME ...] [--data DIR] [--seeds 20 21 22] [--workers N]

Each is an `odstkit compare` command without its reports. Finished runs are reused, so it can be interrupted.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from results_page import machine

from odstkit import figures
from odstkit.figures.table import summarise
from odstkit.runs import comparison
from odstkit.runs.run import Run

FIGURE = Path(__file__).parent.parent / "docs" / "images" / "sweep.png"
COLUMNS = ("test_accuracy", "fpr95", "detector_fpr95", "selected", "precision", "recall", "relevance_auroc", "seconds")
TABLE_1 = ("test_accuracy", "generated_corruption_accuracy", "ece", "fpr95", "selected", "precision", "recall")
REHEARSAL = {"model": "small-cnn", "steps": 10, "batch_size": 16, "rounds": 1, "compile": False}
FROZEN = {"model": "microsoft/resnet-18", "finetune": False, "image_size": 64, "hidden": 256, "steps": 250}
CAFA = FROZEN | {"batch_size": 50, "cafa-*.discriminator_width": 128}
CAFA_SWEEP: dict[str, list[Any]] = {"supervised.view": ["noisy", "weak"], "cafa-pi.zero_lightest": [False, True]}


class Comparison(NamedTuple):
    manifest: str
    methods: str
    sweep: Mapping[str, Sequence[Any]] = {}
    settings: Mapping[str, Any] = {}
    seeds: Sequence[int] = (20, 21, 22)
    columns: Sequence[str] = COLUMNS


EXPERIMENTS = {
    "cifar10-small": [Comparison("cifar10-small", "odst,fixmatch,nsst,supervised,oe,plain", columns=TABLE_1)],
    "cifar10-4k-fast": [Comparison("cifar10-4k-fast", "odst,fixmatch,nsst,supervised,oe,plain", columns=TABLE_1)],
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
ON_A_CPU = [name for name in EXPERIMENTS if name != "cifar10-4k-fast"]


def compared(wanted: Comparison, seeds: Sequence[int], data: str | None) -> comparison.Comparison:
    variants = comparison.variants(wanted.methods.split(","), wanted.sweep)
    return comparison.Comparison(wanted.manifest, variants, seeds, options={**wanted.settings, "data": data})


def train(wanted: Comparison, seeds: Sequence[int], data: str | None, number: int) -> None:
    """Train one job, in a process that shares the machine with others."""
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):
        jobs = compared(wanted, seeds, data)
        jobs.open(jobs.job(number)).fit(report=False)


def measure(wanted: Comparison, seeds: Sequence[int], data: str | None, workers: int) -> pd.DataFrame:
    jobs = compared(wanted, seeds, data)
    if workers > 1:
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            list(pool.map(partial(train, wanted, seeds, data), range(len(jobs.jobs))))
    runs: dict[str, list[Run]] = {}
    with redirect_stdout(sys.stderr):
        for job in jobs.jobs:
            runs.setdefault(str(job.variant), []).append(jobs.open(job).fit(report=False).reopened())
        return summarise(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(ON_A_CPU)}")
    parser.add_argument("--data", metavar="DIR", help="the folder with CIFAR-10 and CIFAR-100")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: each experiment's own")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="how many runs train at once")
    parser.add_argument("--rehearse", action="store_true", help="take a few steps on one seed, to try the commands")
    args = parser.parse_args()
    missing = [name for name in args.names if name not in EXPERIMENTS]
    if missing:
        parser.error(f"there is no experiment {missing[0]!r}")
    for name in args.names or ON_A_CPU:
        for wanted in EXPERIMENTS[name]:
            if args.rehearse:
                wanted = wanted._replace(settings={**wanted.settings, **REHEARSAL}, seeds=[0])
            table = measure(wanted, args.seeds or wanted.seeds, args.data, args.workers)
            print(figures.markdown(table, [column for column in wanted.columns if column in table]), flush=True)
            if name == "sweep" and not args.rehearse:
                figures.sweep(table).savefig(FIGURE)
    print(machine())


if __name__ == "__main__":
    main()
