"""Stream orders, imbalanced subsets and per-dataset presets."""

import json
from collections import Counter
from functools import partial
from itertools import groupby
from typing import ClassVar

import pytest
from helpers import read_predictions

import tta_bench
from tta_bench import Method, MethodConfig, UsageError
from tta_bench.data.layouts import Sample
from tta_bench.data.sampling import order_by_dirichlet, select_imbalanced_subset, sort_by_class
from tta_bench.data.streams import Sampling
from tta_bench.hashing import compute_digest


def create_samples(class_sizes):
    return [Sample(f"{label}/{index}", label, b"") for label, size in enumerate(class_sizes) for index in range(size)]


def collapse_repeated_labels(stream):
    return [label for label, _ in groupby(sample.label for sample in stream)]


@pytest.mark.parametrize(
    "order", [sort_by_class, *(partial(order_by_dirichlet, concentration=value) for value in (1e-9, 0.1, 9))]
)
def test_order_is_a_permutation_determined_by_the_seed(order, rng):
    for seed in range(20):
        samples = create_samples(rng.integers(1, 9, rng.integers(1, 130)))
        stream = order(samples, seed)
        assert sorted(stream, key=str) == sorted(samples, key=str)
        assert order(stream[::-1], seed) == stream
    assert order(create_samples([9] * 9), 0) != order(create_samples([9] * 9), 1)


def test_class_sorted_order_is_contiguous_per_class_and_seeded():
    orders = [collapse_repeated_labels(sort_by_class(create_samples([5] * 8), seed)) for seed in range(2)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(8))
    assert orders[0] != orders[1]


def test_lower_concentration_gives_fewer_class_changes():
    streams = [order_by_dirichlet(create_samples([200] * 10), 0, concentration) for concentration in (1e-6, 0.1, 100)]
    label_run_counts = [len(collapse_repeated_labels(stream)) for stream in streams]
    assert label_run_counts[0] == 10 < label_run_counts[1] < 70 < label_run_counts[2] <= 100


@pytest.mark.parametrize(
    ("few_classes", "long_tail", "expected_sizes"),
    [
        (None, 32, [3, 6, 12, 25, 50, 100]),
        (2, None, [100, 100]),
        (3, 100, [1, 10, 100]),
        (2, 1e9, [1, 100]),
        (1, 10, [100]),
    ],
)
def test_imbalanced_subset_has_expected_class_sizes(few_classes, long_tail, expected_sizes):
    subset = select_imbalanced_subset(create_samples([100] * 6), Sampling(few_classes=few_classes, long_tail=long_tail))
    assert sorted(Counter(sample.label for sample in subset).values()) == expected_sizes


def test_imbalanced_subset_depends_on_seed_but_not_input_order():
    samples, sampling = create_samples([100] * 6), Sampling(few_classes=3, long_tail=10)
    subset = select_imbalanced_subset(samples, sampling)
    assert select_imbalanced_subset(samples[::-1], sampling) == subset
    assert select_imbalanced_subset(samples, Sampling(few_classes=3, long_tail=10, seed=1)) != subset


def test_each_stream_configuration_is_ranked_separately(run, tmp_path):
    settings_by_title = {
        "9 images)": {},
        "9 images, class-sorted)": {"order": "class-sorted"},
        "9 images, dirichlet 0.1)": {"order": "dirichlet"},
        "9 images, dirichlet 2)": {"order": "dirichlet", "concentration": 2},
        "6 of 9 images, 2 classes)": {"few_classes": 2},
        "6 of 9 images, long tail 3)": {"long_tail": 3},
    }
    results = [run("zeroshot", out=tmp_path / "out", **settings)[0] for settings in settings_by_title.values()]
    labels = [[row["label"] for row in read_predictions(tmp_path / "out", result)] for result in results]
    assert len(list(groupby(labels[1]))) == 3 < len(list(groupby(labels[0])))
    assert len(set(labels[4])) == 2
    table = tta_bench.leaderboard(tmp_path / "out")
    assert all(table.count(title) == 1 for title in settings_by_title)


def test_few_classes_is_recorded_even_if_it_selects_all_images(run, tmp_path):
    assert run("zeroshot", few_classes=3, out=tmp_path / "out")[0].few_classes == 3
    assert run("zeroshot", out=tmp_path / "out")[0].few_classes is None


def test_different_stream_orders_are_not_averaged(run):
    results = run("zeroshot", limit=4) + run("zeroshot", "digits", limit=4, order="class-sorted")
    assert "Average" not in tta_bench.leaderboard(results)


def test_dry_run_reports_image_count_of_imbalanced_subset(dataset_directory):
    assert tta_bench.dry_run("zeroshot", dataset_directory, few_classes=2, long_tail=3).runs[0].images == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"few_classes": 4}, "only 3 classes have images"),
        ({"long_tail": 0.1}, "greater than 1"),
        ({"concentration": 1}, "Add --order dirichlet"),
        ({"order": "dirichlet", "concentration": "nan"}, "concentration"),
    ],
)
def test_invalid_stream_settings_are_rejected(run, settings, message):
    with pytest.raises(UsageError, match=message):
        run("zeroshot", **settings)


def test_stored_result_without_imbalance_fields_is_reused(run, tmp_path):
    (result,) = run("zeroshot", out=tmp_path / "out")
    (path,) = (tmp_path / "out").glob("*/result.json")
    stored_fields = result.model_dump(
        mode="json", exclude={"few_classes": True, "long_tail": True, "identity": {"uneven", "supplied_embeddings"}}
    )
    path.write_text(json.dumps(stored_fields))
    assert path.parent.name.endswith(compute_digest(stored_fields["identity"])[:12])
    assert run("zeroshot", out=tmp_path / "out") == [result]


class ScaledMethod(Method):
    class Config(MethodConfig):
        scale: float = 1
        other: int = 0

    per_dataset: ClassVar = {"digits": {"scale": 0.1}}

    def predict(self, batch):
        return self.config.scale * self.model.logits(batch.images, self.task.texts)


def test_preset_is_opt_in_and_marked_in_tables(run, dataset_directory):
    methods = [ScaledMethod, {"name": ScaledMethod, "preset": "per-dataset"}, {"name": ScaledMethod, "scale": 0.1}]
    results = run(methods, ["digits", dataset_directory], limit=4)
    default_ece, preset_ece, explicit_ece, default_animals_ece, preset_animals_ece, _ = (
        result.ece for result in results
    )
    assert default_ece != preset_ece == explicit_ece
    assert default_animals_ece == preset_animals_ece
    overview = tta_bench.leaderboard(results, format="markdown").split("###")[1]
    assert overview.count("| ScaledMethod:preset=per-dataset |") == 1
    assert "may have tuned" in overview
    assert "may have tuned" not in tta_bench.leaderboard(results[:1])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"name": ScaledMethod, "preset": "per-dataset", "scale": 1}, "the preset sets scale"),
        ({"name": ScaledMethod, "preset": "best"}, "Choices: per-dataset"),
        ("zeroshot:preset=per-dataset", "Unknown option 'preset'"),
    ],
)
def test_invalid_preset_is_rejected(run, method, message):
    with pytest.raises(UsageError, match=message):
        run([method])
