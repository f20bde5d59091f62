"""Grouping results into rankings. Runs are ranked together only if they have the same images and model."""

import logging
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev

from ..hashing import compute_digest
from ..results.predictions import Predictions
from ..results.schema import PRESET_OPTION, Result, format_method_label
from .method_names import get_bare_name, matches_run
from .predictions import filter_valid_results, get_seed_predictions

VersionTags = tuple[str, ...]
"""Short digests that distinguish table rows with the same name. A row's label shows each digest in brackets."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Entry:
    """One version of a method, with one configuration and one set of prompts, over its seeds."""

    runs: list[Result]
    version_tags: VersionTags
    predictions: list[Predictions] = field(repr=False)
    """The predictions of every run, or an empty list if any are unavailable."""

    @property
    def first_run(self) -> Result:
        return self.runs[0]

    @cached_property
    def label(self) -> str:
        return _format_method(self.first_run) + _format_tags(self.version_tags)

    @property
    def title(self) -> str:
        return self.label + self._supervision_suffix

    @property
    def _supervision_suffix(self) -> str:
        return f" (supervised: {self.first_run.supervision})" if self.first_run.supervision else ""

    @property
    def full_name(self) -> str:
        """A name that is unique within the entry's ranking."""
        return f"{self.label}@{self.first_run.prompts}"

    def matches_name(self, name: str) -> bool:
        """Return whether `name` selects this entry.

        `name` is a `run -m` argument, optionally followed by the version tags, and by `@prompts` or the supervision.
        """
        version, prompts = _format_tags(self.version_tags), f"@{self.first_run.prompts}"
        suffixes = {"", version, prompts, version + prompts, version + self._supervision_suffix}
        return any(
            name.endswith(suffix) and matches_run(name.removesuffix(suffix), self.first_run) for suffix in suffixes
        )

    @property
    def protocol(self) -> str:
        run = self.first_run
        return f"{run.protocol}, batch {run.batch_size}" if run.protocol == "online" else run.protocol

    @property
    def has_preset(self) -> bool:
        return PRESET_OPTION.items() <= self.first_run.options.items()

    @property
    def developed_on_dataset(self) -> bool:
        return any(run.developed_on_dataset for run in self.runs)

    @property
    def hardware(self) -> list[str]:
        return sorted(set(map(_format_hardware, self.runs)))

    @cached_property
    def accuracy(self) -> float:
        return fmean(run.accuracy for run in self.runs)

    @cached_property
    def accuracy_std(self) -> float | None:
        return stdev(run.accuracy for run in self.runs) if len(self.runs) > 1 else None

    @property
    def balanced_accuracy(self) -> float | None:
        values = [run.balanced_accuracy for run in self.runs if run.balanced_accuracy is not None]
        return fmean(values) if len(values) == len(self.runs) else None

    @property
    def peak_memory_bytes(self) -> int | None:
        """The maximum over seeds, because a seed whose embeddings were cached needed less memory."""
        return max(filter(None, (run.peak_memory_bytes for run in self.runs)), default=None)

    @property
    def peak_memory_from_cache(self) -> bool:
        """Whether every measured seed used cached embeddings, so that the peak may exclude the encoder."""
        return {run.reused_seconds > 0 for run in self.runs if run.peak_memory_bytes} == {True}

    @property
    def ece(self) -> float:
        return fmean(run.ece for run in self.runs)

    @property
    def seconds_per_image(self) -> float:
        """The mean time, including the time spent earlier on cached embeddings and generated views."""
        return fmean((run.seconds + run.reused_seconds + (run.generation_seconds or 0)) / run.n for run in self.runs)

    @property
    def generation_seconds_per_image(self) -> float | None:
        values = [run.generation_seconds / run.n for run in self.runs if run.generation_seconds is not None]
        return fmean(values) if values else None

    @property
    def queries_per_image(self) -> float | None:
        """The mean query count per image, or None if a run counted too few queries to cover its images.

        Queries go uncounted if a method calls the encoder's blocks directly, or loads its own model.
        """
        if any(run.queries.images < (run.n if run.access == "weights" else 1) for run in self.runs):
            return None
        return fmean(run.queries.images / run.n for run in self.runs)

    @property
    def label_picked_accuracy(self) -> float | None:
        values = [run.label_picked_accuracy for run in self.runs if run.label_picked_accuracy is not None]
        return fmean(values) if values else None


