import naive
import numpy as np
import pytest
import torch
from helpers import CLASS_NAMES, build, make_batch
from torch.nn.functional import cross_entropy, normalize

from b2tpt.method import B2TPT, B2TPTFast
from tta_bench import Optimizer, RunsFailed
from tta_bench.registry import OPTIMIZERS

SMALL_OPTIONS = {"population": 6, "iterations": 3, "text_dim": 10, "vision_dim": 12}
# The tiny model's text encoder gives these names similar embeddings, so prompts change many predictions.
SIMILAR_CLASS_NAMES = (*CLASS_NAMES, "snow lion", "sea cat", "sea leopard")


class RecordingOptimizer(Optimizer):
    def start(self):
        self.generations = []

    def propose(self):
        return self.rng.standard_normal((self.population, self.dimension))

    def update(self, points, losses):
        self.generations.append((points, losses))


def compute_naive_logits(method, model, pixels, point):
    coordinates = torch.tensor(point, dtype=torch.float32)
    text_prompt = (coordinates[:10] @ method.projections.text_projection.flatten(1)).view(8, -1)
    vision_prompt = (coordinates[10:] @ method.projections.vision_projection.flatten(1)).view(5, -1)
    text_embeddings = naive.embed_sentences(
        model, [f"{'X ' * 8}{name.replace('-', ' ')}." for name in SIMILAR_CLASS_NAMES], text_prompt
    )
    embed_images = naive.embed_read_only_images if method.read_only else naive.embed_prompted_images
    return model.logit_scale.exp() * embed_images(model, pixels, vision_prompt) @ text_embeddings.T


@pytest.mark.parametrize(
    ("cls", "pseudo_labels", "predict"),
    [(B2TPT, "coc", "best"), (B2TPT, "zeroshot", "coc"), (B2TPT, "coc", "ensemble"), (B2TPTFast, "coc", "best")],
)
def test_losses_and_logits_match_naive_version(backend, reference_model, cls, pseudo_labels, predict):
    method = build(
        cls, backend, class_names=SIMILAR_CLASS_NAMES, pseudo_labels=pseudo_labels, predict=predict, **SMALL_OPTIONS
    )
    method.optimizer = RecordingOptimizer(22, 6, 1, 0)
    batch = make_batch(range(5), method.views)
    prediction, pixels = method.predict(batch), batch.images.pixels

    text_embeddings = naive.embed_sentences(reference_model, [f"a photo of a {name}." for name in SIMILAR_CLASS_NAMES])
    zero_shot_logits = (
        reference_model.logit_scale.exp() * normalize(reference_model.encode_image(pixels)) @ text_embeddings.T
    )

    def select_more_confident(logits):
        return torch.stack(
            [max(pair, key=lambda row: row.softmax(0).max()) for pair in zip(zero_shot_logits, logits, strict=True)]
        )

    candidate_predictions = []
    for generation, (points, losses) in enumerate(method.optimizer.generations):
        candidates = [compute_naive_logits(method, reference_model, pixels, point) for point in points]
        use_coc = generation == 2 and pseudo_labels == "coc"
        teachers = [select_more_confident(logits) if use_coc else zero_shot_logits for logits in candidates]
        expected = [
            cross_entropy(logits, teacher.argmax(1)).item()
            for logits, teacher in zip(candidates, teachers, strict=True)
        ]
        np.testing.assert_allclose(losses, expected, atol=1e-4)
        candidate_predictions += [logits.argmax(1) for logits in candidates]
    assert any((select_more_confident(logits).argmax(1) != zero_shot_logits.argmax(1)).any() for logits in candidates)

    best_logits = candidates[np.argmin(expected)]
    probabilities = {
        "best": best_logits.softmax(1),
        "coc": select_more_confident(best_logits).softmax(1),
        "ensemble": torch.stack(candidates).softmax(2).mean(0),
    }
    torch.testing.assert_close(prediction.logits.softmax(1), probabilities[predict], atol=1e-4, rtol=0)
    assert torch.equal(prediction.candidates, torch.stack(candidate_predictions))


def test_projection_statistics_match_released_code(backend, reference_model):
    projections = build(B2TPT, backend, sigma=2, text_dim=100, vision_dim=300).projections
    token_weights, patch_weights = reference_model.token_embedding.weight, reference_model.visual.conv1.weight
    assert projections.text_projection.std().item() == pytest.approx(token_weights.std().item() / (10 * 2), rel=0.01)
    assert projections.vision_projection.std().item() == pytest.approx(
        patch_weights.std().item() * (3072 / 300) ** 0.5 * 2, rel=0.01
    )
    assert projections.vision_projection.mean().item() == pytest.approx(
        patch_weights.mean().item() * 3072 / 300, abs=0.002
    )


def test_loss_decreases_across_batches(backend):
    method = build(B2TPTFast, backend, class_names=SIMILAR_CLASS_NAMES, pseudo_labels="zeroshot", **SMALL_OPTIONS)
    for _ in range(8):
        method.predict(make_batch(range(4), method.views))
    mean_losses = method.state()["losses"].view(24, 6).mean(1)
    assert mean_losses[-3:].mean() < 0.7 * mean_losses[:3].mean()


@pytest.mark.parametrize("optimizer", OPTIMIZERS.names())
def test_query_count_includes_optimizer_rescoring(run, optimizer):
    (result,) = run([{"name": "b2tpt-fast", "optimizer": optimizer, "batch_size": 3, **SMALL_OPTIONS}], limit=6)
    rescored_count = {"de": 6, "pso": 6, "one-plus-one": 1}.get(optimizer, 0)
    assert result.queries.images == 6 * (1 + 3 * 6) + 3 * rescored_count * (1 + 2)


def test_text_or_vision_prompt_can_be_disabled(run, tiny_resnet):
    (text_only,) = run([{"name": "b2tpt-fast", "vision_length": 0, **SMALL_OPTIONS}], backbone=tiny_resnet)
    (vision_only,) = run([{"name": "b2tpt", "text_length": 0, **SMALL_OPTIONS}])
    assert (text_only.queries.texts, vision_only.queries.texts) == (1 + 18, 1 + 3)


def test_fp16_overflow_error_names_sigma(run):
    with pytest.raises(RunsFailed, match="Decrease sigma"):
        run("b2tpt-fast:sigma=1000,population=4", precision="fp16")
