"""Confidence intervals and significance tests for methods whose accuracy depends on the seed."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from stored_results import read_leaderboard_records, store_result

from tta_bench import compare, leaderboard, plot
from tta_bench.report.statistics import Outcomes, compute_paired_difference

ONLINE_FIELDS = {"protocol": "online", "batch_size": 1}


def estimate_rejection_rate(rng, baseline_seeds, seeds, accuracy_std, gain=0, protocol="online", trial_count=600):
    def run_trial():
        difficulty = rng.random(400)

        def simulate_outcomes(seeds, accuracy, protocol):
            draws = np.where(rng.random((len(seeds), 400)) < 0.2, rng.random((len(seeds), 400)), difficulty)
            return Outcomes.create(draws < rng.normal(accuracy, accuracy_std, (len(seeds), 1)), seeds, protocol)

        deterministic_outcomes = Outcomes.create([difficulty < 0.5], [0], "episodic")
        baseline = simulate_outcomes(baseline_seeds, 0.5, "online") if baseline_seeds else deterministic_outcomes
        return compute_paired_difference(baseline, simulate_outcomes(seeds, 0.5 + gain, protocol)).significant

    return np.mean([run_trial() for _ in range(trial_count)])


@pytest.mark.parametrize("baseline_seeds", [None, range(3), range(3, 13)])
@pytest.mark.parametrize("accuracy_std", [0, 0.02, 0.08])
def test_false_positive_rate_of_an_online_method_is_below_7_percent(rng, baseline_seeds, accuracy_std):
    assert estimate_rejection_rate(rng, baseline_seeds, range(3), accuracy_std) < 0.07


@pytest.mark.parametrize(("seed_count", "accuracy_std"), [(1, 0), (3, 0), (3, 0.04)])
def test_false_positive_rate_of_a_seeded_episodic_method_is_below_7_percent(rng, seed_count, accuracy_std):
    assert estimate_rejection_rate(rng, None, range(seed_count), accuracy_std, protocol="episodic") < 0.07


def test_false_positive_rate_of_a_bimodal_method_with_three_seeds_is_below_9_percent(rng):
    baseline = Outcomes.create([np.arange(2000) < 1000], [0], "episodic")
    accuracies = 0.5 + rng.choice([-0.03, 0.03], (600, 3, 1)) + rng.normal(0, 0.01, (600, 3, 1))
    trials = (Outcomes.create(np.arange(2000) < 2000 * accuracy, range(3)) for accuracy in accuracies)
    assert np.mean([compute_paired_difference(baseline, trial).significant for trial in trials]) < 0.09


def test_significance_test_is_not_too_conservative_and_detects_a_real_gain(rng):
    assert estimate_rejection_rate(rng, None, range(5), 0.08) > 0.03
    assert estimate_rejection_rate(rng, None, range(3), 0.01, gain=0.2, trial_count=200) > 0.9


def test_interval_matches_t_interval_of_seed_accuracies_when_seed_variance_dominates(rng):
    accuracies = np.array([0.5, 0.6, 0.8, 0.4, 0.7])
    baseline_correct, method_correct = np.zeros((1, 50_000)), rng.random((5, 50_000)) < accuracies[:, None]
    actual = compute_paired_difference(
        Outcomes.create(baseline_correct, [0], "episodic"), Outcomes.create(method_correct, range(5))
    )
    expected = stats.ttest_1samp(method_correct.mean(1), 0)
    assert [actual.low / 100, actual.p_value] == pytest.approx(
        [expected.confidence_interval().low, expected.pvalue], 0.01
    )


def test_streams_are_paired_only_if_their_seeds_are_equal(rng):
    draws, accuracies = rng.random((3, 2000)), np.array([[0.3], [0.5], [0.7]])
    baseline_outcomes = Outcomes.create(draws < accuracies, [0, 1, 2])
    paired_difference, unpaired_difference = (
        compute_paired_difference(baseline_outcomes, Outcomes.create(draws < accuracies + 0.1, seeds))
        for seeds in ([0, 1, 2], [3, 4, 5])
    )
    assert (paired_difference.significant, unpaired_difference.significant) == (True, False)


@pytest.mark.parametrize(
    ("protocol", "correct_counts", "has_interval"),
    [
        ("online", [50], False),
        ("online", [50, 50], False),
        ("online", [50, 50, 51], True),
        ("whole-set", [50], False),
        ("whole-set", [50, 51], False),
        ("whole-set", [50, 50], True),
        ("whole-set", [50, 51, 52], True),
        ("episodic", [50], True),
        ("episodic", [50, 51], True),
        ("episodic", [30, 58], False),
    ],
)
def test_interval_requires_enough_seeds_of_both_methods(tmp_path, protocol, correct_counts, has_interval):
    store_result(tmp_path, "zeroshot", correct=20)
    for seed, correct_count in enumerate(correct_counts):
        store_result(tmp_path, "a", correct_count, seed=seed, protocol=protocol, batch_size=60)
    for baseline, method in [("zeroshot", "a"), ("a", "zeroshot")]:
        (row,) = read_leaderboard_records(tmp_path, baseline=baseline, methods=method)
        assert (bool(row["gain"]), bool(row["gain_low"]), bool(row["gain_high"])) == (True, has_interval, has_interval)
        (actual,) = compare(baseline, method, tmp_path)
        assert actual.difference.significant is (True if has_interval else None)
        assert ("significantly" in str(actual), "Significance not tested" in str(actual)) == (
            has_interval,
            not has_interval,
        )


def test_every_format_omits_the_interval_with_too_few_seeds(tmp_path):
    store_result(tmp_path, "zeroshot", correct=20)
    store_result(tmp_path, "a", correct=50, **ONLINE_FIELDS)
    for format in ("terminal", "markdown", "latex", "html"):
        text = leaderboard(tmp_path, format=format)
        assert ("too few seeds" in text, "An interval needs 3 seeds" in text) == (True, True)
    assert '"x": [50.0], "y": []' in leaderboard(tmp_path, format="html")
    assert json.loads(leaderboard(tmp_path, format="json"))["entries"][0]["gain_low"] is None
    (path,) = plot(tmp_path, output=tmp_path / "plots", kinds="gains", format="svg")
    assert "Points, with no interval" in path.read_text("utf-8")


def test_significance_is_none_when_comparing_single_seeds_of_one_method():
    directories = sorted((Path(__file__).parents[2] / "leaderboard/results/whole-sets").glob("eurosat_b2tpt-plus_*"))
    assert [compare(a, b)[0].difference.significant for a, b in combinations(directories, 2)] == [None] * 3
