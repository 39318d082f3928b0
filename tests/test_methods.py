"""Each compared method's formulas, against cases worked by hand."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import same_weights, trainer_of
from hypothesis import given
from hypothesis import strategies as st
from skimage.filters import threshold_otsu
from torch import nn, tensor

from odstkit.methods import mixmatch, ti500k
from odstkit.methods.consistency import pseudo_label_loss, ramp, squared_error
from odstkit.methods.mtcf import otsu
from odstkit.methods.uasd import Averages
from odstkit.methods.vat import unit
from odstkit.models.model import Model, Standardise
from odstkit.stages import Scores
from odstkit.training.scoring import logits_of


def parts(task, name, **options):
    trainer = trainer_of(task, name, **options)
    return trainer.method, trainer.model, trainer.loader.batch(0)


def test_the_ramp():
    assert [ramp(step, 100) for step in (0, 50, 100, 900)] == pytest.approx(
        [0.0067379, math.exp(-1.25), 1, 1], rel=1e-4
    )


def test_pi_is_zero_on_equal_views_and_sends_no_gradient_to_the_first(task):
    assert squared_error(tensor([[1.0, 0]]), tensor([[-99.0, 99]])).item() == 1
    method, model, batch = parts(task, "pi")
    first, second = (view.requires_grad_() for view in batch["pool"].views)
    method.loss(model, batch, 90)["pool"].backward()
    assert first.grad is None
    assert second.grad.abs().sum() > 0
    batch["pool"].views[0] = second
    assert method.loss(model, batch, 90)["pool"].item() == pytest.approx(0, abs=1e-10)


def test_pseudo_labels_count_only_confident_images_over_the_whole_batch():
    logits = tensor([[0.5, 0.5], [0.9, 0.1], [0.04, 0.96], [0.3, 0.7]]).log().requires_grad_()
    assert pseudo_label_loss(logits.softmax(1), logits, 0.95).mean().item() == pytest.approx(-math.log(0.96) / 4)
    (none := pseudo_label_loss(logits.softmax(1), logits, 0.97).mean()).backward()
    assert none == 0
    assert not logits.grad.any()


def test_the_mean_teacher_is_the_plain_average_at_first_and_holds_no_gradient(task):
    trainer = trainer_of(task, "mean-teacher")
    states, teacher = [trainer.model.head.weight.detach().clone()], trainer.method.teacher
    for step in range(1, 20):
        trainer.step(step)
        states.append(trainer.model.head.weight.detach().clone())
    assert torch.allclose(teacher.head.weight, average := torch.stack(states).mean(0), atol=1e-6)
    trainer.step(20)
    assert torch.allclose(teacher.head.weight, 0.95 * average + 0.05 * trainer.model.head.weight, atol=1e-6)
    assert teacher.training
    assert all(weight.grad is None for weight in teacher.parameters())


def test_vats_step_has_length_eps_and_leaves_the_model_alone(task):
    method, model, batch = parts(task, "vat")
    model, known, pool = model.double(), batch["known"].noisy.double(), batch["pool"].noisy.double()
    with model.quiet():
        target = model.together(known, pool)[1].detach().log_softmax(1)
    before = deepcopy(model)
    assert method.perturbation(model, known, pool, target).flatten(1).norm(dim=1).tolist() == pytest.approx([6] * 16)
    assert same_weights(before, model)
    assert all(weight.grad is None for weight in model.parameters())
    assert unit(tensor([[0.0, 0], [3e-30, 4e-30]])).flatten().tolist() == pytest.approx([0, 0, 0.6, 0.8])


def test_vats_step_on_a_linear_model_is_along_the_difference_of_its_rows(task):
    model, pool = Model(Standardise(5), nn.Identity(), 5, 2).double(), torch.randn(4, 5).double()
    found = trainer_of(task, "vat").method.perturbation(model, pool, pool, model(pool).detach().log_softmax(1))
    assert F.cosine_similarity(found, model.head.weight.diff(dim=0)).abs().tolist() == pytest.approx([1] * 4)


def test_mixmatch_sharpens_mixes_and_without_mixing_has_the_supervised_term(task, monkeypatch):
    assert mixmatch.sharpen(tensor([[0.6, 0.4]]))[0].tolist() == pytest.approx([9 / 13, 4 / 13])
    inputs, targets = mixmatch.mix(torch.eye(9), torch.eye(9), 0.7)
    assert torch.equal(inputs, targets)
    assert torch.allclose(targets.sum(1), tensor(1.0))
    assert targets.diag().min() > 0.69
    assert min(mixmatch.mixing_share() for _ in range(50)) >= 0.5
    monkeypatch.setattr(mixmatch, "mixing_share", lambda: 1.0)
    method, model, batch = parts(task, "mixmatch")
    known = model.together(batch["known"].weak, *batch["pool"].views)[0]
    assert torch.allclose(method.loss(model, batch, 1)["labelled"], F.cross_entropy(known, batch["known"].labels))
    assert [method.strength(step) for step in (18, 36, 90)] == [37.5, 75, 75]


def test_fixmatch_above_its_threshold_is_supervised_and_never_trains_the_weak_view(task):
    method, model, batch = parts(task, "fixmatch", threshold=1.01)
    assert method.loss(model, batch, 1)["pool"] == 0
    method.threshold, (weak, strong) = 0, (view.requires_grad_() for view in batch["pool"].views)
    method.loss(model.eval(), batch, 1)["pool"].backward()
    assert not weak.grad.any()
    assert strong.grad.any()


@pytest.mark.parametrize(("window", "wanted"), [(None, 0.5), (2, 0.65)])
def test_uasds_target_is_the_mean_of_past_predictions(window, wanted):
    averages = Averages(3, 2, window)
    averages.add(tensor([1]), tensor([[0.2, 0.8]]))
    averages.add(tensor([1, 1]), tensor([[0.4, 0.6], [0.9, 0.1]]))
    assert averages()[:2].flatten().tolist() == pytest.approx([0, 0, wanted, 1 - wanted])


def test_uasd_never_selects_an_unseen_image_nor_uses_the_current_prediction(task):
    method, model, batch = parts(task, "uasd")
    method.threshold.fill_(0.01)
    assert method.loss(model, batch, 90)["pool"] == 0
    own = model.together(batch["known"].noisy, batch["pool"].noisy)[1]
    assert torch.allclose(method.loss(model, batch, 90)["pool"], F.cross_entropy(own, own.softmax(1)))
    assert method.loss(model, batch, 17)["pool"] == 0
    assert method.relevance(model, None, None).selected.sum() == 16


def test_uasds_threshold_is_the_validation_images_mean_confidence(task, monkeypatch):
    trainer = trainer_of(task, "uasd")
    two = tensor([[0.6, 0.3, 0.1], [0.1, 0.1, 0.8]]).log()
    monkeypatch.setattr(trainer.model, "forward", lambda inputs: two.repeat(len(inputs) // 2, 1))
    trainer.method.on_round(trainer.model, trainer.data, 45)
    assert trainer.method.threshold.item() == pytest.approx(0.7)


def test_ds3ls_weigher_gets_the_gradient_of_finite_differences_and_the_model_is_untouched(task):
    method, model, batch = parts(task, "ds3l", virtual_lr=0.1)
    smooth = nn.Sequential(nn.Conv2d(3, 4, 12), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten())
    method, model, labels = method.double(), Model(model.prepare, smooth, 4, 3).double(), batch["known"].labels
    known, pool, target = (
        batch["known"].noisy.double(),
        batch["pool"].noisy.double(),
        torch.randn(16, 3).double().softmax(1),
    )
    before, weight = deepcopy(model), method.weigher[2].weight

    def ahead():
        with model.quiet():
            mine, theirs = model.together(known, pool)
        terms = method.objective(F.cross_entropy(mine, labels), squared_error(target, theirs), method.weigh(target), 90)
        return method.look_ahead(model, terms, torch.cat([known, pool]), labels)

    [slope], direction = torch.autograd.grad(ahead(), weight), 1e-4 * torch.randn_like(weight)
    weight.data += direction
    up = ahead().item()
    weight.data -= 2 * direction
    assert (up - ahead().item()) / 2 == pytest.approx((slope * direction).sum().item(), rel=1e-4, abs=0)
    assert slope.any()
    assert same_weights(before, model)


def test_ds3ls_objective_ignores_the_weights_scale_and_its_loss_steps_only_the_weigher(task):
    method, model, batch = parts(task, "ds3l")
    for scale in (1, 7):
        terms = method.objective(tensor(2.0), tensor([1.0, 4]), scale * tensor([0.2, 0.1]), 90)
        assert (terms["labelled"].item(), terms["pool"].item()) == pytest.approx((1, 20))
    weigher, once = deepcopy(method.weigher), deepcopy(model)
    once.together(batch["known"].noisy, batch["pool"].views[1])
    method.loss(model, batch, 90)
    assert same_weights(once, model)
    assert not same_weights(weigher, method.weigher)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(("unvisited", "wanted"), [("keep", 0.9), ("zero", 0.09)])
def test_mtcfs_targets_wait_for_ten_updates(task, unvisited, wanted):
    method = trainer_of(task, "mtcf", unvisited=unvisited).method
    method.latest[19] = 0.9
    for update in range(10):
        assert not method.target[18:].any()
        method.latest[[0, 18]] = update / 10
        method.on_round(None, None, 1 + update)
    assert method.target[18:21].tolist() == pytest.approx([0.45, wanted, 0])
    assert (method.target[:18] == 1).all()


def test_otsu_parts_two_groups_as_scikit_image_does():
    random = np.random.default_rng(0)
    values = np.append(random.normal(0.1, 0.02, 900), random.normal(0.9, 0.02, 100))
    assert np.sum(values >= otsu(values)) == 100
    assert otsu(np.full(5, 0.3)) == 0.3
    values = random.beta(2, 5, 5000)
    assert otsu(values) == pytest.approx(threshold_otsu(values), abs=np.ptp(values) / 128)


def test_no_image_that_mtcf_rejects_reaches_mixmatch(task):
    trainer = trainer_of(task, "mtcf", warmup_passes=10, domain_ratio=23, round_steps=3, labelled_share=0)
    method, loss, seen = trainer.method, trainer.method.loss, []
    method.loss = lambda model, batch, step: (seen.append(batch), loss(model, batch, step))[1]
    for step in range(1 - method.warmup_steps, 8):
        passing = method.relevance(None, None, None).selected
        trainer.step(step)
        assert list(seen[-1]) == ["domain"] if step <= 0 else passing[seen[-1]["pool"].rows].all() and not passing.all()


@given(st.integers(0, 1000), st.integers(1, 30))
def test_500k_ti_keeps_each_class_top_in_any_chunks_and_never_background(seed, most):
    logits = np.random.default_rng(seed).integers(0, 3, (80, 4)).astype(np.float32)
    p, top = torch.tensor(logits).double().softmax(1).numpy().round(10), logits.argmax(axis=1)
    whole = ti500k.keep(Scores(logits, 3), most)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("odstkit.stages.scores.BLOCK", 7)
        assert np.array_equal(ti500k.keep(Scores(logits, 3), most), whole)
    assert len(set(whole)) == len(whole)
    assert 3 not in top[whole]
    for k in range(3):
        assert p[whole[top[whole] == k], k].tolist() == sorted(p[top == k, k], reverse=True)[:most]
    assert ti500k.keep(Scores(np.tile(np.float32([2, 0, 0, 1]), (50, 1)), 3), most).tolist() == list(range(most))


def test_500k_ti_relabels_with_the_plain_model_and_takes_a_list_of_background(task, tmp_path):
    import odstkit

    (tmp_path / "ids.txt").write_text("\n".join(task.pool.ids[:300]))
    run = odstkit.Run(task, "500k-ti", **{"500k-ti.background_ids": "ids.txt"}).fit()
    method, labeller = run.trained_method(), run.steps.models.load(run.steps.models.spec(0)._replace(helper="labeller"))
    assert np.array_equal(method.labels[18:], logits_of(labeller, run.steps.models.inputs.pool, method.kept).argmax(1))
    assert "keyword-free" not in str(run.rule)
    assert len(method.kept) == 54
    assert run.metrics["precision"][0] > 0.9
