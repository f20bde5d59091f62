"""Every registered method satisfies the contract, and each clause detects a faulty method."""

import inspect
import os

import pytest
import torch
from helpers import read_predictions

from tta_bench import Method, MethodConfig, Prediction
from tta_bench.data.subset import Subset
from tta_bench.registry import METHODS
from tta_bench.testing import CONTRACT, check_contract, contract
from tta_bench.testing.tiny import get_tiny_backend


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Pad the tiny ViT's batches to 8 images instead of 64. This is faster, and a 9-image stream spans two chunks."""
    monkeypatch.setattr(get_tiny_backend()._image_encoder, "chunk_size", 8)


@pytest.mark.parametrize("clause", CONTRACT)
@pytest.mark.parametrize("name", METHODS.names())
def test_registered_method_satisfies_contract(name, clause, get_small_options):
    check_contract(name, clause, **get_small_options(METHODS.load(name, Method)))


def test_predictions_are_identical_whether_methods_run_together_or_separately(run, get_small_options, tmp_path):
    methods = [{"name": name, **get_small_options(METHODS.load(name, Method))} for name in METHODS.names()]
    shared_results = run(methods, out=tmp_path / "shared")
    assert any(result.reused_seconds for result in shared_results)
    for method, result in zip(methods, shared_results, strict=True):
        (isolated_result,) = run([method], out=tmp_path / "isolated", cache=False)
        assert read_predictions(tmp_path / "isolated", isolated_result) == read_predictions(tmp_path / "shared", result)
        assert isolated_result.queries == result.queries


class BaseMethod(Method):
    def predict(self, batch):
        return self.transform_logits(self.model.logits(batch.images, self.task.texts))

    def transform_logits(self, logits):
        return logits


class ReadsLabels(BaseMethod):
    """Reads labels from the call stack, because the harness does not pass labels to a method."""

    def transform_logits(self, logits):
        values = (value for frame in inspect.stack(0) for value in frame.frame.f_locals.values())
        subset = next(value.subset for value in values if isinstance(getattr(value, "subset", None), Subset))
        return logits + torch.eye(3)[[sample.label for sample in subset.shuffle_samples(self.task.seed)]]


class IgnoresSeed(BaseMethod):
    def transform_logits(self, logits):
        return logits * (1 + int.from_bytes(os.urandom(4)) / 2**32)


class CentersBatch(BaseMethod):
    def transform_logits(self, logits):
        return logits - logits.mean(0)


class SqueezesBatch(BaseMethod):
    def transform_logits(self, logits):
        return logits.squeeze()


class OmitsState(BaseMethod):
    protocol, batch_size, batch_count = "online", 4, 0

    def transform_logits(self, logits):
        self.batch_count += 1
        return logits * self.batch_count


class UsesLaterImages(CentersBatch):
    protocol, sequential = "online", True


class StatefulEpisodic(OmitsState):
    protocol = "episodic"


class BypassesModel(BaseMethod):
    def predict(self, batch):
        return batch.images.pixels.mean((2, 3))


class ReturnsProbabilities(BaseMethod):
    def transform_logits(self, logits):
        return logits.softmax(1)


class ExceedsAccessLevel(BaseMethod):
    def predict(self, batch):
        return self.model.embed_images(batch.images)


class UnserializableState(BaseMethod):
    def state(self):
        return {"texts": self.task.texts}


@pytest.mark.parametrize(
    ("cls", "clause", "message"),
    [
        (ReadsLabels, contract.check_label_independence, "only the labels"),
        (IgnoresSeed, contract.check_determinism, "two runs with the same seed"),
        (BypassesModel, contract.check_query_count, "9 images with 0 counted"),
        (CentersBatch, contract.check_episodic_independence, "depends on the other images"),
        (StatefulEpisodic, contract.check_episodic_independence, "depends on the other images"),
        (UsesLaterImages, contract.check_sequential_batch_invariance, "the batch boundaries"),
        (SqueezesBatch, contract.check_single_image_batch, r"shape \[1, 3\], not \[3\]"),
        (OmitsState, contract.check_state_restoration, "after `restore"),
        (ReturnsProbabilities, contract.check_determinism, r"returned probabilities.*`.log\(\)`"),
        (ExceedsAccessLevel, contract.check_determinism, 'needs `access = "embeddings"`'),
        (UnserializableState, contract.check_state_restoration, "not a ClassTexts"),
    ],
)
def test_faulty_method_violates_its_clause(cls, clause, message):
    with pytest.raises(Exception, match=message):
        check_contract(cls, clause)


def test_all_clauses_are_checked_by_default():
    with pytest.raises(AssertionError, match="after `restore"):
        check_contract(OmitsState)


class UnderestimatesQueries(BaseMethod):
    @classmethod
    def expected_queries(cls, config, images):
        return images - 1


def test_incorrect_query_estimate_violates_contract():
    with pytest.raises(AssertionError, match="made 9 image queries, but `expected_queries` returns 8"):
        check_contract(UnderestimatesQueries, contract.check_query_count)


class Sequential(BaseMethod):
    protocol, sequential = "online", True

    def predict(self, batch):
        return Prediction(super().predict(batch))


class UsesGlobalGenerator(BaseMethod):
    protocol, batch_size = "online", 4

    def transform_logits(self, logits):
        return logits + torch.rand(3)


class ConfigurableProtocol(CentersBatch):
    class Config(MethodConfig):
        batch_size: int | None = None

    def __init__(self, config, model, task):
        super().__init__(config, model, task)
        self.protocol, self.batch_size = "online" if config.batch_size else "whole-set", config.batch_size


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (BaseMethod, {}),
        (Sequential, {}),
        (UsesGlobalGenerator, {}),
        (ConfigurableProtocol, {}),
        (ConfigurableProtocol, {"batch_size": None}),
    ],
)
def test_valid_method_passes_without_using_the_cache(cls, options, tmp_path):
    check_contract(cls, **options)
    assert os.environ["TTA_BENCH_CACHE"] == str(tmp_path / "cache")
    assert not (tmp_path / "cache").exists()
