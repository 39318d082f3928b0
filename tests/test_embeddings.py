"""The embedding cache, its commands, and the nearest images."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from children import two_ranks
from helpers import photo, pictures
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import odstkit
from odstkit import Encoder, OdstError, Run
from odstkit.cli import main
from odstkit.compute.device import Device
from odstkit.data import decode
from odstkit.data.originals import tiles
from odstkit.embeddings import Embedder, Features
from odstkit.storage.files import cache_root
from odstkit.storage.keyed import KeyedStore


@pytest.fixture
def roll(photos, empty_cache):
    empty_cache()
    return shutil.copytree(photos / "roll", Path("roll"))


@pytest.fixture
def work(monkeypatch):
    """Counts the images that are decoded and embedded."""
    counts, open, forward = {"decoded": 0, "embedded": 0}, decode._open, Embedder.forward

    def counted_open(*given, **more):
        counts["decoded"] += 1
        return open(*given, **more)

    def counted_forward(self, pixels):
        counts["embedded"] += len(pixels)
        return forward(self, pixels)

    monkeypatch.setattr(decode, "_open", counted_open)
    monkeypatch.setattr(Embedder, "forward", counted_forward)
    return counts


def cache_size():
    return sum(file.stat().st_size for file in cache_root().rglob("*") if file.is_file())


@given(st.lists(st.dictionaries(st.sampled_from([0, 1, 7, 2**64 - 1]), st.binary(min_size=1)), max_size=4), st.data())
def test_a_keyed_store_gives_the_latest_value_or_after_damage_none_or_an_earlier_one(tmp_path_factory, batches, data):
    store, keys = KeyedStore(tmp_path_factory.mktemp("store")), np.array([0, 1, 7, 2**64 - 1], np.uint64)

    def read():
        return [value and bytes(value) for value in store.snapshot().read(keys)]

    for batch in batches:
        store.add(np.array(list(batch), np.uint64), list(batch.values()))
    written = [[batch[key] for batch in batches if key in batch] for key in keys.tolist()]
    assert read() == [values[-1] if values else None for values in written]
    for file in store.folder.glob("*.bin"):
        os.truncate(file, data.draw(st.integers(0, file.stat().st_size)))
    store.add(keys[:1], [b"new"])
    assert read()[0] == b"new"
    assert all(got in (None, *all_of) for got, all_of in zip(read()[1:], written[1:], strict=True))


def test_moving_renaming_and_adding_cost_only_the_new_images(roll, backbone, work):
    before, size = odstkit.embed(roll, model=backbone), cache_size()
    wanted = dict(zip(before.ids, before.vectors.tolist(), strict=True))
    assert work["embedded"] == 300
    assert not list(cache_root().rglob("pixels.bin"))
    Path("moved").mkdir()
    for id in wanted:
        shutil.copyfile(roll / id, Path("moved", id.replace("/", "+")))
    shutil.rmtree(roll)
    work.update(decoded=0, embedded=0)
    after = odstkit.embed("moved", model=backbone)
    assert work == {"decoded": 0, "embedded": 0}
    assert cache_size() < size + 300 * 150
    assert dict(zip((id.replace("+", "/") for id in after.ids), after.vectors.tolist(), strict=True)) == wanted
    photo(0, 5000).save("moved/new.jpg")
    shutil.copy("moved/new.jpg", "moved/copy.jpg")
    assert len(odstkit.embed("moved", model=backbone)) == 302
    assert work["embedded"] == 1


def test_pixels_on_demand_equal_packed_ones_from_any_order_of_an_archive(roll, backbone):
    with tarfile.open("roll.tar.gz", "w:gz") as archive:
        archive.add(roll)
    encoder, rows = Encoder(backbone), np.array([250, 3, 250, 17])
    light = encoder.images("roll.tar.gz").images
    packed = odstkit.data.readers.read_source("roll.tar.gz", encoder.backbone.framing(None, keep_pixels=True))
    assert not light.has_pixels
    assert np.array_equal(light.take(rows), packed.take(rows))
    assert np.array_equal(encoder.embedder.keys(light), encoder.embedder.keys(packed))
    assert not np.isin(
        encoder.embedder.keys(odstkit.read_images("roll.tar.gz", 28)), encoder.embedder.keys(light)
    ).any()


def test_a_task_without_pixels_still_fine_tunes_and_a_run_opens_with_its_pool_unplugged(start, quick):
    run = start()
    assert Run(run.task, "plain", finetune=True, purity=None, steps=2).fit().finished
    wanted = tiles(run.task.pool, np.arange(3))
    shutil.rmtree("roll")
    assert odstkit.resume(run.path, rounds=1).finished
    assert tiles(Run.open(run.path).task.pool, np.arange(3)) == wanted


def test_a_file_that_goes_before_it_is_embedded_is_named_and_the_rest_is_kept(roll, backbone, work):
    encoder = Encoder(backbone)
    images = odstkit.data.readers.read_source(roll, encoder.framing)
    (roll / images.ids[0]).unlink()
    with pytest.raises(OdstError, match=f"1 images cannot be read again, such as .*{images.ids[0]}"):
        encoder.images(images)
    assert len(encoder.images(roll)) == work["embedded"] == 299


def test_embedding_backs_off_when_memory_runs_out(roll, backbone, capsys):
    encoder, sizes = Encoder(backbone), []

    def limited(_network, given):
        sizes.append(len(given[0]))
        if len(given[0]) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")

    encoder.embedder.network.register_forward_pre_hook(limited)
    limit = 0
    with pytest.raises(OdstError, match="out of memory on one image"):
        encoder.images(roll)
    encoder.embedder.batch, limit, sizes = 256, 70, []
    found = encoder.images(roll)
    assert sizes == [256, 128, 64, 64, 64, 64, 44]
    assert "batches of 64" in capsys.readouterr().out
    assert found.vectors[-5:] == pytest.approx(
        encoder.embedder.forward(found.images.take(np.arange(295, 300))).vectors, abs=1e-5
    )


class Loud(torch.nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1) * 1e6)


def test_an_overflow_is_computed_again_in_float32_and_nan_is_never_cached(roll):
    encoder = Encoder(Loud(192, 4), 8)
    images = odstkit.read_images(roll, 8)
    assert np.isfinite(Embedder(encoder.backbone, 8, Device("cpu", "float16")).embed(images).take(np.arange(300))).all()
    encoder.embedder.network[1][0].bias.fill_(torch.nan)
    with pytest.raises(OdstError, match="not finite"):
        encoder.images(images)
    assert len(encoder.embedder.missing(images)) == 300


@pytest.mark.skipif(not hasattr(psutil.Process, "num_fds"), reason="counts POSIX file descriptors")
def test_no_file_stays_open_for_a_shard(roll, backbone, monkeypatch):
    monkeypatch.setattr("odstkit.data.pack.SHARD_ROWS", 5)
    before = psutil.Process().num_fds()
    kept = [odstkit.read_images(roll), odstkit.embed(roll, model=backbone).images]
    assert all(len(each.shards) == 60 and len(each.take(np.arange(300))) for each in kept)
    assert psutil.Process().num_fds() < before + 5


def test_the_embed_command_and_its_mistakes(roll, backbone, capsys):
    (roll / "broken.jpg").write_bytes(b"no")
    line = ["embed", "roll", "--set", f"model={backbone}", "image_size=14", "--out"]
    assert main([*line, "out/e.npz"]) == main([*line, "out/e.npz"]) == 0
    assert Path("out/e.skipped.csv").exists()
    saved, wanted = np.load("out/e.npz"), odstkit.embed(roll, model=backbone, image_size=14)
    assert saved["ids"].tolist() == wanted.ids
    assert np.array_equal(saved["embeddings"], wanted.vectors)
    np.savez("mine.npz", images=np.zeros(3))
    Path("empty").mkdir()
    for arguments, message in [
        ([*line, "mine.npz"], "holds something else"),
        ([*line, "e.csv"], "ends in .npz"),
        ([*line, "e.npz", "--set", "steps=3"], "Unknown setting for embedding"),
        ([*line, "e.npz", "--set", "model=small-cnn"], "no pretrained weights"),
        (["embed", "empty", *line[2:], "e.npz"], "no images"),
    ]:
        assert main(arguments) == 1
        assert message in capsys.readouterr().err


def test_torchrun_splits_the_embedding_of_a_command_and_of_a_run(roll, photos, quick):
    program = f"""
