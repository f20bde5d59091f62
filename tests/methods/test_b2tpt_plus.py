from collections import namedtuple
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from helpers import CLASS_NAMES, build, make_batch, randn, write_image

import tta_bench
from b2tpt.labeller import compute_leave_one_out_cosines
from b2tpt.memory import RIDGE, StreamMemory, compute_excess_agreement
from b2tpt.plus import B2TPTPlus
from tta_bench import Batch, ClassTexts, Images, Task, UsageError
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import create_restricted_model

CLASS_COUNT, DIMENSION = 8, 32
Accuracies = namedtuple("Accuracies", ["zero_shot", "adapted"])


def test_memory_moments_match_all_added_embeddings():
    embeddings, logits = randn(50, 6) + 100, randn(50, 3)
    memory = StreamMemory(3, 6, torch.device("cpu"))
    for batch, scores in zip(embeddings.split([1, 30, 19]), logits.split([1, 30, 19]), strict=True):
        memory.add_batch(batch, scores)
    covariance, whitening = embeddings.double().T.cov(correction=0).float(), memory.compute_whitening()
    regularized_covariance = covariance + RIDGE * covariance.diagonal().mean() * torch.eye(6)
    torch.testing.assert_close(memory.mean, embeddings.mean(0))
    torch.testing.assert_close(whitening.T @ regularized_covariance @ whitening, torch.eye(6), atol=1e-4, rtol=0)
    assert memory.mean_uncertainty == pytest.approx(1 - logits.softmax(1).amax(1).mean().item())


def test_leave_one_out_cosines_match_naive_version():
    points, labels, evicted_sums = randn(7, 5), randn(7, 3, seed=1).softmax(1), randn(3, 5, seed=2)
    for index, cosines in enumerate(compute_leave_one_out_cosines(points, labels, evicted_sums)):
        is_other = torch.arange(7) != index
        sums = evicted_sums + labels[is_other].T @ points[is_other]
        padded_norms = (sums.square().sum(1) + points.square().sum(1).mean()).sqrt()
        torch.testing.assert_close(cosines, sums @ F.normalize(points[index], dim=0) / padded_norms)


@pytest.fixture
def run_synthetic_stream(backend):
    """Return a function that computes the zero-shot and adapted accuracies on synthetic clusters.

    The zero-shot logits favour the first classes by up to `bias`. Each call stores the method and the adapted logits in
    the function's attributes `method` and `logits`.
    """
    texts, cluster_centres = torch.eye(DIMENSION)[:CLASS_COUNT], torch.eye(DIMENSION)[CLASS_COUNT : 2 * CLASS_COUNT]
    names = tuple("abcdefgh")

    def run_stream(labels, margin, bias, **options):
        logits = margin * F.one_hot(labels, CLASS_COUNT) + bias * torch.linspace(1, -1, CLASS_COUNT)
        logits = logits + randn(len(labels), CLASS_COUNT)
        embeddings = (
            logits / 100 @ texts
            + 0.1 * cluster_centres[labels]
            + 0.02 * randn(len(labels), DIMENSION) * (1 - texts.sum(0))
        )
        batches = iter(embeddings.split(32))
        model = SimpleNamespace(
            info=replace(backend.info, logit_scale=100),
            embed_images=lambda images: next(batches),
            embed_texts=lambda _: texts,
        )
        task = Task(names, ClassTexts.from_templates(["{}"], names), len(labels), frozenset(), 0)
        run_stream.method = method = B2TPTPlus(B2TPTPlus.Config(search=0, **options), model, task)
        run_stream.logits = torch.cat([method.predict(Batch(None, None)).logits for _ in range(0, len(labels), 32)])
        accuracies = [
            100 * (scores.argmax(1) == labels).float().mean().item() for scores in (logits, run_stream.logits)
        ]
        return Accuracies(*accuracies)

    return run_stream


def sample_labels(class_weights, image_count=640):
    generator = torch.Generator().manual_seed(0)
    return torch.multinomial(torch.tensor(class_weights, dtype=torch.float), image_count, True, generator=generator)


@pytest.mark.parametrize("memory", [0, 256])
def test_clusters_and_balance_options_improve_accuracy_of_biased_classifier(run_synthetic_stream, memory):
    labels = sample_labels([1] * CLASS_COUNT)
    zero_shot_accuracy, adapted_accuracy = run_synthetic_stream(labels, margin=1.5, bias=1.5, memory=memory)
    assert zero_shot_accuracy + 30 < adapted_accuracy
    assert run_synthetic_stream(labels, margin=1.5, bias=1.5, memory=memory, clusters=0).adapted + 20 < adapted_accuracy
    assert run_synthetic_stream(labels, margin=1.5, bias=1.5, memory=memory, balance=0).adapted < adapted_accuracy


@pytest.mark.parametrize(
    "labels",
    [
        sample_labels([40, 20, 1, 1, 1, 1, 1, 1]),
        sample_labels([0, 0, 1, 0, 0, 1, 0, 0]),
        sample_labels([0, 0, 0, 1, 0, 0, 0, 0]),
        sample_labels([1] * CLASS_COUNT).sort().values,
        sample_labels([1] * CLASS_COUNT, 64),
    ],
)
def test_accuracy_is_at_least_zero_shot_on_imbalanced_streams(run_synthetic_stream, labels):
    zero_shot_accuracy, adapted_accuracy = run_synthetic_stream(labels, margin=3.5, bias=0.3)
    assert adapted_accuracy >= zero_shot_accuracy


