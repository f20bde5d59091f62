import gc
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import tta_bench.optimizers
from tta_bench.errors import UsageError
from tta_bench.optimizers import Optimizer
from tta_bench.optimizers.nevergrad_adapter import import_nevergrad
from tta_bench.optimizers.nevergrad_backend import (
    CMA,
    DiagonalCMA,
    DifferentialEvolution,
    OnePlusOne,
    ParticleSwarm,
    RandomSearch,
)

pytestmark = pytest.mark.filterwarnings("error")

ELITIST_OPTIMIZERS = [DifferentialEvolution, ParticleSwarm, OnePlusOne]
BUILT_IN_OPTIMIZERS = [CMA, DiagonalCMA, *ELITIST_OPTIMIZERS, RandomSearch]


class HillClimber(Optimizer):
    """A minimal elitist optimizer that does not use Nevergrad."""

    def start(self):
        self.best, self.best_loss = np.zeros(self.dimension), np.inf

    def propose(self):
        return self.best + self.sigma * self.rng.standard_normal((self.population, self.dimension))

    def update(self, points, losses):
        if losses.min() < self.best_loss:
            self.best, self.best_loss = points[losses.argmin()], losses.min()

    def kept_points(self):
        return self.best[None]

    def rescore(self, losses):
        self.best_loss = losses[0]


parametrize_optimizers = pytest.mark.parametrize("optimizer_class", [*BUILT_IN_OPTIMIZERS, HillClimber])


@pytest.fixture
def pycma():
    # Import cma through import_nevergrad, which suppresses its import warnings.
    import_nevergrad()
    return sys.modules["cma"]


def compute_sphere_loss(points, centre=1.0):
    return ((points - centre) ** 2).sum(axis=1)


def compute_flat_loss(points):
    return np.zeros(len(points))


def run_generations(optimizer, generation_count, loss=compute_sphere_loss):
    """Return the points of each generation."""
    proposals = []
    for _ in range(generation_count):
        proposals.append(optimizer.ask())
        optimizer.tell(loss(proposals[-1]))
    return proposals


def run_batches(optimizer, centres):
    """Return all points of a search that calls `objective_changed` as B²TPT does."""
    proposals = []
    for centre in centres:
        for generation_count in (2, 1):
            optimizer.objective_changed()
            proposals += run_generations(
                optimizer, generation_count, lambda points, centre=centre: compute_sphere_loss(points, centre)
            )
    return np.concatenate(proposals)


@parametrize_optimizers
@pytest.mark.parametrize("sigma", [0.01, 3])
def test_first_generation_has_zero_mean_and_std_sigma(optimizer_class, sigma):
    points = optimizer_class(200, 30, sigma, seed=0).ask()
    assert points.shape == (30, 200)
    assert points.dtype == np.float64
    assert abs(points.mean()) < 0.05 * sigma
    assert points.std() == pytest.approx(sigma, rel=0.05)


@parametrize_optimizers
def test_sigma_scales_all_generations(optimizer_class):
    unit_sigma_points = run_generations(optimizer_class(6, 8, 1.0, seed=0), 6)
    small_sigma_points = run_generations(
        optimizer_class(6, 8, 0.125, seed=0), 6, lambda points: compute_sphere_loss(8 * points)
    )
    np.testing.assert_allclose(8 * np.array(small_sigma_points), unit_sigma_points, atol=1e-9)


@parametrize_optimizers
def test_seed_determines_points(optimizer_class):
    first_points, repeated_points, other_seed_points = (
        run_generations(optimizer_class(5, 4, 1.0, seed), 3) for seed in (2**62, 2**62, 0)
    )
    np.testing.assert_array_equal(first_points, repeated_points)
    assert not np.array_equal(first_points, other_seed_points)