import os, pathlib, odstkit
from odstkit.embeddings import Embedder
counts, forward = [], Embedder.forward
Embedder.forward = lambda self, pixels: (counts.append(len(pixels)), forward(self, pixels))[1]
odstkit.embed("roll", "e.npz", model={quick["model"]!r}, image_size=14)
odstkit.run(labelled={str(photos / "birds")!r}, pool="roll", **{quick!r})
pathlib.Path("rank-" + os.environ["RANK"]).write_text(str(sum(counts)))
"""
    assert [rank.wait() for rank in two_ranks(program)] == [0, 0]
    assert [int(Path(f"rank-{rank}").read_text()) for rank in (0, 1)] == [324, 324]
    assert np.load("e.npz")["embeddings"].shape == (300, 32)
    assert Run.open("runs/birds/odst-0").finished


def kinds(table, rebuilding):
    return set(table["what"][table["rebuilding"] == rebuilding])


def test_trimming_keeps_what_cannot_be_rebuilt(empty_cache, start, backbone, work, capsys):
    empty_cache()
    run, in_memory = start(), odstkit.read_images(pictures([0, 1]))
    odstkit.read_images("birds")
    shutil.copytree("birds", "gone")
    photo(0, 4000).save("gone/only.jpg")
    gone, lost = odstkit.read_images("gone"), odstkit.embed("gone", model=backbone, precision="float32")
    shutil.rmtree("gone")
    work.update(embedded=0)
    table = odstkit.cache_usage()
    assert abs(table["bytes"].sum() - cache_size()) < 1000
    assert "Embeddings" in kinds(table, "slow")
    assert {"Packed pixels", "Shared base models"} <= kinds(table, "quick")

    assert main(["cache", "--trim"]) == 0
    assert "after trimming" in capsys.readouterr().out
    assert not kinds(odstkit.cache_usage(), "quick")
    assert odstkit.resume(run.path, rounds=1)
    assert not work["embedded"]
    assert main(["cache", "--trim", "--all"]) == 0
    assert cache_size() < table["bytes"].sum() / 5
    assert all(shard.intact for images in (in_memory, gone, lost.images) for shard in images.shards)
    only = lost.images.subset(np.array([lost.ids.index("only.jpg")]))
    assert len(lost.encoder.images(only).vectors) == len(tiles(only, np.arange(1))) == 1
    assert not work["embedded"]
    assert odstkit.resume(run.path, rounds=2).finished
    assert work["embedded"] == 348


def clustered(count, seed=0):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(30, 24))[random.integers(30, size=count)]
    return (centres + random.normal(size=(count, 24))).astype("f4")


def test_the_nearest_rows_are_scikit_learns(monkeypatch):
    monkeypatch.setattr("odstkit.embeddings.features.BLOCK", 70)
    vectors, queries = clustered(500), clustered(6, 1)
    rows, cosines = Features(vectors, np.arange(500)).nearest(queries, 90)
    distances, wanted = NearestNeighbors(metric="cosine").fit(vectors).kneighbors(queries, 90)
    assert np.array_equal(rows, wanted)
    assert cosines == pytest.approx(1 - distances, abs=1e-5)


def test_the_nearest_images_to_a_photo(roll, backbone):
    found = odstkit.embed(roll, model=backbone)
    table = found.nearest(roll / found.ids[7], 5)
    assert table["id"][0] == found.ids[7]
    assert table["similarity"].is_monotonic_decreasing
    assert found.nearest(found.vectors[7], 5)["row"].equals(table["row"])
    assert len(found.nearest(found.vectors[0], 999)) == 300
    with pytest.raises(OdstError, match="must be 32 finite numbers"):
        found.nearest(np.ones(3))
