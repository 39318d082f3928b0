"""Certificates with simulated answers: how often they are false, and how much they hold.

python benchmarks/certificates.py rankings --data DIR [--seeds 43 44 45] [--audits 80] [--cases NAME ...]
python benchmarks/certificates.py export --data DIR [--seeds 43 44 45] [--reviews 200] [--purity 0.9]

`rankings` makes each case's ranking once, keeps it under --out, and audits it many times at a purity of 0.9. A run's
ranking is its base model's. A search starts from one image a class, and has had 100 answers.
`export` spends 300 answers on the CIFAR haystack, first on a run's reviews and then on its audit.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from haystacks import CASES

import odstkit
from odstkit.stages.certificate import PurityTest, make_plan

PURITY, CONFIDENCE, PAGE = 0.9, 0.95, 20
ANSWERS = (100, 200, 300)
RUNS = ("photos-3x15", "photos-5x5", "photos-1x10", "photos-rare-3x25", "photos-alike-2x15", "photos-weak-3x15")
RANKINGS = (*RUNS, "cifar-10x25", "search:photos-3x15", "search:cifar-10x25", "just-under")
"""`just-under` is made up to tempt the test: 89% of its images are right, at every rank."""


def searched(task: odstkit.Task) -> odstkit.Result:
    labels, truth = task.labelled.labels, np.asarray(task.truth)
    like = {name: task.labelled.subset(np.flatnonzero(labels == k)[:1]) for k, name in enumerate(task.classes)}
    search = odstkit.find(task.pool, like=like, image_size=task.defaults["image_size"], field_of_view="centre")
    for _ in range(100 // PAGE):
        page = search.page(size=PAGE)[["id", "row"]].values
        search.answer({id: task.classes[truth[row]] if truth[row] >= 0 else None for id, row in page})
    return search.result()


def rank(case: str, data: Path, seed: int) -> dict[str, Any]:
    """The unanswered images, best first: whether each is right, and what the model thinks."""
    if case == "just-under":
        right = np.random.default_rng(seed).permutation(5000) >= 550
        return {"right": right, "chances": np.full(5000, 0.95), "proposed": 5000, "relevant": right.sum()}
    task = CASES[case.removeprefix("search:")](data, seed)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        result = searched(task) if case.startswith("search:") else odstkit.Run(task, seed=seed, rounds=0).fit().result()
        rows = np.setdiff1d(np.arange(len(result.pool)), list(result.answers.verdicts))
        scores, truth = result.scores(rows), np.asarray(task.truth)[rows]
        order = np.argsort(-scores.score, kind="stable")
        return {
            "right": (truth == scores.label)[order],
            "chances": scores.probability[order],
            "proposed": np.isin(result.selection.index, rows).sum(),
            "relevant": np.sum(truth >= 0),
        }


def pages(ranking: dict[str, Any], seed: int) -> Iterator[dict[str, Any]]:
    """One audit's state after each page, beside the truth. `found` counts the certified and the drawn right images."""
    right, answers = ranking["right"], dict[int, bool]()
    plan = make_plan(ranking["chances"], int(ranking["proposed"]), PURITY, CONFIDENCE, seed)
    while True:
        test = PurityTest(plan, answers)
        certified = np.delete(right[: test.cut], [each for each in answers if each < test.cut])
        further, forecast = test.outlook() or (0, 0)
        yield {
            "answers": len(answers),
            "certified": len(certified),
            "certified_right": certified.sum(),
            "confirmed": sum(is_right for each, is_right in answers.items() if each < test.cut),
            "found": certified.sum() + sum(answers.values()),
            "further": further,
            "forecast": forecast,
        }
        if test.finished:
            return
        answers |= {each: bool(right[each]) for each in test.next_draws(PAGE).tolist()}


def fixed_sequence(right: np.ndarray, first: int, seed: int, budget: int) -> int:
    """The right images that a baseline finds: cuts that grow by half, each tested in turn with a stake of 0.6 / mean.

    It is told the first cut, which a real audit cannot know.
    """
    keys, seen = np.random.default_rng(seed).random(len(right)), np.zeros(len(right), bool)
    passed, cut, spent = 0, max(2, first), 0
    while cut <= len(right):
        wealth, so_far = 1.0, 0
        for number, each in enumerate(np.argsort(keys[:cut])):
            mean = (PURITY * cut - so_far) / (cut - number)
            if mean >= 1 or (mean > 0 and spent == budget and not seen[each]):
                break
            if mean <= 0 or wealth >= 1 / (1 - CONFIDENCE):
                wealth = np.inf
                break
            spent += not seen[each]
            seen[each] = True
            wealth *= 1 + 0.6 / mean * (right[each] - mean)
            so_far += right[each]
        if wealth < 1 / (1 - CONFIDENCE):
            break
        passed, cut = cut, cut + cut // 2
    return int(right[:passed].sum() + (right & seen)[passed:].sum())


