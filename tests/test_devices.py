"""Choosing a device and a precision, saying which, and `odstkit check`."""

import json
import platform
import shutil
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import odstkit
from odstkit.api.selfcheck import comparisons
from odstkit.cli import main
from odstkit.compute import device, hardware, probes
from odstkit.compute.device import Device, choose_device
from odstkit.embeddings import Embedder
from odstkit.models.encoders import find_backbone
from odstkit.training import loop

pytestmark = pytest.mark.usefixtures("nothing_tried")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.delenv("ODSTKIT_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for kind in (torch.cuda, torch.mps):
        monkeypatch.setattr(kind, "is_available", lambda: False)
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(shutil, "which", lambda _: None)
    monkeypatch.setattr(hardware, "Path", lambda _: Path("absent"))


def refuse(message):
    def call(*_, **__):
        raise RuntimeError(message)

    return call


def test_a_gpu_that_torch_does_not_see_is_explained(no_gpu, monkeypatch):
    assert choose_device("float32").summary().endswith("CPU, 1 thread, in float32.")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert "The Mac's GPU is unused" in Device().summary()
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built without CUDA. Install a build for it from https://pytorch.org" in Device().summary()
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", refuse("The NVIDIA driver on your system is too old (found 12020). Please"))
    assert "CUDA 13.0 does not start: The NVIDIA driver on your system is too old (found 12020)." in Device().summary()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("ODSTKIT_DEVICE", "cuda")
    with pytest.raises(odstkit.OdstError, match=r"offers cpu.*CUDA_VISIBLE_DEVICES is ''"):
        choose_device()


def test_a_card_that_is_too_old_for_torch_is_passed_over_unless_it_was_asked_for(no_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    old = SimpleNamespace(
        **vars(torch) | {"ones": refuse("CUDA error: no kernel image is available\nFor debugging...")}
    )
    monkeypatch.setattr(hardware, "torch", old)
    monkeypatch.setattr(
        hardware, "_fault", lambda name, real=hardware._fault.__wrapped__: "" if name == "cpu" else real(name)
    )
    assert choose_device("float32") == Device()
    assert "no kernel image is available. Install a" in Device().summary()
    monkeypatch.setenv("ODSTKIT_DEVICE", "cpu")
    assert Device().summary().endswith("The GPU is unused, since ODSTKIT_DEVICE is 'cpu'.")
    monkeypatch.setenv("ODSTKIT_DEVICE", "cuda")
    with pytest.raises(odstkit.OdstError, match="The GPU cannot compute"):
        choose_device()


def test_a_run_leaves_bfloat16_on_a_card_that_emulates_it(monkeypatch, capsys):
    monkeypatch.setattr(device, "device_name", lambda: "cuda")
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(probes, "try_pass", lambda *_: None)
    before = {"name": "cuda", "precision": "bfloat16"}
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    assert choose_device("bfloat16", before).precision == "bfloat16"
    assert not capsys.readouterr().out
    assert choose_device("auto", before).precision == "float16"
    assert "only emulates" in capsys.readouterr().out
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    assert choose_device("auto", before).precision == "bfloat16"
    assert choose_device("auto", before | {"precision": "float16"}).precision == "float16"


def test_the_precision_is_timed_once_and_outlasts_trimming(empty_cache, monkeypatch):
    def in_a_new_process():
        device._fastest_precision.cache_clear()
        return choose_device().precision

    empty_cache()
    results = [True, False]
    monkeypatch.setattr(probes, "bfloat16_is_faster", lambda _: results.pop(0))
    assert in_a_new_process() == "bfloat16"
    odstkit.cache_usage(trim=True, everything=True)
    assert in_a_new_process() == "bfloat16"
    assert results == [False]
    next(Path().glob("cache-0/precision/*.json")).write_text("[")
    assert in_a_new_process() == "float32"


def test_a_half_precision_that_computes_wrongly_is_dropped(empty_cache, monkeypatch, capsys):
    empty_cache()
    monkeypatch.setattr(probes, "bfloat16_is_faster", lambda _: True)
    real = torch.nn.functional.conv2d
    monkeypatch.setattr(
        probes.F, "conv2d", lambda *given, **more: real(*given, **more) * (1 - 2 * torch.is_autocast_enabled("cpu"))
    )
    assert choose_device().precision == "float32"
    assert "without bfloat16" in capsys.readouterr().out


def test_every_run_names_its_device_once_and_records_it(task, empty_cache, capsys):
    empty_cache()
    odstkit.Run(task, "oe", steps=2).train()
    assert capsys.readouterr().out.count("Device: ") == 1
    run = odstkit.Run(task, steps=2, rounds=1).fit()
    assert capsys.readouterr().out.count(Device().summary()) == 1
    recorded = json.loads((run.path / "round-1/training.json").read_text())["device"]
    assert recorded == {"name": "cpu", "precision": "float32", "fast_path": None}


def test_an_embedding_batch_is_sized_from_the_free_memory(backbone, monkeypatch):
    """The tiny encoder's largest tensor is the 28 x 28 x 3 floats of its input."""
    monkeypatch.setattr(Device, "free_memory", lambda _: 40 * 16 * 28 * 28 * 12)
    assert Embedder(find_backbone(backbone).viewing("centre"), None, Device()).batch == 31


@pytest.fixture
def quick_check(monkeypatch):
    monkeypatch.setattr(comparisons, "NETWORK", "small-cnn")
    monkeypatch.setattr(comparisons, "TURNS", {"cpu": 1})
    monkeypatch.setattr(device, "_fastest_precision", lambda _: "float32")


def test_the_check_passes_prints_a_verdict_and_saves_json(quick_check, capsys):
    state = torch.get_rng_state()
    assert main(["check", "--out", "new/check.json"]) == 0
    assert torch.equal(state, torch.get_rng_state())
    found, printed = json.loads(Path("new/check.json").read_text()), capsys.readouterr().out
    checks = {each["name"]: each for each in found["checks"]}
    assert list(checks) == ["augmentation", "forward", "backward", "step", "scoring", "resuming", "every method"]
    assert 0 < checks["backward"]["difference"] < 0.02
    assert checks["resuming"]["difference"] == 0
    assert all(each["plain_seconds"] > 0 and each["fast_seconds"] > 0 for each in list(checks.values())[:5])
    assert found["format"] == 1
    assert found["passed"]
    assert found["versions"]["torch"] in printed
    assert printed.startswith("Device: ")
    assert "Verdict: passed" in printed


def test_the_check_finds_faults_goes_on_and_fails(quick_check, monkeypatch, capsys):
    def drifting(self, step, real=loop.Trainer.step):
        real(self, step)
        if self.device.fast:
            self.model.head.weight.data += 0.01 * next(numbers)

    numbers = count()
    monkeypatch.setattr(loop.Trainer, "step", drifting)
    monkeypatch.setattr(comparisons, "METHODS", {name: comparisons.METHODS[name] for name in ("oe", "ds3l")})
    monkeypatch.setattr("odstkit.methods.ds3l.Ds3l.look_ahead", refuse("derivative is not implemented"))
    monkeypatch.setattr(comparisons, "augment", refuse("no such kernel"))
    assert main(["check", "--out", "check.json"]) == 1
    checks = {each["name"]: each for each in json.loads(Path("check.json").read_text())["checks"]}
    assert [name for name in checks if checks[name]["passed"]] == ["forward", "backward", "scoring"]
    assert checks["every method"]["note"] == "ds3l: derivative is not implemented"
    assert "Traceback" in checks["augmentation"]["error"]
    assert "Verdict: FAILED in augmentation, every method, resuming, step." in capsys.readouterr().out
    assert not comparisons.Finding("step", "float16", float("nan"), 1).passed
    with pytest.raises(odstkit.OdstError, match="no name for a JSON file"):
        odstkit.check(".")
