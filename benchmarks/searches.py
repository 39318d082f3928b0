"""Live searches with simulated answers: the tables of docs/results.md.

python benchmarks/searches.py --data DIR [--seeds 20 21 22] [CASE ...]

Each class is sought in turn, in pages of 20. `photo` hides 80 of its images among all those of the other 14 photo
classes, and starts from one more. `words` starts from the class's name instead. `absent`, `few` and `many` hide 0, 15
and up to 400. `cifar` seeks each class of the CIFAR haystack from one image, and `teach` does so near the cut.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from haystacks import photo_images
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import odstkit
from odstkit.data import Images

PAGE, ANSWERS = 20, 400
HIDDEN = {"photo": 80, "words": 80, "absent": 0, "few": 15, "many": 400}
CASES = (*HIDDEN, "cifar", "teach")
RECALL_AT = (120, 200, 300, 400)


class Trial(NamedTuple):
    name: str
    example: Images
    pool: Images
    relevant: np.ndarray
    image_size: int


@cache
def haystack(data: Path, seed: int) -> odstkit.Task:
    return odstkit.load_task("cifar10-haystack", data=data, seed=seed)


def trials(case: str, data: Path, seed: int) -> Iterator[Trial]:
    if case not in HIDDEN:
        task = haystack(data, seed)
        for label, name in enumerate(task.classes):
            example = task.labelled.subset(np.flatnonzero(task.labelled.labels == label)[:1])
            yield Trial(name, example, task.pool, np.asarray(task.truth) == label, 98)
        return
    images = photo_images(data, 112)
    for label, name in enumerate(images.classes):
        own = np.random.default_rng([seed, label]).permutation(np.flatnonzero(images.labels == label))
        rows = np.sort(np.append(own[1 : 1 + HIDDEN[case]], np.flatnonzero(images.labels != label)))
        yield Trial(name, images.subset(own[:1]), images.subset(rows), images.labels[rows] == label, 112)


def pages(trial: Trial, case: str) -> Iterator[dict[str, Any]]:
    """The search's progress after each page, beside the truth."""
    start = {"text": {trial.name: trial.name}} if case == "words" else {"like": {trial.name: trial.example}}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        search = odstkit.find(trial.pool, **start, image_size=trial.image_size)
        for answers in range(PAGE, ANSWERS + 1, PAGE):
            page = search.page(size=PAGE, mode="teach" if case == "teach" else "collect")
            search.answer({id: trial.name if trial.relevant[row] else None for id, row in page[["id", "row"]].values})
            row, chosen = search.progress.iloc[0].to_dict(), search.state.curated
            unseen = chosen.index[np.isfinite(chosen.score)]
            yield row | {
                "answers": answers,
                "total": trial.relevant.sum(),
                "truly_left": trial.relevant.sum() - trial.relevant[search.state.feedback.confirmed[0]].sum(),
                "can_tell": search.state.class_models[0].can_tell,
                "unseen": len(unseen),
                "unseen_right": trial.relevant[unseen].sum(),
            }


def baselines(trial: Trial, seed: int) -> dict[str, np.ndarray]:
    """Recall after each page: by similarity alone, and by scikit-learn's logistic regression, refitted each page."""
    encoder = odstkit.Encoder(image_size=trial.image_size)
    example, pool = (encoder.images(replace(each, notes=())).vectors for each in (trial.example, trial.pool))
    example, pool = normalize(example - pool.mean(axis=0)), normalize(pool - pool.mean(axis=0))
    background, asked = np.random.default_rng(seed).permutation(len(pool))[:2000], np.empty(0, np.int64)
    while len(asked) < ANSWERS:
        unasked = np.setdiff1d(background, asked)
        labels = np.concatenate([[True], trial.relevant[asked], np.zeros(len(unasked), bool)])
        weights = np.repeat([1, 0.02], [1 + len(asked), len(unasked)])
        head = LogisticRegression(C=10).fit(np.concatenate([example, pool[asked], pool[unasked]]), labels, weights)
        order = np.argsort(-head.decision_function(pool))
        asked = np.append(asked, order[~np.isin(order, asked)][:PAGE])
    orders = {"similarity alone": np.argsort(-pool @ example[0])[:ANSWERS], "scikit-learn loop": asked}
    return {name: np.cumsum(trial.relevant[order])[PAGE - 1 :: PAGE] for name, order in orders.items()}


def recall_lines(name: str, table: pd.DataFrame, column: str) -> str:
    """The mean over classes and seeds, and the standard deviation of the seeds' means."""
    recall = (100 * table[column] / table["total"]).groupby([table["answers"], table["seed"]]).mean().groupby("answers")
    cells = (f"{recall.mean()[count]:.1f} ± {recall.std()[count]:.1f} at {count}" for count in RECALL_AT)
    return f"  Recall, {name}: {', '.join(cells)}"


def summarise(case: str, table: pd.DataFrame) -> None:
    table = table.assign(found=table["total"] - table["truly_left"], width=table["left_high"] - table["left_low"])
    held, told = table["truly_left"].between(table["left_low"], table["left_high"]), table["can_tell"]
    searches, done = table.groupby(["name", "seed"]), table[table["done"]].groupby(["name", "seed"]).first()
    print(f"{case}: {searches.ngroups} searches")
    if table["total"].all():
        for name in [name for name in ("found", "scikit-learn loop", "similarity alone") if name in table]:
            print(recall_lines(name, table, name))
        print(
            recall_lines("with the unseen selection", table.assign(all=table["found"] + table["unseen_right"]), "all")
        )
        at_200 = table[table["answers"] == 200]
        print(
            "  By class at 200:",
            (100 * at_200["found"] / at_200["total"]).groupby(at_200["name"]).mean().round().to_dict(),
        )
    print(
        f"  The interval held on {held.mean():.1%} of all pages, with a median width of {table['width'].median():.0f} "
        f"and {table['truly_left'].median():.0f} truly left. It is shown on {told.mean():.0%}, and held on "
        f"{held[told].mean():.1%} of those, with a median width of {table['width'][told].median():.0f}."
    )
    share = (done["found"] / done["total"]).fillna(1)
    print(
        f"  Done by {ANSWERS} answers: {len(done)}, at a median of {done['answers'].median():.0f} and at most "
        f"{done['answers'].max():.0f}. At least 90% was found in {np.sum(share >= 0.9)}. "
        f"The least was {share.min():.0%}."
    )
    print(f"  Selected unseen, over all pages: {table['unseen'].sum():,}. Right: {table['unseen_right'].sum():,}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument("--data", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21, 22])
    parser.add_argument("--classes", nargs="+", help="only these")
    parser.add_argument("--out", type=Path, help="a folder for each case's table of pages")
    args = parser.parse_args()
    for case in args.cases:
        tables = []
        with redirect_stdout(sys.stderr):
            for seed in args.seeds:
                for trial in trials(case, args.data, seed):
                    if trial.name in (args.classes or [trial.name]):
                        others = baselines(trial, seed) if case in ("photo", "cifar") else {}
                        tables.append(pd.DataFrame(pages(trial, case)).assign(name=trial.name, seed=seed, **others))
        summarise(case, table := pd.concat(tables, ignore_index=True))
        sys.stdout.flush()
        if args.out:
            table.to_csv(args.out / f"{case}.csv", index=False)


if __name__ == "__main__":
    main()
