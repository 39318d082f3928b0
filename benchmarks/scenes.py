"""Pools whose subjects have known boxes: scenes that are pasted together from the photos, and HIT-UAV's drone frames.

Each pool is the same for every seed, so it is embedded once. It needs no part of odstkit, so any release can search it.
"""

import io
import zipfile
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

SOUGHT = ("hat", "shoes", "skirt", "sunflowers")
EACH = 31
"""So many frames hold each sought class. One of them is the example."""
SCENES, WIDE_FRAMES, DRONE_FRAMES, DRONE_EACH = 1200, 600, 1000, 41
COLUMNS = ["id", "flight", "label", "x0", "y0", "x1", "y1"]
"""A table of truth has a row for each subject, in pixels, and one with no label for each frame without any."""
Frames = Iterator[tuple[Image.Image, list[tuple]]]


@cache
def photos(data: Path) -> dict[str, list[bytes]]:
    found: dict[str, list[bytes]] = {}
    for name in ("clothing", "flowers"):
        with zipfile.ZipFile(data / "photos" / f"{name}.zip") as archive:
            for file in sorted(each for each in archive.namelist() if each.endswith(".jpg")):
                found.setdefault(Path(file).parent.name, []).append(archive.read(file))
    return found


def opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert("RGB")


def other_photo(data: Path, random: np.random.Generator) -> Image.Image:
    others = [content for name, contents in photos(data).items() if name not in SOUGHT for content in contents]
    return opened(others[random.integers(len(others))])


def subjects(data: Path, random: np.random.Generator) -> list[tuple[str, Image.Image]]:
    chosen = ((name, random.choice(len(photos(data)[name]), EACH, replace=False)) for name in SOUGHT)
    return [(name, opened(photos(data)[name][row])) for name, rows in chosen for row in rows]


def pasted(frame: Image.Image, photo: Image.Image, left: int, top: int, side: int) -> tuple[int, int, int, int]:
    frame.paste(photo.resize((side, side), Image.Resampling.BICUBIC), (left, top))
    return left, top, left + side, top + side


def nine_photos(data: Path) -> Frames:
    """Frames of 640 by 480: a photo with eight others on it, of 110 to 170 pixels a side. A subject lies on top."""
    random = np.random.default_rng(0)
    for name, subject in [*subjects(data, random), *[(None, None)] * (SCENES - EACH * len(SOUGHT))]:
        frame = other_photo(data, random).resize((640, 480), Image.Resampling.BICUBIC)
        for photo in [*(other_photo(data, random) for _ in range(7)), subject or other_photo(data, random)]:
            side = int(random.integers(110, 171))
            box = pasted(frame, photo, int(random.integers(641 - side)), int(random.integers(481 - side)), side)
        yield frame, [(name, *box)] if name else []


def wide_frames(data: Path, at_edge: bool) -> Frames:
    """Frames of 640 by 360: one photo of 240 pixels a side on a blurred one. Only the subjects' places differ."""
    random = np.random.default_rng(1)
    for name, subject in [*subjects(data, random), *[(None, None)] * (WIDE_FRAMES - EACH * len(SOUGHT))]:
        frame = other_photo(data, random).resize((640, 360)).filter(ImageFilter.GaussianBlur(12))
        edge, anywhere = int(random.choice([0, 400])), int(random.choice([0, 200, 200, 400]))
        left = (edge if at_edge else 200) if name else anywhere
        box = pasted(frame, subject or other_photo(data, random), left, 60, 240)
        yield frame, [(name, *box)] if name else []


def written(folder: Path, frames: Callable[[], Frames]) -> tuple[Path, pd.DataFrame]:
    """The folder of a made-up pool, and its truth. Each frame is a flight of its own."""
    truth = folder.with_suffix(".csv")
    if not truth.exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = []
        for number, (frame, boxes) in enumerate(frames()):
            frame.save(folder / f"{number:04}.jpg", quality=90)
            rows += [(f"{number:04}.jpg", number, *box) for box in boxes or [(None,) * 5]]
        pd.DataFrame(rows, columns=COLUMNS).to_csv(truth, index=False)
    return folder, pd.read_csv(truth)


def drone_frames(dataset: Path, folder: Path) -> tuple[Path, pd.DataFrame]:
    """A part of HIT-UAV (Suo et al., 2023), from its folder normal_xml, with its bicycles and other vehicles.

    A file's name begins with the time of day, the height and the camera's angle, which stand for its flight. The
    flights take turns in giving frames, so that few of them are near copies.
    """
    rows = []
    for file in sorted((dataset / "Annotations").glob("*.xml")):
        things = ElementTree.parse(file).findall("object")
        boxes = [(each.findtext("name"), *(float(side.text) for side in each.find("bndbox"))) for each in things]
        boxes = [box for box in boxes if box[0] in ("Bicycle", "OtherVehicle")]
        rows += [(f"{file.stem}.jpg", file.stem.rsplit("_", 2)[0], *box) for box in boxes or [(None,) * 5]]
    table, random = pd.DataFrame(rows, columns=COLUMNS), np.random.default_rng(0)
    alone = table[table.groupby("id")["label"].transform("nunique") < 2].drop_duplicates("id")
    counts = {"Bicycle": DRONE_EACH, "OtherVehicle": DRONE_EACH, "": DRONE_FRAMES - 2 * DRONE_EACH}
    kept: list[str] = []
    for label, count in counts.items():
        flights = [random.permutation(ids) for _, ids in alone[alone["label"].fillna("") == label].groupby("flight").id]
        kept += [id for id in chain.from_iterable(zip_longest(*flights)) if id][:count]
    folder.mkdir(parents=True, exist_ok=True)
    for id in kept:
        if not (folder / id).exists():
            (folder / id).write_bytes((dataset / "JPEGImages" / id).read_bytes())
    return folder, table[table["id"].isin(kept)]
