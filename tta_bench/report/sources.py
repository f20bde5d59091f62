"""Resolving the directories and results that a user passes into a list of results."""

from collections.abc import Iterable
from pathlib import Path

from ..files import expand_user_path
from ..results.schema import Result
from ..results.store import create_no_results_error, find_results
from .dependency_variants import separate_dependency_variants

Source = str | Path | Result
Sources = Source | Iterable[Source]


def flatten_sources(sources: Iterable[Sources]) -> list[Source]:
    return [item for source in sources for item in ([source] if isinstance(source, Source) else source)]


def split_sources(sources: Iterable[Sources]) -> tuple[list[Path], list[Result]]:
    """Return the directories and the results in `sources`."""
    items = flatten_sources(sources)
    directories = [expand_user_path(item) for item in items if not isinstance(item, Result)]
    return directories, [item for item in items if isinstance(item, Result)]


def collect_results(sources: Iterable[Sources]) -> list[Result]:
    """Return the results in `sources`. Raise `UsageError` if there are none."""
    directories, results = split_sources(sources)
    if not (results := [*find_results(directories).values(), *results]):
        raise create_no_results_error(directories)
    return separate_dependency_variants(results)
