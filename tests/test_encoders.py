"""Each family of encoders, on a tiny model with random weights, against its own library's output."""

import json
import shutil
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as tf
from helpers import photo
from huggingface_hub.errors import GatedRepoError
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import odstkit
from odstkit import Encoder, OdstError
from odstkit.cli import main
from odstkit.models.encoders import find_backbone
from odstkit.models.standalone import frame

SMALL = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SMALL | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
TEXT = SMALL | {"vocab_size": 5, "max_position_embeddings": 6, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1}
SQUARE = {"height": 32, "width": 32}
TOWERS = {"vision_config": VISION, "text_config": TEXT}


def pooler(model, inputs):
    return model(inputs).pooler_output.flatten(1)


def image_features(model, inputs):
    return model.get_image_features(inputs).pooler_output


def unmasked(model, inputs):
    model.config.mask_ratio = 0.0
    return model(inputs).last_hidden_state[:, 0]


def squashing():
    return tf.ViTImageProcessor(size=SQUARE)


def cropping():
    return tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)


FAMILIES = {
    "dinov2": (lambda: tf.Dinov2Model(tf.Dinov2Config(**VISION)), cropping, pooler),
    "dinov3": (
        lambda: tf.DINOv3ViTModel(tf.DINOv3ViTConfig(**VISION)),
        lambda: tf.DINOv3ViTImageProcessor(size=SQUARE),
        pooler,
    ),
    "vit": (
        lambda: tf.ViTForImageClassification(tf.ViTConfig(**VISION)),
        squashing,
        lambda model, inputs: model.vit(inputs).last_hidden_state[:, 0],
    ),
    "deit": (
        lambda: tf.DeiTModel(tf.DeiTConfig(**VISION)),
        lambda: tf.DeiTImageProcessor(size={"height": 40, "width": 40}, crop_size=SQUARE),
        pooler,
    ),
    "swin": (
        lambda: tf.SwinModel(tf.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4)),
        squashing,
        pooler,
    ),
    "mae": (lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**VISION)), squashing, unmasked),
    "ijepa": (
        lambda: tf.IJepaModel(tf.IJepaConfig(**VISION)),
        squashing,
        lambda model, inputs: model(inputs).last_hidden_state.mean(dim=1),
    ),
    "clip": (lambda: tf.CLIPModel(tf.CLIPConfig(**TOWERS, projection_dim=12)), cropping, image_features),
    "clip-vision": (
        lambda: tf.CLIPVisionModelWithProjection(tf.CLIPVisionConfig(**VISION, projection_dim=12)),
        cropping,
        lambda model, inputs: model(inputs).image_embeds,
    ),
    "siglip": (
        lambda: tf.SiglipModel(tf.SiglipConfig(**TOWERS)),
        lambda: tf.SiglipImageProcessor(size=SQUARE),
        image_features,
    ),
    "mobilevit": (
        lambda: tf.MobileViTModel(
            tf.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.3)
        ),
        lambda: tf.MobileViTImageProcessor(size={"shortest_edge": 36}, crop_size=SQUARE),
        pooler,
    ),
    "efficientnet": (
        lambda: tf.EfficientNetModel(
            tf.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128, initializer_range=0.4)
        ),
        lambda: tf.EfficientNetImageProcessor(size=SQUARE, resample=0),
        pooler,
    ),
}


def saved(family):
    torch.manual_seed(0)
    model, processor = FAMILIES[family][0]().eval(), FAMILIES[family][1]()
    model.save_pretrained(family)
    processor.save_pretrained(family)
    return model, processor


@pytest.fixture
def images():
    """Writes one wide and one tall image into the folder `images`."""
    Path("images").mkdir()
    for number, size in enumerate([(97, 49), (49, 99)]):
        photo(number, number, size).save(f"images/{number}.png")
    return [Image.open(f"images/{number}.png") for number in range(2)]


