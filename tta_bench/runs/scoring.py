"""Scoring a stream's predictions. This is the only part of a run that reads labels."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from ..data.layouts import Sample
from ..results.metrics import compute_balanced_accuracy, compute_calibration_error, is_chance_level
from ..results.predictions import PredictionRow
from ..results.schema import Curves
from .session import BatchPredictions

# Test for chance-level accuracy only after this many classes have appeared. A class-sorted stream starts with one
# class, and the accuracy on one class can be 0 even if the labels are correct.
MIN_CLASS_COUNT_FOR_CHANCE_TEST = 5


class MetricState(BaseModel):
    """The predictions so far, in stream order. `right`, a stored field, is the number of correct predictions."""

    predictions: list[int] = []
    confidences: list[float] = []
    right: int = 0
    label_picked_right: int | None = 0
    curves: Curves = Curves()


class StreamScorer:
    def __init__(self, stream: Sequence[Sample], state: MetricState) -> None:
        self._stream, self._state = stream, state
        first_indices = {sample.label: index for index, sample in reversed(list(enumerate(stream)))}
        required_indices = sorted(first_indices.values())[:MIN_CLASS_COUNT_FOR_CHANCE_TEST]
        self._min_count_for_chance_test = 1 + max(required_indices)

    def __len__(self) -> int:
        return len(self._state.predictions)

    def add_batch(self, predictions: BatchPredictions) -> None:
        state, curves = self._state, self._state.curves
        labels = np.array([sample.label for sample in self._stream[len(self) : len(self) + len(predictions.classes)]])
        correct_count = int((predictions.classes == labels).sum())
        state.right += correct_count
        curves.batch_accuracy.append(round(100 * correct_count / len(labels), 4))
        curves.loss += predictions.losses
        if predictions.candidates is None or state.label_picked_right is None:
            state.label_picked_right = None
        else:
            picked_correct_count = int((predictions.candidates == labels).sum(axis=1).max())
            state.label_picked_right += picked_correct_count
            curves.batch_label_picked_accuracy.append(round(100 * picked_correct_count / len(labels), 4))
        state.predictions += predictions.classes.tolist()
        # Round to the stored precision, so that every metric can be recomputed from the predictions file.
        state.confidences += [round(confidence, 6) for confidence in predictions.confidences.tolist()]

    def is_chance_level(self, class_count: int) -> bool:
        has_enough_classes = len(self) >= self._min_count_for_chance_test
        return has_enough_classes and is_chance_level(self._state.right, len(self), class_count)

    @property
    def remaining_samples(self) -> Sequence[Sample]:
        return self._stream[len(self) :]

    @property
    def rows(self) -> list[PredictionRow]:
        columns = zip(self._stream, self._state.predictions, self._state.confidences, strict=False)
        return [
            PredictionRow(sample.id, sample.label, prediction, confidence) for sample, prediction, confidence in columns
        ]

    @property
    def accuracy(self) -> float:
        return 100 * self._state.right / len(self)

    @property
    def balanced_accuracy(self) -> float:
        return compute_balanced_accuracy([row.label for row in self.rows], self._is_correct)

    @property
    def label_picked_accuracy(self) -> float | None:
        """The accuracy if the true labels selected each batch's best candidate. None without candidates."""
        correct_count = self._state.label_picked_right
        return None if correct_count is None else 100 * correct_count / len(self)

    @property
    def ece(self) -> float:
        return compute_calibration_error(self._state.confidences, self._is_correct)

    @property
    def _is_correct(self) -> list[bool]:
        return [row.prediction == row.label for row in self.rows]
