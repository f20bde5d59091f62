"""The work between a stream's batches: scoring, timing, the progress bar, the query limit and saving progress."""

import logging
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from ..data.heap import TRIM_INTERVAL_SECONDS, trim_heap
from ..locks import require_held_locks
from ..model.backends.base import BackendUnavailableError
from ..model.backends.cached import CachedBackend
from ..model.restriction import QueryLimitExceededError
from .evaluator import predict_stream
from .progress_bar import ProgressBar
from .query_limit import check_next_batch_cost, format_limit_message
from .resume import BatchSnapshot, Progress, save_progress, save_stopped_progress
from .run import Run
from .scoring import StreamScorer
from .session import MethodSession

log = logging.getLogger(__name__)


def run_stream(run: Run, session: MethodSession, backend: CachedBackend, progress: Progress) -> StreamScorer:
    """Predict the remaining images.

    If the query limit or a server failure stops the run, save the progress up to the last complete batch.
    """
    scorer = StreamScorer(run.order_samples(), progress.tally)
    can_stop = backend.is_remote or run.settings.max_queries is not None
    snapshot = None
    try:
        with closing(_process_batches(run, session, backend, progress, scorer)) as batches:
            for _ in batches:
                if can_stop and session.is_resumable and len(scorer):
                    snapshot = BatchSnapshot.capture(session.method, progress, backend.device_config.device)
                check_next_batch_cost(run, session, progress)
    except BackendUnavailableError as error:
        progress.add_dependencies(run.inputs.get_dependencies())
        saved_progress = save_stopped_progress(run.directory, progress, snapshot)
        if isinstance(error, QueryLimitExceededError):
            raise QueryLimitExceededError(format_limit_message(run, saved_progress)) from None
        raise
    return scorer


def _process_batches(
    run: Run, session: MethodSession, backend: CachedBackend, progress: Progress, scorer: StreamScorer
) -> Generator[None]:
    """Predict, score and time each batch. Yield before the first batch and after each one."""
    yield
    settings, is_labelled = run.settings, run.subset.dataset.labelled
    images = map(run.subset.encoded_image, scorer.remaining_samples)
    expected_query_count = run.spec.estimate_query_count(run.image_count)
    trim_time = save_time = batch_start_time = time.perf_counter()
    reused_seconds, should_test_chance_level = backend.reused_seconds, is_labelled
    needs_pixels: Callable[[Sequence[str]], list[bool]] = backend.needs_pixels
    workers = settings.workers
    if run.subset.dataset.has_embeddings:
        needs_pixels, workers = lambda keys: [False] * len(keys), 0
    with ProgressBar(
        run.title, len(scorer), run.image_count, progress.queries, expected_query_count, settings.progress
    ) as bar:
        for predictions in predict_stream(session, images, needs_pixels, workers):
            scorer.add_batch(predictions)
            bar.update(len(scorer), scorer.accuracy if is_labelled else None)
            if should_test_chance_level and scorer.is_chance_level(len(session.task.class_names)):
                _warn_of_chance_level(run, scorer)
                should_test_chance_level = False
            now = time.perf_counter()
            batch_seconds, batch_start_time = now - batch_start_time, now
            progress.seconds += batch_seconds
            progress.reused_seconds += backend.reused_seconds - reused_seconds
            reused_seconds = backend.reused_seconds
            progress.update_peak_memory(backend.device_config.device)
            if now >= trim_time + TRIM_INTERVAL_SECONDS:
                require_held_locks()  # Detect a lost lock even if the method saves no progress.
                trim_heap()
                trim_time = now
            # Save now if `save_every` would elapse during the next batch.
            if session.is_resumable and now + batch_seconds >= save_time + settings.save_every:
                progress.add_dependencies(run.inputs.get_dependencies())
                save_progress(run.directory, progress, session.method.state())
                save_time = batch_start_time = time.perf_counter()
            yield


def _warn_of_chance_level(run: Run, scorer: StreamScorer) -> None:
    class_names, row = run.subset.dataset.class_names, next(row for row in scorer.rows if row.label != row.prediction)
    log.warning(
        f"{run.title}: accuracy is {scorer.accuracy:.1f}% after {len(scorer)} images, no better than chance "
        f"({100 / len(class_names):.3g}%). The labels and the class names may not match: {row.id} is labelled "
        f"{class_names[row.label]!r} and predicted as {class_names[row.prediction]!r}."
    )
