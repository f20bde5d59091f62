"""Classifying a directory of unlabelled images with any method, and exporting its tuned prompt."""

import csv
import io
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..config.settings import PredictSettings, Settings
from ..data.class_lists import read_class_entries
from ..data.selection import compute_file_digest
from ..data.unlabelled import deduplicate_class_names, open_unlabelled_dataset
from ..documents import validate_values
from ..errors import UsageError, convert_exit_to_error
from ..files import expand_user_path, write_files
from ..model.backends.base import Backend, BackendUnavailableError, require_prompt_backend
from ..model.queries import Queries
from ..prompts.checkpoints import (
    CHECKPOINT_SUFFIX,
    TuningRecord,
    describe_supervision,
    get_training_image_digests,
    write_tuned_prompt,
)
from ..prompts.class_texts import ClassTexts
from ..results.store import escape_path_cell, escape_text_cell
from .backend_pool import BackendPool, select_local_device_config
from .execution import evaluate_stream, open_session
from .outputs import reserve_outputs
from .plan import Planner
from .run import Run

log = logging.getLogger(__name__)


class ClassifiedImage(NamedTuple):
    path: str
    """The image's path, relative to the input directory."""
    name: str
    confidence: float


def predict(
    folder: str | Path, classes: str | Path | Sequence[str], method: Any = "zeroshot", **settings: Any
) -> list[ClassifiedImage]:
    """Return the class of each image below `folder`, sorted by path.

    `classes` is a list of names, or a file with one per line. The settings are output (a CSV file to write),
    save_prompt, template, prompts, class_position, backbone, seed, device, precision, workers, cache, force,
    progress, server, server_wait and max_queries. With an `output`, repeating an interrupted call resumes it.
    """
    names = read_class_entries(expand_user_path(classes)) if isinstance(classes, str | Path) else classes
    arguments = {"folder": folder, "classes": names, "method": method, **settings}
    request = validate_values(
        PredictSettings, {name: value for name, value in arguments.items() if value is not None}, "Predict"
    )
    paths_by_option = _get_output_paths(request)
    names = deduplicate_class_names(request.classes)
    dataset = open_unlabelled_dataset(request.folder, names)
    with (
        reserve_outputs(paths_by_option, request.force) as resolve_destination,
        TemporaryDirectory() as temporary_directory,
        BackendPool() as backend_pool,
        convert_exit_to_error(),
    ):
        progress_directory = (
            request.output.with_name(f".{request.output.name}.unfinished")
            if request.output
            else Path(temporary_directory)
        )
        shared_names = request.model_fields_set & Settings.model_fields.keys() - {"force"}
        shared_settings = {name: getattr(request, name) for name in shared_names}
        run_settings = Settings(methods=[method], seeds=[request.seed], out=progress_directory, **shared_settings)
        run = Planner([run_settings]).plan_unlabelled_run(
            dataset, backend_pool, select_local_device_config(run_settings)
        )
        backend = backend_pool.get_backend(run_settings, run.device_config)
        if request.save_prompt:
            initial_session = open_session(run, backend, Queries(), request.max_queries)
            with initial_session.activate():
                initial_texts = initial_session.method.tuned_texts()
            del initial_session
        try:
            evaluation = evaluate_stream(run, backend)
        except BackendUnavailableError as error:
            if request.output:
                raise
            raise BackendUnavailableError(
                f"{error} It will restart from the first image: progress is kept only with --output."
            ) from None
        classified_images = sorted(
            ClassifiedImage(row.id, names[row.prediction], row.confidence) for row in evaluation.scorer.rows
        )
        if request.output:
            content = format_predictions_csv(classified_images).encode()
            destination = resolve_destination(request.output)
            write_files(destination.parent, {destination.name: content})
        if request.save_prompt:
            _save_prompt(
                resolve_destination(request.save_prompt),
                run,
                backend,
                evaluation.session.method.tuned_texts(),
                initial_texts,
            )
        shutil.rmtree(progress_directory, ignore_errors=True)
    return classified_images


def format_predictions_csv(classified_images: Sequence[ClassifiedImage]) -> str:
    csv_buffer = io.StringIO()
    writer = csv.writer(csv_buffer, lineterminator="\n")
    writer.writerow(["path", "class", "confidence"])
    writer.writerows(
        (escape_path_cell(path), escape_text_cell(name), confidence) for path, name, confidence in classified_images
    )
    return csv_buffer.getvalue()


def _get_output_paths(request: PredictSettings) -> dict[str, Path]:
    paths_by_option = {}
    for path, suffix, option in [
        (request.output, ".csv", "--output"),
        (request.save_prompt, CHECKPOINT_SUFFIX, "--save-prompt"),
    ]:
        if path is None:
            continue
        if path.suffix.lower() != suffix or path.is_dir():
            raise UsageError(f"{option} must be a file whose name ends in {suffix}, not {path}.")
        paths_by_option[option] = path
    return paths_by_option


def _save_prompt(path: Path, run: Run, backend: Backend, texts: ClassTexts, initial_texts: ClassTexts) -> None:
    if texts.learned is None or initial_texts.learned is None:
        raise UsageError(f"{run.spec.name}.tuned_texts() must return texts whose `learned` is the prompt.")
    training_digests = get_training_image_digests(run.checkpoints)
    record = TuningRecord(
        method=run.spec.label,
        backbone=backend.info.backbone,
        weights=backend.weights_digest,
        start_token=require_prompt_backend(backend).get_start_token_digest(),
        supervision=describe_supervision(run.checkpoints),
        sentences=dict(zip(run.subset.dataset.class_names, texts.sentences, strict=True)),
        images=tuple(sorted(training_digests | set(map(compute_file_digest, run.subset.samples)))),
    )
    write_tuned_prompt(path, texts.learned, record)
    if texts.learned.equal(initial_texts.learned):
        log.warning("%s did not improve the prompt, so %s contains the initial prompt.", run.spec.name, path)
    else:
        log.info("Saved the prompt. Use it with: -m zeroshot --prompts %s", path)
