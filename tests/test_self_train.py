"""`odstkit.self_train`, as a researcher uses it on their own module and data."""

import random
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import same_weights
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

import odstkit
from odstkit import OdstError, Run
from odstkit.methods import METHODS

SHORT = {"rounds": 1, "steps": 30, "batch_size": 16, "alpha": 0.9, "quota": 1}
MEANS = torch.tensor([[3.0, 0], [-3, 0], [0, 3], [0, -3]])


def blobs(labels, seed):
    """Images of 2 channels and 5 x 7 pixels, far outside 0 to 1. Label 3 is none of the classes."""
    generator = torch.Generator().manual_seed(seed)
    centres = MEANS[labels] + 0.5 * torch.randn(len(labels), 2, generator=generator)
    return centres[:, :, None, None] + torch.randn(len(labels), 2, 5, 7, generator=generator), labels


LABELLED, VALIDATION = blobs(torch.arange(30) % 3, 0), blobs(torch.arange(45) % 3, 1)
POOL = blobs((torch.arange(300) % 10).clamp(max=3), 2)
TASK = {"labelled": LABELLED, "validation": VALIDATION, "pool": POOL, "ood_validation": blobs(torch.full([40], 3), 3)}


class Net(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1))
        self.classify = nn.Linear(48, outputs)

    def forward(self, images):
        return self.classify(self.features(images).view(len(images), -1))


class Transformed(Dataset):
    def __init__(self, pair, transform):
        self.pair, self.transform = pair, transform

    def __len__(self):
        return len(self.pair[0])

    def __getitem__(self, row):
        return self.transform(self.pair[0][row]), int(self.pair[1][row])


def jitter(image):
    """Draws from all three global generators."""
    return image + 0.1 * (torch.randn_like(image) + random.random() + np.random.rand())


def rounds(task=TASK, method="odst", **options):
    return list(odstkit.self_train(task, method, **{"model": Net} | SHORT | options))


def same_rounds(first, second):
    pairs = list(zip(first, second, strict=True))
    selections = all(np.array_equal(a.selection.index, b.selection.index) for a, b in pairs)
    return selections and all(same_weights(a.teacher, b.teacher) for a, b in pairs)


@pytest.mark.parametrize(
    ("method", "settings"), [("odst", {}), ("odst+", {"ema": 0.5}), ("nsst+", {}), ("odst", {"purity": 0.9})]
)
def test_it_selects_relevant_images_and_touches_no_file(method, settings, tmp_path, empty_cache):
    empty_cache()
    found = rounds(TASK | {"test": VALIDATION}, method, **settings)
    assert [each.number for each in found] == [0, 1]
    assert len(found[1].selection) >= 30
    assert found[1].metrics["precision"] > 0.85
    assert found[1].metrics["test_accuracy"] > 0.9
    assert ("estimated_purity" in found[1].metrics) == ("purity" in settings)
    assert not list(tmp_path.iterdir())


def test_each_rounds_weights_load_into_the_module_and_give_its_scores():
    for round in rounds(method="nsst"):
        net = Net().eval()
        net.load_state_dict(round.teacher.state_dict())
        assert type(round.teacher) is Net
        assert torch.equal(net(POOL[0]), round.teacher(POOL[0]))
        assert net(POOL[0]).detach().numpy() == pytest.approx(round.scores.logits, abs=1e-5)


def test_datasets_are_read_afresh_for_training_and_as_they_are_for_scoring():
    class Watched(Net):
        def forward(self, images):
            seen[self.training].extend(image.numpy().tobytes() for image in images)
            return super().forward(images)

    seen = {True: [], False: []}
    pool = {"strong": Transformed(POOL, jitter), "plain": POOL}
    rounds(TASK | {"labelled": Transformed(LABELLED, jitter), "pool": pool}, model=Watched, rounds=0)
    assert len(set(seen[True])) == len(seen[True]) == 30 * 32
    assert set(seen[False]) == {image.numpy().tobytes() for image in torch.cat([POOL[0], VALIDATION[0]])}


def test_a_pool_with_only_random_transforms_is_scored_on_one_fixed_draw(capsys):
    task = TASK | {"pool": Transformed(POOL, jitter)}
    fixed = nn.Sequential(nn.Flatten(), nn.Linear(70, 3))
    first, second = rounds(task, model=fixed, lr=1e-20, steps=1, ema=0.5)
    assert np.array_equal(first.scores.logits, second.scores.logits)
    assert first.scores.logits != pytest.approx(fixed(POOL[0]).detach().numpy(), abs=1e-3)
    assert "The pool images have random transforms" in capsys.readouterr().out


def test_a_seed_decides_all_and_the_callers_generators_and_module_stay_as_they_were():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    task, net = {"labelled": Transformed(LABELLED, jitter), "pool": Transformed(POOL, jitter)}, Net()
    before, weights = states(), {name: value.clone() for name, value in net.state_dict().items()}
    first = rounds(task, model=net, steps=5)
    assert states() == before
    assert same_weights(net, weights)
    assert net.training
    second = []
    with torch.no_grad():
        for round in odstkit.self_train(task, model=lambda: net, **SHORT | {"steps": 5}):
            second.append(round)
            jitter(POOL[0])
    assert same_rounds(first, second)
    assert not same_rounds(first, rounds(task, model=net, steps=5, seed=1))


