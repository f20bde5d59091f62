"""The built-in optimizers: their Nevergrad configurations, and the adjustments that long streams require."""

from collections.abc import Callable
from operator import attrgetter
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from tta_bench.optimizers.base import Floats
from tta_bench.optimizers.nevergrad_adapter import (
    MAX_SIGMA_MULTIPLE,
    ElitistNevergradOptimizer,
    NevergradOptimizer,
)


class CMA(NevergradOptimizer):
    """CMA-ES with a full covariance matrix."""

    version = 1
    # In one dimension, Nevergrad would switch to another CMA package, which is not among its dependencies.
    min_dimension = 2
    min_population = 2
    diagonal: ClassVar[bool] = False

    def create_parametrization(self, unit: float) -> Any:
        # Ignore `unit`: pycma applies sigma itself, and a second scaling would add rounding errors to the points.
        return super().create_parametrization(1.0)

    def configure_family(self, families: ModuleType) -> Any:
        # Without a lower bound, the step size of a converged search underflows and becomes NaN.
        options: dict[str, Any] = {"minstd": 1e-12 * self.sigma}
        if self.population < 4:
            from cma.sigma_adaptation import CMAAdaptSigmaCSA

            # Use cumulative step-size adaptation. At 300 or more dimensions, pycma's default rule reserves candidates
            # for its step-size test, which would leave no random samples in so small a population.
            options["AdaptSigma"] = CMAAdaptSigmaCSA
        # Use `ParametrizedCMA`, because `nevergrad.optimizers.CMA` chooses its own variant and population size.
        return families.ParametrizedCMA(
            popsize=self.population, scale=self.sigma, diagonal=self.diagonal, inopts=options
        )

    def start(self) -> None:
        super().start()
        strategy = self._search.es
        # Override Nevergrad's `es` property. It restarts from 0 whenever a pycma stopping criterion is met, and some
        # criteria cannot be disabled by options. It also copies the search space twice per candidate, which is slow.
        self._search.__class__ = type("NonRestartingCMA", (type(self._search),), {"es": property(attrgetter("_es"))})
        # Disable pycma's self-test, which does not affect the search but draws from numpy's global RNG.
        strategy.adapt_sigma.check_consistency = lambda _: None
        strategy.tell = _propagate_errors(strategy.tell)

    def update(self, points: Floats, losses: Floats) -> None:
        super().update(points, losses)
        # Cap the step size. It grows exponentially if the objective keeps changing and is scale-invariant, as it is
        # after a layer norm. pycma's `maxstd` option would not stop `sigma` from growing: it shrinks a second scale
        # factor instead.
        strategy = self._search.es
        strategy.sigma *= min(1.0, MAX_SIGMA_MULTIPLE * self.sigma / strategy.stds.max())


class DiagonalCMA(CMA):
    """CMA-ES with one variance per coordinate and no correlations."""

    version = 1
    diagonal = True


class DifferentialEvolution(ElitistNevergradOptimizer):
    """Differential evolution, current-to-best, with binomial crossover."""

    version = 1
    min_population = 2

    def configure_family(self, families: ModuleType) -> Any:
        return families.DifferentialEvolution(popsize=self.population)

    def get_kept_candidates(self) -> list[Any]:
        return list(self._search.population.values())


class ParticleSwarm(ElitistNevergradOptimizer):
    """Particle swarm optimization: each particle is attracted to its own best point and the swarm's."""

    version = 1
    min_population = 2

    def configure_family(self, families: ModuleType) -> Any:
        return families.ConfPSO(transform="identity", popsize=self.population)

    def get_kept_candidates(self) -> list[Any]:
        return [particle.heritage["best_parent"] for particle in self._search.population.values()]

    def rescore(self, losses: Floats) -> None:
        super().rescore(losses)
        self._search._best = self.best_candidate


class OnePlusOne(ElitistNevergradOptimizer):
    """Gaussian mutations of the best point so far, with the one-fifth success rule."""

    version = 1

    def configure_family(self, families: ModuleType) -> Any:
        return families.ParametrizedOnePlusOne()

    def get_kept_candidates(self) -> list[Any]:
        return [self.best_candidate]

    def update(self, points: Floats, losses: Floats) -> None:
        step_size, parent_loss = self._search._sigma, self.best_candidate.loss
        super().update(points, losses)
        # Apply Nevergrad's step-size factors once per generation, counting a loss below `parent_loss` as a success.
        # Nevergrad applies them after every candidate and counts only a new best loss as a success, so at population=30
        # its step size decays to 0 even on a linear loss.
        if parent_loss is not None:
            step_size *= 2.0 ** np.mean(losses < parent_loss) * 0.84 ** np.mean(losses > parent_loss)
        self._search._sigma = min(step_size, MAX_SIGMA_MULTIPLE)


class RandomSearch(NevergradOptimizer):
    """Independent Gaussian samples around 0: a control that learns nothing."""

    version = 1

    def configure_family(self, families: ModuleType) -> Any:
        return families.RandomSearchMaker(sampler="gaussian")


def _propagate_errors(tell: Callable[..., None]) -> Callable[..., None]:
    """Wrap `tell` so that it raises `ArithmeticError` in place of `RuntimeError` or `AssertionError`.

    Nevergrad suppresses the latter two exceptions, which would hide a failed update.
    """

    def wrapped_tell(*arguments: Any) -> None:
        try:
            tell(*arguments)
        except (RuntimeError, AssertionError) as error:
            raise ArithmeticError(f"CMA could not update its search distribution: {error!r}") from error

    return wrapped_tell
