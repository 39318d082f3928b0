"""The embedding cache and the CPU's paths, on the photos under ODSTKIT_DATA: photos/clothing.zip and flowers.zip."""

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
    ("facebook/dinov2-small", 112, 1000),
    ("facebook/dinov2-small", 224, 200),
    ("facebook/dinov2-base", 154, 100),
)


def unpack_photos(folder: Path, count: int) -> None:
    for name in ("clothing", "flowers"):
        with zipfile.ZipFile(Path(os.environ.get("ODSTKIT_DATA", "data"), "photos", f"{name}.zip")) as archive:
            members = [member for member in archive.namelist() if member.endswith(".jpg")]
            archive.extractall(folder, np.random.default_rng(SEED).choice(members, count // 2, replace=False).tolist())


def cache_rows(folder: Path, count: int = 200) -> Iterator[Row]:
    unpack_photos(photos := folder / "photos", count)
    encoder = odstkit.Encoder()
    first = seconds(partial(encoder.images, photos))
    size = odstkit.cache_usage()["bytes"].sum() / count
    yield f"Cache for a photo, default encoder, {count} photos", f"{size / 1000:.1f} kB", "12 kB"
    (moved := folder / "moved").mkdir()
    for number, file in enumerate(photos.rglob("*.jpg")):
        shutil.copyfile(file, moved / f"{number}.jpeg")
    shutil.rmtree(photos)
    with patch.object(Image, "open", wraps=Image.open) as decode, patch.object(Embedder, "forward") as embed:
        again = seconds(partial(encoder.images, moved))
    found = f"{again:.2f} s against {first:.0f} s; {decode.call_count} decoded, {embed.call_count} embedded"
    yield "Embedding them again, all moved and renamed", found, "Only reading and hashing"


@torch.no_grad()
def cpu_row(folder: Path, model: str, size: int, count: int) -> Row:
    exact, quick = (odstkit.Encoder(model, size, precision="float32", int8=int8) for int8 in (False, True))
    unpack_photos(photos := folder / f"photos-{count}", count)
    pixels = read_source(photos, exact.framing).take(np.arange(count))
    plain, prepare = AutoModel.from_pretrained(model).eval(), exact.backbone.pixels(size)

    def usual(part: np.ndarray) -> np.ndarray:
        batches = prepare(torch.from_numpy(part)).contiguous().split(16)
        return torch.cat([plain(batch).pooler_output for batch in batches]).numpy()

    sides, few = (usual, exact.embedder.forward, quick.embedder.forward), pixels[: max(8, count // 30)]
    theirs, ours, in_int8 = interleaved(*(partial(side, few) for side in sides), repeats=3)
    cosine = torch.cosine_similarity(*(torch.from_numpy(side(pixels)) for side in (usual, quick.embedder.forward)))
    under = int((cosine < 0.99).sum())
    return (
        f"`{model}` at {size}, against plain transformers at {len(few) / theirs:.1f} images a second",
        f"float32: {theirs / ours:.2f} times. `int8`: {theirs / in_int8:.2f} times, with a mean cosine of "
        f"{cosine.mean():.4f}; the least is {cosine.min():.4f}, and {under} of {count:,} are under 0.99",
        "1.5 times, at 0.99 for every image",
    )


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as name,
        patch.dict(os.environ, ODSTKIT_CACHE=f"{name}/cache", ODSTKIT_DEVICE="cpu"),
    ):
        yield from cache_rows(Path(name))
        yield from (cpu_row(Path(name), *case) for case in CPU_CASES)
