"""open_clip and transformers backbones compute what those libraries compute, and every method runs on them."""

import json
import shutil
from functools import cache

import pytest
import torch
from helpers import CLASS_NAMES, randn, read_outcomes, read_predictions
from serving import run_server
from tiny_libraries import MODEL_KINDS, compute_library_logits, load_library_model, write_model
from torch.nn.functional import normalize
from torch.testing import assert_close

import tta_bench
from tta_bench import ClassTexts, Images, Method, UsageError, Views
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.optimized.text_encoder import PackedTextEncoder
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model
from tta_bench.prompts.tokenizer import ACTIVE_TOKENIZER
from tta_bench.registry import METHODS
from tta_bench.testing.samples import encode_image_file, make_image
from tta_bench.views.images import create_batch_images, plan_views

NAMES = ["Cat", "dog", "sea lion"]
IMAGES = [make_image(seed, size) for seed, size in enumerate([(48, 40), (41, 90), (32, 32), (71, 36)])]
SIGLIP = "transformers-siglip"


@pytest.fixture(scope="session")
def get_directory(tmp_path_factory):
    return cache(lambda kind: write_model(kind, tmp_path_factory.mktemp(kind)))


@pytest.fixture(scope="session")
def get_backend(get_directory):
    return cache(lambda kind: resolve_backbone(get_directory(kind)).create_backend(select_device_config("cpu")))


def create_inputs(backend, template="a photo of a {}."):
    with ACTIVE_TOKENIZER.set(backend.info.tokenizer):
        texts = ClassTexts.from_templates([template], NAMES)
    specs = plan_views(list(map(encode_image_file, IMAGES)), Views(), 0, backend.info.preprocess)
    return create_batch_images(specs, Views(), {})[0], texts


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_logits_match_library_with_and_without_prompts_that_spell_the_template(kind, get_directory, get_backend):
    model = create_restricted_model(get_backend(kind), "gradients", Queries())
    for template in ["a {}, a sad pet.", "a photo of a {}."]:
        images, texts = create_inputs(get_backend(kind), template)
        expected = compute_library_logits(get_directory(kind), IMAGES, [template.format(name) for name in NAMES])
        prompts = model.word_vectors(texts)[None]
        assert_close(model.logits(images, texts), expected, atol=1e-4, rtol=0)
        assert_close(model.logits(images, texts, prompts)[0], expected, atol=1e-4, rtol=0)
    with ACTIVE_TOKENIZER.set(model.info.tokenizer):
        context_texts = ClassTexts.from_context(prompts[0], NAMES)
    assert_close(model.logits(images, context_texts), expected, atol=1e-4, rtol=0)


def test_optimized_encoders_are_selected_only_where_they_are_exact(get_backend):
    selections = {
        kind: (
            bool(get_backend(kind).info.vision_prompts),
            isinstance(get_backend(kind)._text_encoder, PackedTextEncoder),
        )
        for kind in MODEL_KINDS
    }
    assert selections == {
        "open_clip-gelu": (True, True),
        "open_clip-layer-scale": (False, False),
        "open_clip-siglip": (True, False),
        "transformers-clip": (True, True),
        SIGLIP: (True, False),
    }


@pytest.mark.parametrize("kind", ["transformers-clip", SIGLIP])
def test_prompt_gradient_matches_finite_difference(kind, get_backend):
    model = create_restricted_model(get_backend(kind), "gradients", Queries())
    images, texts = create_inputs(get_backend(kind))
    prompts = model.word_vectors(texts)[None].requires_grad_()
    model.logits(images, texts, prompts).sum().backward()
    step = 1e-3 * normalize(prompts.grad.flatten(), dim=0).view_as(prompts)
    upper, lower = model.logits(images, texts, torch.cat([prompts + step, prompts - step]).detach()).sum((1, 2))
    assert float(upper - lower) / 2e-3 == pytest.approx(float(prompts.grad.norm()), rel=0.02)


@pytest.mark.parametrize("prompt_length", [0, 3])
@pytest.mark.parametrize("read_only", [False, True])
def test_siglip_vision_prompts_match_naive_forward_pass(read_only, prompt_length, get_directory, get_backend):
    vision = load_library_model(get_directory(SIGLIP))[0].vision_model.requires_grad_(False)
    pixels, prompts = randn(3, 3, 32, 32), randn(2, prompt_length, 16)

    def embed_naively(prompt):
        patches = vision.embeddings(pixels)
        x = torch.cat([patches, prompt.expand(len(pixels), -1, -1)], dim=1)
        for layer in vision.encoder.layers:
            x, patches = layer(x, None), layer(patches, None)
            if read_only:
                x[:, : patches.shape[1]] = patches
        return normalize(vision.head(vision.post_layernorm(x)))

    embeddings = get_backend(SIGLIP).embed_images(Images.from_pixels(pixels), prompts, read_only)
    assert_close(embeddings, torch.stack(list(map(embed_naively, prompts))))


