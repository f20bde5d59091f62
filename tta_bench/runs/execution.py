"""Executing a run from its saved progress to a stored result. The caller holds the run's lock."""

import logging
import platform
import time
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

from ..errors import UsageError, convert_exit_to_error
from ..files import remove_temporary_files
from ..hashing import compute_digest
from ..model.backends.base import Backend, BackendUnavailableError
from ..model.backends.cached import open_cached_backend
from ..model.queries import Queries
from ..prompts.checkpoints import describe_supervision
from ..results.schema import Result
from ..results.store import choose_result_directory, save_result
from ..views.generated import Variations
from .monitoring import run_stream
from .peak_memory import reset_peak_memory
from .query_limit import get_remaining_limit
from .resume import PROGRESS_FILENAME, Progress, load_progress
from .run import Run
from .scoring import StreamScorer
from .session import MethodSession, MethodSetupError
from .supplied_embeddings import create_stored_backend

RECORDED_LIBRARIES = ("tta-bench", "torch", "clip-anytorch", "nevergrad", "cma", "numpy", "pillow")

log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    session: MethodSession
    progress: Progress
    scorer: StreamScorer
    generated_view_count: int
    generation_seconds: float | None


@convert_exit_to_error()
def complete_run(run: Run, backend: Backend) -> Result:
    """Execute the run and return its result. If another process has already stored a result, return that instead."""
    remove_temporary_files(run.directory)
    stored_result, _ = run.find_stored_result()
    result = stored_result or _store_result(run, backend, evaluate_stream(run, backend))
    (run.directory / PROGRESS_FILENAME).unlink(missing_ok=True)
    return result


def open_session(run: Run, backend: Backend, queries: Queries, max_image_queries: int | None) -> MethodSession:
    task = run.create_task(backend)
    if run.subset.dataset.has_embeddings:
        backend = create_stored_backend(run.subset, backend)
    with run.inputs.trace():
        return MethodSession(run.spec.cls, run.spec.config, backend, task, queries, max_image_queries, run.spec.name)


@convert_exit_to_error()
def validate_run(run: Run, backend: Backend) -> Variations | None:
    """Raise `UsageError` if the run cannot start. Return the generated views that its method needs, if any."""
    return _validate_session(run, open_session(run, backend, Queries(), run.settings.max_queries))


def generate_views(run: Run, variations: Variations | None) -> tuple[int, float | None]:
    """Generate any missing views. Return the run's generated view count and the total generation seconds."""
    if variations is None:
        return 0, 0.0
    subset = run.subset
    image_loaders = {
        subset.image_digests[sample.id]: partial(subset.encoded_image, sample) for sample in run.order_samples()
    }
    return variations.count * len(image_loaders), variations.prepare(image_loaders, run.settings.progress)


def evaluate_stream(run: Run, backend: Backend) -> Evaluation:
    device = backend.device_config.device
    stream_digest = compute_digest(run.identity.content, run.identity.seed)
    stream_name = f"{run.identity.dataset}, {backend.info.backbone}, {backend.device_config.precision}"
    with open_cached_backend(backend, stream_digest, stream_name, run.settings.cache) as cached_backend:
        is_memory_measurable = not backend.is_remote and reset_peak_memory(device)
        session, progress = _resume_or_start_run(run, cached_backend)
        if not is_memory_measurable:
            progress.peak_memory_bytes = None
        progress.update_peak_memory(device)
        with session.activate():
            view_count, generation_seconds = generate_views(run, _validate_session(run, session))
        if is_memory_measurable and view_count:  # Exclude the view generator's memory from the method's peak.
            reset_peak_memory(device)
        with session.activate(), run.inputs.trace():
            scorer = run_stream(run, session, cached_backend, progress)
    return Evaluation(session, progress, scorer, view_count, generation_seconds)


