"""Searches for small and off-centre subjects, with simulated answers, beside an earlier release's search.

python benchmarks/regions.py --data DIR --work DIR [--hit-uav DIR] [--baseline DIR] [--seeds 10 11 12] [CASE ...]

`scenes`, `drone`, `edge` and `middle` seek each class of a pool of benchmarks/scenes.py from one box, for 100 answers.
The seed chooses the example, whose whole flight leaves the pool. In `drone-flight` the rest of its flight stays. With
clicks, a find comes with its subject's middle. `stop` goes on in the scenes until done, or for 300 answers. `costs` and
`speed` are in benchmarks/region_costs.py. The centred photos are the case `photo` of benchmarks/searches.py.

`--baseline` is a folder with that release's code, as from `git archive d123ab6`. It takes no box, so it searches three
times: from the example's whole photo, from its box cut out, and from both.
`--work` keeps the pools, so that each is embedded once. `--hit-uav` is that dataset's folder normal_xml.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scenes
from PIL import Image

import odstkit

PAGE, CORNERS = 20, ["x0", "y0", "x1", "y1"]
IMAGE_SIZES = {"scenes": 224, "stop": 224, "drone": 308, "drone-flight": 308, "edge": 112, "middle": 112}
ANSWERS = {"stop": 300}
BASELINES = ["baseline, photo", "baseline, cut out", "baseline, both"]
CASES = (*IMAGE_SIZES, "costs", "speed")


class Trial(NamedTuple):
    name: str
    example: Path
    box: list[float]
    pool: Any
    subjects: pd.DataFrame
    """The class's boxes in the pool by id, the largest first."""


def pool_of(case: str, args: argparse.Namespace) -> tuple[Path, pd.DataFrame]:
    if case.startswith("drone"):
        return scenes.drone_frames(args.hit_uav, args.work / "drone")
    if case in ("edge", "middle"):
        return scenes.written(args.work / case, partial(scenes.wide_frames, args.data, case == "edge"))
    return scenes.written(args.work / "scenes", partial(scenes.nine_photos, args.data))


def trials(case: str, args: argparse.Namespace) -> Iterator[tuple[int, Trial]]:
    folder, truth = pool_of(case, args)
    images = odstkit.embed(folder, image_size=IMAGE_SIZES[case]).images
    areas = (truth["x1"] - truth["x0"]) * (truth["y1"] - truth["y0"])
    for name, own in truth.loc[areas.sort_values(ascending=False, kind="stable").index].groupby("label"):
        examples = own.drop_duplicates("id").sort_values("id")
        for seed in args.seeds:
            example = examples.iloc[np.random.default_rng(0).permutation(len(examples))[seed]]
            apart = "id" if case == "drone-flight" else "flight"
            pool = images.subset(~np.isin(images.ids, truth["id"][truth[apart] == example[apart]]))
            subjects = own[own[apart] != example[apart]].set_index("id")[CORNERS]
            yield seed, Trial(str(name), folder / example["id"], example[CORNERS].tolist(), pool, subjects)


def example_for(trial: Trial, way: str, folder: Path) -> Any:
    if way in ("box", "clicks"):
        return trial.example, trial.box
    if way.endswith("photo"):
        return trial.example
    cut_out = folder / "cut.png"
    Image.open(trial.example).crop(trial.box).save(cut_out)
    return [trial.example, cut_out] if way.endswith("both") else cut_out


def searched(trial: Trial, case: str, way: str) -> dict[str, Any]:
    """One search. `way` is one of the BASELINES, "photo" for an example without its box, "box" or "clicks"."""
    counts, seen = Counter[str](), set[str]()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # A new label store goes in the working folder.
        like = {trial.name: example_for(trial, way, Path(folder))}
        search = odstkit.find(trial.pool, like, out=f"{folder}/a/b", image_size=IMAGE_SIZES[case])
        while counts["answers"] < ANSWERS.get(case, 100) and not (case == "stop" and search.progress["done"].all()):
            page = search.page(trial.name, PAGE).set_index("id")
            finds = page.index.intersection(trial.subjects.index)
            clicks = {}
            for id in finds.difference(seen):
                x0, y0, x1, y1 = trial.subjects.loc[[id]].to_numpy().T
                x, y = page.reindex(columns=CORNERS).loc[id].to_numpy(float).reshape(2, 2).mean(axis=0)
                counts["on_subject"] += int(np.any((x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)))
                clicks[id] = (x0[0] + x1[0]) / 2, (y0[0] + y1[0]) / 2
            given = {id: trial.name if id in finds else None for id in page.index}
            search.answer(given, **{"boxes": clicks} if way == "clicks" else {})
            seen.update(finds)
            counts["answers"] += len(page)
            if way not in BASELINES:
                proposed = set(trial.pool.ids_at(search.state.selection.index)) - seen
                counts.update(proposed=len(proposed), proposed_right=len(proposed & set(trial.subjects.index)))
        share = np.nan if way in BASELINES else search.state.class_models[0].scorer.region_share
        done = bool(search.progress["done"].all())
    return {"found": len(seen), "total": trial.subjects.index.nunique(), "done": done, "share": share, **counts}


