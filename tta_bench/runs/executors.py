"""Executing runs in this process under locks, and partitioning runs into shards."""

from collections.abc import Callable, Sequence

from ..errors import UsageError
from ..locks import require_held_locks, run_jobs_with_locks
from ..results.schema import Result
from .backend_pool import BackendPool
from .execution import complete_run
from .run import Run

OutcomeCallback = Callable[[Run, Result | Exception], None]
LOCK_FILENAME = ".lease"


def run_serially(runs: Sequence[Run], backend_pool: BackendPool, record_outcome: OutcomeCallback) -> None:
    def execute_run(run: Run) -> None:
        outcome: Result | Exception
        try:
            outcome = complete_run(run, backend_pool.get_backend(run.settings, run.device_config))
        except Exception as error:
            require_held_locks()  # Raises if the lock was lost, so that `run_jobs_with_locks` retries the run.
            outcome = error
        record_outcome(run, outcome)

    try:
        run_jobs_with_locks(runs, lambda run: run.directory / LOCK_FILENAME, execute_run)
    except OSError as error:
        raise UsageError(f"Cannot lock a run's directory: {error}. Stored results and progress are kept.") from error


def select_shard[Item](
    items: Sequence[Item], query_counts: Sequence[int | None], shard: tuple[int, int] | None
) -> list[Item]:
    """Return one shard's items, balanced greedily by `query_counts`. Every shard computes the same assignment."""
    if shard is None:
        return list(items)
    shard_index, shard_count = shard
    default_cost = max(filter(None, query_counts), default=1)
    costs = [default_cost if cost is None else max(cost, 1) for cost in query_counts]
    loads, selected_indices = [0] * min(shard_count, len(items)), []
    for index in sorted(range(len(items)), key=lambda index: -costs[index]):
        least_loaded_shard = loads.index(min(loads))
        loads[least_loaded_shard] += costs[index]
        if least_loaded_shard == shard_index % shard_count:
            selected_indices.append(index)
    return [items[index] for index in sorted(selected_indices)]