def _validate_session(run: Run, session: MethodSession) -> Variations | None:
    _ = session.batch_size  # Raises MethodSetupError if the method must set batch_size and has not.
    if run.subset.dataset.has_embeddings and (view_count := session.method.views.total_count) > 1:
        raise MethodSetupError(
            f"{run.spec.name} needs {view_count} views of each image, but {run.identity.dataset} has only one "
            "embedding per image. Run it on the images, or with one view."
        )
    if variations := session.method.views.generated:
        try:
            variations.check(run.subset.image_digests)
        except UsageError as error:
            raise MethodSetupError(str(error)) from error
    return variations


def _resume_or_start_run(run: Run, backend: Backend) -> tuple[MethodSession, Progress]:
    def open_session_with_progress(progress: Progress) -> MethodSession:
        backend.count_traffic(progress.traffic)
        return open_session(run, backend, progress.queries, get_remaining_limit(run, progress))

    saved_progress = load_progress(run.directory, run.replaces, backend.device_config.device) or Progress(
        replaces=run.replaces
    )
    predicted_count = len(saved_progress.tally.predictions)
    if predicted_count and (change := run.inputs.describe_change(saved_progress.dependencies)):
        log.warning("%s starts from its first image: %s.", run.title, change)
    elif predicted_count:
        try:
            session = open_session_with_progress(saved_progress)
            with run.inputs.trace():
                session.restore(saved_progress.state, predicted_count)
        except BackendUnavailableError:
            raise
        except UsageError as error:
            log.warning("%s starts from its first image. %s", run.title, error)
        else:
            log.info("%s: continuing after %d images", run.title, predicted_count)
            return session, saved_progress
    progress, start_time = saved_progress.restart(), time.perf_counter()
    session = open_session_with_progress(progress)
    progress.seconds = time.perf_counter() - start_time
    return session, progress


def _store_result(run: Run, backend: Backend, evaluation: Evaluation) -> Result:
    session, progress, scorer, view_count, generation_seconds = evaluation
    method, sampling = session.method, run.settings.sampling
    online_batch_size = 1 if type(method).sequential else session.batch_size
    dependencies = progress.add_dependencies(run.inputs.get_dependencies())
    directory = choose_result_directory(run.directory, dependencies)
    result = Result(
        method=run.spec.name,
        options=run.spec.changed_options,
        access=method.access,
        protocol=method.protocol,
        batch_size=None if method.protocol == "episodic" else online_batch_size,
        supervision=describe_supervision(run.checkpoints),
        prompts=run.text_loader.prompts.name,
        backbone=backend.info.backbone,
        backbone_spec=run.backbone,
        dataset=run.identity.dataset,
        stream=run.stream,
        dataset_size=run.subset.dataset.full_size,
        developed_on_dataset=run.identity.dataset in method.developed_on,
        few_classes=sampling.few_classes,
        long_tail=sampling.long_tail,
        limit=sampling.limit if sampling.limit == run.image_count else None,
        narrowed=run.subset.narrowed,
        seed=run.identity.seed,
        n=run.image_count,
        accuracy=scorer.accuracy,
        balanced_accuracy=scorer.balanced_accuracy,
        ece=scorer.ece,
        label_picked_accuracy=scorer.label_picked_accuracy,
        seconds=progress.seconds,
        reused_seconds=progress.reused_seconds,
        generated_views=view_count,
        generation_seconds=generation_seconds,
        peak_memory_bytes=progress.peak_memory_bytes,
        queries=progress.queries,
        lost_queries=progress.lost_queries,
        traffic=progress.traffic.model_copy() if run.settings.server or progress.traffic.requests else None,
        identity=run.identity,
        dependencies=dependencies,
        versions={"python": platform.python_version()} | {name: version(name) for name in RECORDED_LIBRARIES},
        hardware=backend.describe_hardware(),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        class_names=list(session.task.class_names),
        folder=directory.absolute(),
    )
    curves = progress.tally.curves
    return save_result(directory, result, scorer.rows, curves if method.protocol == "online" or curves.loss else None)
