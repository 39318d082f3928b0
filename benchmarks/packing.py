"""The speed of reading photos.

The photos are made up: one of scikit-learn's sample photos, enlarged to 12 megapixels, with noise as a sensor's.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from timing import CORES, Row, in_child, interleaved
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import odstkit


def fill(folder: Path, count: int, size: tuple[int, int], kinds: int) -> Path:
    """Write `count` files, which are links to a few distinct ones so as to spare the disk."""
    scene = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(size))
    for number in range(count):
        path = folder / f"class-{number % kinds}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < kinds:
            noise = np.random.default_rng(number).normal(0, 6, (*scene.shape[:2], 1))
            Image.fromarray((scene + noise).clip(0, 255).astype(np.uint8)).save(path, quality=88)
        else:
            path.hardlink_to(path.with_name(f"{number % kinds}.jpg"))
    return folder


def pack(folder: Path, size: int = 224) -> None:
    shutil.rmtree(os.environ["ODSTKIT_CACHE"], ignore_errors=True)
    odstkit.read_images(folder, size)


def image_folder(folder: Path) -> None:
    steps = transforms.Compose([transforms.Resize(224), transforms.CenterCrop(224), transforms.PILToTensor()])
    for _ in DataLoader(datasets.ImageFolder(folder, steps), batch_size=8, num_workers=CORES):
        pass


def cost(folder: Path) -> tuple[float, float]:
    """Pack a folder in a new process. Returns the seconds, and the peak memory in MB less mapped files."""
    shutil.rmtree(os.environ["ODSTKIT_CACHE"], ignore_errors=True)
    work = f"read_images({str(folder)!r}, 224)"
    took, peak = in_child(f"import timing; from odstkit import read_images; print(timing.seconds(lambda: {work}))")
    return float(took), 1000 * peak


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, ODSTKIT_CACHE=f"{name}/cache"):
        root = Path(name)
        few, many = (fill(root / str(count), count, (4000, 3000), 4) for count in (48, 480))
        size = (few / "class-0/0.jpg").stat().st_size / 1e6
        ours, theirs = interleaved(lambda: pack(few), lambda: image_folder(few), repeats=3)
        found = f"{theirs / ours:.1f} times faster: {48 / ours:.0f} photos a second against {48 / theirs:.0f}"
        yield f"Packing 12-megapixel JPEGs of {size:.1f} MB, against `ImageFolder` with `Resize`", found
        (short, small), (long, large) = cost(few), cost(many)
        found = f"{long / short:.1f} times the time, and {large:.0f} MB against {small:.0f}"
        yield "Ten times the photos", found
        files = fill(root / "files", 100_000, (32, 32), 100)
        pack(files, 32)
        [again] = interleaved(lambda: odstkit.read_images(files), repeats=3)
        yield "Opening 100,000 unchanged files again", f"{again:.1f} s"
