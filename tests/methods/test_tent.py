import copy
import sqlite3
from contextlib import closing

import pytest
import torch
from helpers import CLASS_NAMES, build, make_batch, read_predictions
from torch import nn

from tta_baselines.tent import Tent
from tta_bench import Views
from tta_bench.clip_package import clip
from tta_bench.model.backbones.openai_models import wrap_openai_clip
from tta_bench.model.backends.torch_backend import TorchBackend
from tta_bench.model.cache import get_cache_path
from tta_bench.model.devices import select_device_config
from tta_bench.testing import tiny_clip

TENT_SPEC = "tent:batch_size=4,lr=0.05"


def compute_naive_logits(model, batches, lr, steps):
    """Yield each batch's reference logits, from the unmodified model on whole batches with explicit SGD updates."""
    tokens = clip.tokenize([f"a photo of a {name}." for name in CLASS_NAMES])
    norms = [module for module in model.visual.train().modules() if isinstance(module, nn.LayerNorm | nn.BatchNorm2d)]
    parameters = [tensor.requires_grad_() for norm in norms for tensor in (norm.weight, norm.bias)]
    velocities = [torch.zeros_like(tensor) for tensor in parameters]
    for pixels in batches:
        for _ in range(steps):
            logits = model(pixels, tokens)[0]
            gradients = torch.autograd.grad(torch.distributions.Categorical(logits=logits).entropy().mean(), parameters)
            for tensor, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
                tensor.data -= lr * velocity.mul_(0.9).add_(gradient)
        yield logits.detach()


@pytest.mark.parametrize(("kind", "steps", "lr"), [("vit", 1, 0.1), ("vit", 2, 0.05), ("resnet", 1, 0.01)])
def test_logits_match_naive_version(kind, steps, lr, monkeypatch):
    monkeypatch.setattr("tta_bench.model.devices.DeviceConfig.tokens_per_pass", 70)  # Splits a ViT's batch in two.
    model = tiny_clip(kind)
    tent = build(
        Tent,
        TorchBackend(wrap_openai_clip(model), "tiny", "digest", select_device_config("cpu")),
        lr=lr,
        steps=steps,
    )
    batches = [make_batch(range(start, start + 6), Views()) for start in (0, 6, 0)]
    expected = list(compute_naive_logits(copy.deepcopy(model), [batch.images.pixels for batch in batches], lr, steps))
    for batch, logits in zip(batches, expected, strict=True):
        torch.testing.assert_close(tent.predict(batch).logits, logits, atol=1e-3, rtol=0)
    assert (expected[2] - expected[0]).abs().max() > 0.1


def test_resnet_uses_stored_statistics_for_single_image():
    backend = TorchBackend(wrap_openai_clip(tiny_clip("resnet")), "tiny", "digest", select_device_config("cpu"))
    tent, single_image_batch = build(Tent, backend, lr=1e-12), make_batch([9], Views())
    tent.predict(make_batch(range(4), Views()))
    zero_shot_logits = tent.model.logits(single_image_batch.images, tent.task.texts)
    torch.testing.assert_close(tent.predict(single_image_batch).logits, zero_shot_logits, atol=1e-3, rtol=0)


def read_cache_entries():
    with closing(sqlite3.connect(get_cache_path())) as database:
        return database.execute("SELECT * FROM entries").fetchall()


def test_tent_does_not_affect_other_runs_or_cache(run, tmp_path):
    other_methods = ["zeroshot", "tpt:views=2"]
    results_without_tent = run(other_methods, out=tmp_path / "alone", cache=False)
    tent, *results_after_tent = run([TENT_SPEC, *other_methods], out=tmp_path / "after")
    for expected, actual in zip(results_without_tent, results_after_tent, strict=True):
        assert read_predictions(tmp_path / "alone", expected) == read_predictions(tmp_path / "after", actual)
    assert tent.ece != results_after_tent[0].ece

    cache_entries = read_cache_entries()
    (repeated_result,) = run(TENT_SPEC)
    assert read_cache_entries() == cache_entries != []
    assert (repeated_result.reused_seconds, repeated_result.ece) == (0, tent.ece)


def test_resumed_run_matches_uninterrupted_run(run, tmp_path, monkeypatch):
    (uninterrupted_result,), predict, batch_sizes = run(TENT_SPEC, out=tmp_path / "uninterrupted"), Tent.predict, []

    def interrupt_second_batch(self, batch):
        batch_sizes.append(len(batch))
        if len(batch_sizes) == 2:
            raise KeyboardInterrupt
        return predict(self, batch)

    monkeypatch.setattr(Tent, "predict", interrupt_second_batch)
    with pytest.raises(KeyboardInterrupt):
        run(TENT_SPEC, out=tmp_path / "resumed", save_every=0)
    (resumed_result,) = run(TENT_SPEC, out=tmp_path / "resumed")
    assert batch_sizes == [4, 4, 4, 1]
    assert read_predictions(tmp_path / "resumed", resumed_result) == read_predictions(
        tmp_path / "uninterrupted", uninterrupted_result
    )
    assert resumed_result.queries == uninterrupted_result.queries


def test_every_step_counts_one_query_per_image(run):
    (result,) = run(f"{TENT_SPEC},steps=2")
    assert result.queries.images == 18 == Tent.expected_queries(Tent.Config(steps=2), 9)
