"""Executing a command: planning and validating its runs, and executing each run that has no stored result."""

import logging
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import torch

from ..config.settings import Settings, TrainSettings
from ..errors import RunsFailed, UsageError
from ..files import reject_file_name, require_writable
from ..model.cache import get_max_cache_bytes
from ..prompts.checkpoints import is_intact
from ..results.schema import Result
from .backend_pool import BackendPool, select_local_device_config
from .execution import generate_views, validate_run
from .executors import run_serially, select_shard
from .plan import Planner
from .ray_executor import connect_to_ray
from .run import Run
from .session import MethodSetupError
from .supplied_embeddings import require_matching_backend
from .training import find_trainings, run_training

log = logging.getLogger(__name__)


def execute_all_runs(all_settings: Sequence[Settings]) -> dict[Path, Result]:
    """Return each run's result by its directory. If any run fails, raise `RunsFailed` after the others finish."""
    get_max_cache_bytes()  # Validates TTA_BENCH_CACHE_GB.
    reject_file_name(all_settings[0].out, "--out", "`tta-bench leaderboard --output FILE` writes tables.")
    planner = Planner(all_settings)
    results: dict[Path, Result] = {}
    failures: list[tuple[str, Exception]] = []

    def record_outcome(run: Run, outcome: Result | Exception) -> None:
        if isinstance(outcome, Result):
            results[run.directory] = outcome
            log.info("%s: %.2f%% of %d images in %.1f s", run.title, outcome.accuracy, outcome.n, outcome.seconds)
        elif isinstance(outcome, MethodSetupError) and run is pending_runs[0] and not cluster:
            raise outcome
        else:
            failures.append((run.title, outcome))
            log.error("%s failed: %s", run.title, _describe_failure(outcome))
            traceback.clear_frames(outcome.__traceback__)  # Free the tensors that the frames reference.

    with (
        BackendPool() as backend_pool,
        connect_to_ray() if all_settings[0].executor == "ray" else nullcontext() as cluster,
    ):
        select_device = cluster.select_planning_device if cluster else select_local_device_config
        trainings = {
            (repr(training), group.settings.server): (training, group.settings)
            for group in planner.groups
            for training in find_trainings(group.settings, group.specs)
        }.values()
        if not all(is_intact(training.output) for training, _ in trainings):
            _validate_runs(planner.plan_runs(backend_pool, select_device), backend_pool)  # Fail before training.
        for training, settings in trainings:
            _train_or_verify(training, settings, backend_pool)
        runs = planner.plan_runs(backend_pool, select_device)
        runs = select_shard(
            runs, [run.spec.estimate_query_count(run.image_count) for run in runs], all_settings[0].shard
        )
        results |= _find_stored_results(runs)
        pending_runs = [run for run in runs if run.directory not in results]
        _validate_runs(pending_runs, backend_pool, skip_first=not cluster)
        for output_directory in {run.settings.out for run in pending_runs}:
            require_writable(output_directory, "results", "--out")
        try:
            (cluster.execute_runs if cluster else run_serially)(pending_runs, backend_pool, record_outcome)
        except MethodSetupError:
            with suppress(OSError):  # The directory is empty unless it has saved progress.
                pending_runs[0].directory.rmdir()
            raise
    ordered_results = {run.directory: results[run.directory] for run in runs if run.directory in results}
    if failures:
        _, first_error = failures[0]
        raise RunsFailed(failures, list(ordered_results.values())) from first_error
    return ordered_results


def generate_all_views(all_settings: Sequence[Settings]) -> int:
    """Generate the views that the runs use, and return the view count."""
    total_count = 0
    with BackendPool() as backend_pool:
        runs = Planner(all_settings).plan_runs(backend_pool, select_local_device_config)
        runs = [run for run in runs if run.identity.seed == run.settings.seeds[0]]
        variations_by_run = [
            validate_run(run, backend_pool.get_backend(run.settings, run.device_config)) for run in runs
        ]
        for run, variations in zip(runs, variations_by_run, strict=True):
            view_count, seconds = generate_views(run, variations)
            if view_count:
                duration_text = "" if seconds is None else f", which took {seconds:.0f} s in total"
                log.info(
                    "%s on %s: %d views are ready%s", run.spec.label, run.identity.dataset, view_count, duration_text
                )
            total_count += view_count
    if not total_count:
        raise UsageError("None of these methods uses generated views, so there is nothing to generate.")
    return total_count


def _find_stored_results(runs: Sequence[Run]) -> dict[Path, Result]:
    results = {}
    for run in runs:
        result, reason = run.find_stored_result()
        if result:
            results[run.directory] = result
            log.info("%s: %.2f%% (stored earlier; --force runs it again)", run.title, result.accuracy)
        elif reason:
            log.warning("%s runs again: %s.", run.title, reason.rstrip("."))
    return results


def _train_or_verify(training: TrainSettings, settings: Settings, backend_pool: BackendPool) -> None:
    if settings.server is None:
        run_training(training, backend_pool.load_backend, reuse=True)
    elif is_intact(training.output):
        backbone, _ = backend_pool.resolve_backbone(settings, select_local_device_config(settings))
        run_training(training, backend_pool.load_backend, reuse=True, served_backbone=backbone)
    else:
        raise UsageError(
            f"{training.output} is not trained. Training requires gradients, which a server does not provide. "
            "Run this once without --server, or omit its method."
        )


def _validate_runs(runs: Sequence[Run], backend_pool: BackendPool, skip_first: bool = False) -> None:
    """Construct each method once per configuration, ignoring seeds, to report invalid input before any run starts.

    With `skip_first`, skip the first run's method, because that run starts next and would raise the same errors.
    """
    for run in {(id(run.subset.dataset), run.backbone): run for run in runs}.values():
        if run.subset.dataset.has_embeddings:
            require_matching_backend(run.subset.dataset, backend_pool.get_backend(run.settings, run.device_config))
    runs_by_configuration = {run.identity.model_copy(update={"seed": 0}).run_id: run for run in runs}
    for index, run in enumerate(runs_by_configuration.values()):
        backend = backend_pool.get_backend(run.settings, run.device_config)
        try:
            if skip_first and index == 0:
                run.create_task(backend)
            else:
                validate_run(run, backend)
        except UsageError:
            raise
        except Exception as error:  # A bug in one method fails only its own runs.
            log.warning("%s failed validation: %r", run.title, error)


def _describe_failure(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        return "the GPU is out of memory. Free it, or choose another --device, and run the command again."
    return str(error) if isinstance(error, UsageError) else "\n" + "".join(traceback.format_exception(error)).rstrip()
