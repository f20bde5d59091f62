"""The charts of one method: accuracy against each swept option, and its curves over the stream."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean
from typing import Any

from ..results.schema import Curves
from .chart_model import Chart, Series
from .ranking import Entry, Ranking, group_by

LABEL_PICKED_LABEL = "label-picked (diagnostic)"
MAX_REFERENCES_PER_METHOD, MAX_CURVE_POINTS = 3, 80
CURVE_CHARTS = [
    # The chart's name, the field of `Curves`, and the axis labels.
    ("loss", "loss", "Step", "Loss"),
    ("batch-accuracy", "batch_accuracy", "Batch", "Accuracy (%)"),
    ("batch-label-picked", "batch_label_picked_accuracy", "Batch", f"Accuracy (%), {LABEL_PICKED_LABEL}"),
]

SweepAxis = list[str]
"""The names of settings that vary together, such as `text_dim` and `vision_dim`."""


@dataclass(frozen=True)
class _Point:
    dataset: str
    entry: Entry
    settings: dict[str, Any]
    """Every setting that can distinguish two entries of one method."""


def build_method_charts(rankings: list[Ranking], curves_by_run_id: Mapping[str, Curves]) -> list[Chart]:
    points = [_create_point(ranking, entry) for ranking in rankings for entry in ranking.entries]
    charts = []
    for method_points in group_by(points, attrgetter("entry.first_run.method")):
        axes, method = _find_axes(method_points), method_points[0].entry.first_run.method
        other_points = [point for point in points if point.entry.first_run.method != method]
        charts += [_build_sweep_chart(method_points, axis, axes, other_points) for axis in axes if axis != ["version"]]
        charts += _build_curve_charts(method_points, axes, curves_by_run_id)
    return sorted(charts, key=attrgetter("name"))


def _create_point(ranking: Ranking, entry: Entry) -> _Point:
    run = entry.first_run
    context = {"prompts": run.prompts, "model": ranking.model, "version": " ".join(entry.version_tags)}
    return _Point(ranking.dataset, entry, run.identity.config | run.options | context)


def _find_axes(points: list[_Point]) -> list[SweepAxis]:
    """Return the settings that vary within a dataset, as axes. Settings with equal values at all points share one."""

    def serialize_values(name: str, points: list[_Point]) -> tuple[str, ...]:
        return tuple(json.dumps(point.settings.get(name), sort_keys=True) for point in points)

    names = dict.fromkeys(name for point in points for name in point.settings)
    dataset_groups = group_by(points, attrgetter("dataset"))
    varying_names = [
        name for name in names if any(len({*serialize_values(name, group)}) > 1 for group in dataset_groups)
    ]
    return group_by(varying_names, lambda name: serialize_values(name, points))


def _get_sort_key(point: _Point, axes: list[SweepAxis]) -> list[tuple[float, str]]:
    values = (point.settings.get(axis[0]) for axis in axes)
    return [(value, "") if isinstance(value, int | float) else (0, str(value)) for value in values]


def _format_label(point: _Point, axes: list[SweepAxis], default: str = "") -> str:
    run = point.entry.first_run
    label = ", ".join(f"{'='.join(axis)}={point.settings.get(axis[0])}" for axis in axes) or default or run.method
    return label + (" (supervised)" if run.supervision else "")


def _format_title(points: list[_Point]) -> str:
    models = {point.settings["model"] for point in points}
    return ", ".join([points[0].entry.first_run.method, *(models if len(models) == 1 else [])])


def _build_sweep_chart(
    points: list[_Point], x_axis: SweepAxis, axes: list[SweepAxis], other_points: list[_Point]
) -> Chart:
    series_axes, panels = [axis for axis in axes if axis != x_axis], {}
    for dataset_points in group_by(points, attrgetter("dataset")):
        dataset_points.sort(key=lambda point: _get_sort_key(point, [*series_axes, x_axis]))
        panel = []
        for line in group_by(dataset_points, lambda point: _format_label(point, series_axes)):
            x, entries = [point.settings.get(x_axis[0]) for point in line], [point.entry for point in line]
            y, y_std = [entry.accuracy for entry in entries], [entry.accuracy_std or 0 for entry in entries]
            panel.append(Series(_format_label(line[0], series_axes), x, y, y_std=y_std))
            label_picked_accuracies = [value for entry in entries if (value := entry.label_picked_accuracy) is not None]
            if len(label_picked_accuracies) == len(x):
                panel.append(Series(LABEL_PICKED_LABEL, x, label_picked_accuracies, "diagnostic"))
        panels[dataset_points[0].dataset] = [*panel, *_build_references(dataset_points, other_points)]
    name = f"{points[0].entry.first_run.method}-accuracy-by-{'-'.join(x_axis)}"
    return Chart("sweep", name, _format_title(points), " = ".join(x_axis), "Accuracy (%)", panels)


def _build_references(points: list[_Point], other_points: list[_Point]) -> Iterator[Series]:
    """Yield the accuracies of the `other_points` that have the dataset and model of `points`."""
    dataset, models = points[0].dataset, {point.settings["model"] for point in points}
    comparable_points = [
        point for point in other_points if point.dataset == dataset and {point.settings["model"]} == models
    ]
    for method_points in group_by(comparable_points, attrgetter("entry.first_run.method")):
        if len(method_points) <= MAX_REFERENCES_PER_METHOD:
            for point in method_points:
                suffix = f", {point.settings['prompts']}" if len(method_points) > 1 else ""
                label = _format_label(point, [], point.entry.label) + suffix
                yield Series(label, [], [point.entry.accuracy], "reference")


def _build_curve_charts(points: list[_Point], axes: list[SweepAxis], curves: Mapping[str, Curves]) -> Iterator[Chart]:
    method, title = points[0].entry.first_run.method, _format_title(points)
    points = sorted(points, key=lambda point: (point.dataset, _get_sort_key(point, axes)))
    for name, field_name, x_label, y_label in CURVE_CHARTS:
        panels: dict[str, list[Series]] = {}
        for point in points:
            seed_curves = [curves[run.identity.run_id] for run in point.entry.runs if run.identity.run_id in curves]
            if means := [fmean(values) for values in zip(*map(attrgetter(field_name), seed_curves), strict=False)]:
                x, y = _downsample_curve(means, len(seed_curves[0].batch_accuracy))
                panels.setdefault(point.dataset, []).append(Series(_format_label(point, axes), x, y))
        if panels:
            yield Chart("curve", f"{method}-{name}", title, x_label, y_label, panels)


def _downsample_curve(values: list[float], batch_count: int) -> tuple[list[int], list[float]]:
    """Return the x and y values of a curve, averaged over windows if it has over `MAX_CURVE_POINTS` values.

    A window spans whole batches, because the loss can change abruptly between the steps of one batch.
    """
    window_size = 1
    if len(values) > MAX_CURVE_POINTS:
        window_size = max(1, len(values) // max(1, batch_count)) * math.ceil(batch_count / MAX_CURVE_POINTS)
    starts = range(0, len(values), window_size)
    window_ends = [min(start + window_size, len(values)) for start in starts]
    return window_ends, [fmean(values[start : start + window_size]) for start in starts]
