"""Expanding settings into runs. Planning loads no weights, and runs the fast validations first."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ..config.method_spec import MethodSpec, count_method_specs, parse_methods
from ..config.settings import Settings, require_run_count_within_limit
from ..data.arrays import InMemoryArrays
from ..data.dataset import Dataset, expand_suites, open_dataset
from ..data.layouts import Sample
from ..data.sampling import select_imbalanced_subset
from ..data.selection import exclude_samples, select_listed_samples
from ..data.subset import Subset, select_subset
from ..errors import UsageError, format_truncated_list
from ..files import expand_user_path
from ..hashing import memoize
from ..model.devices import DeviceConfig
from ..prompts.checkpoints import Checkpoint, get_training_image_digests
from ..prompts.templates import Prompts
from ..registry import DATASETS
from ..results.store import compute_stored_digest, get_run_directory
from .backend_pool import BackendPool
from .identity import compute_identity
from .prompt_selection import ClassTextLoader, choose_prompts, get_checkpoints
from .run import Run
from .supplied_embeddings import require_recorded_backbone
from .training import find_pending_trainings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunGroup:
    """The runs that share their settings and dataset: one for each method and seed."""

    settings: Settings
    specs: list[MethodSpec]
    dataset_argument: str | InMemoryArrays


class Planner:
    """Plans one command, and opens each of its datasets once."""

    def __init__(self, all_settings: Sequence[Settings]) -> None:
        count_specs, expand_datasets = memoize(count_method_specs), memoize(expand_suites)
        run_count = 0
        for settings in all_settings:
            run_count += (
                count_specs(settings.methods, settings.sweep)
                * len(expand_datasets(settings.datasets))
                * len(settings.seeds)
            )
            require_run_count_within_limit(run_count)
        parse_specs = memoize(parse_methods)
        self.groups = [
            RunGroup(settings, parse_specs(settings.methods, settings.sweep, settings.class_position), dataset_argument)
            for settings in all_settings
            for dataset_argument in expand_datasets(settings.datasets)
        ]
        self.open_dataset = cache(open_dataset)
        self._get_text_loader = cache(ClassTextLoader)

    def plan_runs(self, backend_pool: BackendPool, select_device: Callable[[Settings], DeviceConfig]) -> list[Run]:
        """Return the runs ordered by dataset, seed and method, so that runs that share embeddings are adjacent.

        Omit a method if the configuration's `train` section has not yet produced the method's checkpoint.
        """
        groups = [_omit_untrained_methods(group) for group in self.groups]
        checkpoints = {checkpoint for group in groups for checkpoint in _get_group_checkpoints(group)}
        inputs = [(group, select_device(group.settings), *self._read_inputs(group)) for group in groups]
        runs = (run for group_inputs in inputs for run in self._plan_group(*group_inputs, backend_pool, checkpoints))
        return list({run.directory: run for run in runs}.values())

    def plan_unlabelled_run(self, dataset: Dataset, backend_pool: BackendPool, device_config: DeviceConfig) -> Run:
        (group,) = self.groups
        prompts = choose_prompts(group.specs, dataset, group.settings)
        return next(self._plan_group(group, device_config, dataset, prompts, backend_pool, set()))

    def _read_inputs(self, group: RunGroup) -> tuple[Dataset, list[Prompts]]:
        settings, argument = group.settings, group.dataset_argument
        is_path = isinstance(argument, str) and argument and argument not in DATASETS.names()
        if is_path and settings.out.resolve().is_relative_to(expand_user_path(str(argument)).resolve()):
            raise UsageError(f"--out is inside the dataset {argument}, and would be read as a class. Change --out.")
        dataset = self.open_dataset(argument, settings.data_root)
        return dataset, choose_prompts(group.specs, dataset, settings)

    def _plan_group(
        self,
        group: RunGroup,
        device_config: DeviceConfig,
        dataset: Dataset,
        prompts_by_method: list[Prompts],
        backend_pool: BackendPool,
        command_checkpoints: set[Checkpoint],
    ) -> Iterator[Run]:
        settings, class_names = group.settings, dataset.class_names
        backbone, device_config = backend_pool.resolve_backbone(settings, device_config)
        require_recorded_backbone(dataset, backbone)
        subset, subset_seed = _select_images(group, dataset, command_checkpoints)
        stream = settings.create_stream_spec(dataset.name)
        class_names_text = format_truncated_list(class_names, max_item_count=3)
        log.info(
            "%s: %d images, %d classes (%s)", dataset.name, len(subset.samples), len(class_names), class_names_text
        )
        for checkpoint in _get_group_checkpoints(group):
            if "ctx" in checkpoint.prompt_tensors:
                log.info("%s: class_position=%s (%s)", checkpoint.path, *checkpoint.class_position)
        specs = [spec.apply_dataset_preset(dataset.name) if dataset.labelled else spec for spec in group.specs]
        for spec in specs:
            if spec.preset and not (dataset.labelled and dataset.name in spec.cls.per_dataset):
                log.info("%s's preset has no options for %s, so the defaults apply.", spec.name, dataset.name)
        for seed in settings.seeds:
            for spec, prompts in zip(specs, prompts_by_method, strict=True):
                identity = compute_identity(
                    spec, prompts, backbone, device_config.precision, subset, subset_seed, stream, seed
                )
                directory = get_run_directory(settings.out, identity)
                yield Run(
                    settings=settings,
                    spec=spec,
                    text_loader=self._get_text_loader(prompts, class_names),
                    backbone=backbone,
                    device_config=device_config,
                    subset=subset,
                    stream=stream,
                    identity=identity,
                    directory=directory,
                    replaces=compute_stored_digest(directory) if settings.force else None,
                )


def select_subset_file_samples(dataset: Dataset, settings: Settings) -> list[Sample]:
    """Return the samples listed in the file `settings.subset`, or all samples if `subset` is not set."""
    return select_listed_samples(settings.subset, dataset.samples, dataset.name) if settings.subset else dataset.samples


def _select_images(
    group: RunGroup, dataset: Dataset, command_checkpoints: set[Checkpoint]
) -> tuple[Subset, int | None]:
    """Return the images to evaluate, and the subset seed if it affected the selection."""
    settings, sampling = group.settings, group.settings.sampling
    samples = select_subset_file_samples(dataset, settings)
    if settings.skip_trained:
        if dataset.has_embeddings and not dataset.embeddings_record:
            raise UsageError(
                f"--skip-trained cannot identify the images of {dataset.name}. Use a file that `tta-bench embed` wrote."
            )
        samples = exclude_samples(get_training_image_digests(command_checkpoints), samples)
        if not samples:
            raise UsageError(f"Every image of {dataset.name} was used for training, which leaves none to score.")
    candidate_dataset = replace(dataset, samples=select_imbalanced_subset(samples, sampling))
    subset = select_subset(candidate_dataset, sampling.limit, sampling.seed, settings.progress)
    image_count = len(subset.samples)
    for checkpoint in _get_group_checkpoints(group) if dataset.labelled else []:
        unseen_samples = exclude_samples(get_training_image_digests([checkpoint]), subset.samples)
        if trained_count := image_count - len(unseen_samples):
            raise UsageError(
                f"{checkpoint.path} was trained on {trained_count} of these {image_count} images of {dataset.name}, "
                "so it cannot be scored on them. Add --skip-trained to score every method on the remaining images."
            )
    subset = replace(subset, dataset=dataset, narrowed=len(samples) < dataset.full_size)
    return subset, sampling.seed if image_count < len(samples) else None


def _get_group_checkpoints(group: RunGroup) -> list[Checkpoint]:
    return list(dict.fromkeys(item for spec in group.specs for item in get_checkpoints(spec, group.settings)))


def _omit_untrained_methods(group: RunGroup) -> RunGroup:
    pending_paths = find_pending_trainings(group.settings, group.specs)
    specs = [
        spec
        for spec in group.specs
        if not any(checkpoint.path in pending_paths for checkpoint in get_checkpoints(spec, group.settings))
    ]
    return replace(group, specs=specs)
