"""Reading a run's `predictions.csv` and `curves.json`, and checking them against its `Result`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..documents import read_mapping, validate_values
from ..errors import UsageError
from .metrics import compute_balanced_accuracy, compute_calibration_error
from .schema import Curves, Result


class PredictionRow(NamedTuple):
    """One row of `predictions.csv`."""

    id: str
    label: int
    prediction: int
    confidence: float


PREDICTIONS_FILENAME, CURVES_FILENAME = "predictions.csv", "curves.json"
ROW_DTYPE = np.dtype(list(zip(PredictionRow._fields, [object, np.int32, np.int32, np.float64], strict=True)))
METRIC_TOLERANCE = 1e-6
CURVE_TOLERANCE = 1e-3  # Curves are stored to four decimals.


@dataclass(frozen=True)
class Predictions:
    """A run's predictions, sorted by the hash of the image id so that the arrays of different runs align."""

    image_set_hash: int
    """A hash of the image ids and labels. It uses Python's salted `hash`, so it differs between processes."""
    labels: NDArray[np.int32]
    predicted_classes: NDArray[np.int32]
    confidences: NDArray[np.float64]
    is_correct_in_stream_order: NDArray[np.bool_]
    """Whether each prediction is correct. Unlike the other arrays, it is in stream order."""

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return self.labels == self.predicted_classes


def check_prediction_files(result: Result) -> None:
    """Raise `UsageError` if a file in `result.folder` is missing, damaged or inconsistent with `result`."""
    predictions, curves = read_predictions(result), read_curves(result.folder)
    if curves is None and result.protocol == "online":  # Other protocols store curves only if there is a loss.
        raise UsageError(f"{result.folder} has no {CURVES_FILENAME}.")
    if inconsistencies := list(find_inconsistencies(result, predictions, curves)):
        raise UsageError(f"{result.folder}: {'; '.join(inconsistencies)}.")


def read_predictions(result: Result) -> Predictions:
    """Read `predictions.csv`. Raise `UsageError` if the file is incomplete or disagrees with `result.accuracy`."""
    if result.folder is None:
        raise UsageError(f"Cannot read the predictions of {result.method} on {result.dataset}: result.folder is None.")
    path = result.folder / PREDICTIONS_FILENAME
    rows = _read_rows(path)
    if len(rows) != result.n:
        raise UsageError(f"{path} has {len(rows):,} rows, but its result has {result.n:,} images.")
    # Hashes sort several times faster than paths, and use less memory when a report loads many runs.
    id_hashes = np.fromiter(map(hash, rows["id"]), np.int64, len(rows))
    sort_indices = id_hashes.argsort()
    id_hashes = id_hashes[sort_indices]
    labels, predicted_classes, confidences = (
        rows[name][sort_indices] for name in ("label", "prediction", "confidence")
    )
    if not np.diff(id_hashes).all():
        raise UsageError(f"{path} lists an image more than once.")
    if min(labels.min(), predicted_classes.min()) < 0 or not ((confidences >= 0) & (confidences <= 1)).all():
        raise UsageError(f"{path} has a negative class index, or a confidence that is not between 0 and 1.")
    if result.class_names and max(labels.max(), predicted_classes.max()) >= len(result.class_names):
        raise UsageError(f"{path} has a class index out of range for {len(result.class_names)} class names.")
    is_correct = rows["label"] == rows["prediction"]
    accuracy = 100 * is_correct.mean()
    if abs(accuracy - result.accuracy) > METRIC_TOLERANCE:
        raise UsageError(f"{path} gives accuracy {accuracy:.4f}, but its result has {result.accuracy:.4f}.")
    return Predictions(hash(id_hashes.tobytes() + labels.tobytes()), labels, predicted_classes, confidences, is_correct)


def _read_rows(path: Path) -> NDArray[np.void]:
    header = ",".join(PredictionRow._fields)
    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
            if file.readline().strip() != header:
                raise ValueError(f"its first line must be {header}")
            return np.loadtxt(file, ROW_DTYPE, delimiter=",", quotechar='"', comments=None, ndmin=1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {str(error).partition(';')[0].rstrip('.')}.") from error


def read_curves(directory: Path | None) -> Curves | None:
    if directory is None or not (path := directory / CURVES_FILENAME).is_file():
        return None
    return validate_values(Curves, read_mapping(path, "curves file"), str(path))


def find_inconsistencies(result: Result, predictions: Predictions, curves: Curves | None) -> Iterator[str]:
    """Yield a message for each stored metric or curve that differs from the value recomputed from `predictions`."""
    yield from _find_metric_mismatches(result, predictions)
    if curves:
        yield from _find_curve_mismatches(result, predictions, curves)


def _find_metric_mismatches(result: Result, predictions: Predictions) -> Iterator[str]:
    recomputed_metrics = {
        "balanced_accuracy": compute_balanced_accuracy(predictions.labels, predictions.is_correct),
        "ece": compute_calibration_error(predictions.confidences, predictions.is_correct),
    }
    for name, value in recomputed_metrics.items():
        if (stored_value := getattr(result, name)) is not None and abs(stored_value - value) > METRIC_TOLERANCE:
            yield f"its predictions give {name} {value:.4f}, but its result has {stored_value:.4f}"


def _find_curve_mismatches(result: Result, predictions: Predictions, curves: Curves) -> Iterator[str]:
    """Yield a message if `curves` disagrees with `predictions` or with `result.label_picked_accuracy`.

    Candidate predictions are not stored, so label-picked accuracy is compared with the mean of its per-batch values.
    """
    batch_sizes = _infer_batch_sizes(result, predictions, curves.batch_accuracy)
    stored_accuracy, accuracies = result.label_picked_accuracy, curves.batch_label_picked_accuracy
    if batch_sizes is None:
        yield f"the batch_accuracy in its {CURVES_FILENAME} does not match its predictions"
    elif stored_accuracy is not None and len(accuracies) != len(batch_sizes):
        yield f"its {CURVES_FILENAME} has label-picked accuracies for {len(accuracies)} of {len(batch_sizes)} batches"
    elif stored_accuracy is not None:
        mean = np.average(accuracies, weights=batch_sizes)
        if abs(mean - stored_accuracy) > CURVE_TOLERANCE:
            yield (
                f"its {CURVES_FILENAME} gives label_picked_accuracy {mean:.4f}, "
                f"but its result has {stored_accuracy:.4f}"
            )


def _infer_batch_sizes(result: Result, predictions: Predictions, accuracies: list[float]) -> NDArray[np.intp] | None:
    """Return the batch sizes for which `predictions` reproduces the per-batch `accuracies`, or None."""
    image_count, correct_counts = result.n, np.append(0, predictions.is_correct_in_stream_order.cumsum())
    # The actual batch size of episodic and sequential methods is not recorded, so try every size.
    candidate_sizes = np.arange(1, image_count + 1) if result.batch_size in (None, 1) else np.array([result.batch_size])
    batch_counts = -(-image_count // candidate_sizes)  # Ceiling division.
    for batch_size in candidate_sizes[batch_counts == len(accuracies)]:
        boundaries = np.append(np.arange(0, image_count, batch_size), image_count)
        batch_sizes = np.diff(boundaries)
        if np.abs(100 * np.diff(correct_counts[boundaries]) / batch_sizes - accuracies).max() <= CURVE_TOLERANCE:
            return batch_sizes
    return None
