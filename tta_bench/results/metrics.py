"""Metrics of a run's predictions, in percent. This module must not import torch, because reports use it."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

CALIBRATION_BIN_COUNT = 20


def compute_balanced_accuracy(labels: ArrayLike, is_correct: ArrayLike) -> float:
    """Return the mean per-class accuracy over the classes in `labels`. `is_correct` has one boolean per image."""
    _, class_indices = np.unique(np.asarray(labels), return_inverse=True)
    correct_counts = np.bincount(class_indices, weights=np.asarray(is_correct, np.float64))
    return float(100 * np.mean(correct_counts / np.bincount(class_indices)))


def is_chance_level(correct_count: int, image_count: int, class_count: int) -> bool:
    """Return whether the accuracy is consistent with random guessing.

    The accuracy must be at most two standard deviations above chance. It must also be significantly (p < 0.001) below
    `weak_accuracy`, which is one third of the way from chance to 100%.
    """
    chance_accuracy = 1 / class_count
    standard_deviation = math.sqrt(image_count * chance_accuracy * (1 - chance_accuracy))
    if correct_count > image_count * chance_accuracy + 2 * standard_deviation:
        return False
    from scipy.special import bdtr  # Slow to import.

    weak_accuracy = chance_accuracy + (1 - chance_accuracy) / 3
    return bool(bdtr(correct_count, image_count, weak_accuracy) < 0.001)


def assign_calibration_bins(confidences: ArrayLike) -> NDArray[np.intp]:
    """Return each confidence's bin index. The bins have equal width and are of the form (low, high]."""
    return np.searchsorted(
        np.arange(1, CALIBRATION_BIN_COUNT) / CALIBRATION_BIN_COUNT, np.asarray(confidences, np.float64)
    )


def compute_calibration_error(confidences: ArrayLike, is_correct: ArrayLike) -> float:
    """Return the expected calibration error (ECE). `is_correct` has one boolean per image."""
    confidences = np.asarray(confidences, dtype=np.float64)
    bin_errors = np.bincount(assign_calibration_bins(confidences), weights=np.asarray(is_correct) - confidences)
    return float(100 * np.abs(bin_errors).sum() / len(confidences))
