import numpy as np
import pytest
import torch
from helpers import photo

from odstkit.models import build_model
from odstkit.models.convnets import ShakeDrop
from odstkit.models.encoders import find_backbone
from odstkit.models.standalone import frame
from odstkit.recipe import Recipe
from odstkit.runs.loading import framing_for


@pytest.mark.parametrize(
    ("name", "millions"), [("small-cnn", 0.0611), ("wrn-28-2", 1.47), ("resnet50", 23.5), ("pyramidnet272", 26)]
)
def test_each_network_has_its_published_size_and_passes_gradients(name, millions):
    model = build_model(Recipe(model=name), None, 16, 10)
    assert sum(weight.numel() for weight in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.01)
    logits = model(model.prepare(torch.randint(256, (2, 16, 16, 3), dtype=torch.uint8)))
    logits.square().sum().backward()
    assert logits.shape == (2, 10)
    assert all(weight.grad is not None for weight in model.parameters())


def test_pyramidnet_drops_later_blocks_more_often():
    model = build_model(Recipe(model="pyramidnet272"), None, 32, 10)
    drops = [layer.drop for layer in model.modules() if isinstance(layer, ShakeDrop)]
    assert drops == pytest.approx([0.5 * block / 90 for block in range(1, 91)])


def test_shakedrop_scales_forward_and_backward_independently():
    torch.manual_seed(0)
    branch = torch.ones(4000, 1, 1, 1, requires_grad=True)
    forward = ShakeDrop(1.0)(branch)
    forward.sum().backward()
    assert forward.flatten().quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([-1, 0, 1], abs=0.05)
    assert branch.grad.flatten().quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([0, 0.5, 1], abs=0.05)
    assert abs(np.corrcoef(forward.detach().flatten(), branch.grad.flatten())[0, 1]) < 0.05
    assert torch.equal(ShakeDrop(0.0)(branch), branch)
    assert torch.equal(ShakeDrop(0.25).eval()(branch), 0.75 * branch)


def test_the_last_layer_stays_in_float32_and_a_quiet_pass_leaves_statistics_alone():
    model, inputs = build_model(Recipe(), None, 8, 3), torch.randn(4, 3, 8, 8)
    before = [buffer.clone() for buffer in model.buffers()]
    with model.quiet(), torch.autocast("cpu", torch.bfloat16):
        assert model(inputs).dtype == torch.float32
    with model.quiet():
        quiet = model(inputs)
    assert all(map(torch.equal, before, model.buffers()))
    assert torch.allclose(quiet, model(inputs))
    assert not all(map(torch.equal, before, model.buffers()))


@pytest.mark.parametrize("size", [(90, 61), (20, 47), (32, 32)])
def test_a_backbone_gets_its_own_preprocessing_here_and_in_an_export(backbone, size):
    from transformers import AutoImageProcessor

    image, framing = photo(0, 1, size), framing_for({"model": backbone, "field_of_view": "centre"}, None)
    theirs = AutoImageProcessor.from_pretrained(backbone)(image, return_tensors="pt")["pixel_values"]
    packed = torch.tensor(framing.apply(image))[None]
    assert (find_backbone(backbone).viewing("centre").pixels(None)(packed) - theirs).abs().max() < 0.04
    assert (frame(torch.tensor(np.asarray(image)).permute(2, 0, 1)[None], framing) - packed).abs().max() <= 1
