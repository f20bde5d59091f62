"""The methods that work on frozen embeddings, against reference implementations and on degenerate streams."""

from types import SimpleNamespace

import naive_baselines
import pytest
import torch
from helpers import randn
from pydantic import ValidationError
from torch.nn.functional import normalize

from tta_baselines import stata
from tta_baselines.common.caches import allocate_slot
from tta_baselines.common.suites import CROSS_DATASET_SUITE
from tta_bench import Method, Task
from tta_bench.data.card import load_registered_suite
from tta_bench.registry import DATASETS, METHODS
from tta_bench.runs.session import get_batch_size

SEQUENTIAL_METHODS = ["tda", "onzeta", "ecalp", "adapt"]
EMBEDDING_METHODS = ["zero", "mta", "tps", "stata", *SEQUENTIAL_METHODS]
DIMENSION = 24


def make_stream(image_count, view_count=1, class_count=6):
    """Return image and text embeddings in a narrow cone, like CLIP's, with a mix of low and high entropies."""
    shared_direction, centres = randn(DIMENSION), randn(class_count, DIMENSION, seed=1)
    embeddings = centres[torch.arange(image_count) % class_count] + 2 * randn(image_count, DIMENSION, seed=2)
    view_embeddings = embeddings[:, None] + 1.5 * randn(image_count, view_count, DIMENSION, seed=3)
    return normalize(shared_direction + 0.2 * view_embeddings, dim=2), normalize(shared_direction + 0.2 * centres)


def build_method(name, images, texts, **options):
    """Construct the method `name` with a fake model whose image encoder is the identity."""
    cls = METHODS.load(name, Method)
    model = SimpleNamespace(
        info=SimpleNamespace(logit_scale=100, embedding_dim=texts.shape[1], device=texts.device),
        embed_images=torch.clone,
        embed_texts=lambda _: texts.clone(),
        logits=lambda views, _: 100 * views @ texts.T,
    )
    if "views" in cls.Config.model_fields:
        options["views"] = images.shape[1]
    return cls(cls.Config(**options), model, Task(("a",) * len(texts), None, len(images), frozenset(), seed=0))


def predict_stream(method, images):
    batches = images.split(get_batch_size(method, method.task, torch.device("cpu")))
    return torch.cat([method.predict(SimpleNamespace(views=views, images=views[:, 0])) for views in batches])


def compute_logits(name, images, texts, **options):
    return predict_stream(build_method(name, images, texts, **options), images)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("zero", (60, 14), {}),
        ("mta", (8, 64), {}),
        ("mta", (8, 9), {"agreement": 1, "temperature": 0.5}),
        ("tps", (8, 64), {}),
        ("tps", (8, 1), {"lr": 0.001}),
        ("tda", (90, 1), {}),
        ("tda", (40, 30), {"alpha": 3, "beta": 2, "capacity": 2, "negative_alpha": 1, "negative_beta": 4}),
        ("tda", (40, 1, 2), {"negative_capacity": 1}),
        ("onzeta", (20, 1), {}),
        ("onzeta", (60, 1), {"alpha": 0.5, "beta": 0.4, "temperature": 0.1, "proxy_lr": 0.1, "balance_lr": 2}),
        ("ecalp", (50, 1), {}),
        ("ecalp", (30, 1, 2), {"image_links": 3, "power": 4, "steps": 2}),
        ("ecalp", (20, 1), {"image_links": 1, "text_links": 1}),
        ("stata", (60, 1), {}),
        ("stata", (12, 1, 30), {"anchor": 3, "neighbours": 2, "smoothing": 2, "rounds": 2}),
        ("stata", (30, 1), {"smoothing": 3, "rounds": 0}),
        ("stata", (12, 1), {"neighbours": 0}),
        ("stata", (5, 1), {"batch_size": 3}),
        ("stata", (5, 1), {"batch_size": 4}),
        ("adapt", (60, 1, 2), {}),
        ("adapt", (40, 30), {"capacity": 3, "alpha": 0.7, "scale": 60}),
    ],
)
def test_logits_match_naive_version(name, shape, options):
    images, texts = make_stream(*shape)
    logits = compute_logits(name, images, texts, **options)
    expected = torch.stack(
        list(getattr(naive_baselines, f"predict_{name}")(images.double(), texts.double(), **options))
    ).float()
    if name in ("zero", "onzeta"):
        logits, expected = logits.exp(), expected.exp()
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-4)


