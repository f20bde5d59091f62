"""The fields that a result records for reports."""

import json
import sys

import pytest
import torch
from helpers import read_predictions
from sklearn.metrics import balanced_accuracy_score

from tta_baselines.zeroshot import ZeroShot
from tta_bench import RunsFailed

ALLOCATION_BYTES = 300_000_000
CUDA_DEVICES = ["cuda"] if torch.cuda.is_available() else []
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak memory")


class DevelopedOnDigits(ZeroShot):
    developed_on = ("digits",)


class AllocatingMethod(ZeroShot):
    """Allocates `ALLOCATION_BYTES` in the first batch. The second batch raises an error from `failures`, if any."""

    batch_size = 5
    failures = []  # noqa: RUF012

    def predict(self, batch):
        logits = super().predict(batch)
        if len(batch) == self.batch_size:
            torch.ones(ALLOCATION_BYTES, dtype=torch.uint8, device=logits.device)
        elif self.failures:
            raise self.failures.pop()
        return logits


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=linux_only), *CUDA_DEVICES])
def test_peak_memory_is_reset_between_runs(run, device):
    allocating_result, baseline_result = run([AllocatingMethod, "zeroshot"], device=device)
    assert allocating_result.peak_memory_bytes - baseline_result.peak_memory_bytes == pytest.approx(
        ALLOCATION_BYTES, rel=0.3
    )


@linux_only
def test_resumed_run_keeps_peak_memory_from_before_interruption(run, tmp_path):
    AllocatingMethod.failures.append(RuntimeError("simulated crash"))
    with pytest.raises(RunsFailed):
        run(AllocatingMethod, out=tmp_path / "out", save_every=0)
    resumed_result, baseline_result = run([AllocatingMethod, "zeroshot"], out=tmp_path / "out")
    assert resumed_result.queries.calls == 2
    assert resumed_result.peak_memory_bytes - baseline_result.peak_memory_bytes > 0.7 * ALLOCATION_BYTES


@pytest.mark.parametrize(("interval_seconds", "expected_trim_count"), [(0, 2), (3600, 0)])
def test_heap_is_trimmed_between_batches_at_the_interval(run, monkeypatch, interval_seconds, expected_trim_count):
    calls = []
    monkeypatch.setattr("tta_bench.runs.monitoring.TRIM_INTERVAL_SECONDS", interval_seconds)
    monkeypatch.setattr("tta_bench.runs.monitoring.trim_heap", lambda: calls.append(None))
    run("tent:batch_size=5")
    assert len(calls) == expected_trim_count


def test_peak_memory_is_none_if_it_cannot_be_reset(run, monkeypatch, tmp_path):
    monkeypatch.setattr("tta_bench.runs.peak_memory.PROCESS_DIRECTORY", tmp_path / "absent")
    assert run("zeroshot")[0].peak_memory_bytes is None


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_result_records_developed_on_flag_class_names_and_balanced_accuracy(run, dataset_directory, tmp_path):
    digits_result, animals_result = run(DevelopedOnDigits, ["digits", dataset_directory], limit=8, out=tmp_path / "out")
    assert (digits_result.developed_on_dataset, animals_result.developed_on_dataset) == (True, False)
    rows = read_predictions(tmp_path / "out", animals_result)
    assert all(animals_result.class_names[int(row["label"])].replace(" ", "_") in row["id"] for row in rows)
    expected = balanced_accuracy_score(*([row[name] for row in rows] for name in ("label", "prediction")))
    assert animals_result.accuracy != animals_result.balanced_accuracy
    assert animals_result.balanced_accuracy == pytest.approx(100 * expected)


def test_result_records_effective_limit_and_sets_narrowed_for_subset_file(run, dataset_directory, tmp_path):
    subset_path = tmp_path / "subset.txt"
    subset_path.write_text(
        "\n".join(path.relative_to(dataset_directory).as_posix() for path in sorted(dataset_directory.glob("*/*"))[:4])
    )
    selections = [
        {"limit": 3},
        {"limit": 3, "subset": subset_path},
        {"limit": 5, "subset": subset_path},
        {"few_classes": 2},
    ]
    results = [run("zeroshot", **selection)[0] for selection in selections]
    actual = [(result.limit, result.narrowed) for result in results]
    assert actual == [(3, False), (3, True), (None, True), (None, False)]


def test_result_without_optional_fields_is_reused(run, tmp_path):
    (original_result,) = run("zeroshot", out=tmp_path / "out")
    path = original_result.folder / "result.json"
    optional_fields = {"developed_on_dataset", "balanced_accuracy", "class_names"}
    assert "folder" not in json.loads(path.read_text())
    path.write_text(
        original_result.model_dump_json(exclude=optional_fields | {"peak_memory_bytes", "limit", "narrowed"})
    )
    (reused_result,) = run("zeroshot", out=tmp_path / "out")
    assert (reused_result.seconds, reused_result.folder, reused_result.class_names) == (
        original_result.seconds,
        original_result.folder,
        None,
    )
