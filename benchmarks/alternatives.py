"""What the pool gains on the photos, beside what else can be done with the same labels and the same encoder.

python benchmarks/alternatives.py --data DIR [--labels 2 15] [--seeds 20 21 22 23 24] [--tune] [--out FOLDER]

Five garments that resemble each other are told apart. The pool has 100 of each among 2,500 other photos. `--tune` tries
each alternative's settings, and scores them on images that are in no test set. Each result is saved in the folder, so a
second call goes on from there.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from haystacks import photo_images
from results_page import machine
from sklearn.linear_model import LogisticRegression
from torch import nn

import odstkit
from odstkit.compute.device import choose_device, send
from odstkit.data import Images
from odstkit.training.augment import augment

CLASSES = ("dress", "longsleeve", "outwear", "shirt", "t-shirt")
SIZE, TEST, TUNING, RELEVANT, OUTLIERS = 112, 60, 40, 100, 2500
STEPS, BATCH = 30, 16
TRIED = {"c": (0.001, 0.01, 0.1, 1.0, 10.0), "lr": (1e-6, 5e-6, 2e-5)}
C, LR = 0.1, 5e-6
"""The best of `--tune --seeds 0`, to within one image, with both 2 and 15 labels a class."""


class Split(NamedTuple):
    labelled: Images
    pool: Images
    scored: Images
    seed: int


def draw(data: Path, labels: int, seed: int, tuning: bool) -> Split:
    """The seed draws the labelled images and the pool's relevant ones. The others are the same for every seed."""
    images = photo_images(data, SIZE)
    known, order = images.relabelled(CLASSES), np.random.default_rng(0).permutation(len(images))
    random, labelled, scored = np.random.default_rng([seed, 1]), [], []
    pool = [order[known.labels[order] < 0][:OUTLIERS]]
    for label in range(len(CLASSES)):
        test, for_tuning, rest = np.split(order[known.labels[order] == label], [TEST, TEST + TUNING])
        hidden, rest = np.split(random.permutation(rest), [RELEVANT])
        scored.append(for_tuning if tuning else test)
        labelled.append(rest[:labels])
        pool.append(hidden)
    labelled_rows, pool_rows, scored_rows = (np.sort(np.concatenate(rows)) for rows in (labelled, pool, scored))
    return Split(known.subset(labelled_rows), images.subset(pool_rows).unlabelled(), known.subset(scored_rows), seed)


def encoder() -> odstkit.Encoder:
    return odstkit.Encoder(image_size=SIZE, field_of_view="centre")


def regression(split: Split, c: float) -> LogisticRegression:
    return LogisticRegression(C=c, max_iter=2000).fit(encoder().images(split.labelled).vectors, split.labelled.labels)


def logistic(split: Split, c: float) -> float:
    return regression(split, c).score(encoder().images(split.scored).vectors, split.scored.labels)


def fine_tuned(split: Split, lr: float) -> float:
    """Fine-tune every layer. The head starts as the logistic regression, since a random one would spoil the encoder."""
    backbone, fitted, device = encoder().backbone, regression(split, C), choose_device()
    head, random = nn.Linear(backbone.width, len(CLASSES)), device.reseed(split.seed)
    head.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    network = nn.Sequential(backbone.pixels(SIZE), backbone.trunk(SIZE), head).requires_grad_().to(device.name)
    optimizer = torch.optim.AdamW(network.parameters(), lr, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, STEPS, cycle_momentum=False)
    for _ in range(STEPS):
        rows = random.permutation(len(split.labelled))[:BATCH]
        images = augment(send(split.labelled.take(rows), device.name), "strong", "photos", random)
        with device.autocast():
            loss = F.cross_entropy(network.train()(images), send(split.labelled.labels[rows], device.name).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad(), device.autocast():
        batches = send(split.scored.take(np.arange(len(split.scored))), device.name).split(BATCH)
        predicted = torch.cat([network.eval()(batch).argmax(dim=1) for batch in batches])
    return float(np.mean(predicted.cpu().numpy() == split.scored.labels))


def run(split: Split, method: str, **settings: object) -> float:
    """A run with the settings that one's own images get."""
    task = odstkit.load_task(labelled=split.labelled, pool=split.pool, test=split.scored, model=encoder())
    done = odstkit.Run(task, method, seed=split.seed, **settings).fit(report=False)
    return float(done.metrics["test_accuracy"].iloc[done.best])


def contenders(tuning: bool) -> Iterator[tuple[str, Callable[[Split], float]]]:
    if tuning:
        yield from ((f"logistic c={each}", partial(logistic, c=each)) for each in TRIED["c"])
        yield from ((f"fine-tuned lr={each}", partial(fine_tuned, lr=each)) for each in TRIED["lr"])
    else:
        yield "logistic", partial(logistic, c=C)
        yield "fine-tuned", partial(fine_tuned, lr=LR)
        yield "supervised", partial(run, method="supervised", learn_validation=True)
        yield "odst", partial(run, method="odst")


def measure(data: Path, labels: int, seed: int, tuning: bool) -> dict[str, float]:
    """Each contender's accuracy in percent."""
    split, found = draw(data, labels, seed, tuning), {}
    for name, accuracy in contenders(tuning):
        path = Path(f"{name} {labels} {seed}.json")
        if not path.exists():
            with redirect_stdout(sys.stderr):
                path.write_text(json.dumps(100 * accuracy(split)))
        found[name] = json.loads(path.read_text())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--labels", type=int, nargs="+", default=[2, 15])
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21, 22, 23, 24])
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/alternatives-benchmark"))
    args = parser.parse_args()
    data = args.data.absolute()
    args.out.mkdir(parents=True, exist_ok=True)
    for labels in args.labels:
        with chdir(args.out):
            table = pd.DataFrame({seed: measure(data, labels, seed, args.tune) for seed in args.seeds})
        table = table.assign(mean=table.mean(axis=1), sd=table.std(axis=1))
        print(f"{labels} labels a class", table.round(1).to_string(), sep="\n", end="\n\n", flush=True)
    print(machine())


if __name__ == "__main__":
    main()