@pytest.mark.parametrize("settings", [{}, {"purity": 0.9}], ids=["quota", "purity"])
def test_the_pools_truth_reaches_only_the_metrics(settings):
    true, none = (rounds(TASK | {"pool": pool}, steps=15, **settings) for pool in (POOL, POOL[0]))
    assert same_rounds(true, none)
    selection = true[1].selection
    assert true[1].metrics["precision"] == np.mean(POOL[1].numpy()[selection.index] == selection.label)
    assert none[1].metrics["precision"] is None


def test_pil_images_and_a_single_class_work():
    def picture(image):
        return Image.fromarray((128 + 20 * image[0]).clamp(0, 255).byte().numpy())

    task = {"labelled": Transformed(blobs(torch.zeros(60, dtype=int), 4), picture), "pool": Transformed(POOL, picture)}
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.BatchNorm2d(1), nn.Flatten(), nn.LazyLinear(1))
    [round] = rounds(task, model=net, purity=0.8, rounds=0, lr=0.3)
    assert round.metrics["precision"] > 0.8


def test_a_loaded_task_gives_what_a_run_does_and_takes_a_module(task, tmp_path):
    found = list(odstkit.self_train(task, rounds=1, steps=20))
    assert not list(tmp_path.iterdir())
    run = Run(task, rounds=1, steps=20)
    assert [each.selection.index.tolist() for each in found] == [run.select(n).index.tolist() for n in (0, 1)]
    assert same_weights(found[1].teacher, run.train(1))
    assert found[1].metrics.items() <= run.evaluate(1).items()
    [round] = odstkit.self_train(task, "oe", model=nn.Sequential(nn.Flatten(), nn.Linear(432, 3)))
    logits = round.teacher(round.prepare(torch.from_numpy(task.pool.take(np.arange(9)))))
    assert logits.detach().numpy() == pytest.approx(round.scores.logits[:9], abs=1e-4)


@pytest.mark.parametrize("method", [name for name in METHODS if not METHODS[name].outline().self_training])
def test_a_compared_method_trains_the_module_or_says_why_not(method):
    task = TASK | {"pool": {"weak": POOL, "strong": Transformed(POOL, jitter)}}
    if method in ("mtcf", "openmatch", "iomatch", "ssb") or method.startswith("cafa"):
        with pytest.raises(OdstError, match="gives only logits"):
            rounds(task, method)
    else:
        [round] = rounds(task, method, **{f"{method}.steps": 30})
        assert round.metrics["validation_accuracy"] > 0.8


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ({}, {"model": Net(5)}, r"3 classes.*shape \[2, 5\]"),
        ({}, {"model": nn.Conv2d(3, 3, 3)}, r"fails on a float32 batch of shape \[2, 2, 5, 7\]"),
        ({}, {"model": nn.Linear}, "function of no arguments"),
        ({}, {"model": "small-cnn"}, "a model of your own"),
        ({"labelled": (LABELLED[0], LABELLED[1] + 1)}, {}, "label 3.*from 0 to 2"),
        ({"validation": (VALIDATION[0], VALIDATION[1] - 1)}, {}, "validation set has the label -1"),
        ({"labelled": (LABELLED[0], LABELLED[1] / 2)}, {}, "label 0.5"),
        ({"labelled": LABELLED[0]}, {}, "has no labels"),
        ({"labelled": (LABELLED[0], LABELLED[1][1:])}, {}, "30 images and 29 labels"),
        ({"pool": POOL[0][:0]}, {}, "pool set has no images"),
        ({"pool": None}, {}, 'needs the sets "labelled" and "pool"'),
        ({"pool": POOL[0][:, :1]}, {}, r"pool images have the shape \[1, 5, 7\]"),
        ({"pool": [*POOL[0][:9], POOL[0][9, :1]]}, {}, "Image 9 of the pool set has the shape"),
        ({"pool": POOL[0].byte()}, {}, "are torch.uint8"),
        ({"pool": POOL[0].log()}, {}, "hold NaN"),
        ({"pool": DataLoader(POOL[0])}, {}, "is a DataLoader"),
        ({"pool": {"weak": POOL[0], "strong": POOL[0][1:]}}, {}, "differ in length"),
        ({"valid": VALIDATION}, {}, "Did you mean 'validation'"),
        ({"ood_validation": None}, {"method": "odst+"}, "Give some as ood_validation"),
        ({}, {"method": "fixmatch"}, "a weak and a strong view"),
        ({}, {"augment": "photos"}, "give transforms"),
        ({}, {"review": 10}, "pool's truth"),
    ],
)
def test_a_mistake_is_named(sets, options, message):
    with pytest.raises(OdstError, match=message):
        rounds(TASK | sets, **options)


@pytest.mark.parametrize("name", ["self_train", "own_loop"])
def test_the_examples_of_the_docs_find_the_digits(name):
    found = runpy.run_path(str(Path(__file__).parent / "examples" / f"{name}.py"))
    selection = found["round"].selection if name == "self_train" else found["selection"]
    assert len(selection) > 150
    assert np.mean(found["y"][400:].numpy()[selection.index] == selection.label) > 0.8
