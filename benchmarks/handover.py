"""What a run with default settings hands over: the tables of docs/results.md on own photos. Answers are simulated.

python benchmarks/handover.py --data DIR [--parts NAME ...] [--first-seed 1000] [--out FOLDER]

Each task's row is saved in the folder, so a second call goes on from there.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from haystacks import cifar, photo_images

import odstkit
from odstkit import Run, Search
from odstkit.data import Images
from odstkit.labels import Answer, Feedback, Label
from odstkit.labels.sampling import review_order

SIZE, TARGET = 112, 0.9
ALIKE = {"longsleeve", "outwear", "shirt", "t-shirt", "dress", "roses", "tulips"}
"""Classes that another class of the photos resembles."""
Row = dict[str, Any]


@dataclass(frozen=True)
class Photos:
    """A task, and `new` photos that are mixed like its pool. Only this class knows their truth."""

    labelled: Images
    pool: Images
    new: Images
    names: dict[int, str]

    def truth(self, images: Images) -> np.ndarray:
        """Each image's class name, or an empty one."""
        names = np.array([self.names[each] for each in images.hashes_at(np.arange(len(images))).tolist()], object)
        return np.where(np.isin(names, self.labelled.classes), names, "")

    def run(self) -> Run:
        return Run(
            odstkit.load_task(labelled=self.labelled, pool=self.pool, image_size=SIZE, field_of_view="centre")
        ).fit()

    def accepted(self, result: Run | Search) -> tuple[int, int]:
        """How many of the new photos `predict` accepts rightly, and in all."""
        table = odstkit.predict(result, self.new)
        return int((table["accepted"] & (table["label"] == self.truth(self.new))).sum()), int(table["accepted"].sum())


def draw(
    data: Path, seed: int, classes: int | Sequence[str], labels: int, size: int, share: float, view: str = "centre"
) -> Photos:
    """Draw a task from the photos. If they do not suffice, the pool is smaller or its relevant share lower."""
    images, random = photo_images(data, SIZE, view), np.random.default_rng(seed)
    if isinstance(classes, int):
        classes = sorted(random.choice(images.classes, classes, replace=False).tolist())
    known, order = images.relabelled(classes), random.permutation(len(images))
    groups = [order[known.labels[order] == label] for label in range(len(classes))]
    hidden = max(1, round(share * size / len(classes)))
    others, outliers = order[known.labels[order] < 0], size - hidden * len(classes)
    pool = np.concatenate([others[:outliers], *(rows[labels:][:hidden] for rows in groups)])
    new = np.concatenate(
        [others[outliers:][: 2 * outliers], *(rows[labels + hidden :][: 2 * hidden] for rows in groups)]
    )
    names = zip(images.hashes_at(np.arange(len(images))).tolist(), np.array(images.classes)[images.labels], strict=True)
    labelled = known.subset(np.concatenate([rows[:labels] for rows in groups]))
    return Photos(labelled, *(images.subset(np.sort(rows)).unlabelled() for rows in (pool, new)), dict(names))


def varied(data: Path, seed: int, labels: int, fewest_classes: int = 1, view: str = "centre") -> Photos:
    """Up to five classes, in a pool of 1,000 to 7,000 of which 1% to 20% is relevant."""
    size, share = np.exp(np.random.default_rng([seed, 1]).uniform(np.log([1000, 0.01]), np.log([7000, 0.2])))
    return draw(data, seed, fewest_classes + seed % (6 - fewest_classes), labels, int(size), share, view)


def small(data: Path, seed: int) -> Photos:
    """Three classes of 45 in a pool of 1,200. Every third seed has hats, shoes and sunflowers."""
    return draw(data, seed, 3 if seed % 3 else ("hat", "shoes", "sunflowers"), 15, 1200, 135 / 1200)


