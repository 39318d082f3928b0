"""Each fast path gives the plain one's results, and one that does not is dropped with a line that says why."""

import weakref
from contextlib import nullcontext
from dataclasses import replace

import imitations
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import same_weights
from torch import nn

from odstkit.api.selfcheck.comparisons import trainer_on
from odstkit.compute import batching, fast_paths, probes
from odstkit.compute.device import Device, PlainDevice
from odstkit.methods.ds3l import PoolByIndex
from odstkit.methods.fixmatch import FixMatch
from odstkit.models import TRUNKS, convnets
from odstkit.training import fast_trunk, logits_of
from odstkit.training.fast_trunk import COMPILED

pytestmark = pytest.mark.usefixtures("nothing_tried")


def small(device=None, method="oe", **settings):
    return trainer_on(device or Device(), method, 8, **{"model": "small-cnn", "batch_size": 4} | settings)


def trained(trainer, steps=6):
    for step in range(1, steps + 1):
        trainer.step(step)
    return trainer


def compile_as(monkeypatch, stand_in):
    """Let `stand_in(trunk)` take the place of the compiled trunk."""
    monkeypatch.setattr(fast_trunk, "compile_trunk", lambda trunk, _: stand_in(trunk))


def test_a_compiled_trunk_trains_to_the_very_same_weights(monkeypatch):
    """The network draws random numbers, and the loss changes with the step. torch traces it, and makes no kernels."""

    def network():
        return convnets.pooled(*convnets.layer(3, 8), convnets.ShakeDrop(0.5), *convnets.layer(8, 8)), 8

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    graphs = []
    monkeypatch.setitem(TRUNKS, "small-cnn", network)
    compile_as(monkeypatch, lambda trunk: torch.compile(trunk.forward, dynamic=False, backend=backend))
    plain, compiled = (trained(small(method="pseudo-label", ema=0.5, compile=on)) for on in (False, True))
    assert compiled.fast_trunk.path == COMPILED
    assert len(graphs) == 1
    assert same_weights(plain.model, compiled.model)
    assert same_weights(plain.average, compiled.average)


def stale(trunk):
    seen = []

    def forward(inputs):
        seen.append(inputs)
        return trunk(seen[0])

    return forward


def wrong_gradients(trunk):
    return lambda inputs: 3 * (found := trunk(inputs)) - 2 * found.detach()


def no_statistics(trunk):
    copies = {name: buffer.clone() for name, buffer in trunk.named_buffers()}
    return lambda inputs: torch.func.functional_call(trunk, copies, inputs)


def not_finite(trunk):
    return lambda inputs: trunk(inputs) * torch.nan


def needs_triton(_trunk):
    raise RuntimeError("Cannot find a working triton installation.\nEither the package is not installed or...")


@pytest.mark.parametrize(
    ("faulty", "reason"),
    [
        (wrong_gradients, "its gradients differ from the plain ones by 200.0%"),
        (no_statistics, "its statistics differ"),
        (not_finite, "its features differ"),
        (stale, "its features differ"),
        (needs_triton, "Cannot find a working triton installation."),
    ],
)
def test_a_faulty_path_is_dropped_in_one_line_and_leaves_no_trace(faulty, reason, monkeypatch, capsys):
    plain = trained(small())
    compile_as(monkeypatch, faulty)
    for _ in range(2):
        trainer = trained(small(compile=True))
        assert same_weights(plain.model, trainer.model)
        assert trainer.fast_trunk.path is None
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith(f"Going on without torch.compile, which fails here: {reason}")


def test_a_path_that_fills_a_small_gpu_gives_its_memory_back_to_the_plain_pass(monkeypatch, capsys):
    class Hungry:
        """Like a compiled network, it is part of a cycle."""

        def __init__(self, trunk):
            self.trunk, self.itself = trunk, self
            held.add(self)

        def __call__(self, inputs):
            return self.trunk.forward(inputs)

    def needs_room(*_):
        if held:
            raise torch.OutOfMemoryError("CUDA out of memory")

    held, plain = weakref.WeakSet(), trained(small())
    compile_as(monkeypatch, Hungry)
    trainer = small(compile=True)
    trainer.model.trunk.register_forward_pre_hook(needs_room)
    assert same_weights(plain.model, trained(trainer).model)
    assert "it needs more memory than is free" in capsys.readouterr().out


