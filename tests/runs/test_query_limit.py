"""`--max-queries` stops a run before the limit is exceeded. Rerunning with a higher limit resumes the run."""

import json

import pytest
import torch
from helpers import CLASS_NAMES, read_outcomes

import tta_bench
from tta_bench import Method, RunsFailed, UsageError
from tta_bench.model.backends.torch_backend import TorchBackend

B2TPT_ENTRY = "b2tpt:population=4,iterations=2,batch_size=3,text_dim=4,vision_dim=4"  # 27 queries per batch


class StatefulMethod(Method):
    """Has no query estimate, and mutates its state between the two model calls of a batch."""

    access, protocol, batch_size = "embeddings", "online", 2

    def __init__(self, config, model, task):
        super().__init__(config, model, task)
        self.bias = torch.zeros(len(task.class_names))

    def predict(self, batch):
        self.bias -= self.model.logits(batch.images, self.task.texts).softmax(-1).mean(0)
        return self.model.embed_images(batch.images) @ self.model.embed_texts(self.task.texts).T + self.bias


class ResumableMethod(StatefulMethod):
    def state(self):
        return {"bias": self.bias}

    def restore(self, state):
        self.bias = state["bias"]


class EstimatingMethod(StatefulMethod):
    @classmethod
    def expected_queries(cls, config, images):
        return 2 * images


@pytest.fixture
def query_counts(monkeypatch):
    """The number of image queries in each backend call."""
    counts, embed_images = [], TorchBackend.embed_images

    def count_and_embed(backend, images, prompts=None, read_only=False):
        counts.append(images.count * (1 if prompts is None else len(prompts)))
        return embed_images(backend, images, prompts, read_only)

    monkeypatch.setattr(TorchBackend, "embed_images", count_and_embed)
    return counts


def test_method_with_query_estimate_stops_between_batches(run, query_counts, tmp_path):
    output_directory = tmp_path / "limited"
    for max_queries, image_count, query_count in [(26, 0, 0), (53, 3, 27), (53, 3, 27), (54, 6, 54)]:
        with pytest.raises(
            RunsFailed, match=f"{image_count} of 9 images predicted and {query_count} queries used.*needs 81"
        ):
            run(B2TPT_ENTRY, max_queries=max_queries, out=output_directory)
        assert (sum(query_counts), read_outcomes(output_directory)) == (query_count, {})
    (result,) = run(B2TPT_ENTRY, max_queries=81, out=output_directory)
    assert (sum(query_counts), result.lost_queries) == (81, 0)
    run(B2TPT_ENTRY, out=tmp_path / "unlimited")
    assert read_outcomes(output_directory) == read_outcomes(tmp_path / "unlimited")
    assert run(B2TPT_ENTRY, max_queries=0, out=output_directory) == [result]


@pytest.mark.parametrize(("method", "lost_query_count"), [(ResumableMethod, 2), (StatefulMethod, 10)])
def test_interrupted_batch_is_repeated_and_counted_in_lost_queries(
    run, query_counts, tmp_path, method, lost_query_count
):
    output_directory = tmp_path / "limited"
    for _ in range(2):
        with pytest.raises(RunsFailed, match="10 queries used"):
            run(method, max_queries=11, out=output_directory, cache=False)
        assert sum(query_counts) == 10
    (result,) = run(method, max_queries=18 + lost_query_count, out=output_directory, cache=False)
    assert (sum(query_counts), result.lost_queries) == (18 + lost_query_count, lost_query_count)
    run(method, out=tmp_path / "unlimited")
    assert read_outcomes(output_directory) == read_outcomes(tmp_path / "unlimited")


def test_non_resumable_run_over_the_limit_is_not_started(run, query_counts):
    with pytest.raises(RunsFailed, match="needs 18"):
        run(EstimatingMethod, max_queries=17)
    assert not query_counts


def test_max_queries_applies_to_each_run_separately(cli, dataset_directory, tiny_vit):
    command = [
        "run",
        "-m",
        B2TPT_ENTRY,
        "-m",
        "zeroshot",
        "-d",
        dataset_directory,
        "--backbone",
        tiny_vit,
        "--max-queries",
        30,
    ]
    assert "will stop b2tpt" in cli(*command, "--dry-run").stdout
    exit_code, table, stderr = cli(*command)
    assert exit_code == 2
    assert "zeroshot" in table
    assert "Increase --max-queries" in stderr
    assert "Traceback" not in stderr


def test_predict_resumes_with_higher_limit(dataset_directory, tiny_vit, query_counts, tmp_path):
    def predict(**settings):
        return tta_bench.predict(
            dataset_directory, CLASS_NAMES, B2TPT_ENTRY, backbone=tiny_vit, progress=False, **settings
        )

    with pytest.raises(UsageError, match="3 of 9 images"):
        predict(max_queries=30, output=tmp_path / "out.csv")
    resumed_predictions = predict(max_queries=81, output=tmp_path / "out.csv")
    assert sum(query_counts) == 81
    assert resumed_predictions == predict()
    with pytest.raises(UsageError, match="kept only with --output"):
        predict(max_queries=0)


def test_result_without_traffic_and_lost_queries_is_reused(run, query_counts, tmp_path):
    (first_result,) = run("zeroshot", out=tmp_path / "out")
    (path,) = (tmp_path / "out").glob("*/result.json")
    stored_fields = json.loads(path.read_text())
    del stored_fields["traffic"], stored_fields["lost_queries"]
    path.write_text(json.dumps(stored_fields))
    assert run("zeroshot", out=tmp_path / "out") == [first_result]
    assert sum(query_counts) == 9