def measured(run: Run, truth: np.ndarray) -> Row:
    """Score the export by the truth. For comparison, also score the best round and the best cut of any ranking."""
    names, relevant = np.array(run.classes, object), int(np.sum(truth != ""))
    chosen = run.curated().selection
    best_cut = best_round = 0
    for round in run.metrics["round"]:
        label, score = run.score(round).top()
        found = np.cumsum((names[label] == truth)[np.argsort(-score, kind="stable")])
        best_cut = max(best_cut, found[found >= TARGET * np.arange(1, len(found) + 1)].max(initial=0))
        selection = run.select(round)
        hits = np.sum(names[selection.label] == truth[selection.index])
        best_round = max(best_round, hits if hits >= 0.85 * len(selection) else 0)
    right = names[chosen.label] == truth[chosen.index]
    return {
        "classes": " ".join(run.classes) if len(names) < 6 else "CIFAR",
        "alike": bool(ALIKE & set(run.classes)),
        "pool": len(truth),
        "relevant": relevant,
        "round": int(run.best),
        "selected": len(chosen),
        "right": int(right.sum()),
        "best_cut": int(best_cut),
        "best_round": int(best_round),
        "confidence": chosen.confidence.round(4).tolist(),
        "is_right": right.astype(int).tolist(),
    }


def photos_task(data: Path, seed: int, labels: int = 15, fewest_classes: int = 1) -> Row:
    photos = varied(data, seed, labels, fewest_classes)
    run = photos.run()
    return measured(run, photos.truth(run.task.pool)) | {"labels": labels}


def cifar_task(data: Path, seed: int) -> Row:
    task = cifar(data, seed, 15)
    return measured(Run(task, seed=seed).fit(), np.array([*task.classes, "", ""], object)[task.truth])


def answering(data: Path, seed: int) -> Row:
    """Answer three pages of the review and then all other images. After each, train again and predict."""
    photos = small(data, seed)
    run = photos.run()
    pool, truth, found = run.task.pool, photos.truth(run.task.pool), [photos.accepted(run)]
    for count in (40, 40, 40, len(pool)):
        seen = Feedback.of(run.labels.history(), run.task)
        rows = review_order(run.ranking(run.best), run.select(run.best), seen, count)
        images = zip(pool.hashes_at(rows).tolist(), pool.ids_at(rows), truth[rows], strict=True)
        labels = (Label(hash, id, "review", "relevant" if name else "ood", name or None) for hash, id, name in images)
        run.labels.add([Answer(label) for label in labels])
        run = photos.run()
        found.append(photos.accepted(run))
    return {
        "classes": " ".join(run.classes),
        "relevant": int(np.sum(photos.truth(photos.new) != "")),
        "accepted": found,
    }


def after_search(data: Path, seed: int) -> Row:
    """A search from one photo a class, until it is done or has 200 answers a class. Then a run on it."""
    photos = draw(data, seed, 1 + seed % 3, 1, 2000, 0.025 * (1 + seed % 3))
    like = {name: photos.labelled.subset([label]) for label, name in enumerate(photos.labelled.classes)}
    search = odstkit.find(photos.pool, like=like, image_size=SIZE, field_of_view="centre")
    truth = photos.truth(search.pool)
    for _ in range(10 * len(like)):
        if search.progress["done"].all():
            break
        page = search.page(search.progress.query("not done")["answers"].idxmin(), size=20)
        search.answer({id: truth[row] or None for id, row in page[["id", "row"]].values})
    run, (right, accepted) = odstkit.run(search), photos.accepted(search)
    ranked = odstkit.predict(run, photos.new).assign(truth=photos.truth(photos.new)).sort_values("confidence")[::-1]
    found = np.cumsum((ranked["label"] == ranked["truth"]).to_numpy())
    return {
        "classes": " ".join(like),
        "relevant": int(np.sum(photos.truth(photos.new) != "")),
        "search": (right, accepted),
        "run": photos.accepted(run),
        "as_precise": int(found[found * accepted >= right * np.arange(1, len(found) + 1)].max(initial=0)),
    }


