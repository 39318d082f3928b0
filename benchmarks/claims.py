"""The comparisons of docs/results.md that test the papers' claims, and their figures.

python benchmarks/claims.py [NAME ...] [--data DIR] [--seeds 20 21 22] [--workers N] [--draw]

Each is an `odstkit compare` command without its reports. Finished runs are reused, so it can be interrupted.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from results_page import machine
from scipy.stats import ttest_rel

from odstkit import figures
from odstkit.figures.table import summarise
from odstkit.runs import comparison
from odstkit.runs.run import Run

IMAGES = Path(__file__).parent.parent / "docs" / "images"
COLUMNS = ("test_accuracy", "fpr95", "detector_fpr95", "selected", "precision", "recall", "relevance_auroc", "seconds")
TABLE_1 = ("test_accuracy", "generated_corruption_accuracy", "ece", "fpr95", "selected", "precision", "recall")
REHEARSAL = {"model": "small-cnn", "steps": 10, "batch_size": 16, "rounds": 1, "compile": False}
FROZEN = {"model": "microsoft/resnet-18", "finetune": False, "image_size": 64, "hidden": 256, "steps": 250}
CAFA = FROZEN | {"batch_size": 50, "cafa-*.discriminator_width": 128}
CAFA_METHODS = "supervised,pi,fixmatch,cafa-pi,cafa-fm"
CAFA_SWEEP: dict[str, list[Any]] = {"supervised.view": ["noisy", "weak"], "cafa-pi.zero_lightest": [False, True]}
SMALL_RESNET = {"model": "timm/test_resnet.r160_in1k", "image_size": 32, "steps": 200, "lr": 0.003}
FINE_TUNED = SMALL_RESNET | {"schedule": [{"shape": "cosine"}], "cafa-*.discriminator_width": 128}
ALL_LABELS = {"per_class": 3400, "rounds": 2, "quota": 0.2, "alpha": 0.98}
"""Every image of the five classes that the pool and the validation set leave. The last quota is about the supply."""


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
    "all-labels": [Comparison("cifar10-small", "odst,supervised", settings=ALL_LABELS, columns=TABLE_1)],
    "few": [Comparison("cifar10-few", "plain,supervised,nsst,odst", {"per_class": [2, 5], "relevant": [1000, 0]})],
    "few-seeds": [Comparison("cifar10-few", "plain,supervised,odst", settings={"per_class": 2}, seeds=range(30, 40))],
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
    "ood-validation": [Comparison("digits-scarce", "odst+", {"odst+.ood_validation_size": [100, 500, 2000]})],
    "open-set": [Comparison("digits", "openmatch,iomatch,ssb,mtcf", settings={"steps": 250, "batch_size": 32})],
    "cafa": [
        Comparison(f"cafa-cifar10-{kind}", CAFA_METHODS, CAFA_SWEEP, CAFA) for kind in ("subset", "intersectional")
    ],
    "cafa-fine-tuned": [
        Comparison("cafa-cifar10-subset", CAFA_METHODS, {"supervised.view": ["noisy", "weak"]}, FINE_TUNED)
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


def measure(wanted: Comparison, seeds: Sequence[int], data: str | None, workers: int) -> dict[str, list[Run]]:
    jobs = compared(wanted, seeds, data)
    if workers > 1:
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            list(pool.map(partial(train, wanted, seeds, data), range(len(jobs.jobs))))
    runs: dict[str, list[Run]] = {}
    with redirect_stdout(sys.stderr):
        for job in jobs.jobs:
            runs.setdefault(str(job.variant), []).append(jobs.open(job).fit(report=False).reopened())
    return runs


def gains(runs: dict[str, list[Run]]) -> Iterator[str]:
    """ODST's accuracy less each other method's, paired by seed, with Student's 95% interval."""
    accuracy = pd.DataFrame(
        {name: [100 * run.metrics["test_accuracy"].iloc[run.best] for run in seeds] for name, seeds in runs.items()}
    )
    if "odst" in accuracy and len(accuracy) > 1:
        for name in accuracy.columns.drop("odst"):
            low, high = ttest_rel(accuracy["odst"], accuracy[name]).confidence_interval()
            gain = accuracy["odst"] - accuracy[name]
            by_seed = ", ".join(f"{each:+.1f}" for each in gain)
            yield f"- ODST over `{name}`: {gain.mean():+.1f} ({low:+.1f} to {high:+.1f}). By seed: {by_seed}."


def draw(name: str, runs: dict[str, list[Run]]) -> None:
    """Redraw the docs' figure of this experiment, if it has one. A gallery is of the first seed's last round."""
    if name == "sweep":
        figures.sweep(summarise(runs)).savefig(IMAGES / "sweep.png")
    elif name == "cifar10-small":
        pair = [runs["nsst"][0], runs["odst"][0]]
        figures.gallery(pair, round=pair[0].rounds).savefig(IMAGES / "nsst-odst.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(ON_A_CPU)}")
    parser.add_argument("--data", metavar="DIR", help="the folder with CIFAR-10 and CIFAR-100")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: each experiment's own")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="how many runs train at once")
    parser.add_argument("--draw", action="store_true", help="redraw the docs' figures")
    parser.add_argument("--rehearse", action="store_true", help="take a few steps on one seed, to try the commands")
    args = parser.parse_args()
    missing = [name for name in args.names if name not in EXPERIMENTS]
    if missing:
        parser.error(f"there is no experiment {missing[0]!r}")
    for name in args.names or ON_A_CPU:
        for wanted in EXPERIMENTS[name]:
            if args.rehearse:
                wanted = wanted._replace(settings={**wanted.settings, **REHEARSAL}, seeds=[0])
            runs = measure(wanted, args.seeds or wanted.seeds, args.data, args.workers)
            table = summarise(runs)
            print(figures.markdown(table, [column for column in wanted.columns if column in table]))
            print(*gains(runs), "", sep="\n", flush=True)
            if args.draw:
                draw(name, runs)
    print(machine())


if __name__ == "__main__":
    main()
