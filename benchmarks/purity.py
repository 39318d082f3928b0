"""The purity rule on `cifar10-haystack`: the tables of docs/results.md.

python benchmarks/purity.py --data DIR [--seeds 13 14 15] [--cases NAME ...]
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from haystacks import measured, one_class, unequal, with_labels
from PIL import Image, ImageFilter

import odstkit
from odstkit import Task
from odstkit.data.images import join


def blurred(task: Task) -> Task:
    """The pool's relevant images get a Gaussian blur of 0.7 pixels. The labelled ones stay sharp."""
    truth = np.asarray(task.truth)
    relevant, outliers = np.flatnonzero(truth >= 0), np.flatnonzero(truth < 0)
    soft = [Image.fromarray(image).filter(ImageFilter.GaussianBlur(0.7)) for image in task.pool.take(relevant)]
    pool = join([task.pool.subset(outliers), odstkit.read_images(np.stack(soft))]).unlabelled()
    return replace(task, pool=pool, truth=truth[np.concatenate([outliers, relevant])])


CASES: dict[str, tuple[dict[str, Any], Callable[[Task], Task] | None]] = {
    "1000": ({}, None),
    "250": ({"relevant": 250}, None),
    "reviewed": ({"review": 300}, None),
    "none": ({"relevant": 0}, None),
    "target-0.8": ({"purity": 0.8}, None),
    "target-0.95": ({"purity": 0.95}, None),
    "unequal": ({}, unequal),
    "blurred": ({}, blurred),
    "ten-a-class": ({}, partial(with_labels, labels=10)),
    "one-class": ({}, one_class),
}


def measure(case: str, seed: int, data: str | None, out: Path) -> dict[str, Any]:
    settings, change = CASES[case]
    task = odstkit.load_task("cifar10-haystack", data=data, seed=seed, **{"purity": 0.9} | settings)
    task = change(task) if change else task
    run = odstkit.Run(task, seed=seed, out=out / f"{case}-{seed}").fit()
    table = run.metrics
    shares = {name: 100 * table[name][run.best] for name in ("test_accuracy", "fpr95")}
    shares |= {f"base_{name}": 100 * table[name][0] for name in shares}
    return {"case": case, "seed": seed} | measured(run) | shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[13, 14, 15])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/purity-benchmark"))
    args = parser.parse_args()
    for case in args.cases:
        with redirect_stdout(sys.stderr):
            table = pd.DataFrame([measure(case, seed, args.data, args.out) for seed in args.seeds])
        spread = table.drop(columns=["case", "seed"]).astype(float).agg(["mean", "std", "min", "max"])
        print(table.round(1).to_string(index=False), spread.round(1).to_string(), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
