"""These need only the core's dependencies, so they run on a bare GPU node."""

import numpy as np
import pytest
import torch
from helpers import pictures

import odstkit
from odstkit.recipe import SCRATCH_MODELS
from odstkit.training import rows
from odstkit.training.augment import augment
from odstkit.training.device import Device, choose_device

AVAILABLE = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


@pytest.fixture(params=AVAILABLE)
def gpu(request, monkeypatch):
    if not AVAILABLE[request.param]:
        pytest.skip(f"this machine has no {request.param} GPU")
    monkeypatch.delenv("ODSTKIT_DEVICE")
    return request.param


def test_the_gpu_is_chosen_by_itself(gpu):
    assert choose_device().type == gpu and (gpu == "mps" or choose_device().precision != "float32")


@pytest.mark.parametrize("kind", ["photos", "digits"])
def test_augmentation_matches_the_cpus(gpu, kind):
    images = torch.tensor(pictures(np.arange(256) % 4, size=32))
    here, there = (augment(images.to(device), "strong", kind, np.random.default_rng(0)) for device in ("cpu", gpu))
    assert there.device.type == gpu and ((here.int() - there.cpu().int()).abs() > 2).float().mean() < 0.02


@pytest.mark.parametrize("precision", ["auto", "float16", "float32"])
def test_odst_learns_and_its_run_predicts_on_a_cpu(gpu, task, precision, monkeypatch):
    run = odstkit.Run(task, precision=precision).fit()
    assert run.info["device"]["name"] == gpu and run.metrics["precision"].min() > 0.8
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


@pytest.mark.parametrize("kind", ["photos", "digits"])
def test_augmentation_never_reads_back_from_the_device(kind):
    """The meta device holds no values, so any read-back fails. This one needs no GPU."""
    found = augment(
        torch.empty(512, 32, 32, 3, dtype=torch.uint8, device="meta"), "strong", kind, np.random.default_rng(0)
    )
    assert (found.device.type, found.shape, found.dtype) == ("meta", (512, 32, 32, 3), torch.uint8)
