"""Reading photos: the figures of docs/your-images.md.

python benchmarks/packing.py

The photos are made up: one of scikit-learn's sample photos, enlarged to 12 megapixels, with noise as a sensor's.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from sklearn.datasets import load_sample_image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import odstkit

CORES = os.cpu_count() or 1


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def fill(folder: Path, count: int, size: tuple[int, int], kinds: int) -> Path:
    """`count` files, which are links to a few distinct ones so as to spare the disk."""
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
    """Seconds, and the peak of memory that is not mapped from disk, in a new process."""
    shutil.rmtree(os.environ["ODSTKIT_CACHE"], ignore_errors=True)
    program = "import sys, time; from odstkit import read_images; t = time.time(); read_images(sys.argv[1], 224); "
    child = psutil.Popen([sys.executable, "-c", program + "print(time.time() - t)", folder], stdout=subprocess.PIPE)
    peak = 0
    while child.poll() is None:
        memory = child.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.02)
    return float(child.stdout.read()), peak / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        os.environ["ODSTKIT_CACHE"] = str(root / "cache")
        few, many = (fill(root / str(count), count, (4000, 3000), 4) for count in (96, 960))
        print(f"12-megapixel JPEGs of {(few / 'class-0/0.jpg').stat().st_size / 1e6:.1f} MB, on {CORES} cores")
        pairs = [(seconds(lambda: pack(few)), seconds(lambda: image_folder(few))) for _ in range(3)]
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        print(f"96 photos: {ours:.2f} s, against {theirs:.2f} s for ImageFolder: {theirs / ours:.1f} times faster")
        (short, small), (long, large) = cost(few), cost(many)
        print(f"Ten times the photos: {long / short:.1f} times the time, and {large:.0f} MB against {small:.0f} MB")
        pack(files := fill(root / "files", 100_000, (32, 32), 100), 32)
        again = statistics.median(seconds(lambda: odstkit.read_images(files)) for _ in range(3))
        print(f"Opening 100,000 unchanged files again: {again:.2f} s")


if __name__ == "__main__":
    main()
