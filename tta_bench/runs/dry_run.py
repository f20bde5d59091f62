"""Listing a command's runs and their queries, without loading weights, reading images or writing files."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from ..config.loading import STREAM_SETTING_NAMES, load_settings
from ..config.method_spec import MethodSpec
from ..config.settings import Settings
from ..data.arrays import InMemoryArrays
from ..data.card import Card, load_registered_card
from ..data.dataset import Dataset
from ..data.sampling import select_imbalanced_subset
from ..errors import UsageError
from ..model.backbones.catalog import HUB_PREFIX, is_downloaded_on_demand
from ..model.backbones.lookup import resolve_backbone
from ..model.backends.base import BackendUnavailableError
from ..model.devices import select_device_config
from ..prompts.templates import select_templates
from ..registry import DATASETS
from .backend_pool import BackendPool
from .executors import select_shard
from .plan import Planner, RunGroup, select_subset_file_samples
from .prompt_selection import get_learned_prompt
from .training import find_pending_trainings, parse_trainable_method


@dataclass(frozen=True)
class PlannedRun:
    method: str
    prompts: str
    backbone: str
    dataset: str
    settings: str
    """Any other settings in which the runs differ, such as a swept precision."""
    seed: int
    images: int
    queries: int | None
    """The number of images or views sent to the model, once per candidate prompt. None without an estimate."""


@dataclass(frozen=True)
class DryRun:
    runs: list[PlannedRun]
    notes: list[str]


def dry_run(methods: Any = None, datasets: Any = None, *, config: str | Path | None = None, **settings: Any) -> DryRun:
    """Return the runs that `evaluate` would execute with these arguments. Registered datasets may be missing."""
    all_settings = load_settings(config, {"methods": methods, "datasets": datasets, **settings})
    planner = Planner(all_settings)
    swept_names = [
        name
        for name in sorted({"precision", *STREAM_SETTING_NAMES})
        if len({getattr(run_settings, name) for run_settings in all_settings}) > 1
    ]

    @cache
    def find_dataset(dataset_argument: str | InMemoryArrays, data_root: Path, needs_labels: bool) -> Dataset | int:
        """Return the dataset. For a registered dataset that cannot be opened, return the image count on its card."""
        try:
            return planner.open_dataset(dataset_argument, data_root)
        except UsageError:
            if (
                needs_labels
                or dataset_argument not in DATASETS.names()
                or not (image_count := load_registered_card(str(dataset_argument)).size)
            ):
                raise
            return image_count

    runs, notes = [], []
    for group in planner.groups:
        run_settings = group.settings
        notes += _validate_without_weights(group)
        backbone = _query_server_backbone(group, notes) if run_settings.server else run_settings.backbone
        swept_text = ",".join(
            f"{name}={getattr(run_settings, name)}" for name in swept_names if getattr(run_settings, name) is not None
        )
        dataset, image_count = _count_images(group, find_dataset, notes)
        query_counts = [
            (spec, spec.apply_dataset_preset(dataset).estimate_query_count(image_count)) for spec in group.specs
        ]
        for seed, (spec, query_count) in product(run_settings.seeds, query_counts):
            prompts = _describe_prompts(spec, run_settings)
            runs.append(PlannedRun(spec.label, prompts, backbone, dataset, swept_text, seed, image_count, query_count))
            if run_settings.max_queries is not None and (query_count or 0) > run_settings.max_queries:
                notes.append(f"--max-queries {run_settings.max_queries} will stop {spec.label} on {dataset} early.")
    runs = list(dict.fromkeys(runs))
    return DryRun(select_shard(runs, [run.queries for run in runs], all_settings[0].shard), list(dict.fromkeys(notes)))


def _describe_prompts(spec: MethodSpec, settings: Settings) -> str:
    if spec.cls.prompts == "own":
        return "own"
    name = str(spec.template or spec.prompts or settings.template or settings.prompts or "default")
    has_position = spec.class_position and get_learned_prompt(spec, settings)
    return f"{name}, class_position={spec.class_position}" if has_position else name


def _validate_without_weights(group: RunGroup) -> list[str]:
    """Validate the group's settings and files, and return notes for the user.

    The device is not validated, because a cluster's login node may have no GPU.
    """
    settings = group.settings
    select_device_config("cpu", settings.precision)
    if not (settings.server or is_downloaded_on_demand(settings.backbone)):
        resolve_backbone(settings.backbone, settings.architecture)
    trainings = find_pending_trainings(settings, group.specs)
    for spec in group.specs:
        select_templates(spec.template or settings.template, Card())
        paths = [*(checkpoint.path for checkpoint in spec.checkpoints), spec.prompts or settings.prompts]
        for path in filter(None, paths):
            if not (path.is_file() or path in trainings):
                raise UsageError(f"{spec.name} needs the file {path}, which does not exist.")
    notes = []
    if isinstance(settings.backbone, str) and settings.backbone.startswith(HUB_PREFIX):
        notes.append(f"Not checked: whether {settings.backbone} exists and supports the methods.")
    for output, training in trainings.items():
        method_name, _, _ = parse_trainable_method(training.method)
        notes.append(f"First trains {method_name} on {training.shots} shots of {training.dataset}: {output}")
    if settings.skip_trained:
        notes.append("The counts include the images that --skip-trained will exclude.")
    return notes


def _query_server_backbone(group: RunGroup, notes: list[str]) -> str:
    """Return the server's backbone name. If the server is unreachable, append to `notes` and return a placeholder."""
    with BackendPool() as backend_pool:
        try:
            backend = backend_pool.get_backend(group.settings, select_device_config("cpu"))
        except BackendUnavailableError as error:
            notes.append(f"The server was not checked. {error}")
            return "the server's"
    for spec in group.specs:
        try:
            backend.require_access(spec.cls.access)
        except UsageError as error:
            raise UsageError(f"{spec.name}: {error}") from error
    return backend.info.backbone


def _count_images(
    group: RunGroup, find_dataset: Callable[[str | InMemoryArrays, Path, bool], Dataset | int], notes: list[str]
) -> tuple[str, int]:
    """Return the dataset's name and the length of its stream."""
    settings, sampling, dataset_argument = group.settings, group.settings.sampling, group.dataset_argument
    dataset = find_dataset(dataset_argument, settings.data_root, bool(settings.subset) or sampling.is_imbalanced)
    if isinstance(dataset, int):
        notes.append(
            f"{dataset_argument} is not ready in {settings.data_root}: see `tta-bench data check {dataset_argument}`."
        )
        return str(dataset_argument), sampling.apply_limit(dataset)
    if dataset.has_embeddings:
        notes.append(
            "Not checked without weights: the backbone of supplied embeddings, and whether a method needs pixels."
        )
    return dataset.name, sampling.apply_limit(
        len(select_imbalanced_subset(select_subset_file_samples(dataset, settings), sampling))
    )