def audits(ranking: dict[str, Any], seeds: range) -> Iterator[dict[str, Any]]:
    """A row for each audit. It counts as false if its claim was false after any page."""
    right = np.cumsum(ranking["right"])
    best = right[right >= PURITY * np.arange(1, len(right) + 1)].max(initial=0)
    for seed in seeds:
        table = pd.DataFrame(pages(ranking, seed)).set_index("answers")
        allowed = (1 - PURITY) * (table["certified"] + np.minimum(table["certified"], table["confirmed"]))
        row = {
            "best": best,
            "answers": table.index[-1],
            "issued": table["certified"].any(),
            "false": np.any(table["certified"] - table["certified_right"] > allowed + 1e-9),
            "unseen_under": np.any(table["certified_right"] < PURITY * table["certified"] - 1e-9),
            "purity": 100 * table["certified_right"].iloc[-1] / (table["certified"].iloc[-1] or np.nan),
        }
        for count in ANSWERS:
            last = table.loc[:count].iloc[-1]
            baseline = fixed_sequence(ranking["right"], int(ranking["relevant"]) // 10, seed, count)
            row[f"share_{count}"] = 100 * min(1, last["found"] / max(1, best))
            row[f"baseline_{count}"] = 100 * min(1, baseline / max(1, best))
            row[f"some_{count}"] = 100 * (last["certified"] > 0)
        promised = table[table["forecast"] > table["certified"]]
        reached = table["certified"].reindex(promised.index + promised["further"], method="ffill").to_numpy()
        yield row | {"outlooks": reached / promised["forecast"].to_numpy()}


def report_rankings(args: argparse.Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for case in args.cases:
        for seed in args.seeds:
            file = args.out / f"{case.replace(':', '-')}-{seed}.npz"
            if not file.exists():
                with redirect_stdout(sys.stderr):
                    np.savez(file, **rank(case, args.data, seed))
            seeds = range(10_000 * seed + len(rows), 10_000 * seed + len(rows) + args.audits)
            rows += [row | {"case": case, "seed": seed} for row in audits(dict(np.load(file)), seeds)]
    if not rows:
        return
    table = pd.DataFrame(rows)
    real = table[table["case"] != "just-under"]
    means = (
        real.drop(columns=["outlooks", "issued", "false", "unseen_under"]).groupby(["case", "seed"], sort=False).mean()
    )
    large = means[means["best"] > 200]
    summary = {"all": means.mean(), "sd": means.std(), f"best > 200 ({len(large)})": large.mean(), "sd ": large.std()}
    print("Shares of the best cut's right images, each capped at 100. `some` is how often any image is certified.")
    print(pd.concat([means, pd.DataFrame(summary).T]).round(1).to_string())
    for name, part in table.groupby(table["case"].where(table["case"] == "just-under", "real rankings")):
        print(f"{name}: {len(part):,} audits, {part['issued'].sum():,} certificates, {part['false'].sum()} false")
        print(f"  The unseen images alone were under the purity in {part['unseen_under'].sum()}.")
    ratios = np.concatenate([[], *real["outlooks"]])
    if len(ratios):
        print(
            f"Of {len(ratios):,} outlooks that promised more, the outcome was a median of {np.median(ratios):.2f} "
            f"times the forecast, at least 0.75 times in {np.mean(ratios >= 0.75):.0%}, "
            f"and nothing in {np.mean(ratios == 0):.0%}."
        )


def export(data: Path, seed: int, reviews: int, purity: float) -> dict[str, Any]:
    """Precision and recall of the confirmed and certified images, and of those with the proposed ones too."""
    task = odstkit.load_task("cifar10-haystack", data=data, seed=seed, purity=purity, review=reviews)
    task, truth = replace(task, test=None, ood_tests={}, ood_validation=None), np.asarray(task.truth)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run = odstkit.Run(task, seed=seed).fit()
        check = run.certify(purity=purity)
        while not check.finished and reviews + check.answers < 300:
            page = check.page(min(PAGE, 300 - reviews - check.answers))[["id", "label", "row"]].values
            check.answer({id: bool(truth[row] == task.classes.index(label)) for id, label, row in page})
        result = run.result()
        chosen, origins = result.curated.selection, result.origins
    right = truth[chosen.index] == chosen.label
    row = {"seed": seed} | {origin: np.sum(origins == origin) for origin in ("confirmed", "certified", "proposed")}
    for name, kept in {"vouched": right[origins != "proposed"], "all": right}.items():
        row |= {f"{name}_precision": 100 * kept.mean(), f"{name}_recall": 100 * kept.sum() / np.sum(truth >= 0)}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["rankings", "export"])
    parser.add_argument("--data", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[43, 44, 45])
    parser.add_argument("--cases", nargs="+", choices=RANKINGS, default=RANKINGS)
    parser.add_argument("--audits", type=int, default=80, help="for each ranking")
    parser.add_argument("--out", type=Path, default=Path("runs/certificate-rankings"))
    parser.add_argument("--reviews", type=int, default=200)
    parser.add_argument("--purity", type=float, default=PURITY)
    args = parser.parse_args()
    if args.part == "rankings":
        report_rankings(args)
        return
    with redirect_stdout(sys.stderr):
        table = pd.DataFrame([export(args.data, seed, args.reviews, args.purity) for seed in args.seeds])
    print(
        table.round(1).to_string(index=False),
        table.drop(columns="seed").agg(["mean", "std"]).round(1).to_string(),
        sep="\n",
    )


if __name__ == "__main__":
    main()
