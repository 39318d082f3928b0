"""What lets a run grow: no waiting for the device, work in blocks, and a known need of disk."""

import shutil
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import training_set
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import odstkit
from odstkit.compute.device import Device
from odstkit.data.shard import map_in_place
from odstkit.figures import whatif
from odstkit.selftrain.cost import disk_need
from odstkit.selftrain.models import Models
from odstkit.stages import Ranking, Scores
from odstkit.stages.purity import top_of
from odstkit.stages.scores import compact
from odstkit.training import rows


class Strays(TorchDispatchMode):
    """Collects the operations that mix the device's tensors with the CPU's, other than the copies that send them."""

    def __init__(self):
        super().__init__()
        self.mixed, self.seen = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        places = {
            each.device.type for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor) and each.ndim
        }
        self.seen |= {operation.__name__} if "meta" in places else set()
        self.mixed |= {operation.__name__} if len(places) > 1 and operation != torch.ops.aten.copy_.default else set()
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(("augment", "resident"), [("photos", True), ("digits", False)])
@pytest.mark.parametrize(("method", "round"), [("odst", 0), ("odst", 1), ("fixmatch", 0)])
def test_a_step_reads_nothing_back_and_leaves_no_operand_on_the_cpu(
    task, method, round, augment, resident, monkeypatch
):
    """The meta device holds no values, so any read-back fails."""
    run = odstkit.Run(task, method, augment=augment, ema=0.5)
    data = training_set(run, round)
    monkeypatch.setattr(rows, "HOST_BYTES", resident << 30)
    models = Models(task, run.steps.procedure, 0, Device("meta"))
    data = replace(models.inputs.training_set(task.labelled), targets=data.targets, selected=data.selected)
    trainer = models.trainer(models.spec(round), data)
    with Strays() as watch:
        trainer.step(1)
        trainer.step(2)
    assert not watch.mixed
    assert {"gather.default", "convolution_backward.default"} <= watch.seen
    with Strays() as watch:
        torch.ones(2, device="meta").gather(0, torch.zeros(1, dtype=torch.long))
    assert watch.mixed


def test_a_pool_read_from_disk_trains_to_the_same_weights(task, empty_cache, monkeypatch):
    found = []
    for room in (1 << 30, 0):
        empty_cache()
        monkeypatch.setattr(rows, "HOST_BYTES", room)
        found.append(odstkit.Run(task, "oe", steps=70, batch_size=4, out=str(room)).score(0).logits)
    assert np.array_equal(*found)


@given(st.integers(0, 1000), st.sampled_from([0.05, 0.5, 1, 2.7]), st.sampled_from([0.1, 3, 40]))
def test_compact_scores_keep_the_class_and_their_bound(seed, temperature, spread):
    logits = np.random.default_rng(seed).normal(9, spread, (200, 100)).astype(np.float32)
    stored = Scores(compact(logits, 100), 100, temperature)
    assert stored.logits.nbytes == logits.nbytes // 2
    assert np.array_equal(stored.top()[0], logits.argmax(axis=1))
    assert (
        np.abs(stored.probabilities() - softmax(logits.astype(float) / temperature, axis=1)).max() <= np.log(100) / 2048
    )


@given(st.integers(0, 1000))
def test_work_in_blocks_equals_sorting_at_once(seed):
    scores, barred = (
        Scores(np.random.default_rng(seed).integers(0, 4, (90, 3)).astype(np.float32), 3),
        np.array([4, 77]),
    )
    label, score = scores.top()
    order = np.argsort(-score, kind="stable")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("odstkit.stages.scores.BLOCK", 8)
        ranking = Ranking.of(scores, barred)
        assert np.array_equal(top_of(scores, 11)[0], order[:11])
    for k in range(3):
        wanted = order[(label[order] == k) & ~np.isin(order, barred)]
        assert np.array_equal(ranking.top(k, 90), (wanted, score[wanted]))


def test_the_explorers_counts_do_not_depend_on_its_stride(finished, monkeypatch):
    monkeypatch.setattr(whatif, "STRIDE", 7)
    run = finished["nsst"]
    outcome = whatif.WhatIf(run, 2).at(0.9, run.select(2).quota, False)
    assert outcome.precision == pytest.approx(run.metrics["precision"][2])
    assert 0 < outcome.precision < 1


@pytest.mark.parametrize(("method", "settings"), [("odst", {}), ("odst", {"purity": 0.8}), ("mtcf", {})])
def test_the_estimated_cost_covers_the_disk_that_a_run_takes_and_changes_nothing(task, method, settings, empty_cache):
    empty_cache()
    run = odstkit.Run(task, method, steps=5, **settings)
    before, first = run.estimate_cost(), run.estimate_cost(0)
    assert not list(run.path.glob("round-*"))
    assert before.seconds["training"] > 0
    assert first.disk <= before.disk
    need = disk_need(run.steps.models, list(range(run.rounds + 1)))[0]
    taken = sum(path.stat().st_size for path in run.fit().path.glob("round-*/**/*"))
    assert taken < need < 12 * taken
    assert str(before).startswith("About")
    assert str(run.estimate_cost()) == "This is already done."


def test_a_run_that_will_not_fit_is_refused_before_it_trains(task, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(2_000_000))
    with pytest.raises(odstkit.OdstError, match=r"needs about \d MB more .* has 2 MB free"):
        (run := odstkit.Run(task)).fit()
    assert not list(run.path.glob("round-*"))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 2, 1), (3, 0, 1, 2)])
def test_scattered_images_are_read_rightly_up_to_the_end_of_a_file(tmp_path, axes):
    wanted = np.random.default_rng(0).integers(256, size=(500, 9, 7, 3), dtype=np.uint8)
    stored = wanted.transpose(np.argsort(axes))
    (tmp_path / "pixels").write_bytes(b"header" + stored.tobytes())
    shard, scattered = map_in_place(tmp_path / "pixels", stored.shape, 6, axes), np.array([499, 0, 250, 499])
    assert np.array_equal(shard.take(scattered), wanted[scattered])