@dataclass(frozen=True)
class Ranking:
    """The entries on one dataset or subset, in descending order of accuracy."""

    dataset_name: str
    dataset_detail: str
    """The size, stream and version tag, such as "(8,100 images)"."""
    model: str
    entries: list[Entry]
    hidden_entries: list[Entry] = field(default_factory=list)
    """The entries that the user filtered out. They are kept so that a filter cannot change which averages exist."""

    @property
    def all_entries(self) -> list[Entry]:
        return self.entries + self.hidden_entries

    @property
    def first_run(self) -> Result:
        return self.entries[0].first_run

    @property
    def dataset(self) -> str:
        return f"{self.dataset_name} {self.dataset_detail}"

    @property
    def title(self) -> str:
        return f"{self.dataset}, {self.model}"

    @property
    def is_subset(self) -> bool:
        return self.first_run.n != self.first_run.dataset_size

    def get_rank(self, entry: Entry) -> int:
        return 1 + bisect_left(self.entries, _get_rank_key(entry), key=_get_rank_key)


def rank_results(results: list[Result], latest: bool = False) -> list[Ranking]:
    """Group `results` into rankings. Copies of a run count once, and a result with invalid predictions is skipped.

    `latest` keeps only the version of each method's code that produced its newest result.
    """
    results, predictions = filter_valid_results(results)

    def deduplicate(runs: list[Result], key: Callable[[Result], Hashable]) -> list[Result]:
        return [max(copies, key=lambda run: (id(run) in predictions, run.finished)) for copies in group_by(runs, key)]

    results = deduplicate(results, lambda run: run.identity.run_id)
    if latest:
        outdated_runs = _find_outdated_runs(results)
        for method, count in Counter(run.method for run in outdated_runs.values()).items():
            log.warning("Excluded %d results of older versions of %r.", count, method)
        results = [run for run in results if id(run) not in outdated_runs]
    method_tags, model_labels = _compute_method_tags(results), _compute_model_labels(results)
    data_tags = _compute_tags(results, lambda run: (run.dataset, _format_dataset_detail(run)), compute_data_digest)

    def get_ranking_key(run: Result) -> tuple[str, str, str]:
        return run.dataset, _format_dataset_detail(run) + _format_tags(data_tags[id(run)]), model_labels[id(run)]

    def get_method_key(run: Result) -> Hashable:
        return _format_method(run), method_tags[id(run)]

    rankings = []
    for ranking_runs in group_by(results, get_ranking_key):
        run_groups = group_by(ranking_runs, lambda run: (get_method_key(run), run.identity.prompts))
        name_counts = Counter((get_method_key(runs[0]), runs[0].prompts) for runs in run_groups)
        entries = []
        for runs in run_groups:
            tags = method_tags[id(runs[0])]
            if name_counts[get_method_key(runs[0]), runs[0].prompts] > 1:  # A prompts file was edited between runs.
                tags += (f"prompts {runs[0].identity.prompts[:6]}",)
            seed_runs = sorted(deduplicate(runs, lambda run: run.seed), key=lambda run: run.seed)
            entries.append(Entry(seed_runs, tags, get_seed_predictions(seed_runs, predictions)))
        entries.sort(key=lambda entry: (_get_rank_key(entry), entry.label, entry.first_run.prompts))
        rankings.append(Ranking(*get_ranking_key(ranking_runs[0]), entries))
    return sorted(
        rankings,
        key=lambda ranking: (ranking.model, ranking.is_subset, describe_stream(ranking.first_run), ranking.dataset),
    )


def find_entries(rankings: list[Ranking], name: str) -> list[Entry]:
    """Return the entries that match `name`. A bare name also matches a method that was run only with options."""
    entries = [entry for ranking in rankings for entry in ranking.entries]
    matches = [entry for entry in entries if entry.matches_name(name)]
    return matches or [entry for entry in entries if entry.first_run.method == get_bare_name(name)]


def list_labels(rankings: list[Ranking]) -> list[str]:
    return sorted({entry.label for ranking in rankings for entry in ranking.entries})


