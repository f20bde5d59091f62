"""Checking a stored run's predictions and curves against its result."""

import pytest
from stored_results import edit_json_file, store_result

from tta_bench import UsageError
from tta_bench.results.predictions import check_prediction_files


@pytest.fixture
def result(tmp_path):
    return store_result(
        tmp_path,
        "a",
        30,
        protocol="online",
        batch_size=30,
        batch_label_picked_accuracy=[50, 70],
        label_picked_accuracy=60,
    )


def test_intact_files_pass_and_episodic_run_needs_no_curves(result, tmp_path):
    check_prediction_files(result)
    check_prediction_files(store_result(tmp_path, "episodic", 30))


@pytest.mark.parametrize("filename", ["predictions.csv", "curves.json"])
@pytest.mark.parametrize("kept_fraction", [None, 0, 0.5, 0.995])
def test_missing_or_truncated_file_is_detected(result, filename, kept_fraction):
    path = result.folder / filename
    content = path.read_bytes()
    path.unlink()
    if kept_fraction is not None:
        path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(UsageError, match=filename):
        check_prediction_files(result)


@pytest.mark.parametrize("metric", ["n", "accuracy", "balanced_accuracy", "ece", "label_picked_accuracy"])
def test_stored_metric_inconsistent_with_files_is_rejected(result, metric):
    with pytest.raises(UsageError, match="its result has 7"):
        check_prediction_files(result.model_copy(update={metric: 7}))


def test_curves_inconsistent_with_predictions_are_rejected(result):
    edit_json_file(result.folder / "curves.json", batch_accuracy=[0, 100])
    with pytest.raises(UsageError, match="batch_accuracy"):
        check_prediction_files(result)