def tasks(part: str, first: int) -> Iterator[tuple[str, Callable[[Path], Row]]]:
    if part == "export":
        yield from ((f"photos-{seed}", partial(photos_task, seed=seed)) for seed in range(first, first + 40))
        yield from ((f"cifar-{seed}", partial(cifar_task, seed=seed)) for seed in (13, 14, 15))
    elif part == "few":
        for labels in (1, 2, 3, 5):
            for seed in range(first + 100 * labels, first + 100 * labels + (12 if labels == 5 else 4)):
                yield f"{labels}-{seed}", partial(photos_task, seed=seed, labels=labels, fewest_classes=2)
    else:
        measure, first = (answering, first + 1000) if part == "answers" else (after_search, first)
        yield from ((str(seed), partial(measure, seed=seed)) for seed in range(first, first + 9))


def export_lines(table: pd.DataFrame) -> Iterator[str]:
    for name, rows in (("All", table), ("Distinct", table[~table["alike"]]), ("Look-alike", table[table["alike"]])):
        share = (rows["right"] / rows["best_cut"]).clip(upper=1).fillna(1)
        purity = (rows["right"] / rows["selected"]).dropna()
        near = (rows["best_round"] - rows["right"]) / rows["relevant"] <= 0.05
        yield (
            f"{name}, {len(rows)} tasks: recall {(rows['right'] / rows['relevant']).mean():.1%}, and the best cut's "
            f"{(rows['best_cut'] / rows['relevant']).mean():.1%}. As a share of that {share.mean():.1%} "
            f"(sd {share.std():.1%}), under 60% in {(share < 0.6).sum()}. Purity {purity.mean():.1%} "
            f"(sd {purity.std():.1%}), under 75% in {(purity < 0.75).sum()} of {len(purity)}. "
            f"Within 5 points of the best round in {near.sum()}."
        )
    rows = table.explode(["confidence", "is_right"])[["confidence", "is_right"]].dropna().astype(float)
    bins = pd.cut(rows["confidence"], [0, 0.5, 0.7, 0.8, 0.9, 0.95, 1])
    yield rows.groupby(bins, observed=True).agg(["mean", "size"]).round(3).to_string()


def few_lines(table: pd.DataFrame) -> Iterator[str]:
    for labels, rows in table.groupby("labels"):
        purity = (rows["right"] / rows["selected"]).dropna()
        yield f"{labels} a class: nothing unseen in {len(rows) - len(purity)}; otherwise {purity.round(2).tolist()}"


def answers_lines(table: pd.DataFrame) -> Iterator[str]:
    right, accepted = np.array(table["accepted"].tolist(), float).transpose(2, 0, 1)
    recall = right / table["relevant"].to_numpy()[:, None]
    yield f"Recall after 0, 40, 80, 120 and all answers: {recall.mean(axis=0).round(3)}"
    yield f"Precision: {(right.sum(axis=0) / accepted.sum(axis=0).clip(min=1)).round(3)}"
    steps = np.diff(recall)
    yield f"Steps that lose over 5 points: {np.sum(steps < -0.05)} of {steps.size}. The worst is {steps.min():.1%}."


def search_lines(table: pd.DataFrame) -> Iterator[str]:
    search, run = (np.array(table[name].tolist()) for name in ("search", "run"))
    for name, (right, accepted) in (("The search", search.sum(axis=0)), ("The run", run.sum(axis=0))):
        yield f"{name} accepts {right} of {table['relevant'].sum()} relevant photos, among {accepted}."
    yield f"Cut in hindsight at the search's precision, the run's ranking holds {table['as_precise'].sum()}."
    yield f"The run accepts at least as many right ones in {np.sum(run[:, 0] >= search[:, 0])} of {len(table)}."


SUMMARIES = {"export": export_lines, "few": few_lines, "answers": answers_lines, "search": search_lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=SUMMARIES, default=list(SUMMARIES))
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/handover-benchmark"))
    args = parser.parse_args()
    data, out = args.data.absolute(), args.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        rows = []
        for name, measure in tasks(part, args.first_seed):
            path = out / f"{part}-{name}.json"
            if not path.exists():
                with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
                    path.write_text(json.dumps(measure(data)))
            rows.append(json.loads(path.read_text()))
        table = pd.DataFrame(rows)
        print(table.drop(columns=["confidence", "is_right"], errors="ignore").to_string())
        print(*SUMMARIES[part](table), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