def assert_same(name, images, inputs, wanted):
    """The pixels agree to within rounding, here and in an export, and so do the embeddings."""
    encoder = Encoder(name, field_of_view="centre", precision="float32")
    prepare, found = encoder.backbone.pixels(None), encoder.images("images").vectors
    step = 1 / 255 / min(encoder.backbone.std)
    for image, theirs in zip(images, inputs, strict=True):
        exported = frame(torch.tensor(np.asarray(image)).permute(2, 0, 1)[None], encoder.framing)
        for ours in (torch.tensor(encoder.framing.apply(image))[None], exported):
            assert (prepare(ours)[0] - theirs).abs().max() < 2.5 * step
    assert np.abs(found - wanted.numpy()).max() < 0.05 * (wanted[0] - wanted[1]).abs().max()
    assert_whole_frame_with_regions(name, images)


def assert_whole_frame_with_regions(name, images):
    """By default the same network sees each image whole, and its patches give regions that cover it."""
    encoder = Encoder(name, precision="float32")
    found, side, backbone = encoder.images("images"), encoder.framing.size, encoder.backbone
    whole = np.stack([image.resize((side, side), Image.Resampling[backbone.resample.upper()]) for image in images])
    wanted = backbone.trunk(side).eval()(backbone.pixels(side)(torch.tensor(whole)))
    assert found.vectors == pytest.approx(wanted.numpy(), abs=1e-4)
    if name not in ("mobilevit", "efficientnet"):  # These shrink so small an image to one patch.
        boxes = found.features.regions.boxes(np.arange(2))
        assert boxes.min() < 0.05
        assert boxes.max() > 0.95


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_transformers_family_gets_its_own_preprocessing_and_pooling(family, images):
    model, processor = saved(family)
    inputs = processor(images, return_tensors="pt")["pixel_values"]
    assert_same(family, images, inputs, FAMILIES[family][2](model, inputs))


