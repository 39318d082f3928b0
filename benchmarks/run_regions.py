"""Runs with default settings on small and on centred subjects, with simulated labels.

python benchmarks/run_regions.py --data DIR --work DIR [--seeds 10 11 12] [--ways WAY ...] [scenes] [centred]

`scenes` labels 15 frames each of two of the classes of benchmarks/scenes.py, and seeks the other 16 of each among the
1,170 frames that are left. `centred` draws the tasks of benchmarks/handover.py.

The ways are `boxes` and `images`, for labelled images with and without their boxes, `frame` for the whole frame's
embedding without regions, and `centre` for the crop.
"""

import argparse
import sys
import tempfile
import time
from contextlib import chdir, nullcontext, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import scenes
from handover import SIZE, measured, varied

import odstkit
from odstkit import Run, Task
from odstkit.data.task import LabelledBox

LABELS, CORNERS, SCENE_SIZE = 15, ["x0", "y0", "x1", "y1"], (640, 480)
WAYS = {"scenes": ["boxes", "images", "frame"], "centred": ["images", "centre"]}


def fitted(task: Task, way: str) -> Run:
    with patch("odstkit.heads.focus.row_share", return_value=0) if way == "frame" else nullcontext():
        return Run(task).fit(report=False)


def view_of(way: str) -> dict[str, Any]:
    return {"field_of_view": "centre" if way == "centre" else "frame"}


def scenes_row(args: argparse.Namespace, seed: int, way: str) -> dict[str, Any]:
    folder, table = scenes.written(args.work / "scenes", partial(scenes.nine_photos, args.data))
    images, random = odstkit.embed(folder, image_size=224, **view_of(way)).images, np.random.default_rng(seed)
    table, classes = (
        table.set_index("id").loc[images.ids],
        sorted(random.choice(scenes.SOUGHT, 2, replace=False).tolist()),
    )
    rows = np.concatenate([random.permutation(np.flatnonzero(table["label"] == name))[:LABELS] for name in classes])
    labelled = replace(images.subset(rows), labels=np.repeat(np.int32([0, 1]), LABELS), classes=tuple(classes))
    pool = images.subset(np.delete(np.arange(len(images)), rows)).unlabelled()
    task = odstkit.load_task(labelled=labelled, pool=pool, image_size=224, **view_of(way), **args.set)
    table[CORNERS] /= np.tile(SCENE_SIZE, 2)
    if way == "boxes":
        known = zip(labelled.hashes().tolist(), table.iloc[rows][["label", *CORNERS]].to_numpy().tolist(), strict=True)
        task = replace(task, boxes=tuple(LabelledBox(content, *box) for content, box in known))
    run, truth = fitted(task, way), table.loc[task.pool.ids]
    names, chosen = truth["label"].where(truth["label"].isin(classes), "").to_numpy(object), run.curated().selection
    middles = run.result().boxes(chosen.index, chosen.label).reshape(-1, 2, 2).mean(axis=1)
    corners = truth[CORNERS].to_numpy()[chosen.index]
    inside = np.all((corners[:, :2] <= middles) & (middles <= corners[:, 2:]), axis=1)
    row = measured(run, names)
    return row | {"on_subject": int(np.sum(inside & np.array(row["is_right"], bool))), "share": share_of(run)}


def centred_row(args: argparse.Namespace, seed: int, way: str) -> dict[str, Any]:
    photos = varied(args.data, seed, LABELS, view=view_of(way)["field_of_view"])
    sources = {"labelled": photos.labelled, "pool": photos.pool}
    run = fitted(odstkit.load_task(**sources, image_size=SIZE, **view_of(way), **args.set), way)
    return measured(run, photos.truth(run.task.pool)) | {"share": share_of(run)}


def share_of(run: Run) -> float:
    focus = run.focus()
    return focus.share if focus else 0


def summarise(case: str, table: pd.DataFrame) -> None:
    for way, rows in table.groupby("way", sort=False):
        recall, best = (100 * rows[name] / rows["relevant"] for name in ("right", "best_cut"))
        purity = (100 * rows["right"] / rows["selected"]).dropna()
        print(
            f"{case}, {way}, {len(rows)} seeds: recall {recall.mean():.1f} ± {recall.std():.1f}, and the best cut's "
            f"{best.mean():.1f}. Purity {purity.mean():.1f} ± {purity.std():.1f} in the {len(purity)} that select any. "
            f"The subject's share {rows['share'].mean():.2f}. CPU time {rows['seconds'].mean():.0f} s."
        )
        if "on_subject" in rows:
            print(f"  Boxes whose middle is on the subject: {rows['on_subject'].sum()} of {rows['right'].sum()}")


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(WAYS))
    parser.add_argument("--data", type=path, required=True)
    parser.add_argument("--work", type=path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(10, 16)))
    parser.add_argument("--ways", nargs="+", choices=["boxes", "images", "frame", "centre"])
    parser.add_argument("--rounds", dest="set", type=lambda text: {"rounds": int(text)}, default={}, metavar="ROUNDS")
    args = parser.parse_args()
    for case in args.cases:
        rows, measure = [], {"scenes": scenes_row, "centred": centred_row}[case]
        for seed in args.seeds:
            for way in args.ways or WAYS[case]:
                began = time.process_time()
                with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(sys.stderr):
                    row = {"seed": seed, "way": way} | measure(args, seed, way)
                rows.append(row | {"seconds": round(time.process_time() - began)})
        table = pd.DataFrame(rows)
        print(table.drop(columns=["confidence", "is_right"]).to_string())
        summarise(case, table)


if __name__ == "__main__":
    main()
