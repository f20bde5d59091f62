"""A method gets only the access that it declares."""

import dataclasses

import pytest
import torch
from helpers import CLASS_NAMES, make_batch, randn

from tta_bench import ClassTexts, Method, Views
from tta_bench.model.backends.cached import open_cached_backend
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model

TEXTS = ClassTexts.from_templates(["a photo of a {}."], CLASS_NAMES)


def iterate_reachable(value):
    """Yield `value` and every object that is reachable through its attributes and containers."""
    yield value
    if dataclasses.is_dataclass(value):
        children = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, list | tuple | frozenset):
        children = value
    else:
        children = [*getattr(value, "__dict__", {}).values(), *filter(None, [getattr(value, "__self__", None)])]
    for child in children:
        yield from iterate_reachable(child)


@pytest.mark.parametrize(
    ("access", "expected_names"),
    [
        ("logits", {"info", "logits"}),
        ("embeddings", {"info", "logits", "embed_images", "embed_texts", "word_vectors"}),
        ("gradients", {"info", "logits", "embed_images", "embed_texts", "word_vectors"}),
    ],
)
def test_model_exposes_only_its_access_level_and_no_weights(backend, access, expected_names):
    model = create_restricted_model(backend, access, Queries())
    assert {name for name in dir(model) if not name.startswith("_")} == expected_names
    assert not any(isinstance(value, torch.Tensor | torch.nn.Module) for value in iterate_reachable(model))


@pytest.mark.parametrize(
    ("access", "is_differentiable"), [("logits", False), ("embeddings", False), ("gradients", True)]
)
def test_autograd_requires_gradients_access(backend, access, is_differentiable):
    prompts = randn(2, 4, 128).requires_grad_()
    logits = create_restricted_model(backend, access, Queries()).logits(make_batch([0], Views()).images, TEXTS, prompts)
    assert logits.requires_grad == is_differentiable


@pytest.mark.parametrize("use_cache", [True, False])
def test_mutating_weights_or_results_does_not_affect_later_calls(backend, use_cache):
    with open_cached_backend(backend, "stream", "name", use_cache) as cached_backend:
        images, model = (
            make_batch([0, 1], Views()).images,
            create_restricted_model(cached_backend, "weights", Queries()),
        )
        expected = model.logits(images, TEXTS)
        with torch.no_grad():
            for parameter in model.clip.parameters():
                assert parameter.requires_grad
                parameter.zero_()
        for result in (model.embed_images(images), model.embed_texts(TEXTS), model.word_vectors(TEXTS), images.pixels):
            result.zero_()
        assert torch.equal(model.logits(images, TEXTS), expected)
        assert torch.equal(model.logits(make_batch([0, 1], Views()).images, dataclasses.replace(TEXTS)), expected)


def test_queries_are_counted(backend):
    queries, batch = Queries(), make_batch([0, 1], Views(3))
    model = create_restricted_model(backend, "gradients", queries)
    assert model.logits(batch.views, TEXTS).shape == (2, 3, 3)
    assert model.logits(batch.images, TEXTS, vision_prompts=randn(5, 1, 128)).shape == (5, 2, 3)
    model.embed_texts(TEXTS, randn(4, 4, 128).requires_grad_()).sum().backward()
    image_counts, text_counts = [6, 10, 0], [1, 1, 4]  # One element per call.
    assert queries == Queries(calls=3, images=sum(image_counts), texts=sum(text_counts), gradients=1)


@pytest.mark.parametrize(
    ("text_shape", "vision_shape", "message"),
    [
        ((4, 128), None, r"Text prompts must be \[candidates, 4, 128\], not \[4, 128\]"),
        ((2, 5, 128), None, r"Text prompts must be \[candidates, 4, 128\]"),
        ((2, 4, 128), (3, 1, 128), r"Vision prompts must be \[2, length, 128\]"),
    ],
)
def test_prompts_with_wrong_shape_are_rejected(backend, text_shape, vision_shape, message):
    with pytest.raises(ValueError, match=message):
        create_restricted_model(backend, "logits", Queries()).logits(
            make_batch([0], Views()).images, TEXTS, randn(*text_shape), vision_shape and randn(*vision_shape)
        )


def test_method_receives_no_path_or_file_name(run):
    received_values = []

    class Spy(Method):
        def predict(self, batch):
            received_values.extend(iterate_reachable([batch, self.model, dataclasses.replace(self.task, texts=None)]))
            return self.model.logits(batch.images, self.task.texts)

    run(Spy)
    strings = [str(value) for value in received_values if not isinstance(value, list | tuple)]
    assert "snow leopard" in strings
    assert not [string for string in strings if ".png" in string or "animals" in string or "Sample" in string]
