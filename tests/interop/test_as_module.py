"""`as_module`, and the recipes for other toolkits."""

import copy
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import CLASS_NAMES, build, make_batch, read_predictions
from torch import nn

from tta_baselines.tpt import TPT
from tta_bench import Method, UsageError, Views, as_module
from tta_bench.clip_package import clip
from tta_bench.data.decoding.encoded_image import EncodedImage
from tta_bench.testing import tiny_checkpoint, tiny_clip
from tta_bench.views.images import create_batch_images, plan_views
from tta_bench.views.spec import CLIP_MEAN, CLIP_STD, PreprocessConfig

RECIPES_DIRECTORY = Path(__file__).parents[2] / "recipes"
B2TPT_ENTRY = {"name": "b2tpt", "population": 4, "iterations": 2, "text_dim": 8, "vision_dim": 8, "batch_size": 4}
PIXELS = make_batch(range(6), Views()).images.pixels
UNNORMALIZED_PIXELS = PIXELS * torch.tensor(CLIP_STD)[:, None, None] + torch.tensor(CLIP_MEAN)[:, None, None]
TOKENS = clip.tokenize([f"a photo of a {name}." for name in CLASS_NAMES])


class RandomOffsetMethod(Method):
    protocol, batch_size = "online", 4

    def predict(self, batch):
        return self.model.logits(batch.images, self.task.texts) + torch.rand(3) * self.task.length


class CenteringMethod(Method):
    protocol = "whole-set"

    def predict(self, batch):
        logits = self.model.logits(batch.images, self.task.texts)
        return logits - logits.mean(0)


@pytest.mark.parametrize(
    "method", [B2TPT_ENTRY, "tent:batch_size=4,lr=0.05", "tpt:views=1", RandomOffsetMethod, CenteringMethod]
)
def test_module_matches_a_run_before_and_after_reset(method, run, reference_model, dataset_directory, tmp_path):
    (result,) = run([method], out=tmp_path / "out", seeds=3, template="art of the {}.")
    rows = read_predictions(tmp_path / "out", result)
    encoded_images = [EncodedImage((dataset_directory / row["id"]).read_bytes(), True) for row in rows]
    with torch.inference_mode(), torch.autocast("cpu"):
        base_images, _ = create_batch_images(plan_views(encoded_images, Views(), 0, PreprocessConfig(32)), Views(), {})
        pixels = base_images.pixels
        module = as_module(method, reference_model, CLASS_NAMES, template="art of the {}.", seed=3, length=9)
        rng_state = torch.get_rng_state()
        logits = module(pixels)
        module.reset()
        batch_logits = [module(batch) for batch in pixels.split(9 if method is CenteringMethod else 4)]
    assert logits.argmax(1).tolist() == [int(row["prediction"]) for row in rows]
    assert logits.softmax(1).amax(1).tolist() == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-5)
    assert torch.equal(torch.cat(batch_logits), logits)
    assert module.queries.images == result.queries.images
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.parametrize(("kind", "dtype"), [("vit", torch.float16), ("resnet", torch.float32)])
def test_module_and_original_model_are_independent(kind, dtype):
    model = tiny_clip(kind).to(dtype).train().requires_grad_()
    original_model = copy.deepcopy(model)
    tent, zero_shot = (as_module(name, model, CLASS_NAMES) for name in ("tent:lr=1", "zeroshot"))
    assert not tent(PIXELS.to(dtype)).requires_grad
    torch.testing.assert_close(model.state_dict(), original_model.state_dict(), atol=0, rtol=0)
    assert all(submodule.training for submodule in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())

    model.visual.conv1.weight.data.zero_()
    image_logits, _ = original_model.float().eval()(PIXELS, TOKENS)
    torch.testing.assert_close(zero_shot(PIXELS), image_logits, atol=1e-3, rtol=0)


