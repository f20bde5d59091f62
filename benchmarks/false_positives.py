"""The false-positive rate and the power of `compare`, in percent.

python benchmarks/false_positives.py                                  # simulated methods
python benchmarks/false_positives.py --streams streams.npz            # real methods, from embedding_streams.py
python benchmarks/false_positives.py --results leaderboard/results    # stored seeds of one method
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np

import tta_bench
from tta_bench.report.ranking import rank_results
from tta_bench.report.sources import collect_results
from tta_bench.report.statistics import Outcomes, estimate_interval

SEED_COUNTS = (3, 5, 10)
IMAGE_COUNTS = (100, 500, 2500)
ACCURACY_STDS = (0, 0.005, 0.02, 0.05)
POWER_GAINS = (0.02, 0.05, 0.1)
RESAMPLED_FRACTION = 0.2
"""The fraction of a method's outcomes that each seed resamples."""

rng = np.random.default_rng(0)
SEED_EFFECT_SAMPLERS: dict[str, Callable[[int], np.ndarray]] = {
    "normal": lambda count: rng.normal(size=count),
    "skewed": lambda count: 1 - rng.exponential(size=count),
    "bimodal": lambda count: 0.95 * rng.choice([-1, 1], count) + rng.normal(0, 0.31, count),
}
"""Distributions of a seed's effect on the whole stream, with mean 0 and variance 1."""


@dataclass(frozen=True)
class Design:
    get_baseline_seeds: Callable[[int], range] | None = None
    """Maps the method's seed count to the baseline's seeds. None for a deterministic baseline with one seed."""
    protocol: str = "online"
    effect: str = "normal"


DESIGNS = {
    "Online against deterministic": Design(),
    "Two online, same seeds": Design(range),
    "Two online, other seeds": Design(lambda count: range(count, 2 * count)),
    "Two online, one with 10 other seeds": Design(lambda count: range(count, count + 10)),
    "Skewed stream effect": Design(effect="skewed"),
    "Bimodal stream effect": Design(effect="bimodal"),
    "Episodic with a stream effect": Design(protocol="episodic"),
}


def simulate_significance_test(
    design: Design, seed_count: int, image_count: int, accuracy_std: float, gain: float = 0
) -> bool:
    """Return whether a method with true gain `gain` differs significantly from a baseline of 50% accuracy."""
    difficulty, shared_effects = rng.random(image_count), SEED_EFFECT_SAMPLERS[design.effect](20)

    def simulate_method(seeds: range, accuracy: float, protocol: str) -> Outcomes:
        own_difficulty = np.where(rng.random(image_count) < 0.1, rng.random(image_count), difficulty)
        # An outcome is resampled if its draw is below 1. Those draws are uniform on [0, 1).
        draws = rng.random((len(seeds), image_count)) / RESAMPLED_FRACTION
        effects = SEED_EFFECT_SAMPLERS[design.effect](len(seeds))
        if design.get_baseline_seeds:  # Half of the variance is common to the methods that share a seed.
            effects = (effects + shared_effects[list(seeds)]) / 2**0.5
        is_correct = np.where(draws < 1, draws, own_difficulty) < accuracy + accuracy_std * effects[:, None]
        return Outcomes.create(is_correct, seeds, protocol)

    if design.get_baseline_seeds:
        baseline = simulate_method(design.get_baseline_seeds(seed_count), 0.5, "online")
    else:
        baseline = Outcomes.create(difficulty[None] < 0.5, range(1), "episodic")
    return bool(
        estimate_interval(baseline, simulate_method(range(seed_count), 0.5 + gain, design.protocol)).significant
    )


def estimate_rejection_rate(run_trial: Callable[[], bool], trial_count: int) -> float:
    return 100 * sum(run_trial() for _ in range(trial_count)) / trial_count


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.1f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def print_simulation(trial_count: int) -> None:
    print_row("False positives: mean (maximum) over the grid", *(f"{count} seeds" for count in SEED_COUNTS))
    for name, design in DESIGNS.items():
        grids = [
            [
                estimate_rejection_rate(partial(simulate_significance_test, design, seed_count, *point), trial_count)
                for point in product(IMAGE_COUNTS, ACCURACY_STDS)
            ]
            for seed_count in SEED_COUNTS
        ]
        print_row(name, *(f"{np.mean(rates):.1f} ({max(rates):.1f})" for rates in grids))
    simulate_episodic_test = partial(simulate_significance_test, Design(protocol="episodic"))
    for seed_count in (1, 2, *SEED_COUNTS):
        rates = [
            estimate_rejection_rate(partial(simulate_episodic_test, seed_count, count, 0), trial_count)
            for count in IMAGE_COUNTS
        ]
        print_row(f"Episodic with independent noise, {seed_count} seeds, {IMAGE_COUNTS} images", *rates)
    print_row("Power on 1,000 images: gain", "Stream deviation", *(f"{count} seeds" for count in SEED_COUNTS))
    for gain, accuracy_std in product(POWER_GAINS, (0.005, 0.02)):
        trials = [
            partial(simulate_significance_test, Design(), count, 1000, accuracy_std, gain) for count in SEED_COUNTS
        ]
        print_row(100 * gain, 100 * accuracy_std, *(estimate_rejection_rate(trial, trial_count) for trial in trials))


def compare_seed_groups(is_correct: np.ndarray, seed_count: int) -> bool:
    """Return whether two disjoint groups of one method's seeds differ significantly."""
    groups = rng.permutation(len(is_correct))[: 2 * seed_count].reshape(2, -1)
    return bool(estimate_interval(*(Outcomes.create(is_correct[seeds], seeds) for seeds in groups)).significant)


def compare_seeds_with_mean(is_correct: np.ndarray, seed_count: int) -> bool:
    """Return whether a group of seeds differs significantly from a deterministic method with the mean of all seeds."""
    seeds = rng.permutation(len(is_correct))[:seed_count]
    baseline = Outcomes(is_correct.mean(0, keepdims=True), [0], is_seed_dependent=False)
    return bool(estimate_interval(baseline, Outcomes.create(is_correct[seeds], seeds)).significant)


def print_streams(path: Path, trial_count: int) -> None:
    print_row("Against other seeds / against the mean", "Deviation", *(f"{count} seeds" for count in SEED_COUNTS))
    for name, is_correct in np.load(path).items():
        rates = [
            [
                estimate_rejection_rate(partial(trial, is_correct, count), trial_count)
                for trial in (compare_seed_groups, compare_seeds_with_mean)
            ]
            for count in SEED_COUNTS
        ]
        print_row(name, 100 * is_correct.mean(1).std(ddof=1), *(f"{split:.1f} / {mean:.1f}" for split, mean in rates))


def compare_stored_seeds(directory: Path) -> Iterator[tuple[str, bool | None]]:
    """Yield the protocol and `Difference.significant` for each pair of stored seeds of the same method."""
    for entry in (entry for ranking in rank_results(collect_results([directory])) for entry in ranking.entries):
        for first_run, second_run in combinations(entry.runs, 2):
            yield first_run.protocol, tta_bench.compare(first_run, second_run)[0].difference.significant


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=Path)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.results:
        test_results = list(compare_stored_seeds(arguments.results))
        print_row("Protocol", "Significant", "Not significant", "No verdict")
        for protocol in sorted(dict(test_results)):
            print_row(
                protocol, *(test_results.count((protocol, is_significant)) for is_significant in (True, False, None))
            )
    elif arguments.streams:
        print_streams(arguments.streams, arguments.trials)
    else:
        print_simulation(arguments.trials)


if __name__ == "__main__":
    main()
