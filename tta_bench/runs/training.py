"""Training a supervised method on a few labelled images, and storing its checkpoint."""

import logging
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ..config.method_spec import MethodSpec, resolve_method_entry
from ..config.settings import CommonSettings, Settings, TrainSettings
from ..data.dataset import Dataset, open_dataset
from ..data.layouts import Sample
from ..data.location import resolve_dataset
from ..data.selection import compute_file_digest
from ..data.subset import select_subset
from ..documents import validate_values
from ..errors import UsageError
from ..files import require_writable
from ..locks import run_jobs_with_locks
from ..method import MethodConfig, Task, TrainableMethod
from ..model.access import GradientsModel
from ..model.backbones.lookup import resolve_backbone
from ..model.backbones.spec import BackboneSpec
from ..model.backends.base import Backend, require_prompt_backend
from ..model.devices import select_device_config
from ..model.queries import Queries
from ..model.restriction import create_restricted_model
from ..prompts.checkpoints import (
    CHECKPOINT_SUFFIX,
    Checkpoint,
    TrainingIdentity,
    TrainingRecord,
    is_intact,
    write_checkpoint,
)
from ..prompts.templates import select_templates
from ..prompts.tokenizer import ACTIVE_TOKENIZER
from ..views.shots import Shots, select_shots
from .backend_pool import BackendLoader, load_uncached_backend
from .outputs import DestinationResolver, get_lock_path, protect_new_files, reserve_outputs
from .plugin_inputs import PluginInputs
from .prompt_selection import create_class_texts, get_checkpoints
from .session import fork_global_generators

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}, {remaining} left{postfix}]"

log = logging.getLogger(__name__)


def train(method: Any, dataset: str | Path, output: str | Path, **settings: Any) -> Path:
    """Train a supervised method, such as `"coop:epochs=10"`, and write its checkpoint to `output`.

    The settings are shots, seed, data_root, backbone, architecture, device, precision, force and progress.
    """
    arguments = {"method": method, "dataset": dataset, "output": output, **settings}
    train_settings = validate_values(
        TrainSettings, {name: value for name, value in arguments.items() if value is not None}, "Training"
    )
    run_training(train_settings, load_uncached_backend, reuse=False)
    return train_settings.output


def find_trainings(settings: Settings, specs: Sequence[MethodSpec]) -> list[TrainSettings]:
    """Return the entries of `settings.train` that produce a checkpoint that a method in `specs` uses."""
    common_settings = {name: getattr(settings, name) for name in CommonSettings.model_fields}
    trainings = [validate_values(TrainSettings, common_settings | entry, "train") for entry in settings.train]
    used_paths = {checkpoint.path for spec in specs for checkpoint in get_checkpoints(spec, settings)}
    return [training for training in trainings if training.output in used_paths]


def find_pending_trainings(settings: Settings, specs: Sequence[MethodSpec]) -> dict[Path, TrainSettings]:
    """Return the trainings whose checkpoint is missing or damaged, by output path."""
    return {training.output: training for training in find_trainings(settings, specs) if not is_intact(training.output)}


def parse_trainable_method(entry: object) -> tuple[str, type[TrainableMethod], MethodConfig]:
    name, cls, options = resolve_method_entry(entry)
    if not issubclass(cls, TrainableMethod):
        raise UsageError(f"{name} needs no labels, and has nothing to train. Use `tta-bench run -m {name}`.")
    return name, cls, validate_values(cls.TrainConfig, options, name)


def run_training(
    settings: TrainSettings, load_backend: BackendLoader, reuse: bool, served_backbone: BackboneSpec | None = None
) -> None:
    """Train and write the checkpoint. With `reuse`, an existing checkpoint is verified without loading weights."""
    name, cls, config = parse_trainable_method(settings.method)
    output = settings.output
    if output.suffix != CHECKPOINT_SUFFIX or output.is_dir():
        raise UsageError(f"The output must be a file whose name ends in {CHECKPOINT_SUFFIX}, not {output}.")

    def create_identity() -> TrainingIdentity:
        backbone = served_backbone or resolve_backbone(settings.backbone, settings.architecture).spec
        return TrainingIdentity(
            method=name,
            source=cls.fingerprint(),
            options=config.model_dump(mode="json"),
            backbone=backbone.name,
            weights=backbone.digest,
            dataset=resolve_dataset(settings.dataset, settings.data_root).name,
            shots=settings.shots,
            seed=settings.seed,
        )

    def train_and_save(resolve_destination: DestinationResolver) -> None:
        backbone = resolve_backbone(settings.backbone, settings.architecture)
        backend = load_backend(backbone, select_device_config(settings.device, settings.precision))
        _train_and_save(settings, cls, config, backend, create_identity(), resolve_destination)

    def train_or_verify(output: Path) -> None:
        if output.exists() and not is_intact(output):
            # Keep a backup: a file with a damaged header cannot be identified as a tta-bench checkpoint.
            backup_path = output.rename(output.with_name(f"{output.name}.damaged-{time.time_ns()}"))
            log.warning("%s is damaged. Moved it to %s, and training again.", output, backup_path.name)
        if output.exists():
            _require_current_checkpoint(settings, create_identity(), PluginInputs.from_method(cls, config))
        else:
            with protect_new_files(force=False) as resolve_destination:
                train_and_save(resolve_destination)

    if reuse:
        # Wait for the lock instead of failing, because several shards may need the same checkpoint.
        require_writable(output.parent, "the checkpoint", "--output")
        run_jobs_with_locks([output], get_lock_path, train_or_verify)
    else:
        with reserve_outputs({"--output": output}, settings.force) as resolve_destination:
            train_and_save(resolve_destination)


