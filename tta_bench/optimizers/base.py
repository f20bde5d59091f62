"""The ask/tell interface, with validation, rescoring, a single BLAS thread and restoring by replay."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

from ..errors import UsageError
from ..plugins.fingerprints import Fingerprinted

type Floats = NDArray[np.float64]


class Optimizer(Fingerprinted, ABC):
    """Minimizes a loss that may change between generations, starting at 0 with step `sigma`.

    Callers alternate `ask` and `tell`. A subclass implements `start`, `propose` and `update`, and also
    `kept_points` and `rescore` if it compares new losses with earlier ones. It draws all of its randomness
    from `self.rng`, because `restore` works by replaying the losses.
    """

    min_dimension: ClassVar[int] = 1
    min_population: ClassVar[int] = 1

    def __init__(self, dimension: int, population: int, sigma: float, seed: int) -> None:
        self.dimension = dimension
        self.population = population
        self.sigma = float(sigma)
        self.seed = seed
        self._check_settings()
        self.rng = np.random.default_rng(seed)

        self._pending_points: Floats | None = None
        self._kept_losses_are_stale = False
        self._history: list[tuple[bool, Floats]] = []  # (objective changed, losses) per generation
        self._last_point: Floats = np.zeros(dimension)

        with _find_blas_libraries().limit(limits=1):
            self.start()
        # Find the BLAS libraries again, because `start` may have loaded another one, such as scipy's. The result is
        # cached because the lookup is slow.
        self._blas = _find_blas_libraries()

    @abstractmethod
    def start(self) -> None:
        """Set up the search. The constructor calls this last."""

    @abstractmethod
    def propose(self) -> Floats:
        """Return new points, of shape [population, dimension]."""

    @abstractmethod
    def update(self, points: Floats, losses: Floats) -> None:
        """Update the search with the `losses` of the last proposed `points`."""

    def kept_points(self) -> Floats:
        """Return the earlier points whose losses `update` compares with, of shape [points, dimension]."""
        return np.empty((0, self.dimension))

    def rescore(self, losses: Floats) -> None:
        """Replace the losses of `kept_points`. Called just before `update` when the objective has changed."""
        raise NotImplementedError(f"{type(self).__name__} overrides kept_points(), so it must override rescore().")

    def ask(self) -> Floats:
        """Return `population` new points to score, then the kept points if the objective has changed."""
        self._require_no_pending_ask("ask")
        with self._blas.limit(limits=1):
            points = self._validate_points(self.propose(), "propose", row_count=self.population)
            if self._kept_losses_are_stale and self._history:
                kept_points = self.kept_points()
                points = np.concatenate(
                    [points, self._validate_points(kept_points, "kept_points", row_count=len(kept_points))]
                )
        self._pending_points = points
        return points.copy()

    def tell(self, losses: ArrayLike) -> None:
        """Report one loss for each row of the last `ask`. Lower is better."""
        if self._pending_points is None:
            raise RuntimeError("tell() was called with no pending points: call ask() first.")
        valid_losses = _validate_losses(losses, row_count=len(self._pending_points))
        points, self._pending_points = self._pending_points[: self.population], None
        self._history.append((self._kept_losses_are_stale, valid_losses.copy()))
        self._kept_losses_are_stale = False
        self._last_point = points[-1].copy()
        with self._blas.limit(limits=1):
            if len(valid_losses) > self.population:
                self.rescore(valid_losses[self.population :])
            self.update(points, valid_losses[: self.population])

    def objective_changed(self) -> None:
        """Declare that later losses are not comparable with earlier ones."""
        self._require_no_pending_ask("objective_changed")
        self._kept_losses_are_stale = True

    def state(self) -> dict[str, NDArray[Any]]:
        """Return the loss history for `restore`, as plain arrays. A pending `ask` is not included."""
        change_flags = [is_changed for is_changed, _ in self._history] + [self._kept_losses_are_stale]
        return {
            "losses": np.concatenate([np.empty(0), *(losses for _, losses in self._history)]),
            "rows": np.array([len(losses) for _, losses in self._history], dtype=np.int64),
            "objective_changed": np.array(change_flags, dtype=np.uint8),
            "last_point": self._last_point.copy(),
        }

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Replay the generations in `state` on this newly constructed optimizer."""
        if self._history or self._pending_points is not None:
            raise RuntimeError("restore() requires a newly constructed optimizer, but this one has been used.")
        mismatch_error = UsageError(
            f"The saved search does not replay on this {type(self).__name__}. Resume with the optimizer, "
            "settings, seed, library versions and hardware that saved it, or restart the run."
        )
        if len(state["last_point"]) != self.dimension:
            raise mismatch_error
        *change_flags, change_is_pending = state["objective_changed"]
        for is_changed, row_count, end in zip(change_flags, state["rows"], np.cumsum(state["rows"]), strict=True):
            self._kept_losses_are_stale = bool(is_changed)
            if len(self.ask()) != row_count:
                raise mismatch_error
            self.tell(state["losses"][end - row_count : end])
        self._kept_losses_are_stale = bool(change_is_pending)
        # Check that the replay proposed the saved last point. Otherwise the losses were assigned to the wrong points.
        if not np.allclose(self._last_point, state["last_point"], rtol=1e-6, atol=1e-6 * self.sigma):
            raise mismatch_error

    def _check_settings(self) -> None:
        name = type(self).__name__
        for setting, value, minimum in [
            ("dimension", self.dimension, self.min_dimension),
            ("population", self.population, self.min_population),
            ("seed", self.seed, 0),
        ]:
            if value < minimum:
                raise UsageError(f"{name} cannot run with a {setting} of {value}. Use {minimum} or more.")
        if not 0 < self.sigma < math.inf:
            raise UsageError(f"{name} cannot run with a sigma of {self.sigma}. Use a finite number above 0.")

    def _require_no_pending_ask(self, method_name: str) -> None:
        if self._pending_points is not None:
            raise RuntimeError(f"{method_name}() was called while an ask() is pending: call tell() first.")

    def _validate_points(self, points: Floats, method_name: str, row_count: int) -> Floats:
        array = np.array(points, dtype=np.float64)
        call = f"{type(self).__name__}.{method_name}()"
        if array.shape != (row_count, self.dimension):
            raise ValueError(f"{call} must return shape {(row_count, self.dimension)}, not {array.shape}.")
        if not np.isfinite(array).all():
            raise FloatingPointError(f"{call} returned NaN or infinity: the search has diverged.")
        return array


def _validate_losses(losses: ArrayLike, row_count: int) -> Floats:
    array = np.array(losses, dtype=np.float64)
    if array.shape != (row_count,):
        raise ValueError(
            f"tell() requires one loss for each of the {row_count} rows of ask(), got shape {array.shape}."
        )
    if non_finite_rows := np.flatnonzero(~np.isfinite(array)).tolist():
        raise ValueError(f"tell() requires finite losses, but rows {non_finite_rows} are NaN or infinite.")
    return array


def _find_blas_libraries() -> ThreadpoolController:
    # The caller limits these libraries to one thread, because rounding errors depend on the thread count and can change
    # the ranking of candidates. Torch's OpenMP pool is not selected, so it keeps its threads.
    return ThreadpoolController().select(user_api="blas")
