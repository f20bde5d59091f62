"""Objects with `embed_images` and `embed_texts` as backbones, and the identity of objects."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from embedding_api import ChecksumEmbedder
from helpers import make_batch
from torch import nn
from torch.nn.functional import normalize

from tta_bench import ClassTexts, Images, UsageError, Views
from tta_bench.model.backbones.objects import ObjectBackbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model
from tta_bench.prompts.tokenizer import ACTIVE_TOKENIZER
from tta_bench.testing.tiny import RESOLUTION
from tta_bench.views.rendering import resize_centre_view


def create_embedder(seed=0, **attributes):
    vars(embedder := ChecksumEmbedder(seed)).update(attributes)
    return embedder


def create_backend(embedder):
    return ObjectBackbone(embedder).create_backend(select_device_config("cpu"))


def compute_identity(model):
    return ObjectBackbone(model).spec.digest


def test_logits_equal_a_naive_computation_with_texts_of_any_length():
    embedder, images = create_embedder(logit_scale=7), make_batch(range(3), Views()).images
    backend, groups = create_backend(embedder), [["cat", "a cat " * 100], ["dog"]]
    with ACTIVE_TOKENIZER.set(backend.info.tokenizer):
        texts = ClassTexts.from_sentences(groups)
    logits = create_restricted_model(backend, "logits", Queries()).logits(images, texts)
    class_means = torch.stack([normalize(torch.tensor(embedder.embed_texts(group))).mean(0) for group in groups])
    image_embeddings = normalize(torch.tensor(embedder.embed_images(images.decode(range(3)))))
    torch.testing.assert_close(logits, (7 * image_embeddings @ normalize(class_means).T).float())


def test_wrapped_pixels_are_converted_to_the_original_colours():
    backend = create_backend(embedder := create_embedder(resolution=RESOLUTION))
    images = make_batch([0], Views()).images
    backend.embed_images(Images.from_pixels(images.pixels))
    expected = resize_centre_view(images.decode([0])[0], backend.info.preprocess)
    np.testing.assert_array_equal(embedder.images[0], expected)


def test_results_and_embeddings_are_reused_only_for_an_equal_model_id(run, tmp_path):
    def count_embedded_images(method="zeroshot", **attributes):
        (result,) = run(method, backbone=(embedder := create_embedder(name="mine", **attributes)), out=tmp_path / "out")
        assert result.backbone == "mine"
        return len(embedder.images)

    assert [count_embedded_images(), count_embedded_images()] == [9, 9]
    assert [count_embedded_images(model_id=model_id) for model_id in ("a", "a", "b")] == [9, 0, 9]
    assert count_embedded_images("tda", model_id="a") == 0
    assert compute_identity(create_embedder(model_id="a", logit_scale=5)) != compute_identity(
        create_embedder(model_id="a")
    )


@pytest.mark.parametrize(
    "modify",
    [
        lambda model: model[0].weight.data.add_(1),
        lambda model: model.bfloat16(),
        lambda model: model.__setitem__(1, nn.ReLU()),
        lambda model: setattr(model[1], "approximate", "tanh"),
        lambda model: model.register_buffer("mask", torch.ones(1), persistent=False),
    ],
)
def test_library_module_is_identified_by_its_contents(modify):
    model = nn.Sequential(nn.Linear(2, 2), nn.GELU())
    model.activation = partial(nn.functional.gelu, approximate="tanh")
    other = copy.deepcopy(model).eval()
    assert compute_identity(other) == compute_identity(model)
    modify(other)
    assert compute_identity(other) != compute_identity(model)


def test_module_with_user_code_has_a_random_identity():
    class Subclass(nn.Identity):
        pass

    hooked, patched = nn.Identity(), nn.Identity()
    hooked.register_forward_hook(lambda *_: None)
    patched.forward = lambda tensor: -tensor
    for model in (nn.Sequential(Subclass()), hooked, patched):
        assert compute_identity(model) != compute_identity(model)


def test_module_is_called_in_evaluation_mode_and_keeps_its_mode():
    model = nn.Sequential(nn.Dropout(1.0), nn.Linear(2, 2))
    model.embed_images = model.embed_texts = lambda inputs: model[0](torch.ones(len(inputs), 4, dtype=torch.bfloat16))
    assert create_backend(model).embed_images(make_batch([0], Views()).images).tolist() == [[[0.5] * 4]]
    assert model[0].training


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"embed_texts": None}, "also needs embed_texts"),
        ({"embed_texts": lambda texts: np.ones(4)}, r"shape \[4\] for 1 texts"),
        ({"logit_scale": torch.tensor(4.6)}, "must be a positive number"),
        ({"logit_scale": 0}, "must be a positive number"),
    ],
)
def test_invalid_embedder_is_refused(attributes, message):
    with pytest.raises(UsageError, match=message):
        create_backend(create_embedder(**attributes))
