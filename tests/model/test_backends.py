"""A backend that implements only `EmbeddingBackend`, and the cache wrapper around it."""

from dataclasses import replace

import pytest
import torch
from helpers import CLASS_NAMES, make_batch, randn
from torch.nn.functional import normalize

from tta_bench import ClassTexts, UsageError, Views
from tta_bench.model.backends.base import EmbeddingBackend
from tta_bench.model.backends.cached import open_cached_backend
from tta_bench.model.cache import get_cache_usage
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model

TEXTS = ClassTexts.from_templates(["a photo of a {}."], CLASS_NAMES)


class SeededRandomBackend(EmbeddingBackend):
    """Derives each embedding from a view's key or a sentence, and reads neither pixels nor tokens."""

    def __init__(self, info, device_config):
        self.info, self.device_config, self.weights_digest = info, device_config, "lookup"
        self.embedded_image_count = 0

    def embed_strings(self, strings):
        return normalize(torch.stack([randn(self.info.embedding_dim, seed=sum(text.encode())) for text in strings]))

    def embed_images(self, images):
        self.embedded_image_count += images.count
        return self.embed_strings(images.keys)[None]

    def embed_texts(self, texts):
        return self.embed_strings([group[0] for group in texts.source.get_strings()])[None]


@pytest.fixture
def seeded_random_backend(backend):
    return SeededRandomBackend(backend.info, backend.device_config)


def create_images(*seeds):
    return make_batch(seeds, Views()).images


def test_embedding_backend_serves_logits(seeded_random_backend):
    images, sentences = create_images(0, 1), [f"a photo of a {name}." for name in CLASS_NAMES]
    similarities = seeded_random_backend.embed_strings(images.keys) @ seeded_random_backend.embed_strings(sentences).T
    logits = create_restricted_model(seeded_random_backend, "logits", Queries()).logits(images, TEXTS)
    torch.testing.assert_close(logits, seeded_random_backend.info.logit_scale * similarities)


def test_embedding_backend_rejects_prompts_and_gradients(seeded_random_backend):
    with open_cached_backend(seeded_random_backend, "stream", "name") as cached_backend:
        model = create_restricted_model(cached_backend, "embeddings", Queries())
        for query in [
            lambda: model.embed_texts(TEXTS, randn(1, 4, 128)),
            lambda: model.embed_texts(replace(TEXTS, learned=randn(4, 128))),
            lambda: model.logits(create_images(0), TEXTS, vision_prompts=randn(1, 1, 128)),
            lambda: model.word_vectors(TEXTS),
        ]:
            with pytest.raises(UsageError, match="does not accept soft prompts"):
                query()
        with pytest.raises(UsageError, match="needs `gradients` access"):
            create_restricted_model(cached_backend, "gradients", Queries())


def test_cache_hits_count_as_queries_and_add_to_reused_seconds_once(seeded_random_backend):
    with open_cached_backend(seeded_random_backend, "stream", "name") as cached_backend:
        cached_backend.embed_images(create_images(0, 2))
    (usage,), images, queries = get_cache_usage(), create_images(0, 1, 2), Queries()
    with open_cached_backend(seeded_random_backend, "stream", "name") as cached_backend:
        assert cached_backend.needs_pixels(images.keys) == [False, True, False]
        model = create_restricted_model(cached_backend, "embeddings", queries)
        for _ in range(2):
            assert torch.equal(model.embed_images(images), seeded_random_backend.embed_strings(images.keys))
    assert (seeded_random_backend.embedded_image_count, queries.images) == (3, 6)
    assert cached_backend.reused_seconds == pytest.approx(usage.seconds)


def test_cache_is_disabled_when_weights_digest_changes(seeded_random_backend):
    with open_cached_backend(seeded_random_backend, "stream", "name") as cached_backend:
        cached_backend.embed_images(create_images(0))
        seeded_random_backend.weights_digest = "changed"
        cached_backend.embed_images(create_images(0, 1))
    assert (seeded_random_backend.embedded_image_count, get_cache_usage()[0].view_count) == (3, 1)


def test_vision_prompts_enable_prefetching_of_cached_views(backend):
    with open_cached_backend(backend, "stream", "name") as cached_backend:
        model, images = create_restricted_model(cached_backend, "logits", Queries()), create_images(0)
        model.logits(images, TEXTS)
        assert cached_backend.needs_pixels(images.keys) == [False]
        model.logits(images, TEXTS, vision_prompts=randn(1, 1, 128))
        assert cached_backend.needs_pixels(images.keys) == [True]
