import math

import pytest
import torch
from helpers import trainer_of
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, tensor

import odstkit
from odstkit import figures
from odstkit.methods import cafa
from odstkit.models.model import Model, Standardise

SMALL = {"discriminator_width": 16}


@given(st.lists(st.tuples(st.floats(0, 1, width=32), st.floats(0, 1, width=32)), min_size=1, max_size=20))
def test_weights_are_not_negative_and_have_mean_one(pairs):
    for weigh in (cafa.labelled_weights, cafa.pool_weights):
        weights = weigh(*tensor(pairs).T)
        assert weights.min() >= 0
        assert weights.mean().item() == pytest.approx(1, rel=1e-5)


def test_at_equal_shift_looking_like_the_pool_raises_a_labelled_weight_and_lowers_a_pool_weight():
    like, shift = tensor([0.2, 0.4, 0.6]), torch.full([3], 0.1)
    assert cafa.labelled_weights(like, shift).tolist() == pytest.approx([0, 1, 2])
    assert cafa.pool_weights(like, shift).tolist() == pytest.approx([2, 1, 0])
    assert cafa.pool_weights(shift, shift).tolist() == [1, 1, 1]


def test_the_shift_of_a_linear_model_by_hand():
    model = Model(Standardise(2), nn.Identity(), 2, 2)
    model.head.weight.data, model.head.bias.data = tensor([[3.0, -2], [0, 0]]), torch.zeros(2)
    wanted = torch.sigmoid(tensor(1 + 5 * 0.0014 / 0.25)) - torch.sigmoid(tensor(1.0))
    assert cafa.prediction_shift(model, tensor([[1.0, 1]])).item() == pytest.approx(wanted.item(), rel=1e-3)


@given(st.integers(0, 1000))
def test_partners_are_those_of_a_plain_loop(seed):
    random = torch.Generator().manual_seed(seed)
    labels, guessed = torch.randint(3, [9], generator=random), torch.randn(9, 3, generator=random).softmax(1)
    unused, wanted = list(range(9)), {}
    for place, label in enumerate(labels):
        if same := [other for other in unused if guessed[other].argmax() == label]:
            wanted[place] = max(same, key=lambda other: guessed[other].max())
            unused.remove(wanted[place])
    assert cafa.partners(labels, guessed).tolist() == [wanted[n] if n in wanted else unused.pop(0) for n in range(9)]


def test_each_weight_multiplies_its_own_loss(task, monkeypatch):
    trainer = trainer_of(task, "cafa-pi", batch_size=2, **SMALL)
    monkeypatch.setattr(cafa, "pool_weights", lambda *_: tensor([2.0, 0]))
    trainer.method.pool_loss = lambda *_: tensor([1.0, 3])
    assert trainer.method.loss(trainer.model, trainer.loader.batch(0), 90)["pool"].item() == 1


def test_the_judge_never_trains_the_backbone_and_the_adversary_does_so_in_reverse(task, monkeypatch):
    trainer = trainer_of(task, "cafa-pi", **SMALL)
    method, batch, first = trainer.method.eval(), trainer.loader.batch(0), trainer.model.trunk[0].weight

    def slope(term, stored=1):
        method.stored.fill_(stored)
        return torch.autograd.grad(method.loss(trainer.model, batch, 45)[term], first, materialize_grads=True)[0]

    assert not slope("similarity").any()
    assert not slope("adaptation", stored=0).any()
    reverse = slope("adaptation")
    monkeypatch.setattr(cafa, "reverse", lambda features, strength: features)
    assert reverse.any()
    assert torch.allclose(reverse, -math.tanh(45 / 90) * slope("adaptation"), atol=1e-7)


def test_with_both_parts_off_it_is_the_pi_model(task):
    trainers = [trainer_of(task, "pi"), trainer_of(task, "cafa-pi", detect=False, adapt=False, weight=20, **SMALL)]
    pi, bare = (each.method.loss(each.model, each.loader.batch(0), 30) for each in trainers)
    # Batch norm sees the labelled images beside the other view of the pool, so their term differs a little.
    assert list(bare) == list(pi)
    assert bare["pool"].item() == pytest.approx(pi["pool"].item(), rel=1e-5)
    assert bare["labelled"].item() == pytest.approx(pi["labelled"].item(), rel=0.02)


def test_calibration_starts_after_step_100_and_zeroes_the_lightest_class(task):
    trainer, targets = trainer_of(task, "cafa-fm", zero_lightest=True, **SMALL), []
    method = trainer.method
    method.class_weights.copy_(tensor([0.5, 1, 2]))
    method.pool_loss = lambda target, logits: (targets.append(target), logits[:, 0])[1]
    for step in (100, 101):
        method.loss(trainer.model, trainer.loader.batch(0), step)
    wanted = targets[0] * tensor([0, 1, 3])
    assert torch.allclose(targets[1], wanted / wanted.sum(1, keepdim=True), atol=1e-6)


def test_its_figures_draw_and_frozen_features_without_a_hidden_layer_are_refused(task, manifest, backbone):
    run = odstkit.Run(task, "cafa-pi", steps=3, **{"cafa-pi.discriminator_width": 16}).fit()
    assert all(
        len(draw(run).png()) > 5000 for draw in (figures.class_weights, figures.features, figures.relevance_scores)
    )
    with pytest.raises(odstkit.OdstError, match="frozen ones cannot change"):
        odstkit.run(manifest, "cafa-pi", model=backbone, hidden=0, out="frozen")
