"""Tests that ECALP's pruned and dense propagation agree, and that ECALP and TDA restore stored states."""

from types import SimpleNamespace

import naive_baselines
import pytest
import torch
from test_embedding_methods import build_method, compute_logits, make_stream, predict_stream

from tta_baselines import ecalp_propagation


@pytest.fixture
def force_pruning(monkeypatch):
    """Return a function that makes every later batch use pruning, in several chunks of classes."""

    def apply_patches():
        monkeypatch.setattr(ecalp_propagation, "MIN_PRUNED_CLASS_COUNT", 0)
        monkeypatch.setattr(ecalp_propagation, "MIN_PRUNED_LABEL_COUNT", 0)
        monkeypatch.setattr(ecalp_propagation, "MAX_PRUNED_ENTRIES_PER_LABEL", 10**6)
        monkeypatch.setattr(ecalp_propagation, "CHUNK_PAIR_COUNT", 1500)
        monkeypatch.setattr(ecalp_propagation, "_compute_dense_maxima", None)

    return apply_patches


def predict_in_batches(method, images, batch_size):
    return torch.cat([method.predict(SimpleNamespace(views=views)) for views in images.split(batch_size)])


ECALP_OPTION_SETS = [
    {},
    {"steps": 1},
    {"steps": 2, "power": 3},
    {"steps": 5, "image_links": 2},
    {"text_links": 1, "power": 30},
]


@pytest.mark.parametrize("options", ECALP_OPTION_SETS[:4])
def test_pruned_logits_match_naive_version(force_pruning, options):
    images, texts = make_stream(80, class_count=20)
    expected = torch.stack(list(naive_baselines.predict_ecalp(images.double(), texts.double(), **options))).float()
    force_pruning()
    logits = predict_in_batches(build_method("ecalp", images, texts, **options), images, 7)
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("batch_size", [11, 64])
@pytest.mark.parametrize("options", ECALP_OPTION_SETS)
def test_pruned_logits_and_state_are_bitwise_equal_to_dense(force_pruning, monkeypatch, options, batch_size):
    images, texts = make_stream(150, class_count=40)
    images[100:110], texts[1] = images[50], texts[0]  # Duplicate images and classes cause ties.
    monkeypatch.setattr(ecalp_propagation, "MIN_PRUNED_CLASS_COUNT", len(texts) + 1)
    dense_method, pruned_method = (build_method("ecalp", images, texts, **options) for _ in range(2))
    expected = predict_stream(dense_method, images)
    force_pruning()
    assert torch.equal(predict_in_batches(pruned_method, images, batch_size), expected)
    torch.testing.assert_close(pruned_method.state(), dense_method.state(), atol=0, rtol=0)


def test_bounds_exclude_most_classes(force_pruning, monkeypatch):
    images, texts = make_stream(408, class_count=40)
    predict_stream(method := build_method("ecalp", images, texts), images[:400])
    find_candidates, masks = ecalp_propagation.find_candidate_classes, []

    def record_candidates(*arguments):
        masks.append(find_candidates(*arguments))
        return masks[-1]

    force_pruning()
    monkeypatch.setattr(ecalp_propagation, "find_candidate_classes", record_candidates)
    predict_stream(method, images[400:])
    assert masks[0].nnz < len(images) * len(texts) / 4


def test_exceeding_entry_budget_falls_back_to_dense(monkeypatch):
    images, texts = make_stream(70, class_count=40)
    expected = compute_logits("ecalp", images, texts)
    monkeypatch.setattr(ecalp_propagation, "MIN_PRUNED_LABEL_COUNT", 0)
    monkeypatch.setattr(ecalp_propagation, "MAX_PRUNED_ENTRIES_PER_LABEL", 0)
    assert torch.equal(compute_logits("ecalp", images, texts), expected)


def test_tda_restores_state_with_dense_plausible_mask():
    images, texts = make_stream(90)
    original_method, restored_method = (build_method("tda", images, texts) for _ in range(2))
    predict_stream(original_method, images[:60])
    state = original_method.state()
    rows, classes = state.pop("plausible_pairs").T
    assert len(rows)
    state["plausible"] = torch.zeros(len(state["negatives"]), len(texts)).index_put_((rows, classes), torch.ones(()))
    restored_method.restore(state)
    torch.testing.assert_close(
        predict_stream(restored_method, images[60:]), predict_stream(original_method, images[60:])
    )


def test_ecalp_restores_state_built_from_its_stored_format():
    """The state has one image, linked to itself and to its nearest text, as stored after the first step."""
    images, texts = make_stream(30)
    options = {"image_links": 2, "text_links": 1}
    expected = torch.stack(list(naive_baselines.predict_ecalp(images.double(), texts.double(), **options))).float()
    key = torch.nn.functional.normalize(texts.var(0) * images[0])
    similarity, text_index = (images[0] @ texts.T).max(1, keepdim=True)
    state = {
        "keys": key,
        "neighbours": torch.zeros(1, 2, dtype=torch.long),
        "similarities": torch.tensor([[float(key[0] @ images[0, 0]), -torch.inf]]),
        "linked_texts": text_index,
        "text_weights": similarity**10,
        "carried": expected[:1].amax(1, keepdim=True) / 1e4 / 5,
        "carried_classes": text_index,
    }
    (method := build_method("ecalp", images, texts, **options)).restore(state)
    torch.testing.assert_close(predict_stream(method, images[1:]), expected[1:], atol=2e-3, rtol=1e-4)
