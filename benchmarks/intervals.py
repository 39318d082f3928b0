"""How often the estimate's intervals hold, and how strict `predict` is: two tables of docs/results.md.

python benchmarks/intervals.py --data DIR [--seeds 13 14 15] [--cases NAME ...]
"""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from haystacks import CASES, measured

import odstkit
from odstkit import Run
from odstkit.stages.estimate import Estimate


def by_class(run: Run, estimate: Estimate, round: int) -> pd.DataFrame:
    """For each class, whether each of its intervals holds the true value."""
    table, selection, truth = estimate.by_class, run.select(round), np.asarray(run.task.truth)
    right = np.bincount(selection.label, truth[selection.index] == selection.label, len(table))[: len(table)]
    relevant = np.bincount(truth[truth >= 0], minlength=len(table))[: len(table)]
    true = {"purity": right / table["selected"], "relevant": relevant, "recall": right / relevant.clip(min=1)}
    holds = {name: (table[f"{name}_low"] <= each) & (each <= table[f"{name}_high"]) for name, each in true.items()}
    return (
        pd.DataFrame({name: each.where(table[name].notna()) for name, each in holds.items()})
        .astype(float)
        .assign(width=table["purity_high"] - table["purity_low"])
    )


def accepted(run: Run) -> dict[str, float]:
    """What `predict` accepts of the run's own pool."""
    table = run.result().model().predict(run.task.pool)
    right = table["label"].map(run.classes.index) == run.task.truth
    return {"accepted": table["accepted"].sum(), "accepted_precision": 100 * right[table["accepted"]].mean()}


def measure(case: str, seed: int, data: Path, out: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    run = odstkit.Run(CASES[case](data, seed), seed=seed, out=out / f"{case}-{seed}").fit()
    row = {"case": case, "seed": seed, "rounds": len(run.metrics) - 1} | measured(run) | accepted(run)
    return row, by_class(run, run.estimate(), run.best)


def summary(table: pd.DataFrame) -> dict[str, Any]:
    with_purity, with_count = table.dropna(subset="estimated_purity"), table.dropna(subset="count")
    over = with_purity["estimated_purity"] - with_purity["precision"]
    return {
        "runs": len(table),
        "too weak": table["too_weak"].sum(),
        "warned": (table["warnings"] != "").sum(),
        "with a purity": len(with_purity),
        "covered": with_purity["precision"].between(with_purity["purity_low"], with_purity["purity_high"]).sum(),
        "width": (with_purity["purity_high"] - with_purity["purity_low"]).mean(),
        "true": with_purity["precision"].mean(),
        "estimated": with_purity["estimated_purity"].mean(),
        "most overclaim": over.max(),
        "most unwarned": over[with_purity["warnings"] == ""].max(),
        "count covered": with_count["truth"].between(with_count["count_low"], with_count["count_high"]).sum(),
        "count high/low": (with_count["count_high"] / with_count["count_low"]).median(),
        "recall": table["recall"].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[13, 14, 15])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/intervals-benchmark"))
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        found = [measure(case, seed, args.data, args.out) for case in args.cases for seed in args.seeds]
    table, classes = pd.DataFrame([row for row, _ in found]), pd.concat([each for _, each in found])
    cases = {case: summary(rows) for case, rows in table.groupby("case", sort=False)} | {"all": summary(table)}
    print(table.round(1).to_string(index=False), pd.DataFrame(cases).T.round(1).to_string(), sep="\n\n")
    each_run = pd.DataFrame([each.mean() for _, each in found])
    print(f"\nCoverage and width for {len(classes):,} classes, as the mean over runs:\n{each_run.mean().round(3)}")


if __name__ == "__main__":
    main()
