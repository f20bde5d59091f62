"""A run logs a warning as soon as its accuracy is no better than chance."""

import numpy as np
import pytest
import torch
from helpers import CLASS_NAMES, write_image

from tta_bench import Method
from tta_bench.results.metrics import is_chance_level


class AlwaysFirstClass(Method):
    batch_size = 8

    def predict(self, batch):
        return torch.tensor([2.0, 0, 0]).expand(len(batch), -1)


@pytest.mark.parametrize(
    ("class_count", "accuracy", "expected_rate"),
    [(2, 0.5, 1), (10, 0.1, 1), (1000, 0.001, 1), (2, 0.8, 0), (10, 0.4, 0), (100, 0.24, 0)],
)
def test_warning_rate_is_near_one_at_chance_and_near_zero_above_chance(class_count, accuracy, expected_rate, rng):
    correct_counts = np.cumsum(rng.random((200, 256)) < accuracy, axis=1)
    has_warning = [
        any(is_chance_level(row[image_count - 1], image_count, class_count) for image_count in range(8, 257, 8))
        for row in correct_counts
    ]
    assert np.mean(has_warning) == pytest.approx(expected_rate, abs=0.04)


@pytest.mark.parametrize(
    ("image_counts", "order", "warning_count"),
    [((1, 40, 40), "shuffled", 1), ((1, 40, 40), "class-sorted", 1), ((70, 10, 10), "shuffled", 0)],
)
def test_run_warns_once_and_only_at_chance_level(run, tmp_path, caplog, image_counts, warning_count, order):
    for name, image_count in zip(CLASS_NAMES, image_counts, strict=True):
        for index in range(image_count):
            write_image(tmp_path / "images" / name / f"{index}.png", index)
    run(AlwaysFirstClass, tmp_path / "images", order=order)
    assert caplog.text.count("no better than chance (33.3%)") == warning_count
