"""Live searches with simulated answers: recall, the stop, slips, and the model on new photos.

python benchmarks/searches.py --data DIR [--seeds 30 31 32] [--slips 0.05] [CASE ...]

Each class is sought in turn from one image, in pages of 20, until it is done or has had its answers. `photo` hides 80
of its images among all those of the other 14 photo classes. `absent`, `few` and `many` hide 0, 15 and up to 400. `weak`
is `photo` on nine patches an image, and `words` starts from the class's name. `cifar` seeks each class of the CIFAR
haystack, and `teach` does so near the cut. `model` seeks several classes at once, and scores photos outside the pool.

It drives a search's state and paging in memory, as `Search` does between its reads of the folder.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from haystacks import photo_images
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import odstkit
from odstkit.curate import paging
from odstkit.curate.answer_log import YES
from odstkit.curate.classifier import SearchHeads, head_inputs
from odstkit.curate.pool import EmbeddedPool, HashIndex
from odstkit.curate.seeds import Seeds
from odstkit.curate.settings import Settings
from odstkit.curate.state import SearchState
from odstkit.curate.words import best_matches, text_embedder
from odstkit.data import Images
from odstkit.data.images import join
from odstkit.embeddings import Embedder
from odstkit.labels import Answer, Shown
from odstkit.recipe import View

PAGE = 20
HIDDEN = {"photo": 80, "few": 15, "many": 400, "absent": 0, "weak": 80, "words": 80}
MOST_ANSWERS = {"many": 800, "cifar": 600}
CASES = (*HIDDEN, "cifar", "teach", "model")
RECALL_AT = (120, 200)
MODEL_TASKS = [(1, 80, 200), (3, 80, 300), (3, None, 200), (8, None, 400)]
"""On the photos: classes, the most images of each in the pool, and answers."""


class Trial(NamedTuple):
    classes: tuple[str, ...]
    examples: Images
    """One of each class."""
    pool: Images
    truth: np.ndarray
    """Each pool image's class, or a negative number."""
    image_size: int
    view: View = "centre"


@cache
def haystack(data: Path, seed: int) -> odstkit.Task:
    return odstkit.load_task("cifar10-haystack", data=data, seed=seed)


@cache
def embedder(image_size: int, view: View) -> Embedder:
    return odstkit.Encoder(image_size=image_size, field_of_view=view).embedder


def numbered(labels: np.ndarray, sought: Sequence[int]) -> np.ndarray:
    """The labels as places in `sought`, and -1 for any other."""
    matches = np.asarray(labels)[:, None] == sought
    return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def photo_trial(images: Images, sought: Sequence[int], hidden: int | None, seed: int, image_size: int = 112) -> Trial:
    own = [np.random.default_rng([seed, each]).permutation(np.flatnonzero(images.labels == each)) for each in sought]
    truth = numbered(images.labels, sought)
    rows = np.sort(np.concatenate([np.flatnonzero(truth < 0), *(each[1:][:hidden] for each in own)]))
    classes, examples = tuple(images.classes[each] for each in sought), np.array([each[0] for each in own])
    return Trial(classes, images.subset(examples), images.subset(rows), truth[rows], image_size)


def cifar_trial(task: odstkit.Task, sought: Sequence[int]) -> Trial:
    examples = task.labelled.subset(np.array([np.argmax(task.labelled.labels == each) for each in sought]))
    return Trial(tuple(task.classes[each] for each in sought), examples, task.pool, numbered(task.truth, sought), 98)


def trials(case: str, data: Path, seed: int, view: View) -> list[Trial]:
    if case not in HIDDEN:
        return [cifar_trial(haystack(data, seed), [label]) for label in range(10)]
    size = 42 if case == "weak" else 112
    images = photo_images(data, size)
    return [photo_trial(images, [label], HIDDEN[case], seed, size)._replace(view=view) for label in range(15)]


