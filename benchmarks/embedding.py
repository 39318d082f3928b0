"""The embedding cache and the encoders' speed, on photos/clothing.zip and flowers.zip under ODSTKIT_DATA."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from timing import Row, interleaved, seconds
from transformers import AutoModel

import odstkit
from odstkit.data.readers import read_source
from odstkit.embeddings import Embedder

SEED = 16
CPU_CASES = (
    ("facebook/dinov2-small", 112, 32),
    ("facebook/dinov2-small", 224, 8),
    ("facebook/dinov2-base", 154, 8),
)


def unpack_photos(folder: Path, count: int) -> None:
    for name in ("clothing", "flowers"):
        with zipfile.ZipFile(Path(os.environ.get("ODSTKIT_DATA", "data"), "photos", f"{name}.zip")) as archive:
            members = [member for member in archive.namelist() if member.endswith(".jpg")]
            archive.extractall(folder, np.random.default_rng(SEED).choice(members, count // 2, replace=False).tolist())


def cache_rows(folder: Path, count: int = 200) -> Iterator[Row]:
    photos, moved = folder / "photos", folder / "moved"
    unpack_photos(photos, count)
    encoder = odstkit.Encoder()
    first = seconds(partial(encoder.images, photos))
    size = odstkit.cache_usage()["bytes"].sum() / count
    yield f"Cache for a photo, default encoder, {count} photos", f"{size / 1000:.1f} kB"
    moved.mkdir()
    for number, file in enumerate(photos.rglob("*.jpg")):
        shutil.copyfile(file, moved / f"{number}.jpeg")
    shutil.rmtree(photos)
    with patch.object(Image, "open", wraps=Image.open) as decode, patch.object(Embedder, "forward") as embed:
        again = seconds(partial(encoder.images, moved))
    found = f"{again:.2f} s against {first:.0f} s; {decode.call_count} decoded, {embed.call_count} embedded"
    yield "Embedding them again, all moved and renamed", found


@torch.no_grad()
def cpu_row(folder: Path, model: str, size: int, count: int) -> Row:
    encoder = odstkit.Encoder(model, size, precision="float32")
    photos = folder / f"photos-{count}"
    unpack_photos(photos, count)
    pixels = read_source(photos, encoder.framing).take(np.arange(count))
    plain, prepare = AutoModel.from_pretrained(model).eval(), encoder.backbone.pixels(encoder.framing.size)

    def usual() -> None:
        for batch in prepare(torch.from_numpy(pixels)).contiguous().split(16):
            plain(batch)

    theirs, ours = interleaved(usual, partial(encoder.embedder.forward, pixels), repeats=3)
    found = f"{count / ours:.1f} images a second, against {count / theirs:.1f} for plain transformers"
    return f"`{model}` at {size}, in float32", found


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as name,
        patch.dict(os.environ, ODSTKIT_CACHE=f"{name}/cache", ODSTKIT_DEVICE="cpu"),
    ):
        yield from cache_rows(Path(name))
        yield from (cpu_row(Path(name), *case) for case in CPU_CASES)