def test_views_are_supplied_by_caller_or_rendered_from_image(reference_model, backend):
    batch, module = make_batch(range(2), Views(6)), as_module("tpt:views=4,selection=0.5", reference_model, CLASS_NAMES)
    expected = build(TPT, backend, views=4, selection=0.5).predict(make_batch(range(2), Views(4)))
    assert torch.equal(module(batch.views.pixels), expected)
    assert torch.equal(module(list(batch.views.pixels.unbind(1))), expected)
    with pytest.raises(UsageError, match="requires 4 views per image, but got 3"):
        module(batch.views.pixels[:, :3])

    rendered_logits = module(PIXELS[:2])
    assert torch.equal(module(PIXELS[1:2]), rendered_logits[1:])
    assert not torch.allclose(rendered_logits, module([PIXELS[:2]] * 4), atol=1e-3)


def test_dataset_argument_selects_dataset_specific_defaults(reference_model):
    assert as_module("tpt", reference_model, CLASS_NAMES).method.views.augmix
    assert not as_module("tpt", reference_model, CLASS_NAMES, dataset="imagenet-a").method.views.augmix


def test_checkpoint_works_as_method_option_and_as_prompts(reference_model):
    checkpoint = tiny_checkpoint("coop")
    coop = as_module({"name": "coop", "checkpoint": checkpoint}, reference_model, CLASS_NAMES)
    assert torch.equal(coop(PIXELS), as_module("zeroshot", reference_model, CLASS_NAMES, prompts=checkpoint)(PIXELS))
    other_model = copy.deepcopy(reference_model)
    other_model.token_embedding.weight.neg_()
    with pytest.raises(UsageError, match="trained with other weights"):
        as_module("zeroshot", other_model, CLASS_NAMES, prompts=checkpoint)


@pytest.mark.parametrize(
    ("modify_model", "message"),
    [
        (lambda model: setattr(model.transformer.resblocks[0].mlp, "gelu", nn.GELU()), "uses GELU"),
        (lambda model: setattr(model.visual.transformer.resblocks[0].attn, "num_heads", 4), "image encoder does not"),
        (lambda model: setattr(model.transformer.resblocks[0], "attn_mask", None), "text encoder does not"),
        (lambda model: setattr(model, "logit_bias", nn.Parameter(torch.ones([]))), "architecture: .*logit_bias"),
        (lambda model: setattr(model, "transformer", None), "text encoder has been removed"),
        (lambda model: delattr(model, "visual"), "must be an unwrapped model"),
    ],
)
def test_unsupported_model_is_rejected(modify_model, message):
    modify_model(model := tiny_clip())
    with pytest.raises(UsageError, match=message):
        as_module("zeroshot", model, CLASS_NAMES)


@pytest.mark.parametrize("method", ["tda", "tent:batch_size=3,lr=0.1", "b2tpt-plus"])
def test_deep_copy_adapts_independently(reference_model, method):
    module = as_module(method, reference_model, CLASS_NAMES)
    unused_clone = copy.deepcopy(module)
    first_logits, clone = module(PIXELS[:3]), copy.deepcopy(module)
    assert torch.equal(clone(PIXELS[3:]), module(PIXELS[3:]))
    assert clone.queries.images == module.queries.images == 6
    assert torch.equal(unused_clone(PIXELS[:3]), first_logits)


def test_invalid_input_is_rejected_with_its_cause(reference_model):
    module = as_module("zeroshot", reference_model, CLASS_NAMES, normalized=False)
    for images, message in [(PIXELS, r"values in \[0, 1\]"), (PIXELS.byte(), "uint8"), (PIXELS[..., :8], "3, 32, 32")]:
        with pytest.raises(UsageError, match=message):
            module(images)
    for images, message in [
        (UNNORMALIZED_PIXELS * 255, "Scale them"),
        (PIXELS.index_fill(0, torch.tensor(1), torch.nan), r"in \[nan"),
        (list(PIXELS[:3]), "list of views"),
        ([PIXELS, PIXELS[:2]], "equal shape"),
    ]:
        with pytest.raises(UsageError, match=message):
            as_module("zeroshot", reference_model, CLASS_NAMES)(images)
    assert module(PIXELS[:0]).shape == (0, 3)
    with pytest.raises(UsageError, match="`length`"):
        as_module(RandomOffsetMethod, reference_model, CLASS_NAMES)(PIXELS)
    with pytest.raises(UsageError, match="at least two names"):
        as_module("zeroshot", reference_model, "cat")


