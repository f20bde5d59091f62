"""The evaluation loop, its metrics and the stored results."""

import json
import os
import random

import numpy as np
import pytest
import torch
from helpers import read_predictions

from tta_bench import Method, Prediction, RunsFailed
from tta_bench.data.layouts import Sample
from tta_bench.results.metrics import compute_calibration_error
from tta_bench.results.store import get_run_directory
from tta_bench.runs.scoring import MetricState, StreamScorer
from tta_bench.runs.session import BatchPredictions


def test_run_stores_result_and_predictions(run, tmp_path):
    (result,) = run("b2tpt-fast:population=4,batch_size=5", seeds=2, limit=7, out=tmp_path / "out")
    (run_directory,) = (tmp_path / "out").iterdir()
    assert sorted(path.name for path in run_directory.glob("[!.]*")) == [
        "curves.json",
        "predictions.csv",
        "result.json",
    ]
    stored_fields = json.loads((run_directory / "result.json").read_text())
    rows = read_predictions(tmp_path / "out", result)
    assert list(rows[0]) == ["id", "label", "prediction", "confidence"]
    is_correct = [row["label"] == row["prediction"] for row in rows]
    assert stored_fields["accuracy"] == pytest.approx(100 * np.mean(is_correct))
    assert stored_fields["ece"] == compute_calibration_error([float(row["confidence"]) for row in rows], is_correct)
    assert stored_fields["label_picked_accuracy"] >= stored_fields["accuracy"]
    image_count, batch_count, queries_per_image = 7, 2, 17
    image_query_count, text_query_count = image_count * queries_per_image, batch_count * queries_per_image
    assert stored_fields["queries"] == {
        "calls": 10,
        "images": image_query_count,
        "texts": text_query_count,
        "gradients": 0,
    }
    expected = {"format_version": 2, "method": "b2tpt-fast", "dataset": "animals", "seed": 2, "n": 7, "batch_size": 5}
    assert stored_fields.items() >= expected.items()
    assert stored_fields["identity"]["precision"] == "fp32"
    assert str(tmp_path) not in json.dumps(stored_fields)


@pytest.mark.parametrize(
    ("protocol", "batch_size", "expected"),
    [("online", 4, [4, 4, 1]), ("whole-set", None, [9]), ("episodic", None, [9])],
)
def test_protocol_determines_batch_sizes(run, protocol, batch_size, expected):
    batch_sizes = []

    class BatchSizeRecorder(Method):
        def predict(self, batch):
            batch_sizes.append(len(batch))
            return torch.zeros(len(batch), 3)

    BatchSizeRecorder.protocol, BatchSizeRecorder.batch_size = protocol, batch_size
    run(BatchSizeRecorder)
    assert batch_sizes == expected


def test_global_generators_are_seeded_and_restored(run):
    class UsesGlobalGenerators(Method):
        def predict(self, batch):
            return torch.rand(len(batch), 3) * np.random.rand() * random.random()

    def get_rng_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    initial_states = get_rng_states()
    first_result, other_seed_result = run(UsesGlobalGenerators, seeds=[0, 1])
    assert get_rng_states() == initial_states
    torch.rand(1), np.random.rand(), random.random()
    assert run(UsesGlobalGenerators)[0].ece == first_result.ece
    assert first_result.ece != other_seed_result.ece


def test_gradient_methods_work_inside_no_grad(run):
    expected = run("tpt:views=2")[0].ece
    with torch.no_grad():
        assert run("tpt:views=2")[0].ece == expected


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (torch.full((9, 3), torch.nan), "NaN"),
        (torch.zeros(9, 4), r"shape \[9, 3\], not \[9, 4\]"),
        (None, "not NoneType"),
        (Prediction(torch.zeros(9, 3), torch.zeros(9)), r"candidates must have shape \[candidates, 9\]"),
    ],
)
def test_invalid_output_is_rejected_and_nothing_is_stored(run, tmp_path, output, message):
    class InvalidOutputMethod(Method):
        def predict(self, batch):
            return output

    with pytest.raises(RunsFailed, match=message):
        run(InvalidOutputMethod, out=tmp_path / "out")
    assert not list((tmp_path / "out").glob("*/[!.]*"))


def test_full_disk_leaves_earlier_result_intact(run, tmp_path, monkeypatch):
    def read_files():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    run("zeroshot", out=tmp_path / "out")
    original_files = read_files()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(RunsFailed, match="No space left"):
        run("zeroshot", out=tmp_path / "out", force=True)
    assert read_files() == original_files


def test_stored_result_is_reused_unless_forced_or_damaged(run, tmp_path):
    (first_result,) = run("zeroshot", out=tmp_path)
    assert run("zeroshot", out=tmp_path) == [first_result]
    assert run("zeroshot", out=tmp_path, force=True)[0].seconds != first_result.seconds
    (get_run_directory(tmp_path, first_result.identity) / "result.json").write_text("{")
    assert run("zeroshot", out=tmp_path)[0].ece == first_result.ece


def test_image_id_is_escaped_for_spreadsheets(run, dataset_directory, tmp_path):
    (dataset_directory / "cat").rename(dataset_directory / "=1+1")
    (result,) = run("zeroshot", out=tmp_path)
    image_ids = {row["id"] for row in read_predictions(tmp_path, result)}
    assert "./=1+1/0.png" in image_ids
    assert all((dataset_directory / image_id).is_file() for image_id in image_ids)


def test_label_picked_accuracy_uses_best_candidate_per_batch_weighted_by_size():
    scorer = StreamScorer([Sample(str(index), 1, b"") for index in range(4)], MetricState())
    scorer.add_batch(BatchPredictions(None, np.array([0, 0, 1]), np.ones(3), np.array([[1, 0, 0], [0, 1, 1]])))
    scorer.add_batch(BatchPredictions(None, np.array([0]), np.ones(1), np.array([[1], [0]])))
    assert (scorer.accuracy, scorer.label_picked_accuracy) == (25, 75)


def test_calibration_error_equals_its_definition(rng):
    confidences = np.concatenate([rng.uniform(size=200), np.arange(1, 21) / 20])
    is_correct = rng.uniform(size=220) < confidences
    bins = [(confidences > bin_index / 20) & (confidences <= (bin_index + 1) / 20) for bin_index in range(20)]
    expected = sum(abs(is_correct[in_bin].mean() - confidences[in_bin].mean()) * in_bin.mean() for in_bin in bins)
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(100 * expected)
