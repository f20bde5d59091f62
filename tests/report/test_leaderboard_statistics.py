"""The paired interval, gains over the baseline, and `compare`."""

import numpy as np
import pytest
from scipy import stats
from stored_results import read_leaderboard_records, store_result

from tta_bench import UsageError, compare, leaderboard
from tta_bench.report.statistics import Outcomes, compute_paired_difference


def compute_difference(baseline_correct, method_correct, is_seed_dependent=False):
    baseline_correct, method_correct = np.asarray(baseline_correct, float), np.asarray(method_correct, float)
    return compute_paired_difference(
        Outcomes(baseline_correct, list(range(len(baseline_correct))), False),
        Outcomes(method_correct, list(range(len(method_correct))), is_seed_dependent),
    )


def test_single_seed_interval_matches_paired_t_test_with_two_pseudo_observations(rng):
    baseline_correct, method_correct = rng.random((2, 1, 200)) < [[[0.5]], [[0.6]]]
    expected = stats.ttest_rel([*method_correct[0].astype(int), 1, 0], [*baseline_correct[0].astype(int), 0, 1])
    actual = compute_difference(baseline_correct, method_correct)
    assert actual.points == pytest.approx(100 * (method_correct.mean() - baseline_correct.mean()))
    assert [actual.low / 100, actual.high / 100] == pytest.approx(list(expected.confidence_interval()))
    assert actual.p_value == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(
    ("corrected_count", "broken_count"), [(0, 0), (4, 0), (5, 0), (6, 0), (9, 3), (12, 2), (1, 10)]
)
def test_significance_matches_exact_mcnemar_test_when_few_predictions_change(corrected_count, broken_count):
    image_indices = np.arange(96)
    actual = compute_difference([image_indices >= 96 - broken_count], [image_indices < corrected_count])
    exact_p_value = stats.binomtest(corrected_count, corrected_count + broken_count).pvalue if corrected_count else 1
    assert actual.significant == (exact_p_value < 0.05) == (not actual.low < 0 < actual.high)


def test_seeds_with_identical_outcomes_do_not_narrow_the_interval(rng):
    baseline_correct, method_correct = rng.random((2, 1, 100)) < 0.5
    single_seed_difference = compute_difference(baseline_correct, method_correct)
    for baseline_seed_count in (1, 5):
        assert vars(
            compute_difference(baseline_correct.repeat(baseline_seed_count, 0), method_correct.repeat(5, 0), True)
        ) == pytest.approx(vars(single_seed_difference))


def test_gain_pairs_images_by_id_and_uses_baseline_with_same_prompts(tmp_path):
    store_result(tmp_path, "zeroshot", correct=30)
    store_result(tmp_path, "zeroshot", correct=45, prompts="ensemble")
    for method, prompts in [("a", "single"), ("b", "ensemble"), ("c", "own")]:
        store_result(tmp_path, method, range(2, 44), prompts=prompts)
    store_result(tmp_path, "d", correct=42, weights="other")
    store_result(tmp_path, "e", correct=42, content="other")
    store_result(tmp_path, "f", correct=42, order="class-sorted")
    rows = {row["method"]: row for row in read_leaderboard_records(tmp_path)}
    assert [rows[method]["gain"] for method in "abcdef"] == ["20.0", "-5.0", "", "", "", "20.0"]
    expected = stats.ttest_1samp([100] * 15 + [-100] * 3 + [0] * 44, 0).confidence_interval()
    assert [float(rows["a"][end]) for end in ("gain_low", "gain_high")] == pytest.approx(list(expected), abs=1e-4)
    assert "A gain needs zeroshot among these runs" in leaderboard(tmp_path)


def test_online_baseline_applies_only_to_its_own_order(tmp_path):
    store_result(tmp_path, "tda", correct=30, protocol="online", batch_size=1)
    store_result(tmp_path, "a", correct=36)
    store_result(tmp_path, "a", correct=36, order="class-sorted")
    assert [row["gain"] for row in read_leaderboard_records(tmp_path, baseline="tda")] == ["10.0", "", ""]
    with pytest.raises(UsageError, match="Did you mean tda"):
        leaderboard(tmp_path, baseline="tdb")