@pytest.mark.parametrize("family", ["clip", "siglip"])
@torch.no_grad()
def test_a_text_tower_is_exposed(family, images):
    from tokenizers import Tokenizer, models, pre_tokenizers

    model, _ = saved(family)
    with pytest.raises(OdstError, match="tokenizer"):
        Encoder(family).texts("red")
    words = Tokenizer(models.WordLevel({"[pad]": 0, "end": 1, "red": 2, "blue": 3, "[?]": 4}, "[?]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[pad]").save_pretrained(family)
    tokens = torch.tensor([[2, 1, 0, 0, 0, 0], [3, 2, 1, 0, 0, 0]])
    wanted, encoder = model.get_text_features(tokens, tokens > 0).pooler_output, Encoder(family)
    assert encoder.has_text
    assert encoder.texts(["red end", "blue red end"]) == pytest.approx(wanted.numpy(), abs=1e-5)
    if family == "siglip":  # CLIP's own tokenizer takes care of letter case.
        assert np.array_equal(encoder.texts("Red END"), encoder.texts("red end"))
    found = encoder.images("images")
    cosines = torch.cosine_similarity(torch.tensor(found.vectors), wanted[:1]).sort(descending=True).values
    assert found.nearest(text="red end")["similarity"].tolist() == pytest.approx(cosines.tolist(), abs=1e-5)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
@torch.no_grad()
def test_timm(architecture, images):
    import timm

    model = timm.create_model(architecture, num_classes=4).eval()
    model.pretrained_cfg |= {"crop_pct": 1.0} if architecture == "test_resnet" else {"crop_mode": "squash"}
    timm.models._hub.save_for_hf(model, "timm-model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    inputs = torch.stack(list(map(transform, images)))
    assert_same("timm-model", images, inputs, model.forward_head(model.forward_features(inputs), pre_logits=True))
    assert len(Encoder("timm-model", 32).images("images").vectors) == 2
    with pytest.raises(OdstError, match="no text tower"):
        Encoder("timm-model").texts("a rose")


@torch.no_grad()
def test_open_clip(images):
    import open_clip

    config = {
        "embed_dim": 12,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8},
        "text_cfg": {"context_length": 8, "width": 16, "heads": 2, "layers": 1},
    }
    Path("tiny").mkdir()
    Path("tiny/open_clip_config.json").write_text(
        json.dumps({"model_cfg": config, "preprocess_cfg": {"std": [0.3] * 3}})
    )
    with pytest.raises(OdstError, match="Cannot use"):
        Encoder("tiny")
    save_file(open_clip.CLIP(**config).state_dict(), "tiny/open_clip_model.safetensors")
    model, _, transform = open_clip.create_model_and_transforms("local-dir:tiny")
    inputs = torch.stack(list(map(transform, images)))
    assert_same("tiny", images, inputs, model.eval().encode_image(inputs))
    wanted = model.encode_text(open_clip.get_tokenizer("local-dir:tiny")(["a rose"]))
    assert Encoder("tiny").texts("a rose") == pytest.approx(wanted.numpy(), abs=1e-5)
    Path("tiny/open_clip_config.json").write_text('{"tokenizer_kwargs": {"trust_remote_code": true}}')
    with pytest.raises(OdstError, match="code of its own"):
        Encoder("tiny")


@torch.no_grad()
def test_a_run_of_release_0_1_keeps_the_features_that_it_learnt_from(backbone):
    model, _ = saved("clip")
    now = find_backbone("clip")
    then, inputs = find_backbone("clip", now.version.removesuffix("+2")), torch.randn(2, 3, 32, 32)
    assert (now.width, then.width) == (12, 16)
    assert find_backbone("clip", now.version) == now
    assert torch.allclose(then.trunk().eval()(inputs), model.vision_model(inputs).pooler_output, atol=1e-5)
    saved("vit")
    assert find_backbone("vit").squash
    assert not find_backbone("vit", find_backbone("vit").version[:-2]).squash
    assert not find_backbone(backbone).version.endswith("+2")


def test_a_folder_without_a_model_and_an_unknown_name_are_refused(tmp_path):
    with pytest.raises(OdstError, match=r"Cannot use .* as an image backbone"):
        find_backbone(str(tmp_path))
    with pytest.raises(OdstError, match=r"Unknown model 'wrn'.*wrn-28-2"):
        find_backbone("wrn")


def test_the_hub_is_asked_only_for_a_missing_model_and_a_gate_is_named(backbone, monkeypatch):
    asked = []

    def snapshot(name, local_files_only, **_):
        asked.append((name, local_files_only))
        if name == "some/gated" and not local_files_only:
            raise GatedRepoError("401", response=MagicMock())
        if name != "some/cached":
            raise ConnectionError("no network")
        return backbone

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    assert find_backbone("some/cached").width == 32
    with pytest.raises(OdstError, match=r"some/other.*no network.*give a folder"):
        find_backbone("some/other")
    assert asked == [("some/cached", True), ("some/other", True), ("some/other", False)]
    with pytest.raises(OdstError, match=r"is gated.*hf auth login"):
        find_backbone("some/gated")


def own_module(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 24, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1))


def test_a_module_of_ones_own_runs_predicts_and_is_told_from_an_edited_one(start, monkeypatch):
    encoder = Encoder(own_module(), 16, mean=[0.5] * 3, std=[0.25] * 3)
    run = start(model=encoder)
    image = torch.tensor(run.task.pool[0]).permute(2, 0, 1)[None] / 255
    wanted = own_module()((image - 0.5) / 0.25).flatten().detach().numpy()
    assert run.steps.models.inputs.pool[np.arange(1)][0].numpy() == pytest.approx(wanted, abs=1e-5)
    assert len(run.select(0)) > 30
    monkeypatch.setattr("odstkit.models.encoders.own.GIVEN", {})
    with pytest.raises(OdstError, match=r"Make its odstkit\.Encoder again"):
        odstkit.predict(run.path, "birds")
    edited = own_module()
    edited[1] = nn.ReLU()
    again = [Encoder(each, 16, mean=[0.5] * 3, std=[0.25] * 3) for each in (own_module(), own_module(1), edited)]
    assert [each.model_name == encoder.model_name for each in again] == [True, False, False]
    assert odstkit.predict(run.path, "birds")["accepted"].any()
    with pytest.raises(OdstError, match=r"must turn a tensor \(N, 3, 16, 16\)"):
        Encoder(nn.Linear(5, 5), 16)


