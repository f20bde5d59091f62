"""Verifying stored results, such as contributed ones, against their predictions."""

import logging
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError, format_truncated_list
from ..hashing import compute_digest
from ..results.predictions import CURVES_FILENAME, find_inconsistencies, read_curves, read_predictions
from ..results.schema import PRESET_OPTION, Result
from ..results.store import create_no_results_error, find_result_files, read_result
from .layout import make_printable
from .ranking import group_by
from .sources import Sources, split_sources

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verification:
    passed: list[Result]
    """One copy of each run."""
    problems: list[str]
    """One message per failed result, which names its file or directory."""


class _ValidRun(NamedTuple):
    result: Result
    image_set_hash: Hashable


def verify(*sources: Sources) -> Verification:
    """Recompute the metrics of each result in `sources`, which are directories or results, from its predictions."""
    directories, results = split_sources(sources)
    items: list[Path | Result] = [*find_result_files(directories), *results]
    if not items:
        raise create_no_results_error(directories)
    valid_runs, problems = [], []
    for item in items:
        try:
            result = item if isinstance(item, Result) else read_result(item)
            predictions, curves = read_predictions(result), read_curves(result.folder)
            if curves is None and result.label_picked_accuracy is not None:
                log.warning("%s has no %s, so its label-picked accuracy is unchecked.", result.folder, CURVES_FILENAME)
            if mismatches := [*find_inconsistencies(result, predictions, curves), *_find_identity_mismatches(result)]:
                raise UsageError(f"{result.folder}: {'; '.join(mismatches)}.")
            valid_runs.append(_ValidRun(result, predictions.image_set_hash))
        except UsageError as error:
            problems.append(str(error))
    copy_groups = group_by(valid_runs, lambda run: (run.result.identity.run_id, run.image_set_hash))
    unique_runs = [max(copies, key=lambda run: run.result.finished) for copies in copy_groups]
    passed_results = []
    # A label that was edited to match a prediction is detectable only by comparison with other runs on the same data.
    for data_runs in group_by(unique_runs, lambda run: run.result.identity.content):
        groups = [[run.result for run in runs] for runs in group_by(data_runs, lambda run: run.image_set_hash)]
        if len(groups) == 1:
            passed_results += groups[0]
        else:
            problems += _describe_label_conflicts(groups)
    return Verification(passed_results, list(dict.fromkeys(map(make_printable, problems))))


def _describe_label_conflicts(groups: list[list[Result]]) -> Iterator[str]:
    """Yield a failure message for every result in `groups`, which disagree on their image ids or labels.

    The largest group fails too, because a contributor could make incorrect labels the majority by adding seeds.
    """
    for number, results in enumerate(groups, 1):
        other_paths = format_truncated_list(
            [str(result.folder) for other in groups if other is not results for result in other], max_item_count=2
        )
        for result in results:
            yield (
                f"{result.folder}: its ids or labels differ from those of {other_paths}, "
                f"which have the same data digest. It is in group {number} of {len(groups)}. "
                "Rerun one result to find the correct group."
            )


def _find_identity_mismatches(result: Result) -> Iterator[str]:
    identity = result.identity
    for name in ("method", "dataset", "seed"):
        if getattr(result, name) != getattr(identity, name):
            yield f"its {name} differs from its identity"
    if result.class_names is not None and compute_digest(result.class_names) != identity.class_names:
        yield "its class names differ from its identity"
    if result.n > result.dataset_size:
        yield f"it has more images than its dataset: n={result.n} > dataset_size={result.dataset_size}"
    if result.n == result.dataset_size and identity.subset_seed is not None:
        yield "its n equals dataset_size, but its identity is that of a subset"
    if identity.uneven not in (None, (result.few_classes, result.long_tail)):
        yield "its few_classes and long_tail differ from its identity"
    for name, value in result.options.items():
        is_path = name not in identity.config and f"{identity.method}.{name}" in identity.files
        if not (is_path or _is_subset_of({name: value}, identity.config)):
            yield f"its option {name} differs from its identity"
    if _is_subset_of(PRESET_OPTION, identity.config) and not _is_subset_of(PRESET_OPTION, result.options):
        yield "its options omit the preset in its identity"


def _is_subset_of(options: object, config: object) -> bool:
    """Return whether every value in `options` is in `config`, recursively. `options` omits default values."""
    if isinstance(options, dict) and isinstance(config, dict):
        return all(name in config and _is_subset_of(value, config[name]) for name, value in options.items())
    if isinstance(options, list) and isinstance(config, list):
        return len(options) == len(config) and all(map(_is_subset_of, options, config, strict=True))
    return options == config