@parametrize_optimizers
def test_kept_points_are_appended_only_after_objective_change(optimizer_class):
    rescored_count = {DifferentialEvolution: 6, ParticleSwarm: 6, OnePlusOne: 1, HillClimber: 1}.get(optimizer_class, 0)
    optimizer = optimizer_class(5, 6, 1.0, seed=0)
    optimizer.objective_changed()
    points_before = run_generations(optimizer, 3)
    optimizer.objective_changed()
    points_after = run_generations(optimizer, 2)
    assert [len(points) for points in points_before + points_after] == [6, 6, 6, 6 + rescored_count, 6]
    earlier_points, rescored_points = np.concatenate(points_before), points_after[0][6:].tolist()
    assert all(point in earlier_points.tolist() for point in rescored_points)
    assert (
        not rescored_points or earlier_points[compute_sphere_loss(earlier_points).argmin()].tolist() in rescored_points
    )


@parametrize_optimizers
def test_sphere_loss_decreases(optimizer_class):
    losses = [compute_sphere_loss(points).min() for points in run_generations(optimizer_class(4, 10, 0.5, seed=0), 40)]
    assert min(losses[-20:]) < (0.7 if optimizer_class is RandomSearch else 0.1) * losses[0]


@pytest.mark.parametrize("optimizer_class", BUILT_IN_OPTIMIZERS)
@pytest.mark.parametrize("use_min_dimension", [True, False])
def test_minimum_population_gives_distinct_points(optimizer_class, use_min_dimension):
    dimension = optimizer_class.min_dimension if use_min_dimension else 400
    points = run_batches(optimizer_class(dimension, optimizer_class.min_population, 1.0, seed=0), [1, 2])
    assert len(np.unique(points, axis=0)) > optimizer_class.min_population


@pytest.mark.parametrize("population", [2, 3, 4])
def test_cma_samples_full_rank_with_small_population(population):
    points = np.concatenate(run_generations(CMA(400, population, 1.0, seed=0), 12))
    assert np.linalg.matrix_rank(points, tol=1e-3) >= 12


@pytest.mark.parametrize("optimizer_class", [CMA, DiagonalCMA])
@pytest.mark.parametrize(("dimension", "population"), [(10, 4), (400, 30)])
def test_cma_is_bitwise_equal_to_pycma(pycma, optimizer_class, dimension, population):
    randn = np.random.RandomState(np.random.PCG64(7)).randn
    options = {"popsize": population, "randn": randn, "seed": np.nan, "verbose": -9}
    with threadpool_limits(1, user_api="blas"):
        reference_optimizer = pycma.CMAEvolutionStrategy(
            np.zeros(dimension), 0.3, options | {"CMA_diagonal": optimizer_class is DiagonalCMA}
        )
        for points in run_generations(optimizer_class(dimension, population, 0.3, seed=7), 12):
            expected = reference_optimizer.ask()
            np.testing.assert_array_equal(points, expected)
            reference_optimizer.tell(expected, compute_sphere_loss(points).tolist())


def test_cma_does_not_restart_on_constant_loss():
    optimizer = CMA(3, 6, 1.0, seed=0)
    run_generations(optimizer, 120, lambda points: compute_sphere_loss(points, 5))
    assert compute_sphere_loss(np.concatenate(run_generations(optimizer, 200, compute_flat_loss)), 5).max() < 1e-3


def test_converged_cma_neither_restarts_nor_underflows():
    points = run_generations(DiagonalCMA(2, 6, 1.0, seed=0), 300)
    assert compute_sphere_loss(np.concatenate(points[100:])).max() < 1e-6
    assert points[-1].std(axis=0).min() > 1e-14


def test_cma_step_size_is_bounded():
    points = run_generations(CMA(5, 8, 0.5, seed=0), 60, lambda points: points[:, 0])
    assert 10 < points[-1].std(axis=0).max() < 150