def table_of(case: str, ways: list[str], args: argparse.Namespace) -> pd.DataFrame:
    with redirect_stdout(sys.stderr):
        rows = [
            {"way": way, "name": trial.name, "seed": seed} | searched(trial, case, way)
            for seed, trial in trials(case, args)
            for way in ways
        ]
    return pd.DataFrame(rows)


def baseline_table(case: str, args: argparse.Namespace) -> pd.DataFrame:
    """Run this script again, on the baseline's code."""
    line = [sys.executable, __file__, case, "--as-baseline", "--data", args.data, "--work", args.work]
    line += ["--hit-uav", args.hit_uav or "", "--seeds", *map(str, args.seeds)]
    done = subprocess.run(line, env=os.environ | {"PYTHONPATH": str(args.baseline)}, stdout=subprocess.PIPE, check=True)
    return pd.read_csv(io.BytesIO(done.stdout))


def summarise(case: str, table: pd.DataFrame) -> None:
    table = table.assign(recall=100 * table["found"] / table["total"])
    for way, rows in table.groupby("way", sort=False):
        by_seed, done = rows.groupby("seed")["recall"].mean(), rows[rows["done"]]
        by_class = ", ".join(f"{name} {each:.0f}" for name, each in rows.groupby("name")["recall"].mean().items())
        print(
            f"{case}, {way}: recall {by_seed.mean():.1f} ± {by_seed.std():.1f} over {len(by_seed)} seeds ({by_class})"
        )
        right = (done["total"] - done["found"] <= 1) | (done["recall"] >= 90)
        print(f"  Done: {len(done)} of {len(rows)}, at a mean of {done['answers'].mean():.0f}. Right: {right.sum()}")
        if way not in BASELINES:
            print(f"  The regions' share at the end: {rows['share'].mean():.2f}")
            print(
                f"  Proposed, over all pages: {rows['proposed'].sum():.0f}. Right: {rows['proposed_right'].sum():.0f}"
            )
            print(f"  Boxes whose middle is on the subject: {rows['on_subject'].sum() / rows['found'].sum():.1%}")


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument("--data", type=path, required=True)
    parser.add_argument("--work", type=path, required=True)
    parser.add_argument("--hit-uav", type=path)
    parser.add_argument("--baseline", type=path)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(10, 20), choices=range(scenes.EACH), metavar="SEED"
    )
    parser.add_argument("--ways", nargs="*", choices=["photo", "box", "clicks"], default=["box", "clicks"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000], help="the pools of `speed`")
    parser.add_argument("--out", type=path, help="a folder for each case's table")
    parser.add_argument("--as-baseline", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if {"drone", "drone-flight"} & set(args.cases) and not args.hit_uav:
        parser.error("the drone's cases need --hit-uav")
    for case in args.cases:
        if args.as_baseline:
            print(table_of(case, BASELINES, args).to_csv(index=False))
        elif case in IMAGE_SIZES:
            tables = [baseline_table(case, args)] if args.baseline else []
            table = pd.concat([*tables, table_of(case, args.ways, args)])
            if args.out:
                table.to_csv(args.out / f"{case}.csv", index=False)
            summarise(case, table)
        else:
            import region_costs  # The baseline lacks what it imports.

            folder, truth = pool_of("scenes", args)
            lines = region_costs.costs(folder) if case == "costs" else region_costs.speed(folder, truth, args.sizes)
            print(*lines, sep="\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
