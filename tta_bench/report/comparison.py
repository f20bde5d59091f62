"""Comparing two methods on the same images: whether they differ significantly, and on which classes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UsageError, format_truncated_list, format_unknown_name
from ..files import expand_user_path
from ..results.store import RESULT_FILENAME
from .formats.terminal import render_table
from .layout import Cell, Table, make_printable
from .predictions import create_image_mismatch_error, read_seed_predictions
from .ranking import Entry, Ranking, compute_data_digest, describe_stream, find_entries, list_labels, rank_results
from .sources import Sources, collect_results
from .statistics import MIN_SEED_COUNT, Difference, Outcomes, compute_paired_difference
from .tables import SEEDS_HINT, create_accuracy_cell, create_difference_cell, format_notes

Candidates = dict[Hashable, tuple[Ranking, list[Entry]]]
"""The entries that match one argument of `compare`, keyed by data, stream, weights and precision."""


@dataclass(frozen=True)
class ClassChange:
    name: str
    image_count: int
    accuracy_a: float
    accuracy_b: float
    corrected_count: float
    """The number of images that only B classifies correctly.

    With several seeds, this is the sum over images of max(0, mean accuracy of B - mean accuracy of A).
    """
    regressed_count: float
    """The number of images that only A classifies correctly, weighted like `corrected_count`."""

    @property
    def net_change(self) -> float:
        return round(self.corrected_count - self.regressed_count, 6)


@dataclass(frozen=True)
class Comparison:
    title: str
    a: Entry
    b: Entry
    difference: Difference
    """B minus A."""
    classes: list[ClassChange]
    """The classes in descending order of `net_change`."""
    sides_lacking_seeds: list[str]
    """Which of "A" and "B" have too few seeds for a significance test."""

    def __str__(self) -> str:
        return "\n".join(map(render_table, self.create_tables()))

    def create_tables(self, max_class_count: int = 10) -> list[Table]:
        """Return the summary, and tables of up to `max_class_count` improved and regressed classes."""
        rows: list[list[str | Cell]] = [
            [f"{side}: {entry.title}", entry.first_run.prompts, str(len(entry.runs)), create_accuracy_cell(entry)]
            for side, entry in [("A", self.a), ("B", self.b)]
        ]
        rows.append(["B - A [95%]", "", "", create_difference_cell(self.difference.points, self.difference)])
        note = format_notes([self.a, self.b], self._describe_significance(), self._describe_totals())
        tables = [Table(self.title, ["Method", "Prompts", "Seeds", "Accuracy"], rows, range(2), note)]
        for direction, sign in [("higher", 1), ("lower", -1)]:
            changes = [change for change in self.classes[::sign] if sign * change.net_change > 0]
            if class_rows := list(map(_format_class_row, changes[:max_class_count])):
                note = f"And {len(changes) - len(class_rows)} more." if len(changes) > len(class_rows) else ""
                header = ["Class", "Images", "Accuracy A", "Accuracy B", "Corrected", "Regressed"]
                tables.append(Table(f"Classes with {direction} accuracy under B", header, class_rows, range(1), note))
        return tables

    def _describe_totals(self) -> str:
        corrected_count = _format_count(sum(change.corrected_count for change in self.classes))
        regressed_count = _format_count(sum(change.regressed_count for change in self.classes))
        return f"Of {self.a.first_run.n:,} images, B corrected {corrected_count} and regressed on {regressed_count}."

    def _describe_significance(self) -> str:
        difference = self.difference
        if difference.p_value is None:
            return (
                f"Significance not tested: the accuracy of {' and '.join(self.sides_lacking_seeds)} can vary with the "
                f"seed, which sets the stream's order, so at least {MIN_SEED_COUNT} seeds are required. {SEEDS_HINT}"
            )
        p_value = "p < 0.001" if difference.p_value < 0.001 else f"p = {difference.p_value:.3f}"
        conclusion = f"B is significantly {'better' if difference.points > 0 else 'worse'} than A"
        conclusion = conclusion if difference.significant else "The difference is not significant"
        return f"{conclusion} at the 5% level ({p_value})."


def compare(a: Sources, b: Sources, results: Sources = "results", *, latest: bool = False) -> list[Comparison]:
    """Compare `b` with `a` on each dataset that both were run on.

    `a` and `b` are each a method's name in `results`, or a directory or list of one method's results. `latest` reads
    only the newest version of each method's code.
    """
    rankings = rank_results(collect_results([results]), latest) if _is_method_name(a) or _is_method_name(b) else []
    candidates_a, candidates_b = _find_candidates(a, rankings, latest), _find_candidates(b, rankings, latest)
    if candidates_a.keys().isdisjoint(candidates_b):
        titles_a, titles_b = (
            format_truncated_list([ranking.title for ranking, _ in candidates.values()], "; ")
            for candidates in (candidates_a, candidates_b)
        )
        raise UsageError(
            "A and B have no runs with the same images, class names, weights, precision and kind of stream. "
            + make_printable(f"A ran on {titles_a}. B ran on {titles_b}. Run both with the same settings.")
        )
    return [
        _compare_entries(ranking, _get_only_entry("A", ranking, entries), _get_only_entry("B", *candidates_b[key]))
        for key, (ranking, entries) in candidates_a.items()
        if key in candidates_b
    ]


def _is_method_name(source: Sources) -> bool:
    """Return whether `source` is a method name: a string that is not the path of a directory containing results."""
    if not isinstance(source, str):
        return False
    try:
        return not (expand_user_path(source).is_dir() and any(expand_user_path(source).rglob(RESULT_FILENAME)))
    except OSError:  # The name is too long for a path.
        return True


def _find_candidates(source: Sources, rankings: list[Ranking], latest: bool) -> Candidates:
    name = str(source) if _is_method_name(source) else None
    matches = find_entries(rankings, name) if name else []
    candidates: Candidates = {}
    for ranking in rank_results(collect_results([source]), latest) if name is None else rankings:
        if entries := [entry for entry in ranking.entries if name is None or entry in matches]:
            run = ranking.first_run
            key = compute_data_digest(run), describe_stream(run), run.identity.weights, run.identity.precision
            candidates[key] = ranking, entries
    if not candidates:
        message = format_unknown_name("method", str(name), list_labels(rankings))
        raise UsageError(make_printable(f"{message} A directory of results is also accepted."))
    return candidates


def _get_only_entry(side: str, ranking: Ranking, entries: Sequence[Entry]) -> Entry:
    if len(entries) > 1:
        choices = format_truncated_list([f"'{entry.full_name}'" for entry in entries], max_item_count=10)
        message = f"{side} matches {len(entries)} methods on {ranking.title}. Specify one of {choices}."
        raise UsageError(make_printable(message))
    return entries[0]


def _compare_entries(ranking: Ranking, a: Entry, b: Entry) -> Comparison:
    predictions_a, predictions_b = read_seed_predictions(a.runs), read_seed_predictions(b.runs)
    if predictions_a[0].image_set_hash != predictions_b[0].image_set_hash:
        raise create_image_mismatch_error(a.first_run, b.first_run)
    outcomes = {"A": Outcomes.from_runs(a.runs, predictions_a), "B": Outcomes.from_runs(b.runs, predictions_b)}
    correct_a, correct_b = outcomes["A"].correct.mean(0), outcomes["B"].correct.mean(0)
    labels, class_indices, image_counts = np.unique(predictions_a[0].labels, return_inverse=True, return_counts=True)
    per_image_values = [correct_a, correct_b, (correct_b - correct_a).clip(min=0), (correct_a - correct_b).clip(min=0)]
    sums = np.stack([np.bincount(class_indices, weights=values) for values in per_image_values], 1).tolist()
    runs = [run for entry in (a, b, *ranking.entries) for run in entry.runs]
    class_names = dict(enumerate(next((run.class_names for run in runs if run.class_names), [])))
    classes = [
        ClassChange(
            class_names.get(label, f"class {label}"),
            image_count,
            100 * sum_a / image_count,
            100 * sum_b / image_count,
            *changes,
        )
        for label, image_count, (sum_a, sum_b, *changes) in zip(
            labels.tolist(), image_counts.tolist(), sums, strict=True
        )
    ]
    classes.sort(key=lambda change: -change.net_change)
    sides_lacking_seeds = [side for side in outcomes if not outcomes[side].has_enough_seeds]
    return Comparison(ranking.title, a, b, compute_paired_difference(*outcomes.values()), classes, sides_lacking_seeds)


def _format_class_row(change: ClassChange) -> list[str]:
    accuracies = f"{change.accuracy_a:.2f}", f"{change.accuracy_b:.2f}"
    counts = map(_format_count, [change.corrected_count, change.regressed_count])
    return [change.name, f"{change.image_count:,}", *accuracies, *counts]


def _format_count(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")