def first_state(trial: Trial, from_words: bool) -> SearchState:
    encoder = embedder(trial.image_size, trial.view)
    encoder.embed(trial.pool)
    pool, features = EmbeddedPool(trial.pool, HashIndex(trial.pool), encoder), encoder.embed(trial.examples)
    rows = np.arange(len(trial.examples))
    examples, regions = features.take(rows), features.regions and features.regions.take(rows)
    if from_words:
        reader = text_embedder(Settings().text_model, encoder, encoder.device)
        matches = {name: best_matches(name, pool, reader, has_all=False) for name in trial.classes}
        return SearchState(pool, Seeds(trial.classes, {}, {}, examples[:0], matches), [], 0.9)
    shown = Shown.of(trial.examples, np.arange(len(examples)))
    names = {each.hash: name for each, name in zip(shown, trial.classes, strict=True)}
    return SearchState(
        pool, Seeds(trial.classes, names, {each.hash: each.picture for each in shown}, examples, {}, regions), [], 0.9
    )


def states(trial: Trial, case: str, slips: float, seed: int) -> Iterator[tuple[SearchState, int]]:
    """The state after each page, and the number of answers. Each answer is wrong with the chance `slips`."""
    state, history = first_state(trial, case == "words"), list[Answer]()
    random = np.random.default_rng([seed, *trial.classes[0].encode()])
    while True:
        offers = paging.offers(state, None, PAGE, "teach" if case == "teach" else "collect")
        rows, labels, _ = paging.arranged(state, offers, relabel=True, sort=True)
        for shown, true, label in zip(Shown.of(trial.pool, rows), trial.truth[rows], labels, strict=True):
            said = true
            if random.random() < slips:
                said = -1 if true >= 0 else label
            if said >= 0:
                history += shown.confirmed("review", [trial.classes[said]], trial.classes[label])
            else:
                history.append(shown.answer("review", "ood", trial.classes[label]))
        state = SearchState(state.pool, state.seeds, history, state.purity, earlier=state)
        yield state, len(history)


def pages(trial: Trial, case: str, slips: float, seed: int) -> Iterator[dict[str, Any]]:
    """A search's progress after each page, beside the truth. `photo` goes on until its recall is measured."""
    relevant, was_done = trial.truth == 0, False
    for state, answers in states(trial, case, slips, seed):
        [progress], selected = state.class_progress, state.selection.index
        stretch = progress.unanswered(progress.stretch) if progress.bound else np.empty(0, np.int64)
        yield state.progress().iloc[0].to_dict() | {
            "asked": answers,
            "total": relevant.sum(),
            "found": relevant[progress.answers.rows[progress.answers.status == YES]].sum(),
            "selected_right": relevant[selected].sum(),
            "in_stretch": relevant[stretch].sum(),
        }
        was_done |= progress.done
        if answers >= MOST_ANSWERS.get(case, 400) * (1.5 if slips else 1):
            return
        if was_done and (case != "photo" or slips or answers >= RECALL_AT[-1]):
            return


def share(mask: pd.Series) -> str:
    return f"{mask.sum():,} of {len(mask):,}" + (f" ({mask.mean():.1%})" if len(mask) else "")


def summarise(case: str, table: pd.DataFrame) -> None:
    table = table.assign(missed=table["total"] - table["found"], recall=100 * table["found"] / table["total"])
    searches, done = table.groupby(["name", "seed"]), table[table["done"]].groupby(["name", "seed"]).head(1)
    print(f"{case}: {searches.ngroups} searches")
    for count in RECALL_AT:
        at = table[table["asked"] >= count].groupby(["name", "seed"]).head(1)
        if len(at) == searches.ngroups and table["total"].all():
            by_seed = at.groupby("seed")["recall"].mean()
            print(f"  Recall at {count} answers: {by_seed.mean():.1f} ± {by_seed.std():.1f} over seeds")
    right = (done["missed"] <= 1) | (done["recall"] >= 90)
    print(f"  Done: {len(done)}, and {np.sum(done['asked'] <= 300)} by 300 answers. Right: {share(right)}")
    again = (done["asked"] - done["answers"]).mean()
    print(
        f"  At done: a mean of {done['asked'].mean():.0f} answers, of which {again:.1f} were asked again. "
        f"Recall {done['recall'].mean():.1f}, and at least {done['recall'].min():.0f}. "
        f"The exports are {done['selected_right'].sum() / max(1, done['selected'].sum()):.1%} pure."
    )
    print(f"  Called absent: {done['status'].str.contains('lack').sum()}")
    told, bounded = table.dropna(subset="left"), table.dropna(subset="stretch")
    held = told["missed"].between(told["left_low"], told["left_high"])
    print(
        f"  Pages with a forecast: {len(told):,} of {len(table):,}. It held on {share(held)}, with a median width of "
        f"{(told['left_high'] - told['left_low']).median():.0f}."
    )
    print(
        f"  The bound held on {share(bounded['in_stretch'] <= bounded['stretch_at_most'])} pages. Its median was "
        f"{bounded['stretch_at_most'].median():.0f} of {bounded['stretch'].median():.0f}."
    )
    unseen = (table["selected"] - table["confirmed"]).sum()
    print(
        f"  Selected unseen, over all pages: {unseen:,}. Right: {(table['selected_right'] - table['found']).sum():,}."
    )


