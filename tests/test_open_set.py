"""OpenMatch, IOMatch and SSB against cases worked by hand, and what MTCF and CAFA need in order to work."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import trainer_of
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, tensor

import odstkit
from odstkit.methods import cafa, open_set
from odstkit.methods.iomatch import open_targets
from odstkit.methods.ssb import pseudo_negative_loss
from odstkit.models.model import Model, Standardise
from odstkit.recipe import Phase
from odstkit.training.schedule import Schedule

log = math.log


def odds(*rows):
    return tensor(rows).logit()


def terms_for(trainer, step, logits, detected):
    """The loss if the network gave these outputs, a tensor for each group of views."""
    trainer.method.together = lambda model, *views: (logits, detected)
    batch = trainer.loader.batch(0)
    batch["known"].labels.zero_()
    return {name: term.item() for name, term in trainer.method.loss(trainer.model, batch, step).items()}


def test_a_one_vs_all_head_is_a_softmax_over_each_pair():
    head, features = open_set.OneVsAll(5, 3), torch.randn(4, 5)
    pairs = F.linear(features, head.weight).view(4, 2, 3).softmax(dim=1)
    assert head.bias is None
    assert torch.allclose(head(features).sigmoid(), pairs[:, 1], atol=1e-6)


def test_the_shared_losses_by_hand():
    found = open_set.one_vs_all_loss(odds([0.8, 0.5, 0.1], [0.3, 0.6, 0.9]), tensor([0, 2]))
    assert found.item() == pytest.approx(-(log(0.8) + log(0.5) + log(0.9) + log(0.4)) / 2)
    entropy = (log(2) - 0.9 * log(0.9) - 0.1 * log(0.1)) / 2
    assert open_set.binary_entropy(odds([0.5, 0.9])).item() == pytest.approx(entropy)
    assert open_set.binary_entropy(tensor([[-200.0, 200]])).item() == 0
    assert open_set.disagreement(odds([0.5, 0.9]), odds([0.2, 0.8])).item() == pytest.approx(2 * (0.09 + 0.01))
    weak, strong = odds([0.005, 0.5], [0.3, 0.02]), odds([0.4, 0.9], [0.9, 0.9])
    assert pseudo_negative_loss(weak, strong, 0.01).item() == pytest.approx(-log(0.6) / 2)


@given(st.integers(0, 1000))
def test_iomatchs_targets_are_distributions(seed):
    closed, detected = 9 * torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(seed))
    targets = open_targets(closed.softmax(1), detected)
    assert targets.shape == (6, 5)
    assert targets.min() >= 0
    assert torch.allclose(targets.sum(1), tensor(1.0))


def test_iomatchs_loss_by_hand(task):
    """Of two confident pool images, the one-vs-all head takes the first for an inlier and the second for an outlier."""
    trainer, weak = trainer_of(task, "iomatch", batch_size=2), tensor([[0.96, 0.02, 0.02]] * 2).log()
    strong, known = tensor([[0.5, 0.25, 0.25]] * 2).log(), torch.zeros(2, 3)
    opened = F.pad(tensor([[0.4, 0.1, 0.1, 0.4]] * 2).log(), (3, 0))
    detected = (torch.zeros(2, 7), F.pad(odds([0.75, 0.5, 0.5], [0.25, 0.5, 0.5]), (0, 4)), opened)
    assert open_targets(weak.exp(), detected[1][:, :3])[0].tolist() == pytest.approx([0.72, 0.01, 0.01, 0.26])
    trainer.method.outputs = lambda model, inputs: (weak, detected[1])
    assert trainer.method.inlier_score(None, None).sigmoid().tolist() == pytest.approx([0.74, 0.26])
    wanted = {
        "labelled": log(3),
        "one_vs_all": 2 * log(2),
        "pool": -(0.96 * log(0.5) + 0.04 * log(0.25)) / 2,
        "open": -(0.98 * log(0.4) + 0.02 * log(0.1)),
    }
    assert terms_for(trainer, 90, (known, weak, strong), detected) == pytest.approx(wanted)
    assert terms_for(trainer, 9, (known, weak, strong), detected) == pytest.approx(wanted | {"open": 0})
    assert trainer.method.aligned(tensor([[0.6, 0.2, 0.2], [0.6, 0.3, 0.1]]), 1)[0].tolist() == pytest.approx(
        [15 / 47, 12 / 47, 20 / 47]
    )


def test_ssbs_loss_by_hand(task):
    trainer, even = trainer_of(task, "ssb", batch_size=2, start_share=0, head_width=8), torch.zeros(4, 3)
    logits = (even, tensor([[0.96, 0.02, 0.02], [0.5, 0.3, 0.2]]).log(), even[:2])
    known, strong = odds(*[[0.8, 0.5, 0.5]] * 4), odds(*[[0.1, 0.75, 0.75]] * 4)
    flipped, weak = odds(*[[0.5, 0.5, 0.01]] * 2), odds(*[[0.5, 0.2, 0.005]] * 2)
    entropy = torch.distributions.Bernoulli(logits=torch.cat([flipped, weak])).entropy().mean().item()
    assert terms_for(trainer, 90, logits, (known, None, None, strong, flipped, weak, even[:2])) == pytest.approx(
        {
            "labelled": log(3),
            "pool": log(3) / 2,
            "one_vs_all": -log(0.8) - (2 / 3) * (log(0.5) + log(0.25)) / 2,
            "entropy": 0.1 * entropy,
            "consistency": 0.5 * 2 * (0.3**2 + 0.005**2),
            "negatives": log(2),
        }
    )


def test_ssbs_detector_waits_and_no_weights_from_before_it_are_kept(task):
    trainer = trainer_of(task, "ssb", steps=6, head_width=8, weight_decay=0)
    before, moved = trainer.model.detector[1].weight.clone(), []
    for step in range(1, 7):
        trainer.step(step)
        moved.append(not torch.equal(before, trainer.model.detector[1].weight))
    assert moved == [False] * 3 + [True] * 3
    assert trainer.recipe.keep_from == 0.6


def test_openmatch_pseudo_labels_only_its_inliers_and_survives_having_none(task):
    trainer = trainer_of(task, "openmatch", steps=12, round_steps=2, start_share=0.3)
    method, loss, seen = trainer.method, trainer.method.loss, []
    method.loss = lambda model, batch, step: (seen.append(batch.get("inliers")), loss(model, batch, step))[1]
    for step in range(1, 9):
        method.inlier_scores = lambda model, rows, step=step: np.where((np.arange(720) < 5) & (step < 6), 1, -1)
        trainer.step(step)
    assert [part and set(part.rows) for part in seen] == [None] * 4 + [set(range(5))] * 2 + [None] * 2


@pytest.mark.parametrize("method", ["openmatch", "iomatch", "ssb"])
def test_a_saved_run_is_measured_by_its_detector_and_predicts(task, method):
    run = odstkit.Run(task, method, steps=8, rounds=1, batch_size=8, **{"ssb.head_width": 16}).fit()
    trained, row = run.trained_method(), run.evaluate(0)
    test, grey = (
        trained.inlier_scores(run.train(0), run.steps.models.inputs.rows_of(role)) for role in ("test", "ood_test:grey")
    )
    assert row["detector_auroc"] == pytest.approx(np.mean(test[:, None] > grey))
    predicted = odstkit.predict(run.path, task.test)["label"]
    assert np.mean(predicted == np.array(task.classes)[task.test.labels]) == pytest.approx(row["test_accuracy"])


def test_a_warm_up_runs_at_the_full_rate():
    schedule = Schedule([Phase(scale=0.5)], 100, 1)
    assert [schedule.at(step)[1] for step in (-7, 0, 1)] == pytest.approx([0.5, 0.5, 0.02])


def test_mtcf_tells_relevant_images_apart_after_a_warm_up_that_drew_few_of_them(task):
    trainer = trainer_of(task, "mtcf", batch_size=8, steps=120)
    for step in range(1 - trainer.method.warmup_steps, 1):
        trainer.step(step)
    selected = trainer.method.relevance(None, None, None).selected
    assert selected[task.truth >= 0].mean() > 0.7 > 0.2 > selected[task.truth < 0].mean()
    authors = trainer_of(task, "mtcf", labelled_share=0).method
    assert authors.head.bias.sigmoid().item() == pytest.approx(18 / 738)


def test_cafas_class_weights_are_means_over_fifty_steps_and_rule_no_class_out(task):
    trainer = trainer_of(task, "cafa-pi", discriminator_width=16)
    method, batch = trainer.method, trainer.loader.batch(0)
    method.loss(trainer.model, batch, 1)
    weights, labels = method.stored[batch["known"].index], batch["known"].labels
    method.after_step(trainer.model, 49)
    assert method.class_factors().tolist() == [1, 1, 1]
    method.after_step(trainer.model, 50)
    assert method.class_weights.tolist() == pytest.approx(
        [weights[labels == k].mean().item() for k in range(3)], rel=1e-5
    )
    method.class_weights.copy_(tensor([0.5, 1, 3]))
    assert method.class_factors().tolist() == pytest.approx([1 / 3, 2 / 3, 2])

    earlier = {name: value for name, value in method.state_dict().items() if name != "class_sums"}
    method.load_state_dict(earlier)
    assert method.class_factors().tolist() == pytest.approx([0, 0.5, 2.5])


def test_cafa_takes_input_gradients_of_a_bounded_number_of_images_at_once(monkeypatch):
    model, inputs, sizes = Model(Standardise(4), nn.Identity(), 4, 3), torch.randn(50, 4), []
    whole = cafa.prediction_shift(model, inputs)
    monkeypatch.setattr(cafa, "VALUES_AT_ONCE", 80)
    model.register_forward_hook(lambda _, given, __: sizes.append(len(given[0])))
    assert torch.allclose(cafa.prediction_shift(model, inputs), whole, atol=1e-6)
    assert max(sizes) == 20
