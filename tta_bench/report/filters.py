"""Filtering the rankings and the reported results by method and dataset."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ..data.card import load_registered_suite
from ..data.location import resolve_dataset
from ..errors import UsageError, format_unknown_name
from ..files import get_default_data_root
from ..registry import SUITES
from .layout import make_printable
from .ranking import Ranking, find_entries, list_labels
from .reported import Paper, filter_paper

Names = str | Iterable[str] | None


def apply_filters(
    rankings: list[Ranking], methods: Names, datasets: Names, papers: Sequence[Paper] = ()
) -> tuple[list[Ranking], list[Paper]]:
    """Keep only `methods` and `datasets`, where None keeps all. Each name must occur in `rankings` or `papers`."""
    methods, datasets = ([names] if isinstance(names, str) else list(names or []) for names in (methods, datasets))
    known_datasets = {ranking.dataset_name for ranking in rankings}.union(*(paper.datasets for paper in papers))
    datasets = [dataset for name in datasets for dataset in _resolve_datasets(name, known_datasets)]
    rankings = [ranking for ranking in rankings if not datasets or ranking.dataset_name in datasets]
    filtered_papers = [excerpt for paper in papers if (excerpt := filter_paper(paper, methods, datasets)).tables]
    if not methods:
        return rankings, filtered_papers
    reported_methods = {method for paper in filtered_papers for method in paper.method_names}
    selected_entries = set()
    for name in methods:
        if not (matches := find_entries(rankings, name)) and name not in reported_methods:
            raise UsageError(make_printable(format_unknown_name("method", name, list_labels(rankings))))
        selected_entries.update(matches)
    return [
        replace(
            ranking,
            entries=entries,
            hidden_entries=[entry for entry in ranking.entries if entry not in selected_entries],
        )
        for ranking in rankings
        if (entries := [entry for entry in ranking.entries if entry in selected_entries])
    ], filtered_papers


def _resolve_datasets(name: str, known_datasets: set[str]) -> set[str]:
    """Return the `known_datasets` that `name` selects. As in `run -d`, `name` is a dataset, a suite or a path."""
    candidates = {name}
    if name not in known_datasets:
        with suppress(UsageError):
            if name in SUITES.names():
                candidates = set(load_registered_suite(name).datasets)
            else:
                candidates = {resolve_dataset(name, get_default_data_root()).name}
    if not candidates & known_datasets:
        raise UsageError(make_printable(format_unknown_name("dataset", name, sorted(known_datasets))))
    return candidates & known_datasets