@pytest.mark.parametrize("layout", ["npz", "parquet"])
def test_embeddings_from_elsewhere_give_the_selection_of_their_encoder(start, backbone, layout):
    wanted, found = start(out="own"), odstkit.embed(".", "all.npz", model=backbone, precision="float32")
    ids = [str(Path(id).absolute()).replace("/", "\\") for id in found.ids]
    pd.DataFrame({"File Name": ids, "size": 1, "vector": list(found.vectors)})[::-1].to_parquet("all.parquet")
    run = start(model=f"all.{layout}")
    assert np.array_equal(run.select(0).index, wanted.select(0).index)
    assert len(run.select(0))
    table = odstkit.predict(run, "roll")
    if layout == "npz":
        model = torch.export.load(odstkit.export(run, onnx=False) / "model.pt2").module()
        probabilities, _ = model(torch.tensor(found.vectors[found.ids.index("roll/" + table["id"][0])])[None])
        assert probabilities.max() == pytest.approx(table["confidence"][0], abs=1e-4)
        shutil.copytree("birds/red", "new")
        with pytest.raises(OdstError, match="no embedding for 16 of the images"):
            odstkit.predict(run, "new")
        odstkit.embed("new", "new.npz", model=backbone)
        assert main(["predict", str(run.path), "new", "--embeddings", "new.npz", "--out", "new.csv"]) == 0
        assert pd.read_csv("new.csv")["label"].mode()[0] == "red"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": np.ones((2, 3))}, "Cannot tell the ids"),
        ({"ids": ["a"], "embeddings": np.ones((2, 3))}, "Cannot tell the ids"),
        ({"ids": ["a", "a"], "embeddings": np.eye(2)}, "two different embeddings"),
        ({"ids": ["a", "b"], "embeddings": [[1, 1], [1, np.nan]]}, "'b' is not finite"),
        ({"ids": np.array(["a", None]), "embeddings": np.eye(2)}, "Python objects"),
    ],
)
def test_a_faulty_file_of_embeddings_is_named(arrays, message):
    np.savez("given.npz", **arrays)
    with pytest.raises(OdstError, match=message):
        find_backbone("given.npz")


def test_an_id_that_two_sources_share_is_refused(images):
    Path("other").mkdir()
    photo(2, 5).save("other/0.png")
    np.savez("given.npz", ids=["0.png", "1.png"], embeddings=np.eye(2))
    encoder = Encoder("given.npz")
    assert np.array_equal(encoder.images("images").vectors, np.eye(2))
    with pytest.raises(OdstError, match="Two sources each have"):
        encoder.images("other")


def test_an_encoder_brings_its_size_to_a_run(photos, backbone):
    task = odstkit.load_task(labelled=photos / "birds", pool=photos / "roll", model=Encoder(backbone, 14))
    recipe = odstkit.Run(task, second_look=Encoder(backbone, 21)).recipe
    assert (recipe.model, recipe.image_size, recipe.second_look_size, task.framing.size) == (backbone, 14, 21, 14)


def test_a_squashing_encoder_is_exported_as_it_predicts(start):
    saved("mae")
    run = start(model="mae")
    table, model = (
        odstkit.predict(run, "birds")[::12],
        torch.export.load(odstkit.export(run, onnx=False) / "model.pt2").module(),
    )
    images = (torch.tensor(np.asarray(Image.open(f"birds/{id}"))).permute(2, 0, 1) for id in table["id"])
    found = [model(image[None])[0].max() for image in images]
    assert found == pytest.approx(table["confidence"].tolist(), abs=0.02)
