import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import same_weights, training_set
from hypothesis import given
from hypothesis import strategies as st

import odstkit
from odstkit.compute.device import Device
from odstkit.methods import find_method
from odstkit.recipe import Phase, resolve
from odstkit.training import checkpoint, loop, scoring
from odstkit.training.inputs import Inputs
from odstkit.training.loop import Trainer
from odstkit.training.method import Method
from odstkit.training.schedule import Schedule
from odstkit.training.streams import Sampler, Stream, shuffled


def parts(task, **settings):
    recipe = resolve(task.defaults, settings)
    inputs = Inputs(task, recipe, Device(), None)
    return inputs.new_model(recipe, 3, (0,)), inputs.training_set(task.labelled), recipe


@given(st.integers(1, 700), st.integers(0, 2**62))
def test_every_pass_is_a_fresh_permutation(count, key):
    first, second = shuffled(np.arange(2 * count), count, key).reshape(2, count)
    assert sorted(first) == sorted(second) == list(range(count))
    assert count < 12 or not np.array_equal(first, second)


def test_the_shuffle_favours_no_place():
    firsts = np.bincount([shuffled(np.arange(1), 10, key)[0] for key in range(0, 3000 * 7919, 7919)])
    assert firsts.min() > 240
    assert firsts.max() < 360


def test_a_stream_covers_its_rows_and_never_draws_withheld_ones(task):
    data = replace(parts(task)[1], withheld=np.array([0, 5, 719]))
    sampler = Sampler(Stream("pool", without=[6, 5, 300]), data, 143, [0])
    drawn = np.concatenate(sampler.rows(0, 5))
    assert sorted(drawn) == sorted(set(range(720)) - {0, 5, 6, 300, 719})
    mixed = Sampler(Stream("both", rows=np.array([18 + 5, 18 + 7, 2])), data, 2, [0])
    stored, labels = mixed.fetch(mixed.rows(0)[0]), mixed.labels(mixed.rows(0)[0])
    assert labels.tolist() == [task.labelled.labels[2], -1]
    assert np.array_equal(stored, np.stack([task.labelled[2], task.pool[7]]))


def test_the_papers_schedule_by_hand():
    phases = [Phase(2000, 1, "constant"), Phase(1000, 0.1, "constant"), Phase(2000, 0.5, "cosine")]
    whole, short = Schedule(phases, None, 4000 / 128), Schedule(phases, 50, 4000 / 128)
    assert (whole.steps, whole.at(62_500)[1], whole.at(62_501)[1]) == (156_250, 1, 0.1)
    assert [short.at(step)[1] for step in (20, 21, 31, 41)] == pytest.approx([1, 0.1, 0.5, 0.25])
    assert Schedule([Phase(shape="short-cosine")], 16, 1).at(9)[1] == pytest.approx(math.cos(7 * math.pi / 32))
    assert [Schedule([Phase(shape="inverse")], 100, 1).at(step)[1] for step in (1, 11, 90)] == pytest.approx(
        [1, 6**-0.75, 11**-0.75]
    )
    assert [Schedule([Phase()], 100, 1).at(step)[1] for step in (1, 21, 61)] == pytest.approx([0.04, 1, 0.5])


@pytest.mark.parametrize("method", ["oe", "nsst", "odst"])
def test_the_losses_are_equations_1_and_3(task, finished, method):
    model, data, recipe = parts(task)
    targets = finished["odst"].targets(0)
    data = data if method == "oe" else training_set(finished["odst"], 1)
    trained = find_method(method).student or find_method(method).base
    trainer = Trainer(model, trained(model, data, recipe), data, [Phase()], (0,))
    batch = trainer.loader.batch(0)
    log_p = model(torch.cat([part.strong for part in batch.values()])).log_softmax(dim=1).detach().numpy()
    teacher, labels = targets.scores.probabilities(), np.eye(3)[task.labelled.labels]
    wanted = [[labels[row] if row < 18 else teacher[row - 18] for row in batch["known"].rows]]
    if method != "nsst":
        rest = batch["pool" if method == "oe" else "rest"].rows
        wanted.append(np.full((16, 3), 1 / 3) if method == "oe" else (teacher[rest] + 1 / 3) / 2)
        assert method == "oe" or not np.isin(rest, targets.selection.index).any()
    assert np.isin(batch["known"].rows[batch["known"].rows >= 18] - 18, targets.selection.index).all()
    loss = sum(trainer.method.loss(model, batch, 1).values()).item()
    assert loss == pytest.approx(-(np.concatenate(wanted) * log_p).sum() / 16, rel=1e-5)


