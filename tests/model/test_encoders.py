"""Each optimized encoder is compared with a naive forward pass."""

import gc
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
import torch
from helpers import make_batch, randn
from torch.nn.functional import normalize
from torch.testing import assert_close

from tta_bench import ClassTexts, Images, UsageError, Views
from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.backbones.openai_models import load_clip, wrap_openai_clip
from tta_bench.model.backends.cached import open_cached_backend
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.model.devices import DeviceConfig, select_device_config
from tta_bench.model.optimized.packing import pack_sentences

WORDS = ["red", "fox", "arctic", "2012", "c++", "sea-lion", "crème", "brûlée", "of", "a", "f/a-18"]


def create_random_names(seed, name_count=25):
    """Return names from a small vocabulary, so that they repeat and share prefixes."""
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(1, 6))) for _ in range(name_count)]


@pytest.fixture(params=[40, 1700], ids=["many chunks", "one chunk"])
def chunked_backend(request, reference_model, monkeypatch):
    monkeypatch.setattr(DeviceConfig, "tokens_per_pass", request.param)
    return TorchBackend(wrap_openai_clip(reference_model), "tiny", "digest", select_device_config("cpu"))


@pytest.mark.parametrize(
    "template", ["a photo of a {}.", "{} texture.", "{}", 'the number: "{}".', "a {}, a type of {} pet", "x{}s."]
)
def test_template_embedding_matches_encode_text(chunked_backend, reference_model, template):
    names = create_random_names(len(template))
    tokens = naive.clip.tokenize([template.replace("{}", name) for name in names])
    embeddings = chunked_backend.embed_texts(ClassTexts.from_templates([template], names))[0]
    assert_close(embeddings, normalize(reference_model.encode_text(tokens)))


