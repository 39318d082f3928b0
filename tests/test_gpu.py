"""These run on a bare GPU node. Those with a pretrained encoder are skipped if it lacks transformers."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from helpers import pictures, training_set
from searching import colour, until_done

import odstkit
from odstkit.compute.device import Device, choose_device
from odstkit.data.duplicates import nearest
from odstkit.methods import METHODS
from odstkit.recipe import SCRATCH_MODELS
from odstkit.training import rows
from odstkit.training.augment import augment
from odstkit.training.fast_trunk import CHECKED_STEPS, COMPILED

AVAILABLE = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
pretrained = pytest.mark.skipif(not find_spec("transformers"), reason="needs transformers")


@pytest.fixture(params=AVAILABLE)
def gpu(request, monkeypatch):
    if not AVAILABLE[request.param]:
        pytest.skip(f"this machine has no {request.param} GPU")
    monkeypatch.delenv("ODSTKIT_DEVICE")
    return request.param


def devices_of_export(result):
    odstkit.export(result, "found")
    return {tensor.device.type for tensor in torch.export.load("found/model.pt2").state_dict.values()}


def test_the_gpu_is_chosen_by_itself(gpu):
    assert choose_device().type == gpu
    assert gpu == "mps" or choose_device().precision != "float32"


def test_the_check_passes(gpu):
    found = odstkit.check()
    assert found["passed"], found["verdict"]
    assert found["dropped"].keys() <= {"torch.compile"}, found["verdict"]


@pytest.mark.parametrize("kind", ["photos", "digits"])
def test_augmentation_matches_the_cpus(gpu, kind):
    images = torch.tensor(pictures(np.arange(256) % 4, size=32))
    here, there = (augment(images.to(device), "strong", kind, np.random.default_rng(0)) for device in ("cpu", gpu))
    assert there.device.type == gpu
    assert ((here.int() - there.cpu().int()).abs() > 2).float().mean() < 0.02


@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_odst_learns_and_its_run_predicts_on_a_cpu(gpu, task, precision, monkeypatch):
    run = odstkit.Run(task, precision=precision).fit()
    assert run.info["device"]["name"] == gpu
    assert run.metrics["precision"].min() > 0.8
    monkeypatch.setenv("ODSTKIT_DEVICE", "cpu")
    assert (odstkit.predict(run, task.test)["label"] == np.array(task.classes)[task.test.labels]).mean() > 0.9


@pytest.mark.parametrize("model", SCRATCH_MODELS)
def test_every_network_trains(gpu, task, model):
    run = odstkit.Run(task, "oe", model=model, steps=5, lr=0.001, augment="photos", precision="auto")
    assert np.isfinite(run.score(0).logits).all()


def test_rows_read_from_disk_equal_resident_ones(gpu, task, monkeypatch):
    index = np.array([5, 700, 5])
    resident = rows.Rows(task.pool, Device(gpu))[index]
    monkeypatch.setattr(rows.Rows, "_resident", None)
    assert torch.equal(resident, rows.Rows(task.pool, Device(gpu))[index])


@pytest.mark.parametrize("method", [name for name in METHODS if not METHODS[name].outline().self_training])
def test_every_compared_method_trains(gpu, task, method):
    run = odstkit.Run(task, method, precision="auto", augment="photos").fit()
    assert run.metrics["test_accuracy"][0] > 0.6


def test_a_compiled_network_learns(gpu, task):
    if gpu != "cuda":
        pytest.skip("compiling is for CUDA")
    assert odstkit.Run(task, compile=True, precision="auto", rounds=1).fit().metrics["test_accuracy"].min() > 0.9


@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_never_waits_for_the_device(gpu, task, compiled):
    if gpu != "cuda":
        pytest.skip("only CUDA can report a wait")
    run = odstkit.Run(task, augment="photos", precision="auto", steps=200, compile=compiled)
    trainer = run.steps.models.trainer(run.steps.models.spec(1), training_set(run, 1))
    for step in range(1, CHECKED_STEPS + 1):
        trainer.step(step)
    assert trainer.fast_trunk.path == (COMPILED if compiled else None)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(CHECKED_STEPS + 1, 140):
            trainer.step(step)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(trainer.log.close_interval(139)["loss"])


def test_nearest_neighbours_equal_the_cpus(gpu):
    pixels = pictures(np.arange(600) % 4, size=32)
    here, there = (nearest(pixels[:100], odstkit.read_images(pixels[100:]), device) for device in ("cpu", gpu))
    assert np.array_equal(here, there)


@pretrained
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_embeddings_equal_the_cpus(gpu, photos, backbone, precision, monkeypatch, empty_cache):
    def embedded(precision):
        empty_cache()
        return torch.tensor(odstkit.Encoder(backbone, precision=precision).images(photos / "birds").vectors)

    there = embedded(precision)
    monkeypatch.setenv("ODSTKIT_DEVICE", "cpu")
    assert torch.cosine_similarity(embedded("float32"), there).min() > 0.999


@pretrained
def test_a_search_finds_its_class_and_exports_a_model_for_a_cpu(gpu, find, monkeypatch):
    search = until_done(find(precision="auto"))
    assert search.inputs.device.type == gpu
    assert list(search.scores.nlargest(20, "probability").id.map(colour)) == ["red"] * 20
    assert devices_of_export(search) == {"cpu"}
    monkeypatch.setenv("ODSTKIT_DEVICE", "cpu")
    assert (odstkit.predict("searches/s", "birds/red")["label"] == "red").mean() > 0.9


@pretrained
@pytest.mark.parametrize("settings", [{}, {"finetune": True, "lr": 0.001}], ids=["frozen", "fine-tuned"])
def test_a_run_on_folders_learns_and_exports_a_model_for_a_cpu(gpu, start, settings):
    run = start(precision="auto", rounds=1, **settings)
    assert run.info["device"]["name"] == gpu
    assert run.metrics["validation_accuracy"].min() > 0.9
    assert devices_of_export(run) == {"cpu"}