def average_precisions(log_odds: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The mean over the classes, and that of one ranking of all images, in which the label must be right too."""
    by_class = [average_precision_score(truth == label, scores) for label, scores in enumerate(log_odds.T)]
    right = log_odds.argmax(axis=1) == truth
    together = average_precision_score(right, log_odds.max(axis=1)) * right.sum() / np.sum(truth >= 0)
    return 100 * np.mean(by_class), 100 * together


def models(trial: Trial, answers: int, new: Images, truth: np.ndarray) -> dict[str, float]:
    """Average precision on `new` images: of the search's model, and of scikit-learn's on the same answers."""
    [(state, _)] = islice(states(trial, "model", 0, 0), answers // PAGE - 1, answers // PAGE)
    pool, rows = state.pool, np.unique(state.log.rows)
    inputs = head_inputs(embedder(trial.image_size, trial.view).embed(new), np.arange(len(new)))
    known = np.concatenate([pool.take(rows), pool.scaled(state.seeds.vectors)])
    labels = np.append(trial.truth[rows], np.arange(len(trial.classes)))
    regression = LogisticRegression(C=10, max_iter=1000).fit(known.astype(float), labels)
    theirs = logit(regression.predict_proba(pool.scaled(inputs[0].numpy()).astype(float))[:, regression.classes_ >= 0])
    ours = SearchHeads(state, "recall")(*inputs)[0].numpy()
    columns = ("by class", "together", "multinomial by class", "multinomial together")
    return dict(zip(columns, average_precisions(ours, truth) + average_precisions(theirs, truth), strict=True))


def model_rows(data: Path, seed: int, view: View) -> Iterator[dict[str, Any]]:
    """A quarter of the photos are kept out of the pool. The new CIFAR images are the haystack's test sets."""
    images, random = photo_images(data, 112), np.random.default_rng(seed)
    for classes, hidden, answers in MODEL_TASKS:
        is_new, sought = random.random(len(images)) < 0.25, sorted(random.choice(15, classes, replace=False))
        trial = photo_trial(images.subset(~is_new), sought, hidden, seed)._replace(view=view)
        found = models(trial, answers, images.subset(is_new), numbered(images.labels[is_new], sought))
        yield {"task": f"photos, {classes} x {hidden or 'all'}, {answers} answers"} | found
    task = haystack(data, seed)
    outliers = task.ood_tests["cifar100"]
    new = join([task.test.unlabelled(), outliers.unlabelled()])
    truth = np.append(task.test.labels, np.full(len(outliers), -1))
    yield {"task": "CIFAR, 10 x 100, 400 answers"} | models(cifar_trial(task, range(10)), 400, new, truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument("--data", type=lambda path: Path(path).absolute(), required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[30, 31, 32])
    parser.add_argument("--slips", type=float, default=0, help="the share of answers that are wrong")
    parser.add_argument("--view", choices=["frame", "centre"], default="frame", help="the photos' field of view")
    parser.add_argument("--classes", nargs="+", help="only these")
    parser.add_argument("--out", type=Path, help="a folder for each case's table")
    args = parser.parse_args()
    for case in args.cases:
        with redirect_stdout(sys.stderr):
            if case == "model":
                rows = [row for seed in args.seeds for row in model_rows(args.data, seed, args.view)]
            else:
                rows = [
                    {"name": trial.classes[0], "seed": seed} | page
                    for seed in args.seeds
                    for trial in trials(case, args.data, seed, args.view)
                    if not args.classes or trial.classes[0] in args.classes
                    for page in pages(trial, case, args.slips, seed)
                ]
        table = pd.DataFrame(rows)
        if args.out:
            table.to_csv(args.out / f"{case}{'-slips' if args.slips else ''}.csv", index=False)
        if case == "model":
            print(table.groupby("task", sort=False).mean().round(1).to_string())
        else:
            summarise(case, table)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