def test_what_is_compiled_on_cuda(monkeypatch):
    class TwoPasses(FixMatch):
        def loss(self, model, batch, step):
            return super().loss(model, batch, step) | {"again": model(batch["known"].weak).square().mean()}

    def compiles(trainer, kind=None):
        method = kind(trainer.model, trainer.data, trainer.recipe) if kind else trainer.method
        return fast_trunk.should_compile(trainer.model, method, Device("cuda"))

    long = small(method="fixmatch", steps=20_000)
    assert compiles(long)
    assert long.fast_trunk.path is None  # It is on the CPU.
    assert compiles(small(compile=True))
    assert not compiles(small(steps=19_999))
    assert not compiles(small(steps=20_000, compile=False))
    assert not compiles(small(method="vat", compile=True))
    assert not compiles(long, TwoPasses)
    monkeypatch.setenv("ODSTKIT_PLAIN", "1")
    assert not compiles(small(compile=True))
    assert Device().layout == torch.contiguous_format


def test_only_a_steps_first_ordinary_pass_takes_the_fast_path(monkeypatch):
    compile_as(monkeypatch, lambda trunk: lambda inputs: (taken.append(1), trunk(inputs))[1])
    taken = []
    trainer = trained(small(compile=True))
    model, inputs = trainer.model, torch.randn(8, 3, 8, 8)
    taken.clear()
    with trainer.fast_trunk.one_step():
        for unusual in (model.quiet, model.exact, model.evaluating, torch.no_grad):
            with unusual():
                model(inputs)
        model(inputs[:4])
        model(inputs.clone().requires_grad_())
        assert not taken
        model(inputs)
        model(inputs)
    model(inputs)
    assert taken == [1]


def test_a_faulty_layout_and_a_faulty_fused_optimiser_are_dropped(monkeypatch, capsys):
    norm, fused = F.batch_norm, torch._fused_sgd_

    def faulty_norm(inputs, *rest):
        found = norm(inputs, *rest)
        return found if inputs.is_contiguous() else 7 * found - 6 * found.detach()

    plain = trained(small(PlainDevice()))
    monkeypatch.setattr(F, "batch_norm", faulty_norm)
    monkeypatch.setattr(torch, "_fused_sgd_", lambda *given, **options: fused(*given, **options | {"lr": 1.0}))
    trainer = trained(small())
    assert same_weights(plain.model, trainer.model)
    assert list(fast_paths.DROPPED) == ["the channels-last layout", "fused SGD"]
    assert trainer.optimizer.defaults["fused"] is None
    assert len(capsys.readouterr().out.splitlines()) == 2


def test_mps_never_gets_channels_last():
    assert Device("mps").layout == torch.contiguous_format
    assert Device().layout == torch.channels_last
    trainer, seen = small(PlainDevice(), "mean-teacher"), []
    for model in (trainer.model, trainer.method.teacher):
        model.trunk[2].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].is_contiguous()))
    trainer.step(1)
    assert seen == [True, True]


def test_fused_sgd_survives_the_steps_that_float16_skips():
    trainers = [small(kind("cpu", "float16")) for kind in (Device, PlainDevice)]
    for trainer in trainers:
        trainer.scaler = torch.GradScaler("cpu", 2.0**30, backoff_factor=2.0**-24)
        before = fast_paths.joined(trainer.model.parameters())
        assert torch.equal(before, fast_paths.joined(trained(trainer, 1).model.parameters()))
        trainer.step(2)
    fused, plain = (fast_paths.joined(each.model.parameters()) - before for each in trainers)
    assert trainers[0].optimizer.defaults["fused"]
    assert fast_paths.gap(fused, plain) < 0.2


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_checkpoint_goes_on_in_another_layout_implementation_and_precision(optimizer, tmp_path):
    plain, fast = trained(small(PlainDevice(), optimizer=optimizer), 2), small(optimizer=optimizer)
    plain.save(2, tmp_path / "checkpoint.pt")
    assert fast.load(tmp_path / "checkpoint.pt") == 2
    assert small(Device("cpu", "float16"), optimizer=optimizer).load(tmp_path / "checkpoint.pt") == 2
    before = fast_paths.joined(plain.model.parameters())
    plain.step(3)
    fast.step(3)
    moves = [fast_paths.joined(each.model.parameters()) - before for each in (fast, plain)]
    assert fast.optimizer.param_groups[0]["fused"]
    assert fast_paths.gap(*moves) < 1e-3


