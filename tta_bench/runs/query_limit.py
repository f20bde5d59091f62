"""`--max-queries`: stopping a run between batches if the method provides a query estimate."""

from ..model.restriction import QueryLimitExceededError
from .resume import Progress
from .run import Run
from .session import MethodSession


def get_remaining_limit(run: Run, progress: Progress) -> int | None:
    """Return the limit on `progress.queries.images`: `max_queries` minus `progress.lost_queries`."""
    return None if run.settings.max_queries is None else run.settings.max_queries - progress.lost_queries


def check_next_batch_cost(run: Run, session: MethodSession, progress: Progress) -> None:
    """Raise `QueryLimitExceededError` if the next batch's estimated queries would exceed the limit.

    Stopping inside the batch would waste its queries. For a non-resumable method, check all remaining batches.
    """
    start_index, limit = session.predicted_count, get_remaining_limit(run, progress)
    if limit is None or start_index == run.image_count:
        return
    end_index = min(start_index + session.batch_size, run.image_count) if session.is_resumable else run.image_count
    query_count_at_end = run.spec.estimate_query_count(end_index)
    query_count_at_start = run.spec.estimate_query_count(start_index) if start_index else 0
    if query_count_at_end is None or query_count_at_start is None:
        return
    if progress.queries.images + query_count_at_end - query_count_at_start > limit:
        raise QueryLimitExceededError


def format_limit_message(run: Run, saved_progress: Progress) -> str:
    predicted_count = len(saved_progress.tally.predictions)
    used_count = saved_progress.queries.images + saved_progress.lost_queries
    required_count = run.spec.estimate_query_count(run.image_count)
    requirement = (
        "" if required_count is None else f" The whole run needs {required_count + saved_progress.lost_queries:,}."
    )
    return (
        f"Stopped before exceeding --max-queries {run.settings.max_queries}, with {predicted_count:,} of "
        f"{run.image_count:,} images predicted and {used_count:,} queries used.{requirement} "
        "Increase --max-queries to resume."
    )