@pytest.mark.parametrize("kind", ["open_clip-gelu", SIGLIP])
def test_every_method_runs_and_counts_its_queries(kind, get_directory, get_small_options, run, tmp_path):
    backbone, methods = get_directory(kind), []
    for name in METHODS.names():
        options = {} if name in ("coop", "cocoop") else get_small_options(METHODS.load(name, Method))
        if not options and name in ("coop", "cocoop"):
            output, settings = tmp_path / f"{name}.safetensors", {"shots": 1, "device": "cpu", "progress": False}
            options = {
                "checkpoint": tta_bench.train(
                    f"{name}:epochs=1,context=2", "digits", output, backbone=backbone, **settings
                )
            }
        methods.append({"name": name, **options})
    results = run(methods, backbone=backbone, limit=4)
    assert [result.method for result in results] == METHODS.names()
    assert {result.method: result.queries.images for result in results}["tent"] == 4


def test_vision_prompts_are_refused_before_any_run_without_a_supported_vit(get_directory, run, tmp_path):
    backbone = get_directory("open_clip-layer-scale")
    with pytest.raises(UsageError, match=r"no ViT that accepts them\. Set vision_length=0"):
        run(["zeroshot", "b2tpt"], backbone=backbone, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/**/result.json"))
    assert len(run(["b2tpt:vision_length=0,population=4", "tpt:views=2", "tent"], backbone=backbone, limit=2)) == 3


def test_served_siglip_matches_local_run(get_directory, get_backend, run, tmp_path):
    methods = ["zeroshot", "b2tpt-fast:population=4,iterations=1", "tda"]
    run(methods, backbone=get_directory(SIGLIP), out=tmp_path / "local")
    with run_server(get_backend(SIGLIP)) as server:
        run(methods, backbone=get_directory(SIGLIP), server=server.url, out=tmp_path / "remote")
    assert read_outcomes(tmp_path / "remote") == read_outcomes(tmp_path / "local") != {}


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_as_module_matches_library_and_leaves_model_unchanged(kind, get_directory):
    model, transform, tokenizer = load_library_model(directory := get_directory(kind))
    if kind == "open_clip-siglip":
        with pytest.raises(UsageError, match=r"Set `model\.tokenizer"):
            tta_bench.as_module("zeroshot", model, NAMES)
        model.tokenizer = tokenizer
    pixels = torch.stack(list(map(transform, IMAGES)))
    expected = compute_library_logits(directory, IMAGES, [f"a photo of a {name}." for name in NAMES])
    for source in (model, directory):
        module = tta_bench.as_module("zeroshot", source, NAMES, normalized=True, device="cpu")
        assert_close(module(pixels), expected, atol=1e-4, rtol=0)
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_saved_prompt_is_reusable_on_siglip(get_directory, dataset_directory, tmp_path):
    settings = {"backbone": get_directory(SIGLIP), "device": "cpu", "progress": False}
    method, path = "b2tpt:vision_length=0,population=4,iterations=1", tmp_path / "prompt.safetensors"
    tuned = tta_bench.predict(dataset_directory, CLASS_NAMES, method, save_prompt=path, **settings)
    reloaded = tta_bench.predict(dataset_directory, CLASS_NAMES, prompts=path, **settings)
    assert [image.confidence for image in reloaded] == pytest.approx([image.confidence for image in tuned], abs=1e-4)


def test_changed_preprocessing_reuses_neither_result_nor_embeddings(get_directory, run, tmp_path):
    directory = shutil.copytree(get_directory("open_clip-gelu"), tmp_path / "model")
    (result,) = run("zeroshot", backbone=directory, out=tmp_path / "out")
    config = json.loads((directory / "open_clip_config.json").read_text())
    config["preprocess_cfg"]["resize_mode"] = "squash"
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    (new_result,) = run("zeroshot", backbone=directory, out=tmp_path / "out")
    assert read_predictions(tmp_path / "out", new_result) != read_predictions(tmp_path / "out", result)