def test_gain_has_no_interval_without_predictions(tmp_path):
    store_result(tmp_path, "zeroshot", correct=30)
    store_result(tmp_path, "a", correct=36, seed=1)
    (store_result(tmp_path, "a", correct=36).folder / "predictions.csv").unlink()
    assert [(row["gain"], row["gain_low"]) for row in read_leaderboard_records(tmp_path)] == [("10.0", ""), ("", "")]


def test_only_the_latest_version_of_the_baseline_is_marked(tmp_path):
    store_result(tmp_path, "zeroshot", correct=36)
    store_result(tmp_path, "zeroshot", correct=30, source="edited", finished="2030")
    older_row, latest_row = leaderboard(tmp_path, format="markdown").splitlines()[4:6]
    assert ("+10.00" in older_row, "baseline" in older_row, "baseline" in latest_row) == (True, False, True)


def test_compare_accepts_name_without_options_if_it_is_unambiguous(tmp_path):
    store_result(tmp_path, "a", correct=10)
    store_result(tmp_path, "a", correct=20, options={"x": 1})
    store_result(tmp_path, "coop", correct=30, options={"checkpoint": "one"})
    (actual,) = compare("a", "coop", tmp_path)
    assert (actual.a.label, actual.b.label) == ("a", "coop:checkpoint=one")
    store_result(tmp_path, "coop", correct=30, options={"checkpoint": "two"})
    with pytest.raises(UsageError, match="B matches 2 methods"):
        compare("a", "coop", tmp_path)


def test_compare_lists_corrected_and_broken_classes(cli, tmp_path):
    cats, dogs = set(range(0, 60, 3)), set(range(1, 60, 3))
    a = store_result(tmp_path / "results", "a", dogs)
    b = [store_result(tmp_path / "results", "b", cats | dogs - {1, 4 + 3 * seed}, seed=seed) for seed in (0, 1)]
    (actual,) = compare(a, b)
    changes = [
        (change.name, change.accuracy_a, change.accuracy_b, change.corrected_count, change.regressed_count)
        for change in actual.classes
    ]
    assert changes == [("cat", 0, 100, 20, 0), ("cow", 0, 0, 0, 0), ("dog", 100, 90, 0, 2)]
    exit_code, output, _ = cli("compare", "a", "b")
    assert (exit_code, output) == (0, str(actual))
    summary_table, improved_table, regressed_table = output.split("Classes with")
    assert all(text in summary_table for text in ("+30.00", "significantly better", "corrected 20 and regressed on 2."))
    assert ("cat" in improved_table, "dog" in regressed_table, "cow" in output) == (True, True, False)
    assert "significantly worse" in cli("compare", b[0].folder, "a").stdout
    assert "not significant" in cli("compare", b[0].folder, b[1].folder, "--format", "markdown").stdout


def test_compare_reports_why_methods_cannot_be_paired(cli, tmp_path):
    directory = tmp_path / "results"
    store_result(directory, "a", correct=10, options={"x": 1, "y": 2})
    store_result(directory, "b", correct=10, dataset="birds")
    store_result(directory, "c", correct=20, prompts="ensemble")
    (store_result(directory, "c", correct=20).folder / "predictions.csv").unlink()
    for other_method, message in [
        ("b", "B ran on birds"),
        ("c", "'c@ensemble', 'c@single'"),
        ("c@single", "Cannot read"),
        ("z" * 300, "Unknown method"),
    ]:
        exit_code, _, stderr = cli("compare", "a:y=2,x=1", other_method)
        assert (exit_code, message in stderr) == (2, True), stderr
    assert cli("compare", "a:y=2,x=1", "c@ensemble").exit_code == 0
