"""The difference in accuracy between two methods on the same images, with its 95% interval."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..results.predictions import Predictions
from ..results.schema import Result

CONFIDENCE_LEVEL = 0.95
MIN_SEED_COUNT = 3
SMALL_SEED_COUNT, SMALL_SAMPLE_ALPHA_FACTOR = 4, 0.2
"""With at most `SMALL_SEED_COUNT` seeds of a non-episodic method, alpha is multiplied by `SMALL_SAMPLE_ALPHA_FACTOR`.

If a method converges to one of two modes, three seeds share a mode with probability 1/4. The unadjusted t quantile
then yields 15% false positives on real streams: see benchmarks/false_positives.py.
"""
MIN_P_VALUE = 1e-15
SEED_EFFECT_ALPHA = 0.01
"""The significance level of the F-test in `detect_seed_dependence`."""


@dataclass(frozen=True)
class Difference:
    """A difference in percentage points. Only `points` is set if a method has too few seeds for an interval."""

    points: float
    low: float | None = None
    high: float | None = None
    p_value: float | None = None

    @property
    def significant(self) -> bool | None:
        return None if self.p_value is None else self.p_value < 1 - CONFIDENCE_LEVEL


class SeedVariance(NamedTuple):
    """The variance of a mean accuracy that is due to the choice of seeds."""

    total: float
    noise: float
    """The part of `total` that independent noise on single images explains."""
    degrees_of_freedom: int

    def compute_squared_half_width(self, alpha: float, is_episodic: bool) -> float:
        from scipy.special import stdtrit

        if self.degrees_of_freedom < SMALL_SEED_COUNT and not is_episodic:
            alpha *= SMALL_SAMPLE_ALPHA_FACTOR
        return stdtrit(self.degrees_of_freedom, alpha / 2) ** 2 * self.total


@dataclass(frozen=True)
class Outcomes:
    """Which images one method classified correctly with each of its seeds."""

    correct: NDArray[np.float64]
    """Values of 0 or 1, of shape [seeds, images]."""
    seeds: list[int]
    is_seed_dependent: bool
    """Whether the seed may change the accuracy of the whole stream, beyond independent noise on single images."""
    is_episodic: bool = False

    @classmethod
    def from_runs(cls, runs: Sequence[Result], predictions: Sequence[Predictions]) -> Self:
        return cls.create([item.is_correct for item in predictions], [run.seed for run in runs], runs[0].protocol)

    @classmethod
    def create(cls, correct: ArrayLike, seeds: Iterable[int], protocol: str = "online") -> Self:
        values = np.asarray(correct, np.float64)
        return cls(values, list(seeds), detect_seed_dependence(values, protocol), protocol == "episodic")

    @property
    def has_enough_seeds(self) -> bool:
        return not self.is_seed_dependent or len(self.seeds) >= MIN_SEED_COUNT


def detect_seed_dependence(correct: NDArray[np.float64], protocol: str) -> bool:
    """Return whether the seed can change the accuracy of the whole stream.

    An online method is always seed-dependent. A whole-set method is too, unless several seeds gave equal outcomes.

    An episodic method is seed-dependent if one random draw affects every image. Below `MIN_SEED_COUNT` seeds an F-test
    decides. With more seeds, dependence is assumed, because an undetected dependence would add false positives.
    """
    from scipy.special import fdtri  # Slow to import, and many commands print a table without an interval.

    seed_count, image_count = correct.shape
    if protocol == "online" or seed_count == 1:
        return protocol != "episodic"
    if (correct == correct[0]).all():
        return False
    if protocol != "episodic" or seed_count >= MIN_SEED_COUNT or image_count == 1:
        return True
    total_variance, noise_variance, degrees_of_freedom = estimate_seed_variance(correct)
    return bool(
        total_variance
        > noise_variance * fdtri(degrees_of_freedom, degrees_of_freedom * (image_count - 1), 1 - SEED_EFFECT_ALPHA)
    )


def compute_paired_difference(before: Outcomes, after: Outcomes) -> Difference:
    if before.has_enough_seeds and after.has_enough_seeds:
        return estimate_interval(before, after)
    return Difference(float(100 * (after.correct.mean() - before.correct.mean())))


def estimate_interval(before: Outcomes, after: Outcomes) -> Difference:
    """Estimate `after` minus `before`, with images and seeds as crossed random effects.

    A seed-dependent method must have at least two seeds.

    Each variance component is scaled by the t quantile of its own degrees of freedom (Banerjee's solution of the
    Behrens-Fisher problem). No quantile depends on an estimated variance, so seeds that happen to agree do not
    gain degrees of freedom, as they would by Satterthwaite's approximation.
    """
    from scipy.optimize import brentq
    from scipy.special import stdtrit

    changes = after.correct.mean(0) - before.correct.mean(0)
    # Add one image that only `after` classifies correctly and one that only `before` does (Bonett and Price), so that a
    # few changed predictions do not appear significant.
    padded_changes = np.append(changes, [1, -1])
    center, image_variance = padded_changes.mean(), padded_changes.var(ddof=1) / len(padded_changes)
    seed_dependent_samples = [(side.correct, side.is_episodic) for side in (before, after) if side.is_seed_dependent]
    # Pair the seeds, because equal seeds give both methods the same stream order.
    if len(seed_dependent_samples) == 2 and before.seeds == after.seeds:
        seed_dependent_samples = [(after.correct - before.correct, before.is_episodic and after.is_episodic)]
    seed_variances = [(estimate_seed_variance(values), is_episodic) for values, is_episodic in seed_dependent_samples]
    # Subtract the per-image noise from the image variance, because the seed variances also include that noise.
    denoised_variance = max(0, image_variance - sum(variance.noise for variance, _ in seed_variances))

    def compute_half_width(alpha: float) -> float:
        image_factor = stdtrit(len(padded_changes) - 1, alpha / 2) ** 2
        seed_term = sum(
            variance.compute_squared_half_width(alpha, is_episodic) for variance, is_episodic in seed_variances
        )
        return math.sqrt(max(image_factor * image_variance, image_factor * denoised_variance + seed_term))

    # The p-value is the alpha at which a bound of the interval equals zero.
    if abs(center) <= compute_half_width(1):
        p_value = 1.0
    elif abs(center) >= compute_half_width(MIN_P_VALUE):
        p_value = MIN_P_VALUE
    else:
        p_value = math.exp(brentq(lambda x: compute_half_width(math.exp(x)) - abs(center), math.log(MIN_P_VALUE), 0))
    half_width = compute_half_width(1 - CONFIDENCE_LEVEL)
    low, high = max(center - half_width, -1), min(center + half_width, 1)
    return Difference(float(100 * changes.mean()), float(100 * low), float(100 * high), p_value)


def estimate_seed_variance(values: NDArray[np.float64]) -> SeedVariance:
    """Run a two-way analysis of variance on `values`, of shape [seeds, images]."""
    seed_count, image_count = values.shape
    residual_variance = (values - values.mean(1, keepdims=True)).var(0, ddof=1).sum() / max(1, image_count - 1)
    return SeedVariance(values.mean(1).var(ddof=1) / seed_count, residual_variance / values.size, seed_count - 1)