def group_by[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def compute_data_digest(run: Result) -> str:
    return compute_digest(run.identity.model_dump(include={"content", "class_names", "tags"}))


def describe_stream(run: Result) -> tuple[str, ...]:
    """Return how the stream differs from a shuffled one with the dataset's own class proportions."""
    parts = [
        run.few_classes and f"{run.few_classes} class{'es' if run.few_classes > 1 else ''}",
        run.long_tail and f"long tail {run.long_tail:g}",
        run.identity.order != "shuffled" and run.identity.order,
    ]
    return tuple(part for part in parts if isinstance(part, str))


def _get_rank_key(entry: Entry) -> float:
    return -round(entry.accuracy, 9)


def _format_method(run: Result) -> str:
    return format_method_label(run.method, run.options)


def _format_tags(tags: VersionTags) -> str:
    return "".join(f" [{tag}]" for tag in tags)


def _format_hardware(run: Result) -> str:
    device, thread_count = str(run.hardware.get("device", "unknown")), run.hardware.get("threads")
    if thread_count and device.endswith("cpu"):
        device = f"{run.hardware.get('processor', device)}, {thread_count} thread{'s' if thread_count != 1 else ''}"
    return device + (", over HTTP" if run.traffic is not None else "")


def _format_dataset_detail(run: Result) -> str:
    stream = "".join(f", {part}" for part in describe_stream(run))
    if run.n == run.dataset_size:
        return f"({run.n:,} images{stream})"
    subset = "subset" if run.identity.subset_seed is None else f"subset {run.identity.subset_seed}"
    return f"({subset}: {run.n:,} of {run.dataset_size:,} images{stream})"


def _compute_tags(
    runs: list[Result],
    key: Callable[[Result], Hashable],
    get_version: Callable[[Result], str],
    outdated_ids: Container[int] = (),
) -> dict[int, VersionTags]:
    """Map `id(run)` to a tag for the run's version, or to no tag if all runs with the same `key` share a version."""
    tags: dict[int, VersionTags] = {}
    for group in group_by(sorted(runs, key=lambda run: run.finished), key):
        versions = list(map(get_version, group))
        has_several_versions = len(set(versions)) > 1
        for run, version in zip(group, versions, strict=True):
            is_latest = version == versions[-1] and id(run) not in outdated_ids
            tags[id(run)] = (version[:6] + (", latest" if is_latest else ""),) if has_several_versions else ()
    return tags


def _compute_method_tags(runs: list[Result]) -> dict[int, VersionTags]:
    """Map `id(run)` to the tags for the run's code version and configuration version.

    If a method's code changed, all of its runs are tagged, so that an ablation cannot mix versions unnoticed.
    """
    code_tags = _compute_tags(runs, lambda run: run.method, _compute_code_digest)
    config_tags = _compute_tags(
        runs,
        lambda run: (_format_method(run), code_tags[id(run)]),
        lambda run: compute_digest(run.identity.config, run.identity.files),
        _find_outdated_runs(runs),  # A row of older code is never "latest", even if it has the newest file.
    )
    return {id(run): code_tags[id(run)] + config_tags[id(run)] for run in runs}


def _find_outdated_runs(runs: list[Result]) -> dict[int, Result]:
    """Return the runs whose code digest differs from that of their method's newest run, keyed by `id(run)`."""
    newest_digests = {run.method: _compute_code_digest(run) for run in sorted(runs, key=lambda run: run.finished)}
    return {id(run): run for run in runs if _compute_code_digest(run) != newest_digests[run.method]}


def _compute_code_digest(run: Result) -> str:
    return compute_digest(run.identity.source, run.identity.engine_version)


def _compute_model_labels(runs: list[Result]) -> dict[int, str]:
    """Map `id(run)` to the run's model label. Runs with equal weights share their most common backbone name."""
    labels: dict[int, str] = {}
    for group in group_by(runs, lambda run: run.identity.weights):
        counts = Counter(run.backbone for run in group)
        name = min(counts, key=lambda backbone: (-counts[backbone], len(backbone), backbone))
        for run in group:
            suffix = ", supplied embeddings" if run.identity.supplied_embeddings else ""
            labels[id(run)] = f"{name}, {run.identity.precision}{suffix}"
        for run, *other_runs in group_by((run for run in group if run.backbone != name), lambda run: run.backbone):
            location = f"{run.folder or run.method}" + (f" and {len(other_runs)} more" if other_runs else "")
            log.warning("The weights shown as %r are named %r in %s.", name, run.backbone, location)
    tags = _compute_tags(runs, lambda run: labels[id(run)], lambda run: run.identity.weights)
    return {key: label + _format_tags(tags[key]) for key, label in labels.items()}
