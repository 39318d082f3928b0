"""How many simulated answers it takes to find 90% of a class's events among bursts, beside an earlier release's search.

python benchmarks/bursts.py --data DIR --work DIR [--baseline DIR] [--seeds 10 11 12] [--ways events frames]

The pool is 300 made-up bursts of 3 to 10 frames. A burst is one of the photos on another, blurred one. Each frame has
its own shake, exposure and noise, and the subject has left up to a third of the frames. Four classes have 21 bursts
each. The seed chooses the one whose first frame is the example, and that burst leaves the pool.

Each answer says what the frame on the page shows, and an event is found with its first such yes. `events` gives that
answer for the whole event, so a no for an empty frame loses the event. `frames` and the baseline answer single frames.
`--baseline` is a folder with that release's code, as from `git archive d123ab6`. `--work` keeps the pool.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, redirect_stdout
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scenes
from PIL import ExifTags, Image, ImageFilter

import odstkit

BURSTS, EACH, SHORTEST, LONGEST = 300, 21, 3, 10
FRAME, SUBJECT, IMAGE_SIZE = (320, 240), 210, 112
PAGE, RECALL, MOST_ANSWERS = 20, 0.9, 600


def burst(subject: Image.Image, ground: Image.Image, random: np.random.Generator) -> Iterator[tuple[Image.Image, bool]]:
    """Each frame, and whether the subject is in it."""
    length = int(random.integers(SHORTEST, LONGEST + 1))
    stays = length - random.integers(length // 3 + 1)
    ground = ground.resize(FRAME).filter(ImageFilter.GaussianBlur(8))
    for number in range(length):
        frame = ground.copy()
        if number < stays:
            scenes.pasted(frame, subject, int(random.integers(35, 76)), int(random.integers(5, 26)), SUBJECT)
        shift = tuple(random.uniform(-6, 6, 2).tolist())
        shaken = frame.rotate(random.uniform(-3, 3), Image.Resampling.BILINEAR, translate=shift).crop(
            (16, 16, 304, 224)
        )
        pixels = np.asarray(shaken) * random.uniform(0.8, 1.2) + random.normal(0, 4, (shaken.height, shaken.width, 3))
        yield Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), number < stays


def pool_of(data: Path, folder: Path) -> pd.DataFrame:
    """Write the pool unless it is there. The table has each frame's id, event, and the sought class that it shows."""
    truth = folder.with_suffix(".csv")
    if not truth.exists():
        folder.mkdir(parents=True, exist_ok=True)
        random, photos, rows = np.random.default_rng(0), scenes.photos(data), []
        subjects: list[tuple[str | None, Image.Image]] = [
            (name, scenes.opened(photos[name][row]))
            for name in scenes.SOUGHT
            for row in random.choice(len(photos[name]), EACH, replace=False)
        ]
        subjects += [(None, scenes.other_photo(data, random)) for _ in range(BURSTS - len(subjects))]
        for event, place in enumerate(random.permutation(BURSTS).tolist()):
            name, subject = subjects[place]
            for number, (frame, shows) in enumerate(burst(subject, scenes.other_photo(data, random), random)):
                id, exif = f"{event:03}-{number}.jpg", Image.Exif()
                time = datetime(2024, 6, 1, 6) + timedelta(minutes=event, seconds=number)
                exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %H:%M:%S}"
                frame.save(folder / id, quality=90, exif=exif)
                rows.append((id, event, name if shows else None))
        pd.DataFrame(rows, columns=["id", "event", "label"]).to_csv(truth, index=False)
    return pd.read_csv(truth, index_col="id")


def searched(pool: Any, example: Path, name: str, truth: pd.DataFrame, way: str) -> dict[str, float]:
    """One search. `answers` is NaN if it does not find enough. `lost` counts the class's events that it rejected."""
    events = set(truth["event"][truth["label"] == name])
    found, rejected, answers = set(), set(), 0
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # Each search gets a label store of its own.
        search = odstkit.find(pool, {name: example}, out="searches/bursts", image_size=IMAGE_SIZE)
        while answers < MOST_ANSWERS:
            page = truth.loc[search.page(name, PAGE)["id"]]
            if page.empty:
                break
            for event, label in page.itertuples(index=False):
                answers += 1
                (found if label == name else rejected).add(event)
                lost = len(events & rejected - found) if way == "events" else 0
                if len(found) >= RECALL * len(events):
                    return {"answers": answers, "lost": lost}
            given = {id: name if label == name else None for id, label in page["label"].items()}
            search.answer(given, **{"whole_events": True} if way == "events" else {})
    return {"answers": np.nan, "lost": lost}


def table_of(ways: list[str], args: argparse.Namespace) -> pd.DataFrame:
    folder, rows = args.work / "bursts", []
    truth = pool_of(args.data, folder)
    with redirect_stdout(sys.stderr):
        images = odstkit.embed(folder, image_size=IMAGE_SIZE).images
        for name, own in truth.groupby("label"):
            examples = own.drop_duplicates("event")
            for seed in args.seeds:
                example = examples.iloc[seed % len(examples)]
                kept = truth[truth["event"] != example["event"]]
                pool = images.subset(np.isin(images.ids, kept.index))
                for way in ways:
                    outcome = searched(pool, folder / example.name, str(name), kept, way)
                    rows.append({"way": way, "name": name, "seed": seed} | outcome)
    return pd.DataFrame(rows)


def baseline_table(args: argparse.Namespace) -> pd.DataFrame:
    """Run this script again, on the baseline's code."""
    line = [sys.executable, __file__, "--as-baseline", "--data", args.data, "--work", args.work]
    line += ["--seeds", *map(str, args.seeds)]
    done = subprocess.run(line, env=os.environ | {"PYTHONPATH": str(args.baseline)}, stdout=subprocess.PIPE, check=True)
    return pd.read_csv(io.BytesIO(done.stdout))


def summarise(table: pd.DataFrame) -> None:
    """A search that never finds enough counts as MOST_ANSWERS. The spread is the standard deviation over seeds."""
    table = table.assign(failed=table["answers"].isna(), answers=table["answers"].fillna(MOST_ANSWERS))
    by_seed = table.groupby(["way", "seed"])["answers"].mean()
    for way, rows in table.groupby("way", sort=False):
        means = by_seed[way]
        by_class = ", ".join(f"{name} {each:.0f}" for name, each in rows.groupby("name")["answers"].mean().items())
        print(f"{way}: {means.mean():.1f} ± {means.std():.1f} answers over {len(means)} seeds ({by_class})")
        print(f"  Never found enough: {rows['failed'].sum()} of {len(rows)}. Events lost: {rows['lost'].sum()}")
        if way != "baseline" and "baseline" in by_seed:
            shares = means / by_seed["baseline"]
            print(f"  As a share of the baseline's: {shares.mean():.2f} ± {shares.std():.2f}")


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=path, required=True)
    parser.add_argument("--work", type=path, required=True)
    parser.add_argument("--baseline", type=path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--ways", nargs="+", choices=["events", "frames"], default=["events", "frames"])
    parser.add_argument("--as-baseline", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_baseline:
        print(table_of(["baseline"], args).to_csv(index=False))
    else:
        tables = [baseline_table(args)] if args.baseline else []
        summarise(pd.concat([*tables, table_of(args.ways, args)]))


if __name__ == "__main__":
    main()