def test_ensembles_and_descriptions_average_normalized_embeddings(chunked_backend, reference_model):
    names, templates = create_random_names(0, 6), ["itap of a {}.", "a {} in a video game.", "art of the {}."]
    sentences = [[template.format(name) for template in templates] for name in names]
    descriptions = [create_random_names(seed, 1 + seed) for seed in range(5)]
    for texts, groups in [
        (ClassTexts.from_templates(templates, names), sentences),
        (ClassTexts.from_sentences(descriptions), descriptions),
    ]:
        expected = normalize(torch.stack([naive.embed_sentences(reference_model, group).mean(0) for group in groups]))
        assert_close(chunked_backend.embed_texts(texts)[0], expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("available_bytes", [0, 10**12], ids=["activations recomputed", "activations retained"])
def test_text_prompts_and_gradients_match_reference(
    chunked_backend, reference_model, monkeypatch, seed, available_bytes
):
    monkeypatch.setattr(DeviceConfig, "get_available_bytes", lambda _: available_bytes)
    names, prompt_length = create_random_names(seed), 1 + 3 * seed
    prompts = (0.02 * randn(3, prompt_length, 128, seed=seed)).requires_grad_()
    texts = ClassTexts.from_sentences([[name] for name in names], prompt_length)
    actual = chunked_backend.embed_texts_with_gradients(texts, prompts)
    sentences = ["X " * prompt_length + name for name in names]
    expected = torch.stack([naive.embed_sentences(reference_model, sentences, prompt) for prompt in prompts])
    assert_close(actual, expected)
    output_gradient = randn(*actual.shape)
    gradient, expected_gradient = [
        torch.autograd.grad(output, prompts, output_gradient)[0] for output in (actual, expected)
    ]
    assert_close(gradient, expected_gradient, atol=1e-5 * expected_gradient.abs().max().item(), rtol=0)


def test_prompt_replaces_template_tokens_before_and_after_class_name(backend, reference_model):
    texts = ClassTexts.from_templates(["a {} in snow."], ["fox", "arctic hare"])
    other_texts = ClassTexts.from_templates(["the {} on ice."], ["fox"])
    prompt = backend.word_vectors(other_texts)
    expected = naive.embed_sentences(reference_model, ["the fox on ice.", "the arctic hare on ice."])
    assert_close(backend.embed_texts(texts, prompt[None])[0], expected)


def test_shared_prefix_is_packed_once():
    texts = ClassTexts.from_templates(["a photo of a {}."], ["cat", "dog", "red fox", "red deer", "cat"])
    (tree,) = pack_sentences([group[0] for group in texts.sentences], 1000, torch.device("cpu")).trees
    node_counts = {"<start> a photo of a": 5, "cat.<end>": 3, "dog.<end>": 3, "red": 1, "fox.<end>": 3, "deer.<end>": 3}
    assert len(tree) == sum(node_counts.values())


def test_context_accepts_77_tokens_and_rejects_78(backend, reference_model):
    longest_sentence = "a " * 75
    embedding = backend.embed_texts(ClassTexts.from_sentences([[longest_sentence], ["b"]]))[0]
    assert_close(embedding, naive.embed_sentences(reference_model, [longest_sentence, "b"]))
    with pytest.raises(UsageError, match="78 tokens, which exceeds CLIP's context length of 77"):
        ClassTexts.from_sentences([[longest_sentence]], prompt_length=1)


@pytest.mark.parametrize("read_only", [False, True])
def test_unprompted_images_match_encode_image(chunked_backend, reference_model, read_only):
    pixels = randn(7, 3, 32, 32)
    embeddings = chunked_backend.embed_images(Images.from_pixels(pixels), read_only=read_only)[0]
    assert_close(embeddings, normalize(reference_model.encode_image(pixels)))


def test_resnet_matches_encode_image(tiny_resnet):
    pixels = randn(7, 3, 32, 32)
    embeddings = (
        resolve_backbone(tiny_resnet)
        .create_backend(select_device_config("cpu"))
        .embed_images(Images.from_pixels(pixels))[0]
    )
    assert_close(embeddings, normalize(load_clip(tiny_resnet).encode_image(pixels)))


@pytest.mark.parametrize(("image_count", "candidate_count", "prompt_length"), [(1, 1, 1), (5, 7, 3), (2, 2, 9)])
@pytest.mark.parametrize("read_only", [False, True])
def test_vision_prompts_match_reference(
    chunked_backend, reference_model, image_count, candidate_count, prompt_length, read_only
):
    pixels, prompts = randn(image_count, 3, 32, 32), randn(candidate_count, prompt_length, 128, seed=1)
    embed_naively = naive.embed_read_only_images if read_only else naive.embed_prompted_images
    expected = torch.stack([embed_naively(reference_model, pixels, prompt) for prompt in prompts])
    assert_close(chunked_backend.embed_images(Images.from_pixels(pixels), prompts, read_only), expected)


@pytest.mark.parametrize("budget_bytes", [0, 250_000, 10**9])
def test_kv_cache_respects_budget_and_preserves_results(chunked_backend, monkeypatch, budget_bytes):
    pixels, prompts = randn(9, 3, 32, 32), randn(2, 3, 128)
    expected = chunked_backend.embed_images(Images.from_pixels(pixels), prompts, read_only=True)
    monkeypatch.setattr(DeviceConfig, "get_available_bytes", lambda _: budget_bytes)
    images = Images.from_pixels(pixels)
    for _ in range(2):
        assert torch.equal(chunked_backend.embed_images(images, prompts, read_only=True), expected)
    retained_tensors = [
        tensor for kv_cache in chunked_backend._image_states[images].kv_caches for pair in kv_cache for tensor in pair
    ]
    assert sum(tensor.nbytes for tensor in retained_tensors) <= budget_bytes
    # Each of the 3 blocks retains keys and values for 16 patches, of 128 float32 values each.
    chunk_bytes = chunked_backend._image_encoder.chunk_size * 3 * 2 * 16 * 128 * 4
    assert bool(retained_tensors) == (budget_bytes >= chunk_bytes)


def test_kv_cache_is_computed_once_and_freed_with_images(backend, monkeypatch):
    encoder_calls, encode = [], backend._image_encoder.encode
    monkeypatch.setattr(
        backend._image_encoder, "encode", lambda *args, **kwargs: encoder_calls.append(1) or encode(*args, **kwargs)
    )
    gc.disable()
    try:
        batch = make_batch(range(3), Views())
        backend.embed_images(batch.images, read_only=True)
        for seed in range(3):
            backend.embed_images(batch.images, randn(2, 3, 128, seed=seed), read_only=True)
        del batch
        assert (len(encoder_calls), len(backend._image_states)) == (1, 0)
    finally:
        gc.enable()


def test_embedding_is_bitwise_identical_across_batches_and_cache_hits(chunked_backend):
    uncached_embeddings = chunked_backend.embed_images(make_batch(range(7), Views(3, True)).views)[0].unflatten(
        0, (7, 3)
    )
    with open_cached_backend(chunked_backend, "stream", "name") as cached_backend:
        assert torch.equal(cached_backend.embed_images(make_batch([5], Views()).images)[0], uncached_embeddings[[5], 0])
    assert cached_backend.reused_seconds == 0
    with open_cached_backend(chunked_backend, "stream", "name") as cached_backend:
        partly_cached_embeddings = cached_backend.embed_images(make_batch([6, 5, 1], Views(3, True)).views)[0]
    assert torch.equal(partly_cached_embeddings, uncached_embeddings[[6, 5, 1]].flatten(0, 1))
    assert cached_backend.reused_seconds > 0


def test_cache_distinguishes_augmix_views_from_crops(backend):
    with open_cached_backend(backend, "stream", "name") as cached_backend:
        crop_embeddings, augmix_embeddings = (
            cached_backend.embed_images(make_batch([0], Views(4, augmix)).views)[0] for augmix in (False, True)
        )
    assert (crop_embeddings == augmix_embeddings).all(1).tolist() == [True, False, False, False]


DEVICES = [
    ("cpu", "bf16"),
    ("cpu", "fp16"),
    *(
        pytest.param(device, precision, marks=pytest.mark.skipif(not is_available, reason=f"no {device} device"))
        for device, is_available in [("cuda", torch.cuda.is_available()), ("mps", torch.backends.mps.is_available())]
        for precision in ("fp32", "fp16")
    ),
]


@pytest.mark.parametrize(("device", "precision"), DEVICES)
def test_other_devices_and_precisions_match_fp32_cpu(backend, reference_model, device, precision):
    other_backend = TorchBackend(
        wrap_openai_clip(reference_model), "tiny", "digest", select_device_config(device, precision)
    )
    images, vision_prompts = Images.from_pixels(randn(3, 3, 32, 32)), randn(2, 3, 128)
    texts, text_prompts = ClassTexts.from_sentences([["cat"], ["dog", "a hound"]], 2), 0.02 * randn(2, 2, 128)
    for compute_embeddings in [
        lambda backend: backend.embed_images(images),
        lambda backend: backend.embed_images(images, vision_prompts),
        lambda backend: backend.embed_images(images, vision_prompts, read_only=True),
        lambda backend: backend.embed_texts(texts, text_prompts),
    ]:
        actual, expected = compute_embeddings(other_backend).cpu(), compute_embeddings(backend)
        assert_close(actual, expected, atol=0.02 if precision == "bf16" else 0.003, rtol=0)


@pytest.mark.parametrize(("device", "precision"), DEVICES)
def test_prompt_gradients_match_fp32_at_any_loss_scale(backend, reference_model, device, precision):
    device_config = select_device_config(device, precision)
    other_backend = TorchBackend(wrap_openai_clip(reference_model), "tiny", "digest", device_config)
    texts, loss_scales = ClassTexts.from_sentences([["cat"], ["dog"]], 2), torch.tensor([1e-9, 1, 1e7])[:, None, None]

    def compute_gradients(backend):
        prompts = (0.02 * randn(3, 2, 128)).requires_grad_()
        embeddings = backend.embed_texts_with_gradients(texts, prompts).cpu()
        return torch.autograd.grad(embeddings, prompts, loss_scales * randn(3, 2, 32))[0] / loss_scales

    expected = compute_gradients(backend)
    assert_close(compute_gradients(other_backend), expected, atol=0.01 * float(expected.abs().max()), rtol=0)


def test_scratch_buffer_is_safe_across_inference_mode_and_threads(backend):
    batches = [Images.from_pixels(randn(8, 3, 32, 32, seed=seed)) for seed in range(6)]
    prompts = randn(2, 3, 128)
    with torch.inference_mode():
        backend.embed_images(Images.from_pixels(randn(9, 3, 32, 32)), prompts)
    expected = [backend.embed_images(images, prompts) for images in batches]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(lambda images: backend.embed_images(images, prompts), batches)), expected)
