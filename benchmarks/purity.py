"""The purity rule on `cifar10-haystack`: the tables of docs/purity.md.

python benchmarks/purity.py --data DIR [--seeds 0 1 2 3 4 5] [--cases NAME ...]
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

import odstkit
from odstkit import Task
from odstkit.data.images import join

WARNINGS = {"scant": "too scant", "broken": "looks broken", "nothing": "next to nothing", "quota": "exceeds"}


def kept(task: Task, rows: np.ndarray) -> Task:
    assert task.truth is not None
    return replace(task, pool=task.pool.subset(rows), truth=task.truth[rows])


def unequal(task: Task) -> Task:
    """The classes have 100, 100, 50, 50, 25, 25, 10, 10, 0 and 0 images in the pool."""
    truth = np.asarray(task.truth)
    sizes = [100, 100, 50, 50, 25, 25, 10, 10, 0, 0]
    relevant = [np.flatnonzero(truth == label)[:size] for label, size in enumerate(sizes)]
    return kept(task, np.concatenate([np.flatnonzero(truth < 0), *relevant]))


def blurred(task: Task) -> Task:
    """The pool's relevant images get a Gaussian blur of 0.7 pixels. The labelled ones stay sharp."""
    truth = np.asarray(task.truth)
    relevant, outliers = np.flatnonzero(truth >= 0), np.flatnonzero(truth < 0)
    soft = [Image.fromarray(image).filter(ImageFilter.GaussianBlur(0.7)) for image in task.pool.take(relevant)]
    pool = join([task.pool.subset(outliers), odstkit.read_images(np.stack(soft))]).unlabelled()
    return replace(task, pool=pool, truth=truth[np.concatenate([outliers, relevant])])


def ten_a_class(task: Task) -> Task:
    """Seven labelled and three validation images a class."""

    def first(role: str, count: int) -> Any:
        images = task.sets[role]
        return images.subset(np.concatenate([np.flatnonzero(images.labels == label)[:count] for label in range(10)]))

    return replace(task, labelled=first("labelled", 7), validation=first("validation", 3))


def one_class(task: Task) -> Task:
    """Only the horses are wanted."""
    horse, truth = task.classes.index("horse"), np.asarray(task.truth)
    sets = {role: task.sets[role] for role in ("labelled", "validation", "test")}
    sets = {role: images.subset(images.labels == horse).relabelled(["horse"]) for role, images in sets.items()}
    return replace(task, **sets, truth=np.where(truth == horse, 0, -2))  # type: ignore[arg-type]


CASES: dict[str, tuple[dict[str, Any], Callable[[Task], Task] | None]] = {
    "1000": ({}, None),
    "250": ({"relevant": 250}, None),
    "reviewed": ({"review": 300}, None),
    "none": ({"relevant": 0}, None),
    "target-0.8": ({"purity": 0.8}, None),
    "target-0.95": ({"purity": 0.95}, None),
    "unequal": ({}, unequal),
    "blurred": ({}, blurred),
    "ten-a-class": ({}, ten_a_class),
    "one-class": ({}, one_class),
}


def measure(case: str, seed: int, data: str | None, out: Path) -> dict[str, Any]:
    settings, change = CASES[case]
    task = odstkit.load_task("cifar10-haystack", data=data, seed=seed, **{"purity": 0.9} | settings)
    task = change(task) if change else task
    run = odstkit.Run(task, seed=seed, out=out / f"{case}-{seed}").fit()
    table, estimate = run.metrics, run.estimate()
    row = table.iloc[run.best]
    return {
        "case": case,
        "seed": seed,
        "selected": row["selected"],
        **{name: 100 * row[name] for name in ("precision", "recall", "estimated_purity", "test_accuracy", "fpr95")},
        "base_accuracy": 100 * table["test_accuracy"][0],
        "purity_error": 100 * abs(row["estimated_purity"] - row["precision"]),
        "count": estimate.relevant,
        "truth": np.sum(np.asarray(task.truth) >= 0),
        "warnings": " ".join(name for name, words in WARNINGS.items() if words in " ".join(estimate.warnings)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/purity-benchmark"))
    args = parser.parse_args()
    for case in args.cases:
        with redirect_stdout(sys.stderr):
            table = pd.DataFrame([measure(case, seed, args.data, args.out) for seed in args.seeds])
        spread = table.drop(columns=["case", "seed", "warnings"]).astype(float).agg(["mean", "std", "min", "max"])
        print(table.round(1).to_string(index=False), spread.round(1).to_string(), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
