"""Runs a Nevergrad optimizer a whole generation at a time, seeded and in constant memory."""

import functools
import warnings
from abc import abstractmethod
from types import ModuleType
from typing import Any

import numpy as np

from tta_bench.optimizers.base import Floats, Optimizer

MAX_SIGMA_MULTIPLE = 100.0


class NevergradOptimizer(Optimizer):
    """An optimizer that delegates to a Nevergrad optimizer."""

    @abstractmethod
    def configure_family(self, families: ModuleType) -> Any:
        """Return a configured member of `nevergrad.families`."""

    def create_parametrization(self, unit: float) -> Any:
        """Return the seeded search space. Nevergrad starts at its origin with a step of one `unit`."""
        parametrization = import_nevergrad().p.Array(shape=(self.dimension,)).set_mutation(sigma=unit)
        # Seed before first use: an unseeded parametrization draws from numpy's global generator.
        parametrization.random_state = np.random.RandomState(self.rng.bit_generator)
        return parametrization

    def start(self) -> None:
        optimizer_factory = self.configure_family(import_nevergrad().families)
        self._search = optimizer_factory(
            self.create_parametrization(self.sigma), budget=None, num_workers=self.population
        )
        # Disable Nevergrad's archive of evaluated points, which grows with every generation. The archive also treats a
        # point that is evaluated twice as noise-free, so that point's pessimistic loss is about 70 below all others,
        # and differential evolution and (1+1) would keep that point as their best permanently.
        self._search.pruning = lambda archive: type(archive)()
        self._candidates: list[Any] = []

    def propose(self) -> Floats:
        self._candidates = [self._search.ask() for _ in range(self.population)]
        return np.array([candidate.value for candidate in self._candidates])

    def update(self, points: Floats, losses: Floats) -> None:
        for candidate, loss in zip(self._candidates, losses.tolist(), strict=True):
            self._search.tell(candidate, loss)


class ElitistNevergradOptimizer(NevergradOptimizer):
    """A Nevergrad search that compares new losses with those of candidates it has kept."""

    @abstractmethod
    def get_kept_candidates(self) -> list[Any]:
        """Return references to the kept candidates, which `rescore` mutates."""

    def create_parametrization(self, unit: float) -> Any:
        # Bound the search space. If losses tie or are mostly noise, the points grow exponentially and overflow.
        bound = MAX_SIGMA_MULTIPLE * unit
        return (
            super().create_parametrization(unit).set_bounds(-bound, bound, method="clipping", full_range_sampling=False)
        )

    def kept_points(self) -> Floats:
        return np.array([candidate.value for candidate in self.get_kept_candidates()])

    def rescore(self, losses: Floats) -> None:
        # Overwrite the stored losses directly. Nevergrad has no API for rescoring, and calling `tell` again for a point
        # would average its old and new losses.
        kept_candidates = self.get_kept_candidates()
        for candidate, loss in zip(kept_candidates, losses.tolist(), strict=True):
            candidate.loss = loss
        best_candidate = kept_candidates[int(losses.argmin())]
        best_record = import_nevergrad().optimization.utils.MultiValue(
            best_candidate, best_candidate.loss, reference=self._search.parametrization
        )
        self._search.current_bests = dict.fromkeys(self._search.current_bests, best_record)

    @property
    def best_candidate(self) -> Any:
        """The candidate that Nevergrad uses as the best one when it proposes points."""
        return self._search.current_bests["pessimistic"].parameter


@functools.cache
def import_nevergrad() -> ModuleType:
    """Import pycma and Nevergrad, and return the `nevergrad` module.

    The imports are deferred because they are slow. They also emit warnings, which are suppressed, and draw from numpy's
    global RNG, whose state is restored.
    """
    global_rng_state = np.random.get_state()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import cma  # noqa: F401  (Nevergrad would import it later, outside this guard)
            import nevergrad
    finally:
        np.random.set_state(global_rng_state)
    module: ModuleType = nevergrad
    return module