class Everything(Method):
    """Uses every hook, with state in tensors."""

    round_length, warmup_steps, warmup_round_length, stop_at = 4, 3, 3, None

    def __init__(self, model, data, recipe):
        super().__init__(model, data, recipe)
        self.extra = torch.nn.Linear(model.width, 1)
        torch.nn.init.zeros_(self.extra.weight), torch.nn.init.zeros_(self.extra.bias)
        self.register_buffer("visits", torch.zeros(len(data.pool)))
        self.register_buffer("allowed", torch.ones(len(data.pool), dtype=torch.bool))
        self.register_buffer("calls", torch.zeros(2))

    @property
    def streams(self):
        pool = Stream("pool", ["weak", "noisy"], ratio=2, rows=self.allowed.nonzero()[:, 0].numpy())
        return {"known": Stream("labelled"), "pool": pool}

    def param_groups(self):
        return [{"params": list(self.extra.parameters()), "lr": 0.01}]

    def loss(self, model, batch, step):
        if step == self.stop_at:
            raise KeyboardInterrupt
        assert self.allowed[batch["pool"].index].all()
        assert (batch["pool"].labels == -1).all()
        self.visits[batch["pool"].index] += 1
        features, _ = model.both(batch["pool"].noisy)
        extra = (self.extra(F.dropout(features)) - 1).square().mean()
        return {"labelled": F.cross_entropy(model(batch["known"].strong), batch["known"].labels), "extra": extra}

    def after_step(self, model, step):
        self.calls[0] += 1

    def on_round(self, model, data, step):
        self.calls[1] += 1
        self.allowed.copy_(self.visits == 0)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_method_with_every_hook_resumes_exactly(task, tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)

    def train(folder, stop_at=None):
        model, data, recipe = parts(task, steps=10, ema=0.9, augment="photos", optimizer=optimizer, lr=0.01)
        method = Everything(model, data, recipe)
        method.stop_at = stop_at
        Trainer(model, method, data, recipe.schedule, (0,), folder).fit("test")
        return model, method

    model, whole = train(tmp_path / "whole")
    for step in (-1, 6):
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "broken", step)
    _, resumed = train(tmp_path / "broken")
    average, again = (checkpoint.load(tmp_path / name / "model.pt") for name in ("whole", "broken"))
    assert same_weights(whole, resumed)
    assert same_weights(average, again)
    assert not same_weights(average, model)
    assert whole.calls.tolist() == [13, 3]
    assert whole.extra.weight.abs().sum() > 0


def test_training_leaves_the_callers_randomness_alone(task, empty_cache):
    empty_cache()
    state = torch.get_rng_state()
    odstkit.Run(task, "oe", steps=2).train()
    assert torch.equal(state, torch.get_rng_state())


def test_scoring_resumes_by_chunk_and_spares_batch_norm(task, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK", 100)
    model, data, _ = parts(task)
    before, asked = {name: value.clone() for name, value in model.state_dict().items()}, []

    def score(rows):
        asked.extend(rows[:1])
        if asked == [0, 100, 200] and len(rows):
            asked.append("killed")
            raise KeyboardInterrupt
        return scoring.logits_of(model, data.pool, rows).numpy()

    file = scoring.ScoreFile(tmp_path / "pool.npy", 720, Device())
    with pytest.raises(KeyboardInterrupt):
        file.write(score, "")
    file.write(score, "")
    file.finish()
    assert asked[3:6] == ["killed", 200, 300]
    assert same_weights(before, model)
    assert model.training
    assert np.load(tmp_path / "pool.npy") == pytest.approx(scoring.logits_of(model, data.pool).numpy(), abs=1e-5)


def test_a_full_disk_spares_the_previous_checkpoint(tmp_path, monkeypatch):
    checkpoint.save({"step": 1}, tmp_path / "checkpoint.pt")

    def full(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.save({"step": 2}, tmp_path / "checkpoint.pt")
    assert checkpoint.load(tmp_path / "checkpoint.pt") == {"step": 1}
    assert len(list(tmp_path.iterdir())) == 1


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    torch.save({"weights": math.factorial}, tmp_path / "model.pt")
    with pytest.raises(odstkit.OdstError, match="more than tensors"):
        checkpoint.load(tmp_path / "model.pt")