@pytest.fixture(scope="module")
def expected_logits(reference_model):
    return as_module(B2TPT_ENTRY | {"batch_size": 3}, reference_model, CLASS_NAMES, template="art of {}.", seed=5)(
        PIXELS
    )


def load_recipe(name):
    namespace = runpy.run_path(str(RECIPES_DIRECTORY / name))
    namespace["METHOD"] |= B2TPT_ENTRY
    return namespace["B2TPT"]


def test_mariodoebler_recipe_matches_module(reference_model, expected_logits, monkeypatch):
    registry = SimpleNamespace(register=lambda: lambda cls: cls)
    monkeypatch.setitem(sys.modules, "utils.registry", SimpleNamespace(ADAPTATION_REGISTRY=registry))
    cfg = SimpleNamespace(
        MODEL=SimpleNamespace(USE_CLIP=True, EPISODIC=False),
        CLIP=SimpleNamespace(PROMPT_MODE="custom", PROMPT_TEMPLATE=["art of {}."]),
        TEST=SimpleNamespace(BATCH_SIZE=3),
        RNG_SEED=5,
    )
    method = load_recipe("mariodoebler.py")(cfg, SimpleNamespace(model=reference_model, class_names=CLASS_NAMES), 3)
    method(UNNORMALIZED_PIXELS[3:])
    method.reset()
    torch.testing.assert_close(
        torch.cat([method(batch) for batch in UNNORMALIZED_PIXELS.split(3)]), expected_logits, atol=1e-3, rtol=0
    )


def test_tta_vlm_recipe_matches_module(reference_model, expected_logits, monkeypatch):
    monkeypatch.setitem(sys.modules, "clip", SimpleNamespace(load=lambda *_, **__: [reference_model], DOWNLOAD_ROOT=""))
    model = SimpleNamespace(
        prompt_learner=SimpleNamespace(classnames=CLASS_NAMES), parameters=reference_model.parameters
    )
    args = SimpleNamespace(arch="tiny", ctx_init="art_of", batch_size=3, seed=5, load=None, load_tecoa=False)
    method, outputs = load_recipe("tta_vlm.py")(model, 0), []
    method.prepare_model_and_optimization(args)
    for batch in PIXELS.split(3):
        method.pre_adaptation()
        outputs.append(method.adaptation_process(None, batch, args)["output"])
    assert torch.equal(torch.cat(outputs), expected_logits)


def test_unit_range_images_are_rejected_unless_normalized_is_set_or_earlier_input_was_normalized(reference_model):
    images = UNNORMALIZED_PIXELS.clamp(0, 1)
    module = as_module("zeroshot", reference_model, CLASS_NAMES)
    with pytest.raises(UsageError, match="normalized=False"):
        module(images)
    module(PIXELS)
    assert torch.equal(module(images), as_module("zeroshot", reference_model, CLASS_NAMES, normalized=True)(images))


def test_probabilities_are_rejected(reference_model):
    class Softmax(Method):
        def predict(self, batch):
            return self.model.logits(batch.images, self.task.texts).softmax(1)

    with pytest.raises(UsageError, match="returned probabilities"):
        as_module(Softmax, reference_model, CLASS_NAMES)(PIXELS)


def test_class_names_are_normalized_and_numeric_ids_are_rejected(reference_model):
    logits = as_module("zeroshot", reference_model, ["001.SnowLeopard", "002.Sea_Lion"])(PIXELS)
    assert torch.equal(logits, as_module("zeroshot", reference_model, ["snow leopard", "sea lion"])(PIXELS))
    with pytest.raises(UsageError, match="class_names has codes"):
        as_module("zeroshot", reference_model, ["class_0", "class_1"])