def test_an_exact_pass_has_no_tf32_forward_or_backward():
    trainer, seen, cudnn = small(method="vat"), [], torch.backends.cudnn
    before = cudnn.conv.fp32_precision
    trainer.model.trunk[4].register_forward_hook(lambda *_: seen.append(f"forward {cudnn.conv.fp32_precision}"))
    trainer.model.trunk[4].register_full_backward_hook(lambda *_: seen.append(f"backward {cudnn.conv.fp32_precision}"))
    trainer.step(1)
    assert seen[:4] == ["forward ieee", "forward ieee", "backward ieee", f"forward {before}"]
    assert cudnn.conv.fp32_precision == before != "ieee"
    assert cudnn.allow_tf32


def test_ds3l_needs_no_second_derivative_of_max_pooling_on_mps():
    plain, trainer = trained(small(method="ds3l"), 2), small(method="ds3l")
    on_mps = type(trainer.method)(trainer.model, replace(trainer.data, device=Device("mps")), trainer.recipe)
    assert plain.method.pooling is nullcontext
    trainer.method.pooling = on_mps.pooling
    for each in (small(method="ds3l"), trainer):
        with imitations.Recorder() as graph:
            trained(each, 2)
        assert any("max_pool2d_with_indices_backward" in str(row[0]) for row in graph.operations) == (
            each is not trainer
        )
    torch.testing.assert_close(trainer.model.state_dict(), plain.model.state_dict())
    torch.testing.assert_close(dict(trainer.method.named_parameters()), dict(plain.method.named_parameters()))
    images, pool = torch.randn(2, 3, 9, 9), nn.MaxPool2d(3, 2, 1, ceil_mode=True)
    with PoolByIndex():
        found = pool(images)
    assert torch.equal(found, pool(images))


@pytest.mark.parametrize(("free", "size"), [(1 << 30, 2048), (1 << 21, 32), ((1 << 21) - 1, 16), (0, 1)])
def test_a_batch_is_sized_from_the_free_memory(free, size, monkeypatch):
    """The largest tensor has 16 x 8 x 8 floats, or 4 kB, and eight such must fit in half of what is free."""
    model = small().model.eval()
    monkeypatch.setattr(Device, "free_memory", lambda _: free)
    assert batching.fitting_batch(Device(), 2048, lambda: model(torch.zeros(1, 3, 8, 8))) == size


def test_scoring_begins_with_what_fits_and_halves_that_if_memory_runs_out(monkeypatch, capsys):
    def limited(_layer, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 10:
            raise torch.OutOfMemoryError("CUDA out of memory")

    trainer, sizes = small(), []
    wanted = logits_of(trainer.model, small().data.pool, np.arange(40))
    monkeypatch.setattr(Device, "free_memory", lambda _: 1 << 21)
    trainer.model.trunk.register_forward_pre_hook(limited)
    torch.testing.assert_close(logits_of(trainer.model, trainer.data.pool, np.arange(40)), wanted)
    assert sizes == [1, 32, 16, 8, 8, 8, 8, 8]
    assert "batches of 8" in capsys.readouterr().out


def test_the_probes_work_in_any_mode_and_draw_no_random_numbers():
    state = torch.get_rng_state()
    with torch.inference_mode():
        probes.try_pass("cpu", "bfloat16", torch.channels_last)
        probes.try_fused("cpu", torch.channels_last, torch.optim.AdamW)
    assert torch.equal(state, torch.get_rng_state())
