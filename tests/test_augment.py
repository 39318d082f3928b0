import numpy as np
import pytest
import torch
from helpers import photo
from torchvision.transforms import AutoAugment, AutoAugmentPolicy, InterpolationMode
from torchvision.transforms import functional as tv
from torchvision.transforms.autoaugment import _apply_op

from odstkit.training.augment import augment, geometry, policies

SPACE = AutoAugment()._augmentation_space(10, (32, 32))


def batch(count):
    return torch.tensor(np.stack([np.asarray(photo(seed % 4, seed, (32, 32))) for seed in range(count)]))


@pytest.mark.parametrize("name", SPACE)
def test_each_operation_agrees_with_torchvision_at_every_magnitude(name):
    levels, signed = SPACE[name]
    magnitudes = np.resize(levels.double().numpy(), 10)
    magnitudes = np.concatenate([magnitudes, -magnitudes if signed else magnitudes])
    magnitudes += 1.37e-4 * name.startswith("Shear")  # A position exactly between two pixels may round either way.
    images = batch(20)
    images[0], images[1, :, :, 0] = 77, 255
    found = policies.apply(images.clone(), np.full(20, name), magnitudes + (name in policies.FACTORS))
    for image, mine, magnitude in zip(images, found, magnitudes, strict=True):
        theirs = _apply_op(image.permute(2, 0, 1), name, float(magnitude), InterpolationMode.NEAREST, [128.0] * 3)
        gap = (mine.int() - theirs.permute(1, 2, 0).int()).abs()
        if name in geometry.OPERATIONS:
            assert (gap > 0).float().mean() <= 0.002
        else:
            assert gap.max() <= (name in (*policies.FACTORS, "AutoContrast"))


def test_randaugment_draws_three_operations_an_image_within_fixmatchs_ranges(monkeypatch):
    drawn, apply = [], policies.apply
    monkeypatch.setattr(policies, "apply", lambda *given: (drawn.append(given[1:]), apply(*given))[1])
    found = augment(batch(20).repeat(50, 1, 1, 1), "randaugment", "photos", np.random.default_rng(0))
    names, magnitudes = (np.concatenate(part) for part in zip(*drawn, strict=True))
    assert len(names) == 3000
    assert len(set(names)) == 14
    assert len(found.flatten(1).unique(dim=0)) == 1000
    assert set(magnitudes[names == "Posterize"]) == {4, 5, 6, 7, 8}
    for name, low, high in [("Rotate", -30, 30), ("TranslateY", -9.6, 9.6), ("Color", 0.05, 0.95)]:
        assert [magnitudes[names == name].min(), magnitudes[names == name].max()] == pytest.approx(
            [low, high], abs=0.04 * (high - low)
        )


def test_the_policy_has_torchvisions_magnitudes():
    _, _, magnitudes = policies.cifar10_policy(32)
    policy = AutoAugment(AutoAugmentPolicy.CIFAR10).policies
    for (name, _, level), mine in zip([step for pair in policy for step in pair], magnitudes.ravel(), strict=True):
        assert level is None or mine == pytest.approx(SPACE[name][0][level].item(), abs=1e-4)


def test_crop_and_flip_agree_with_torchvision():
    images, shift, flip = batch(3), np.array([[-4, 4], [0, 0], [3, -2]]), np.array([False, True, True])
    found = geometry.crop_and_flip(images, shift, flip)
    for image, mine, (down, right), flipped in zip(images, found, shift, flip, strict=True):
        theirs = tv.crop(tv.pad(image.permute(2, 0, 1), 4, padding_mode="reflect"), 4 + down, 4 + right, 32, 32)
        assert torch.equal(mine.permute(2, 0, 1), tv.hflip(theirs) if flipped else theirs)


def test_cutout_agrees_with_torchvisions_erase():
    images = batch(2)
    found = geometry.cutout(images, np.array([[10, 20], [0, 31]]), 16).permute(0, 3, 1, 2)
    for image, mine, box in zip(images.permute(0, 3, 1, 2), found, [(2, 12, 16, 16), (0, 23, 8, 9)], strict=True):
        assert torch.equal(mine, tv.erase(image, *box, torch.tensor(128)))


def test_the_warp_agrees_with_torchvisions_rotation_and_gamma():
    images, (cos, sin) = batch(1), (np.cos(0.3), np.sin(0.3))
    found = geometry.warp(images, np.array([[[cos, -sin, 0], [sin, cos, 0]]]), np.zeros((1, 2, 4, 4)), np.array([1.5]))
    turned = tv.rotate(images.permute(0, 3, 1, 2) / 255, np.degrees(0.3), InterpolationMode.NEAREST)
    assert (found.permute(0, 3, 1, 2) - 255 * tv.adjust_gamma(turned, 1.5)).abs().max() <= 0.6


@pytest.mark.parametrize("kind", ["photos", "unflipped", "digits"])
def test_draws_differ_by_image_repeat_by_seed_and_spare_the_input(kind):
    images = batch(1).repeat(64, 1, 1, 1)
    first, again, other = (augment(images, "strong", kind, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first.dtype == torch.uint8
    assert len(first.unique(dim=0)) == 64
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(images, batch(1).repeat(64, 1, 1, 1))


@pytest.mark.parametrize(("kind", "flips"), [("photos", True), ("unflipped", False), ("digits", False)])
def test_digits_are_never_flipped(kind, flips):
    images = torch.zeros(64, 32, 32, 3, dtype=torch.uint8)
    images[:, :, :16] = 255
    assert bool((augment(images, "weak", kind, np.random.default_rng(0))[:, 16, 8, 0] == 0).any()) == flips
