"""The charts that compare the entries of one ranking."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..results.metrics import CALIBRATION_BIN_COUNT, assign_calibration_bins
from .chart_model import Chart, RankingChartKind, Series
from .gains import Gains
from .layout import make_printable
from .ranking import Entry, Ranking
from .tables import DEVELOPED_MARK, format_hardware_note, format_notes

STREAM_POINT_COUNT, RELIABILITY_BIN_COUNT, MIN_IMAGES_PER_BIN = 50, 10, 5
ACCURACY_LABEL = "Accuracy (%)"

Coordinates = tuple[list[float], list[float]]


def format_entry_labels(ranking: Ranking) -> list[str]:
    prompts_differ = len({entry.first_run.prompts for entry in ranking.entries}) > 1
    return [
        make_printable(
            entry.title
            + (f", {entry.first_run.prompts}" if prompts_differ else "")
            + (DEVELOPED_MARK if entry.developed_on_dataset else "")
        )
        for entry in ranking.entries
    ]


def build_ranking_charts(ranking: Ranking, gains: Gains, max_series_count: int | None = None) -> Iterator[Chart]:
    """Yield the charts that have data, each limited to its best `max_series_count` entries."""
    entries, labels = ranking.entries, format_entry_labels(ranking)

    def build_series(compute_coordinates: Callable[[Entry], Coordinates]) -> list[Series]:
        all_series = (
            Series(
                labels[index],
                *compute_coordinates(entry),
                "baseline" if entry in gains.baselines else "measured",
                index,
            )
            for index, entry in enumerate(entries)
        )
        return [series for series in all_series if series.x]

    def build_chart(
        kind: RankingChartKind, name: str, title: str, x_label: str, y_label: str, all_series: list[Series]
    ) -> Chart:
        panel = all_series[:max_series_count]
        drawn_entries = [entries[series.row_index] for series in panel]
        note = format_notes(
            drawn_entries,
            f"The best {len(panel)} of {len(all_series)} are drawn." if len(panel) < len(all_series) else "",
            format_hardware_note(drawn_entries) if kind == "cost" else "",
        )
        return Chart(kind, name, title, x_label, y_label, {"": panel}, ranking.title, note)

    if panel := list(_build_gain_series(entries, labels, gains)):
        title = f"Gain over {make_printable(gains.baseline_name)}"
        yield build_chart("gains", "gains", title, _format_gain_axis_label(panel), "", panel)
    if panel := build_series(lambda entry: _compute_cost_point(entry.seconds_per_image, entry)):
        yield build_chart(
            "cost", "accuracy-by-time", "Accuracy against time", "Seconds per image", ACCURACY_LABEL, panel
        )
    panel = build_series(lambda entry: _compute_cost_point(entry.queries_per_image, entry))
    if len({series.x[0] for series in panel}) > 1:
        title = "Accuracy against queries"
        yield build_chart("cost", "accuracy-by-queries", title, "Queries per image", ACCURACY_LABEL, panel)
    if panel := build_series(_compute_reliability_curve):
        panel = [replace(series, annotation=f"ECE {entries[series.row_index].ece:.2f}") for series in panel]
        yield build_chart("reliability", "reliability", "Reliability", "Confidence (%)", ACCURACY_LABEL, panel)
    if panel := build_series(_compute_cumulative_accuracy):
        yield build_chart("stream", "stream", "Cumulative accuracy", "Images processed", ACCURACY_LABEL, panel)


def _build_gain_series(entries: list[Entry], labels: list[str], gains: Gains) -> Iterator[Series]:
    for index, entry in enumerate(entries):
        if gain := gains.by_entry.get(entry):
            bounds = [gain.interval.low, gain.interval.high] if gain.interval else []
            x_interval = tuple(_round_values([bound for bound in bounds if bound is not None]))
            yield Series(labels[index], _round_values([gain.points]), [], row_index=index, x_interval=x_interval)


def _format_gain_axis_label(panel: list[Series]) -> str:
    has_interval = [bool(series.x_interval) for series in panel]
    if not any(has_interval):
        return "Points, with no interval"
    return "Points, with the paired 95% interval" + ("" if all(has_interval) else " (hollow: none)")


def _compute_cost_point(cost: float | None, entry: Entry) -> Coordinates:
    """Return ([cost], [accuracy]). The x list is empty if `cost` is None or 0, which a log axis cannot show."""
    return [float(f"{cost:.4g}")] if cost else [], _round_values([entry.accuracy])


def _compute_reliability_curve(entry: Entry) -> Coordinates:
    """Return each confidence bin's mean confidence and accuracy over all seeds. Bins with few images are omitted."""
    if not entry.predictions:
        return [], []
    confidences = np.concatenate([predictions.confidences for predictions in entry.predictions])
    is_correct = np.concatenate([predictions.is_correct for predictions in entry.predictions])
    bins = assign_calibration_bins(confidences) // (CALIBRATION_BIN_COUNT // RELIABILITY_BIN_COUNT)
    bin_counts = np.bincount(bins)
    min_bin_size = min(MIN_IMAGES_PER_BIN, entry.first_run.n / RELIABILITY_BIN_COUNT) * len(entry.predictions)
    has_enough_images = bin_counts >= min_bin_size
    x, y = (
        _round_values(100 * np.bincount(bins, values)[has_enough_images] / bin_counts[has_enough_images])
        for values in (confidences, is_correct)
    )
    return x, y


def _compute_cumulative_accuracy(entry: Entry) -> Coordinates:
    """Return prefix lengths of the stream, and the accuracy on each prefix as the mean over seeds."""
    if not entry.predictions:
        return [], []
    fractional_lengths = np.arange(1, STREAM_POINT_COUNT + 1) * entry.first_run.n / STREAM_POINT_COUNT
    lengths = np.unique(np.ceil(fractional_lengths).astype(int))
    correct_counts = np.mean([predictions.is_correct_in_stream_order for predictions in entry.predictions], 0).cumsum()
    return list(lengths.tolist()), _round_values(100 * correct_counts[lengths - 1] / lengths)


def _round_values(values: ArrayLike) -> list[float]:
    return np.round(np.asarray(values), 2).tolist()