def test_cma_internal_error_propagates(pycma, monkeypatch):
    def raise_assertion_error(*_):
        raise AssertionError("covariance is not positive definite")

    monkeypatch.setattr(pycma.CMAEvolutionStrategy, "tell", raise_assertion_error)
    with pytest.raises(ArithmeticError, match="positive definite"):
        run_generations(CMA(4, 6, 1.0, seed=0), 1)


@pytest.mark.parametrize("optimizer_class", ELITIST_OPTIMIZERS)
@pytest.mark.parametrize("is_change_declared", [True, False])
def test_elitist_search_stalls_unless_objective_change_is_declared(optimizer_class, is_change_declared):
    optimizer = optimizer_class(4, 12, 1.0, seed=0)
    run_generations(optimizer, 2, lambda points: compute_sphere_loss(points, -1) - 1000)
    if is_change_declared:
        optimizer.objective_changed()
    loss = np.median(compute_sphere_loss(run_generations(optimizer, 50)[-1]))
    assert loss < 0.1 if is_change_declared else loss > 2


@pytest.mark.parametrize("optimizer_class", [DifferentialEvolution, ParticleSwarm])
def test_rescoring_updates_best_candidate(optimizer_class):
    def get_next_points(kept_losses):
        optimizer = optimizer_class(6, 3, 1.0, seed=0)
        run_generations(optimizer, 2)
        optimizer.objective_changed()
        optimizer.ask()
        optimizer.tell([9, 9, 9, *kept_losses])
        return optimizer.ask()

    assert not np.array_equal(get_next_points([0, 1, 1]), get_next_points([1, 0, 1]))


@pytest.mark.parametrize("optimizer_class", ELITIST_OPTIMIZERS)
def test_rescoring_with_unchanged_losses_does_not_change_proposals(optimizer_class):
    expected_points = run_generations(optimizer_class(6, 5, 1.0, seed=0), 20)
    rescored_optimizer = optimizer_class(6, 5, 1.0, seed=0)
    for points in expected_points:
        rescored_optimizer.objective_changed()
        np.testing.assert_array_equal(run_generations(rescored_optimizer, 1)[0][:5], points)


@pytest.mark.parametrize("optimizer_class", ELITIST_OPTIMIZERS)
def test_points_stay_within_bounds_on_noisy_loss(optimizer_class):
    optimizer, noise = optimizer_class(4, 12, 0.5, seed=0), np.random.default_rng(0)
    for _ in range(150):
        optimizer.objective_changed()
        (points,) = run_generations(optimizer, 1, lambda points: noise.random(len(points)))
        assert np.abs(points).max() <= 50


def test_one_plus_one_step_size_does_not_decay_with_large_population():
    points = run_generations(OnePlusOne(10, 30, 1.0, seed=0), 10, lambda points: points[:, 0])
    assert points[-1].std(axis=0).mean() > 1


def test_best_candidate_has_lowest_loss_despite_duplicate_points():
    optimizer = DifferentialEvolution(4, 4, 1.0, seed=0)
    points = np.concatenate(run_generations(optimizer, 30))
    assert len(np.unique(points, axis=0)) < len(points)
    assert optimizer.best_candidate.loss == compute_sphere_loss(points).min()


@pytest.mark.parametrize("optimizer_class", [CMA, *ELITIST_OPTIMIZERS, RandomSearch])
def test_memory_does_not_grow_with_generation_count(optimizer_class):
    def measure_memory(batch_count):
        run_batches(optimizer, range(batch_count))
        gc.collect()
        current_bytes, _ = tracemalloc.get_traced_memory()
        return current_bytes

    dimension, population = 100, 6
    optimizer = optimizer_class(dimension, population, 1.0, seed=0)
    tracemalloc.start()
    try:
        initial_bytes = measure_memory(11 if optimizer_class is CMA else 2)  # pycma keeps its last 30 generations
        growth_bytes = measure_memory(5) - initial_bytes
    finally:
        tracemalloc.stop()
    assert growth_bytes < 15 * population * dimension * 8


