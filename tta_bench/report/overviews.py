"""Tables of accuracy by dataset: which datasets share a table, and which accuracies may be averaged."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean, stdev

from ..data.card import load_registered_suite
from ..errors import UsageError
from ..registry import SUITES
from ..results.schema import Result
from .ranking import Entry, Ranking, describe_stream, group_by

SHIFT_TAG = "imagenet-shift"
METHOD_SPECIFIC_PROMPTS = {"own", "learned"}
AVERAGE, OOD_AVERAGE = "Average", "OOD average"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Average:
    entries: list[Entry]

    @property
    def accuracy(self) -> float:
        return fmean(entry.accuracy for entry in self.entries)

    @property
    def accuracy_std(self) -> float | None:
        """The standard deviation of the per-seed averages, or None unless every dataset has the same seeds."""
        seeds, *other_seeds = {tuple(run.seed for run in entry.runs) for entry in self.entries}
        if other_seeds or len(seeds) < 2:
            return None
        runs_by_seed = zip(*(entry.runs for entry in self.entries), strict=True)
        return stdev(fmean(run.accuracy for run in runs) for runs in runs_by_seed)

    @property
    def developed_on_dataset(self) -> bool:
        return any(entry.developed_on_dataset for entry in self.entries)


@dataclass(frozen=True)
class OverviewRow:
    entries: dict[str, Entry]
    """The entries by `Ranking.dataset`."""
    averages: dict[str, Average]
    """The averages for which the row has every dataset, by column name."""

    @property
    def first_entry(self) -> Entry:
        return next(iter(self.entries.values()))

    @property
    def prompts(self) -> list[str]:
        """The distinct prompt names, in column order."""
        return list(dict.fromkeys(entry.first_run.prompts for entry in self.entries.values()))


@dataclass(frozen=True)
class Overview:
    rankings: list[Ranking]
    average_names: list[str]
    rows: list[OverviewRow]

    @property
    def has_subsets(self) -> bool:
        return _has_subsets(self.rankings)


def build_overviews(rankings: list[Ranking]) -> list[Overview]:
    """Return one overview for each group of rankings with the same model, kind of stream and comparable subsets."""
    suites = _load_suites() if len(rankings) > 1 else []
    dataset_order = [name for suite in suites for name in suite]
    rankings = sorted(
        rankings,
        key=lambda ranking: (
            dataset_order.index(ranking.dataset_name) if ranking.dataset_name in dataset_order else len(dataset_order)
        ),
    )
    return [
        _build_overview(columns)
        for stream_group in group_by(rankings, lambda ranking: (ranking.model, describe_stream(ranking.first_run)))
        for subset_group in _group_comparable_subsets(stream_group)
        for columns in _split_by_suite(subset_group, suites)
        if len(columns) > 1 and _has_subsets(columns) == _has_subsets(subset_group)
    ]


def _load_suites() -> list[tuple[str, ...]]:
    suites = []
    for name in SUITES.names():
        try:
            suites.append(load_registered_suite(name).datasets)
        except UsageError as error:
            log.warning("Skipped: %s", error)
    return sorted(suites, key=len)


def _has_subsets(rankings: list[Ranking]) -> bool:
    return any(ranking.is_subset for ranking in rankings)


def _has_distinct_datasets(rankings: list[Ranking]) -> bool:
    return len({ranking.dataset_name for ranking in rankings}) == len(rankings)


def _get_all_runs(rankings: list[Ranking]) -> list[Result]:
    """Return the runs of `rankings`, including the runs of entries that the user filtered out.

    Callers check every run, because runs on the same images can differ in `limit` and `narrowed`.
    """
    return [run for ranking in rankings for entry in ranking.all_entries for run in entry.runs]


def _group_comparable_subsets(rankings: list[Ranking]) -> Iterator[list[Ranking]]:
    """Yield the rankings on full datasets, then each group of rankings with the same subset seed and limit.

    A group of random subsets also includes the other full datasets that have no more images than the limit.
    """
    full_datasets = [ranking for ranking in rankings if not ranking.is_subset]
    yield full_datasets
    subsets = (ranking for ranking in rankings if ranking.is_subset)
    for seed_group in group_by(subsets, lambda ranking: ranking.first_run.identity.subset_seed):
        first_run = seed_group[0].first_run
        if first_run.identity.subset_seed is None:
            yield seed_group
            continue
        # The size of an imbalanced subset depends on the dataset's classes, up to the limit.
        max_size = max(ranking.first_run.n for ranking in seed_group)
        has_one_limit = all(run.limit in (None, max_size) for run in _get_all_runs(seed_group))
        is_imbalanced = first_run.few_classes or first_run.long_tail
        sizes_may_differ = is_imbalanced and has_one_limit and _has_distinct_datasets(seed_group)
        for group in [seed_group] if sizes_may_differ else group_by(seed_group, lambda ranking: ranking.first_run.n):
            limit = max(ranking.first_run.n for ranking in group)
            dataset_names = {ranking.dataset_name for ranking in group}
            members = group + [
                ranking
                for ranking in full_datasets
                if ranking.first_run.n <= limit and ranking.dataset_name not in dataset_names
            ]
            yield [ranking for ranking in rankings if ranking in members]


def _split_by_suite(rankings: list[Ranking], suites: list[tuple[str, ...]]) -> Iterator[list[Ranking]]:
    """Yield the rankings of each suite whose datasets are all present, and then the remaining rankings.

    A complete suite gets a separate table because papers report the average over that suite.
    """
    dataset_names = {ranking.dataset_name for ranking in rankings}
    complete_suites = [suite for suite in suites if {*suite} <= dataset_names]
    for suite in complete_suites:
        yield [ranking for name in suite for ranking in rankings if ranking.dataset_name == name]
    yield [ranking for ranking in rankings if not any(ranking.dataset_name in suite for suite in complete_suites)]


def _build_overview(rankings: list[Ranking]) -> Overview:
    datasets_by_average = _select_averages(rankings)
    rows = []
    for entries in _group_into_rows(rankings):
        averages = {
            name: Average([entries[dataset] for dataset in datasets])
            for name, datasets in datasets_by_average.items()
            if {*datasets} <= {*entries}
        }
        rows.append(OverviewRow(entries, averages))
    rows.sort(
        key=lambda row: (-row.averages[AVERAGE].accuracy if AVERAGE in row.averages else 1, row.first_entry.title)
    )
    return Overview(rankings, list(datasets_by_average), rows)


def _select_averages(rankings: list[Ranking]) -> dict[str, list[str]]:
    """Return the datasets to average, by column name.

    The result is empty if a dataset occurs twice, or if a subset was not sampled randomly from its whole dataset.
    """
    subset_runs = _get_all_runs([ranking for ranking in rankings if ranking.is_subset])
    if not _has_distinct_datasets(rankings) or any(
        run.narrowed or run.identity.subset_seed is None for run in subset_runs
    ):
        return {}
    datasets = [ranking.dataset for ranking in rankings]
    shift_datasets = [ranking.dataset for ranking in rankings if SHIFT_TAG in ranking.first_run.identity.tags]
    return {AVERAGE: datasets} | ({OOD_AVERAGE: shift_datasets} if 1 < len(shift_datasets) < len(datasets) else {})


def _group_into_rows(rankings: list[Ranking]) -> list[dict[str, Entry]]:
    """Return each row's entries by dataset.

    Datasets differ in their default prompts, so a row may mix prompts, but only if all methods have the same prompts
    on each dataset. Methods that supply their own prompts are exempt. Otherwise rows are split by prompts.
    """
    may_mix_prompts = all(
        len({entry.first_run.prompts for entry in ranking.all_entries} - METHOD_SPECIFIC_PROMPTS) <= 1
        for ranking in rankings
    )
    rows: dict[tuple[str, str | None], dict[str, Entry]] = {}
    for ranking in rankings:
        for entry in ranking.entries:
            prompts = entry.first_run.prompts
            prompts_key = None if may_mix_prompts and prompts not in METHOD_SPECIFIC_PROMPTS else prompts
            rows.setdefault((entry.title, prompts_key), {})[ranking.dataset] = entry
    return list(rows.values())