def _require_current_checkpoint(settings: TrainSettings, training: TrainingIdentity, inputs: PluginInputs) -> None:
    """Raise `UsageError` if the checkpoint's settings, code, dependencies or training images are out of date.

    The training images are compared only if the dataset is on this machine.
    """
    record = Checkpoint(settings.output).record
    is_current = record and record.training.model_copy(update={"backbone": training.backbone}) == training
    try:
        dataset = open_dataset(settings.dataset, settings.data_root, "train")
    except UsageError:
        log.info("Using %s without comparing its training images, which are not on this machine.", settings.output)
    else:
        classes_and_digests = dataset.class_names, _compute_file_digests(_choose_training_samples(settings, dataset))
        is_current = is_current and record and classes_and_digests == (record.class_names, record.images)
    if record and (change := inputs.describe_change(record.dependencies)) and is_current:
        raise UsageError(f"{settings.output} may be out of date: {change}. Move or delete it to retrain.")
    if not is_current:
        raise UsageError(
            f"{settings.output} was trained with other settings, code or images. Move or delete it to retrain."
        )


def _choose_training_samples(settings: TrainSettings, dataset: Dataset) -> list[Sample]:
    return select_shots(dataset, settings.shots, settings.seed, _find_test_samples(settings, dataset))


def _compute_file_digests(samples: Sequence[Sample]) -> tuple[str, ...]:
    """Return the digests in the order of `samples`, so that moving an image to another class changes the tuple."""
    return tuple(map(compute_file_digest, samples))


def _train_and_save(
    settings: TrainSettings,
    cls: type[TrainableMethod],
    config: MethodConfig,
    backend: Backend,
    training: TrainingIdentity,
    resolve_destination: DestinationResolver,
) -> None:
    name = training.method
    dataset = open_dataset(settings.dataset, settings.data_root, "train")
    samples = _choose_training_samples(settings, dataset)
    subset = select_subset(replace(dataset, samples=samples), None, 0, settings.progress)
    texts = create_class_texts(select_templates(None, dataset.card), dataset.class_names, backend.info)
    task = Task(dataset.class_names, texts, len(samples), frozenset(dataset.card.tags), settings.seed)
    model, start_time = create_restricted_model(backend, "gradients", Queries()), time.perf_counter()
    assert isinstance(model, GradientsModel)
    interval_seconds = 0.5 if sys.stderr.isatty() else 30
    bar = tqdm(
        desc=f"Training {name}",
        total=1,
        leave=False,
        mininterval=interval_seconds,
        bar_format=BAR_FORMAT,
        disable=not settings.progress,
    )

    def report_progress(completed_fraction: float, loss: float) -> None:
        bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        bar.update(min(completed_fraction, 1) - bar.n)

    inputs = PluginInputs.from_method(cls, config)
    with (
        bar,
        fork_global_generators(task, backend.device_config.device),
        torch.enable_grad(),
        ACTIVE_TOKENIZER.set(task.texts.tokenizer),
        backend.device_config.create_autograd_context(),
        inputs.trace(),
    ):
        tensors = cls.train(config, model, task, Shots(subset, settings.seed, backend.info.preprocess, report_progress))
    record = TrainingRecord(
        training=training,
        class_names=dataset.class_names,
        images=_compute_file_digests(samples),
        start_token=require_prompt_backend(backend).get_start_token_digest(),
        dependencies=inputs.get_dependencies(),
    )
    output = resolve_destination(settings.output)
    write_checkpoint(output, tensors, record)
    log.info("Trained %s on %d images in %.0f s: %s", name, len(samples), time.perf_counter() - start_time, output)


def _find_test_samples(settings: TrainSettings, train_dataset: Dataset) -> list[Sample]:
    """Return the test split, or an empty list if this machine has no separate test split."""
    try:
        test_samples = open_dataset(settings.dataset, settings.data_root).samples
    except UsageError:
        return []
    return [] if test_samples == train_dataset.samples else test_samples