@parametrize_optimizers
@pytest.mark.parametrize(("centres", "change_is_pending"), [([], False), ([1, -2], False), ([1, -2], True)])
def test_restored_optimizer_is_bitwise_identical(optimizer_class, centres, change_is_pending, tmp_path):
    original_optimizer, restored_optimizer = optimizer_class(6, 4, 0.5, seed=3), optimizer_class(6, 4, 0.5, seed=3)
    if centres:
        run_batches(original_optimizer, centres)
    if change_is_pending:
        original_optimizer.objective_changed()
    np.savez(tmp_path / "state.npz", **original_optimizer.state())
    with np.load(tmp_path / "state.npz", allow_pickle=False) as state:
        restored_optimizer.restore(state)
    np.testing.assert_array_equal(run_generations(restored_optimizer, 1), run_generations(original_optimizer, 1))
    np.testing.assert_array_equal(run_batches(restored_optimizer, [3]), run_batches(original_optimizer, [3]))
    np.testing.assert_equal(restored_optimizer.state(), original_optimizer.state())


def test_state_saved_before_tell_restores_to_propose_the_same_points():
    original_optimizer, restored_optimizer = HillClimber(3, 4, 1.0, seed=0), HillClimber(3, 4, 1.0, seed=0)
    run_generations(original_optimizer, 2)
    original_optimizer.objective_changed()
    points = original_optimizer.ask()
    restored_optimizer.restore(original_optimizer.state())
    np.testing.assert_array_equal(restored_optimizer.ask(), points)


@pytest.mark.parametrize(
    ("optimizer_class", "settings"),
    [
        (CMA, (7, 4, 1.0, 0)),
        (CMA, (6, 5, 1.0, 0)),
        (CMA, (6, 4, 2.0, 0)),
        (CMA, (6, 4, 1.0, 1)),
        (RandomSearch, (6, 4, 1.0, 0)),
    ],
)
def test_state_of_different_optimizer_is_rejected(optimizer_class, settings):
    original_optimizer = CMA(6, 4, 1.0, 0)
    run_generations(original_optimizer, 3)
    with pytest.raises(UsageError, match="does not replay"):
        optimizer_class(*settings).restore(original_optimizer.state())


@parametrize_optimizers
def test_mutating_caller_arrays_does_not_affect_search(optimizer_class):
    reference_optimizer, optimizer = optimizer_class(4, 4, 1.0, seed=0), optimizer_class(4, 4, 1.0, seed=0)
    for expected in run_generations(reference_optimizer, 4):
        points = optimizer.ask()
        np.testing.assert_array_equal(points, expected)
        losses = compute_sphere_loss(points)
        points[:] = 0
        optimizer.tell(losses)
        losses[:] = 0
    np.testing.assert_equal(optimizer.state(), reference_optimizer.state())


def test_optimizers_do_not_print_write_files_or_use_global_rng(tmp_path):
    script = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy as np
np.random.seed(0)
from tta_bench.optimizers import nevergrad_backend
assert not {"nevergrad", "cma"} & set(sys.modules)
for name in sys.argv[2:]:
    for population in (2, 8):
        optimizer = getattr(nevergrad_backend, name)(400, population, 1.0, 0)
        for _ in range(6):
            optimizer.objective_changed()
            optimizer.tell(optimizer.ask()[:, 0])
