"""A second look on `cifar10-haystack`, beside the first encoder alone: the table of docs/results.md.

python benchmarks/second_look.py --data DIR [--seeds 16 17 18]

The task's test sets are left out, since they choose nothing. Embeddings may come from the cache, so their time is
worked out from each encoder's rate, which is measured here. The heads' time is measured.
"""

import argparse
import sys
import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from haystacks import measured
from timing import interleaved, seconds

import odstkit

SECOND = {"second_look": "facebook/dinov2-base", "second_look_size": 154}
CASES: dict[str, dict[str, Any]] = {
    "one look": {},
    "one look, 300 reviews": {"review": 300},
    "two looks": SECOND,
    "two looks, 300 reviews": SECOND | {"review": 300},
}


def measure(task: odstkit.Task, seed: int, case: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        run = odstkit.Run(task, seed=seed, out=folder, **CASES[case])
        models, row = run.steps.models, {"case": case, "seed": seed}
        for role in task.sets:
            models.first_inputs.features(role)
        heads = seconds(lambda: models.first_look)
        for role in task.sets:
            models.inputs.features(role)
        row |= {"heads_seconds": heads + seconds(run.fit)} | measured(run)
        first_look = run.first_look()
        if first_look:
            embedders = [models.first_inputs.embedder, models.inputs.embedder]
            few = task.pool.take(np.arange(16))
            small, large = np.array(interleaved(*(partial(each.forward, few) for each in embedders), repeats=1)) / 16
            images = sum(map(len, task.sets.values()))
            again = sum(len(models.inputs.looked_at(role)) for role in task.sets)
            spent = images * small + again * large + row["heads_seconds"]
            row |= {
                "passed": 100 * first_look.passed["pool"][np.asarray(task.truth) >= 0].mean(),
                "minutes": spent / 60,
                "whole_pool_minutes": images * large / 60,
                "share": 100 * spent / (images * large),
            }
        return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[16, 17, 18])
    args = parser.parse_args()
    rows = []
    for seed in args.seeds:
        with redirect_stdout(sys.stderr):
            task = odstkit.load_task("cifar10-haystack", data=args.data, seed=seed, purity=0.9)
            task = replace(task, test=None, ood_tests={}, ood_validation=None)
            rows += [measure(task, seed, case) for case in CASES]
        print(pd.DataFrame(rows[-len(CASES) :]).round(1).to_string(index=False), flush=True)
    table = pd.DataFrame(rows).drop(columns="seed").groupby("case")
    print(table.agg(["mean", "std"]).round(1).T.to_string())


if __name__ == "__main__":
    main()
