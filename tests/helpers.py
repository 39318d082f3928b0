"""Small made-up data for the tests."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import odstkit
from odstkit.labels.answers import Answer, Label

CLASSES = ["<b>x</b>", "=green", "blue"]
COLOURS = np.array([(200, 60, 60), (60, 200, 60), (60, 60, 200), (130, 130, 130)])
MANIFEST = """
format = 1
size = 12
labelled = [{ source = "known", per_class = 6 }]
validation = [{ source = "known", per_class = "$validation" }]
test = [{ source = "known", per_class = 20 }]
ood_validation = [{ source = "other", count = 60 }]
pool = [{ source = "other", count = 600 }, { source = "known", count = "$relevant" }]
ood_test.grey = [{ source = "other", count = 40 }]
sources.known.path = "./known.npz"
sources.other.path = "./other.npz"
recipe.steps = 30
recipe.batch_size = 16
recipe.rounds = 2
recipe.alpha = 0.9
recipe.augment = "none"
recipe.quota = 2
recipe.precision = "float32"
recipe.min_target_temperature = 0
"""


def pictures(labels, seed=0, size=12, spread=25):
    """Noise over a colour for each class. Label 3 is grey, and no class."""
    random = np.random.default_rng(seed)
    colour = COLOURS[labels] + random.normal(0, spread, (len(labels), 3))
    return (colour[:, None, None] + random.normal(0, 30, (len(labels), size, size, 3))).clip(0, 255).astype(np.uint8)


def tiny_task(folder, validation=20, relevant=120):
    labels = np.arange(90 + 3 * validation + relevant) % 3
    np.savez(folder / "known.npz", images=pictures(labels), labels=np.array(CLASSES)[labels])
    np.savez(folder / "other.npz", images=pictures(np.full(700, 3), 1), labels=["grey"] * 700)
    (folder / "tiny.toml").write_text(MANIFEST + f"settings = {{ {validation = }, {relevant = } }}")
    return folder / "tiny.toml"


def task_without_truth(folder):
    """The tiny task, with nothing known about its pool."""
    manifest = tiny_task(folder)
    np.save(folder / "pool.npy", pictures(np.minimum(3, np.arange(720) % 18), 2))
    lines = [line for line in manifest.read_text().splitlines() if not line.startswith("pool =")]
    manifest.write_text("\n".join([*lines, 'pool = [{ source = "pool" }]', 'sources.pool.path = "./pool.npy"']))
    return manifest


def photo(label, seed, size=(60, 44)):
    """Blotches, which survive resizing and JPEG as a photo's content does."""
    return Image.fromarray(pictures([label], seed, 14, spread=10)[0]).resize(size, Image.Resampling.BICUBIC)


def write_photos(root):
    seeds = iter(range(10_000))
    for label, name in enumerate(["red", "=green", "blue"]):
        (root / "birds" / name).mkdir(parents=True)
        for number in range(16):
            photo(label, next(seeds)).save(root / "birds" / name / f"{number}.jpg", quality=95)
    for number in range(300):
        label = number % 3 if number < 60 else 3
        (root / "roll" / str(2020 + number % 2)).mkdir(parents=True, exist_ok=True)
        photo(label, next(seeds), (44, 60)).save(root / "roll" / str(2020 + number % 2) / f"{label}-{number}.jpg")
    return root


def save_backbone(folder):
    """A tiny DINOv2 with random weights, in the hub's layout."""
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=28, patch_size=7)
    Dinov2Model(config).save_pretrained(folder)
    BitImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 28, "width": 28}).save_pretrained(folder)
    return str(folder)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def lopsided(seed=0, size=32):
    """An image that no flip, transposition or change of channel order leaves alone."""
    return np.random.default_rng(seed).integers(0, 256, (size, size, 3), dtype=np.uint8)


def command(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "odstkit", *map(str, arguments)], text=True, **options)


def same_weights(first, second):
    first, second = (each if isinstance(each, dict) else each.state_dict() for each in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


def answer(run, rows, answer, name=None, drawn="review"):
    """Save one answer about each of these pool rows."""
    pool, rows = run.task.pool, np.asarray(rows)
    pairs = zip(pool.hashes_at(rows).tolist(), pool.ids_at(rows), strict=True)
    return run.labels.add([Answer(Label(content, id, drawn, answer, name)) for content, id in pairs])


def contents(folder):
    """Every visible file below a folder, by its name there."""
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def trainer_of(task, method, **options):
    """A method's trainer before its first step. `options` are addressed to that method."""
    run = odstkit.Run(
        task, method, out=tempfile.mkdtemp(dir="."), **{f"{method}.{key}": value for key, value in options.items()}
    )
    torch.manual_seed(0)
    return run.steps.models.trainer(run.steps.models.spec(0), run.steps.base_set())


def training_set(run, round):
    """What the main model of a round learns from."""
    if round == 0:
        return run.steps.base_set()
    previous = run.steps.round(round - 1)
    return run.steps.student_set(round, run.targets(round - 1), run.steps.training_answers(previous))


def tag(path, text):
    """Write a comment into a JPEG as a photo manager would, and leave its compressed pixels alone."""
    content = Path(path).read_bytes()
    Path(path).write_bytes(content[:2] + b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text.encode() + content[2:])