assert np.random.rand() == np.random.RandomState(0).rand(), "numpy's global generator was used"
"""
    root = Path(tta_bench.optimizers.__file__).parents[2]
    command = [
        sys.executable,
        "-c",
        script,
        str(root),
        *(optimizer_class.__name__ for optimizer_class in BUILT_IN_OPTIMIZERS),
    ]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.stdout + result.stderr == ""
    assert result.returncode == 0
    assert not list(tmp_path.iterdir())


def test_blas_is_single_threaded_only_inside_optimizer():
    import torch

    def get_thread_counts():
        blas_thread_counts = {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}
        return blas_thread_counts, torch.get_num_threads()

    class ThreadRecorder(HillClimber):
        def start(self):
            self.thread_counts = [get_thread_counts()]

        def propose(self):
            self.thread_counts.append(get_thread_counts())
            return np.zeros((self.population, self.dimension))

        def update(self, points, losses):
            self.thread_counts.append(get_thread_counts())

    torch.get_num_threads()  # torch sets up its threads on first use
    with threadpool_limits(2):
        original_counts = get_thread_counts()
        original_blas_counts, _ = original_counts
        if 2 not in original_blas_counts:
            pytest.skip("this BLAS has no threads that threadpoolctl can set")
        recorder = ThreadRecorder(2, 2, 1.0, seed=0)
        run_generations(recorder, 1)
        assert [blas_thread_counts for blas_thread_counts, _ in recorder.thread_counts] == [{1}] * 3
        assert get_thread_counts() == original_counts


@pytest.mark.parametrize(
    ("optimizer_class", "settings", "message"),
    [
        (CMA, (1, 4, 1.0, 0), "dimension of 1. Use 2 or more"),
        (DiagonalCMA, (4, 1, 1.0, 0), "population of 1. Use 2 or more"),
        (DifferentialEvolution, (4, 1, 1.0, 0), "population of 1. Use 2 or more"),
        (ParticleSwarm, (4, 1, 1.0, 0), "population of 1. Use 2 or more"),
        (OnePlusOne, (4, 0, 1.0, 0), "population of 0. Use 1 or more"),
        (RandomSearch, (0, 4, 1.0, 0), "dimension of 0. Use 1 or more"),
        (CMA, (4, 4, 0.0, 0), "sigma of 0.0"),
        (CMA, (4, 4, np.nan, 0), "sigma of nan"),
        (CMA, (4, 4, np.inf, 0), "sigma of inf"),
        (CMA, (4, 4, 1.0, -1), "seed of -1"),
    ],
)
def test_invalid_settings_are_rejected(optimizer_class, settings, message):
    with pytest.raises(UsageError, match=message):
        optimizer_class(*settings)


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        ([0, np.nan, 0], r"rows \[1\]"),
        ([np.inf, 0, -np.inf], r"rows \[0, 2\]"),
        ([0, 0], "each of the 3 rows"),
        ([[0], [0], [0]], "each of the 3 rows"),
    ],
)
def test_invalid_losses_are_rejected_and_tell_can_be_retried(losses, message):
    optimizer = CMA(4, 3, 1.0, seed=0)
    points = optimizer.ask()
    with pytest.raises(ValueError, match=message):
        optimizer.tell(losses)
    optimizer.tell(compute_sphere_loss(points))
    np.testing.assert_array_equal(optimizer.ask(), run_generations(CMA(4, 3, 1.0, seed=0), 2)[1])


def test_out_of_order_calls_are_rejected():
    optimizer = HillClimber(2, 1, 1.0, seed=0)
    with pytest.raises(RuntimeError, match=r"call ask\(\) first"):
        optimizer.tell([0])
    optimizer.ask()
    for call in (optimizer.ask, optimizer.objective_changed):
        with pytest.raises(RuntimeError, match=r"call tell\(\) first"):
            call()
    optimizer.tell([0])
    with pytest.raises(RuntimeError, match="newly constructed"):
        optimizer.restore(optimizer.state())


@pytest.mark.parametrize(
    ("points", "error"), [(np.zeros((2, 3)), ValueError), (np.full((3, 2), np.nan), FloatingPointError)]
)
def test_invalid_proposal_error_names_subclass(points, error):
    class InvalidOptimizer(HillClimber):
        def propose(self):
            return points

    with pytest.raises(error, match=r"InvalidOptimizer\.propose"):
        InvalidOptimizer(2, 3, 1.0, seed=0).ask()