def test_method_falls_back_to_zero_shot_when_few_classes_dominate(run_synthetic_stream):
    labels = sample_labels([0, 0, 0, 1, 0, 0, 0, 0])
    zero_shot_accuracy, adapted_accuracy = run_synthetic_stream(labels, margin=2, bias=1)
    assert (
        adapted_accuracy == zero_shot_accuracy != run_synthetic_stream(labels, margin=2, bias=1, abstain=False).adapted
    )


def test_excess_agreement_matches_pair_count():
    labels = sample_labels([5, 1, 1], 20)
    pairs = [first == second for first, second in combinations(labels.tolist(), 2)]
    assert compute_excess_agreement(labels.bincount(minlength=3)) == pytest.approx(sum(pairs) / len(pairs) - 1 / 3)


def test_logits_do_not_depend_on_later_images_and_state_size_is_bounded(run_synthetic_stream):
    labels, state_sizes, logits = sample_labels([1] * CLASS_COUNT, 1280), [], []
    for image_count in (320, 1280):
        run_synthetic_stream(labels[:image_count], margin=2, bias=1)
        state_sizes.append(
            sum(value.numel() for value in run_synthetic_stream.method.state().values() if torch.is_tensor(value))
        )
        logits.append(run_synthetic_stream.logits[:320])
    assert state_sizes[0] == state_sizes[1]
    assert torch.equal(*logits)


def predict_batches(method, batch_count, start=0):
    seeds = [range(32 * index, 32 * index + 32) for index in range(start, start + batch_count)]
    return [method.predict(make_batch(batch_seeds, method.views)) for batch_seeds in seeds]


@pytest.mark.parametrize("optimizer", ["cma", "de"])
def test_search_respects_budget_reduces_loss_and_resumes(backend, optimizer):
    options = {"search": 3, "generations": 10, "text_dim": 8, "optimizer": optimizer, "abstain": False}
    method, restored_method = (build(B2TPTPlus, backend, **options) for _ in range(2))
    method.task = replace(method.task, length=192)
    outputs = predict_batches(method, 3)
    restored_method.restore(method.state())
    outputs += predict_batches(method, 3, start=3)
    assert [len(output.losses) for output in outputs] == [0, 0, 4, 4, 2, 0]
    assert all(output.losses == sorted(output.losses, reverse=True) for output in outputs)
    assert torch.equal(predict_batches(restored_method, 3, start=3)[-1].logits, outputs[-1].logits)
    tuned_classifier = method.model.info.logit_scale * method.model.embed_texts(method.tuned_texts())
    torch.testing.assert_close(tuned_classifier, method.search.tuned_classifier, atol=1e-4, rtol=0)
    assert not torch.allclose(tuned_classifier, method.classifier, atol=1e-2)
    outputs_without_search = predict_batches(build(B2TPTPlus, backend, search=0, abstain=False), 3)
    assert torch.equal(outputs_without_search[1].logits, outputs[1].logits)
    assert not torch.equal(outputs_without_search[2].logits, outputs[2].logits)


def test_identical_images_give_finite_logits(backend):
    method, images = build(B2TPTPlus, backend), Images.from_pixels(torch.ones(32, 3, 32, 32))
    assert all(method.predict(Batch(images, images)).logits.isfinite().all() for _ in range(4))


def test_untunable_prompts_are_rejected(backend):
    with pytest.raises(UsageError, match="search=0"):
        build(B2TPTPlus, backend, template="{}.")
    with pytest.raises(UsageError, match="none to save"):
        build(B2TPTPlus, backend, template="{}.", search=0).tuned_texts()
    task = Task(CLASS_NAMES, ClassTexts.from_context(randn(3, 2, 128), CLASS_NAMES), 9, frozenset(), 0)
    with pytest.raises(UsageError, match="all classes share"):
        B2TPTPlus(B2TPTPlus.Config(), create_restricted_model(backend, "embeddings", Queries()), task)


def test_template_with_words_after_class_name_is_tuned_and_saved(tiny_vit, tmp_path):
    for index in range(96):
        write_image(tmp_path / "many" / CLASS_NAMES[index % 3] / f"{index}.png", index)
    settings = {"backbone": tiny_vit, "progress": False}
    prompt_path, template = tmp_path / "prompt.safetensors", "{} texture, close up."
    tta_bench.predict(
        tmp_path / "many", CLASS_NAMES, "b2tpt-plus", template=template, save_prompt=prompt_path, **settings
    )
    tuned_rows, untuned_rows = (
        tta_bench.predict(tmp_path / "many", CLASS_NAMES, **prompt_settings, **settings)
        for prompt_settings in ({"prompts": prompt_path}, {"template": template})
    )
    assert [row.confidence for row in tuned_rows] != pytest.approx([row.confidence for row in untuned_rows], abs=1e-3)
