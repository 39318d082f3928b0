"""Each replaceable part, as a user would write it in a notebook."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from children import command
from helpers import answer, same_weights
from odstkit.widgets import SelectionGallery, ThresholdExplorer
from torch import nn

import odstkit
from odstkit import OdstError, Run
from odstkit.methods import METHODS, user_methods
from odstkit.training import checkpoint, loop

SHORT = {"rounds": 1, "steps": 20}


class TopOverall(odstkit.Odst):
    count: int = 50

    def select(self, candidates):
        _, score = candidates.pool.top()
        return np.argsort(-score)[: self.count]


class Energy(odstkit.Odst):
    def ood_score(self, logits, features):
        return logits.logsumexp(dim=1)


class HardTargets(odstkit.Odst):
    def targets(self, probabilities, selected):
        one_hot = np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)]
        return np.where(selected[:, None], one_hot, 1 / probabilities.shape[1])


class Brier(odstkit.Odst):
    def student_loss(self, logits, targets):
        return F.mse_loss(logits.softmax(dim=1), targets)


class DropPixels(odstkit.Odst):
    def augment(self, images, view, random):
        return images * (torch.rand(*images.shape[:3], 1, device=images.device) > 0.1)


class Perceptron(odstkit.Odst):
    def network(self, shape, outputs):
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, outputs))


@pytest.fixture(scope="module")
def usual(task, tmp_path_factory):
    return Run(task, out=tmp_path_factory.mktemp("usual"), **SHORT).fit()


@pytest.mark.parametrize("method", [TopOverall, Energy, HardTargets, Brier, DropPixels, Perceptron])
def test_a_part_changes_the_result_and_survives_interruptions(task, usual, method, monkeypatch):
    whole = Run(task, method, out="whole", **SHORT).fit()
    assert not np.array_equal(whole.score(1).logits, usual.score(1).logits)
    assert whole.metrics["test_accuracy"].min() > 0.8
    assert whole.metrics["selected"].min() > 0

    def interrupt(name, row, model):
        if row["step"] == 11 and name not in interrupted:
            interrupted.append(name)
            raise KeyboardInterrupt

    interrupted = []
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    while not (broken := Run(task, method, out="broken", **SHORT)).finished:
        with suppress(KeyboardInterrupt):
            broken.fit(interrupt)
    assert "broken/round-1" in interrupted
    assert same_weights(whole.train(1), broken.train(1))
    assert (whole.path / "metrics.csv").read_text() == (broken.path / "metrics.csv").read_text()

    monkeypatch.setattr(user_methods, "GIVEN", {})  # As in another process, which lacks the user's code.
    opened = Run.open("broken")
    assert method.__name__ in odstkit.report(opened).read_text()
    assert len(SelectionGallery(opened).page)
    assert ThresholdExplorer(opened).outcome.selected.any()


def test_a_rule_has_settings_is_compared_and_gives_way_to_people(task):
    table = odstkit.compare(task, ["odst", TopOverall], seeds=1, sweep={"TopOverall.count": [20, 60]}, **SHORT)
    assert table["selected"].tolist()[1:] == [20, 60]
    assert table["rule"].tolist() == ["quota", "own", "own"]
    run = Run(task, TopOverall, **SHORT)
    best = np.argmax(run.score(0).top()[1])
    answer(run, [best], "ood")
    assert len(run.select(0)) == 49
    assert best not in run.select(0).index


def test_a_rule_can_narrow_the_standard_one_and_a_wrong_one_is_named(task, usual):
    class FirstClass(odstkit.Odst):
        def select(self, candidates):
            selection = super().select(candidates)
            return selection.subset(selection.label == 0)

    class Wrong(odstkit.Odst):
        def select(self, candidates):
            return candidates.pool.top()[1]

    assert Run(task, FirstClass, **SHORT).select(0).counts.tolist() == [usual.select(0).counts[0], 0, 0]
    with pytest.raises(OdstError, match="rows from 0 to 719"):
        Run(task, Wrong, **SHORT).select(0)


@pytest.mark.parametrize("settings", [{}, {"purity": 0.8}], ids=["quota", "purity"])
def test_an_ood_score_ranks_the_pool_and_decides_what_is_accepted(task, settings, monkeypatch):
    run = Run(task, Energy, rounds=0, **settings).fit()
    scores = run.model_scores(0)
    assert scores.top()[1] == pytest.approx(torch.tensor(scores.logits).logsumexp(dim=1).numpy(), abs=1e-5)
    monkeypatch.setattr(user_methods, "GIVEN", {})
    with pytest.raises(OdstError, match="Name it again"):
        odstkit.predict(run.path, task.pool)
    table = odstkit.predict(run.path, task.pool, method=Energy)
    models = [run.steps.model(0, fold) for fold in ((1, 2) if settings else (0,))]
    images = run.steps.models.inputs.pool[np.arange(720)]
    score = (
        torch.stack([model(model.prepare(images)).logsumexp(dim=1) for model in models]).mean(dim=0).detach().numpy()
    )
    assert table["score"].to_numpy() == pytest.approx(score, abs=1e-4)
    assert np.array_equal(table["accepted"], score >= run.acceptance(0).cut[scores.top()[0]] - 1e-4)


def test_a_network_and_an_ood_score_go_into_the_standalone_model(task):
    class Both(Energy):
        def network(self, shape, outputs):  # It gives features, and so gets a head.
            return nn.Sequential(nn.Conv2d(shape[0], 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))

    run = Run(task, Both, rounds=0).fit()
    model = torch.export.load(odstkit.export(run, "out", onnx=False) / "model.pt2").module()
    accepted = model(torch.tensor(task.pool.take(range(580, 720))).permute(0, 3, 1, 2))[1].tolist()
    assert accepted == odstkit.predict(run, task.pool)["accepted"][580:].tolist()
    assert 0 < sum(accepted) < 140


def test_a_compared_method_takes_a_network_and_keeps_the_settings_addressed_to_it(task):
    class Linear(METHODS["fixmatch"]):
        def network(self, shape, outputs):
            return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape), outputs))

    run = Run(task, Linear, **{"fixmatch.threshold": 0.7, "Linear.steps": 10}).fit()
    assert run.recipe.options["threshold"] == 0.7
    assert run.metrics["test_accuracy"][0] > 0.8
    assert torch.equal(run.train().head.weight, torch.eye(3))


def test_an_edited_part_is_refused_its_old_folder(task):
    class Mine(Brier):
        pass

    Run(task, Mine, steps=2, out="mine").train(0)
    Mine.student_loss = lambda self, logits, targets: F.cross_entropy(logits, targets)
    with pytest.raises(OdstError, match="code was edited"):
        Run(task, Mine, steps=2, out="mine")


@pytest.mark.parametrize(("settings", "models"), [({}, 1), ({"purity": 0.8}, 3)], ids=["quota", "purity"])
def test_each_round_loads_its_models_once(task, settings, models, monkeypatch):
    loaded, load = Counter(), checkpoint.load
    monkeypatch.setattr(checkpoint, "load", lambda path: (loaded.update([path]), load(path))[1])
    odstkit.run(task, rounds=1, **settings)
    assert list(loaded.values()) == [1] * 2 * models


def test_training_logs_to_tensorboard(manifest, empty_cache):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    empty_cache()
    assert command("run", manifest, "--method", "oe", "--tensorboard", "logs").wait() == 0
    events = EventAccumulator("logs/oe-0/round-0").Reload()
    assert {"loss", "labelled", "pool", "validation_accuracy"} < set(events.Tags()["scalars"])
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 31))


def test_a_methods_own_names_do_not_clash_with_the_replaceable_parts(task):
    class Smooth(odstkit.Method):
        ood_threshold: float = 0.5
        network: str = "mine"
        streams = {"known": odstkit.Stream("labelled")}

        def __init__(self, model, data, recipe):
            super().__init__(model, data, recipe)
            self.criterion = nn.CrossEntropyLoss(label_smoothing=1.0)

        def loss(self, model, batch, step):
            return {"labelled": self.criterion(model(batch["known"].strong), batch["known"].labels)}

    run = Run(task, Smooth).fit()
    assert run.score(0).logits.std(axis=1).mean() < 0.2
    assert not run.steps.procedure.ood_threshold


@pytest.mark.parametrize("value", ["5", True])
def test_text_and_truth_values_are_no_numbers(task, value):
    with pytest.raises(OdstError, match="'steps' must be a whole number"):
        Run(task, steps=value)


def test_the_explorer_names_damaged_ood_scores(run):
    run.score(0, "ood_validation")
    (run.path / "round-0/scores/ood_validation.npy").write_bytes(b"cut")
    with pytest.raises(OdstError, match="is damaged"):
        ThresholdExplorer(run, round=0)
