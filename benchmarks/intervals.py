"""How often a run shows a range of purity, and how often that holds, for docs/results.md. Answers are simulated.

python benchmarks/intervals.py --data DIR [--seeds 31 32 33] [--cases NAME ...] [--out FOLDER]

Each run trains one round without answers. Twice, it then gets a review of 40 images and one more round.
"""

import argparse
import json
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from haystacks import CASES

from odstkit import Run
from odstkit.labels import Answer, Label
from odstkit.labels.sampling import review_order

PAGE, REVIEWS = 40, 2


def review(run: Run) -> None:
    """Answer the images nearest the cut, from the pool's truth."""
    pool, truth = run.task.pool, np.asarray(run.task.truth)
    rows = review_order(run.ranking(run.best), run.select(run.best), run.verdicts(run.best), PAGE)
    names = [run.classes[label] if label >= 0 else None for label in truth[rows]]
    images = zip(pool.hashes_at(rows).tolist(), pool.ids_at(rows), names, strict=True)
    run.labels.add([Answer(Label(key, id, "review", "relevant" if name else "ood", name)) for key, id, name in images])


def shown(run: Run) -> dict[str, Any]:
    """The report's range and the proposed images' true purity, beside the figures that only steer."""
    result, truth = run.result(), np.asarray(run.task.truth)
    estimate = result.describe().facts["estimate"]
    proposed = result.curated.selection.subset(result.origins == "proposed")
    low, high = estimate["proposed_purity"] or (None, None)
    return {
        "proposed": len(proposed),
        "true": float(np.mean(truth[proposed.index] == proposed.label)) if len(proposed) else None,
        "low": low,
        "high": high,
        "steering_low": estimate["purity_low"],
        "steering": estimate["purity"],
        "count_holds": estimate["low"] and bool(estimate["low"] <= np.sum(truth >= 0) <= estimate["high"]),
    }


def measure(case: str, seed: int, data: Path) -> list[dict[str, Any]]:
    task, rows = CASES[case](data, seed), []
    for reviews in range(REVIEWS + 1):
        run = Run(task, seed=seed, out="run", rounds=1 + reviews).fit()
        rows.append({"case": case, "seed": seed, "answers": PAGE * reviews} | shown(run))
        review(run)
    return rows


def summary(table: pd.DataFrame) -> dict[str, Any]:
    ranges = table.dropna(subset="low")
    return {
        "runs": len(table),
        "propose images": (table["proposed"] > 0).sum(),
        "show a range": len(ranges),
        "holds": ranges["true"].between(ranges["low"], ranges["high"]).sum(),
        "median width": 100 * (ranges["high"] - ranges["low"]).median(),
        "low end most over": 100 * (ranges["low"] - ranges["true"]).max(),
        "over by 10": (ranges["low"] - ranges["true"] > 0.1).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[31, 32, 33])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/intervals-benchmark"))
    args, rows = parser.parse_args(), []
    data, out = args.data.absolute(), args.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    for seed in args.seeds:
        for case in args.cases:
            path = out / f"{case}-{seed}.json"
            if not path.exists():
                with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
                    path.write_text(json.dumps(measure(case, seed, data)))
            rows += json.loads(path.read_text())
    table = pd.DataFrame(rows).astype(dict.fromkeys(("true", "low", "high", "steering_low", "steering"), float))
    print(table.round(2).to_string(index=False), end="\n\n")
    print(pd.DataFrame({count: summary(each) for count, each in table.groupby("answers")}).T.round(1).to_string())
    first = table[table["answers"] == 0].dropna(subset=["true", "steering"])
    over = [(first[name] - first["true"] > 0.1).sum() for name in ("steering", "steering_low")]
    print(
        f"\nNot shown: of {len(first)} runs without answers, the steering purity is over 10 points too high in "
        f"{over[0]}, and its interval's low end in {over[1]}. The count's interval holds in "
        f"{first['count_holds'].sum()}."
    )


if __name__ == "__main__":
    main()