def make_degenerate_streams(view_count):
    images, texts = make_stream(20, view_count)
    return {
        "one class": (images, texts[:1]),
        "two classes": (images, texts[:2]),
        "equal texts": (images, texts[:1].repeat(3, 1)),
        "one image": (images[:1], texts),
        "one view": (images[:, :1], texts),
        "equal images and views": (images[:1, :1].repeat(20, view_count, 1), texts),
        "images that equal their texts": (torch.eye(4)[:2, None].repeat(1, view_count, 1), torch.eye(4)),
        "a class with zero probability": (images, torch.cat([texts, -texts[:1]])),
    }


@pytest.mark.parametrize("case", make_degenerate_streams(1))
@pytest.mark.parametrize("name", EMBEDDING_METHODS)
def test_degenerate_stream_gives_finite_logits(name, case):
    has_views = "views" in METHODS.load(name, Method).Config.model_fields
    images, texts = make_degenerate_streams(8 if has_views else 1)[case]
    images = images[:3] if name == "mta" else images
    logits = compute_logits(name, images, texts)
    assert logits.shape == (len(images), len(texts))
    assert logits.isfinite().all()


def test_mta_matches_zero_shot_on_identical_views():
    images, texts = make_stream(3)
    torch.testing.assert_close(compute_logits("mta", images.repeat(1, 8, 1), texts), 100 * images[:, 0] @ texts.T)


@pytest.mark.parametrize(
    ("discarded_logits", "selection", "expected"),
    [
        # The first discarded view that predicts a tied class breaks the tie.
        ([[1, 0, 2], [0, 1, 0]], 0.5, [1 / 3, 2 / 3, 0]),
        # No discarded view predicts a tied class, so the first discarded view's logits break the tie.
        ([[0, 1, 3], [0.5, 0, 1]], 0.5, [1 / 3, 2 / 3, 0]),
        # No view is discarded, so the most confident view breaks the tie.
        ([], 1, [2 / 3, 1 / 3, 0]),
    ],
)
def test_zero_adds_one_vote_to_break_a_tie(discarded_logits, selection, expected):
    logits = torch.tensor([[[0.0, 8, 0], *discarded_logits, [9, 0, 0]]])
    probabilities = compute_logits("zero", logits / 100, torch.eye(3), selection=selection).softmax(1)
    torch.testing.assert_close(probabilities, torch.tensor([expected]))


def test_full_cache_admits_only_strictly_lower_entropy():
    cached_entropies = []
    assert [allocate_slot(cached_entropies, entropy, 2) for entropy in (0.5, 0.7, 0.7, 0.6, 0.1, 0.2)] == [
        0,
        1,
        None,
        1,
        1,
        0,
    ]
    assert cached_entropies == [0.2, 0.1]


@pytest.mark.parametrize("name", SEQUENTIAL_METHODS)
def test_restored_state_with_full_caches_gives_identical_logits(name):
    images, texts = make_stream(70, class_count=3)
    original_method, restored_method = build_method(name, images, texts), build_method(name, images, texts)
    predict_stream(original_method, images[:55])
    state = original_method.state()
    expected = predict_stream(original_method, images[55:])
    restored_method.restore(state)
    assert torch.equal(predict_stream(restored_method, images[55:]), expected)


def test_stata_chunked_graph_matches_unchunked(monkeypatch):
    images, texts = make_stream(150)
    expected = compute_logits("stata", images, texts, batch_size=150)
    monkeypatch.setattr(stata, "MAX_SIMILARITY_CHUNK_SIZE", 150 * 7)
    method = build_method("stata", images, texts, batch_size="all")
    assert method.protocol == "whole-set"
    torch.testing.assert_close(predict_stream(method, images), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["tps", "tda", "onzeta", "adapt"])
def test_presets_use_registered_datasets_and_valid_options(name):
    cls = METHODS.load(name, Method)
    assert set(cls.per_dataset) <= set(DATASETS.names())
    assert all(cls.Config(**options) != cls.Config() for options in cls.per_dataset.values())


def test_cross_datasets_constant_matches_registered_suite():
    assert set(CROSS_DATASET_SUITE) == set(load_registered_suite("cross-dataset").datasets)


@pytest.mark.parametrize(
    ("name", "options"),
    [("stata", {"batch_size": 0}), ("stata", {"batch_size": "whole"}), ("adapt", {"scale": 0}), ("mta", {"views": 0})],
)
def test_invalid_options_are_rejected(name, options):
    with pytest.raises(ValidationError):
        METHODS.load(name, Method).Config(**options)
