"""Rendering a `Chart` with Matplotlib."""

import io
import itertools
import math
import textwrap
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from .chart_model import Chart, Series

COLORS = [f"C{index}" for index in range(10)]
MARKERS, LINE_STYLES = "osD^", ("-", "--", ":", "-.")
MAX_SERIES_COUNT = len(COLORS) * len(MARKERS)
"""The number of distinct (color, marker) styles for a ranking's entries."""
PANEL_WIDTH_INCHES, PANEL_HEIGHT_INCHES = 4.8, 3.5
MAX_PANEL_COLUMNS, MAX_RELIABILITY_COLUMNS, MAX_MARKERS_PER_LINE = 3, 4, 40
MAX_LABEL_CHARACTER_COUNT = 40
"""Series labels are wrapped to lines of this length."""
MAX_UNROTATED_TICK_CHARACTER_COUNT = 40
"""The x tick labels are rotated if their total length exceeds this count."""
LEGEND_STYLE: dict[str, Any] = {"loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}
RC_PARAMS: Any = {
    "text.parse_math": False,  # A `$` in a user's name is literal.
    "text.usetex": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
}


def render_chart(chart: Chart, format: str) -> bytes:
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure(layout="constrained")
        match chart.kind:
            case "gains":
                _draw_gains(figure, chart)
            case "reliability":
                _draw_reliability(figure, chart)
            case "cost" | "stream":
                _draw_overlay(figure, chart)
            case "sweep" | "curve":
                _draw_panels(figure, chart)
        if chart.subtitle:
            figure.suptitle(f"{chart.title}\n{chart.subtitle}", fontsize=10)
        else:
            figure.suptitle(chart.title)
        figure.text(0, 0, chart.note, fontsize=7, va="top")
        buffer = io.BytesIO()
        figure.savefig(buffer, format=format, dpi=150, bbox_inches="tight")
    return buffer.getvalue()


def _wrap_labels(chart: Chart) -> list[str]:
    return [textwrap.fill(series.label, MAX_LABEL_CHARACTER_COUNT) for series in chart.series]


def _draw_gains(figure: Figure, chart: Chart) -> None:
    labels = _wrap_labels(chart)
    figure.set_size_inches(6.4, 1.3 + len(labels) * (0.1 + 0.17 * max(label.count("\n") + 1 for label in labels)))
    axes = figure.add_subplot(xlabel=chart.x_label, ylim=(len(labels) - 0.5, -0.5))
    axes.set_yticks(range(len(labels)), labels)
    axes.axvline(0, color="black", linewidth=0.8)
    for index, series in enumerate(chart.series):
        axes.plot(series.x_interval, [index] * len(series.x_interval), color="C0", marker="|")
        axes.plot(series.x, index, "o", color="C0", fillstyle="full" if series.x_interval else "none")


def _draw_reliability(figure: Figure, chart: Chart) -> None:
    column_count = min(len(chart.series), MAX_RELIABILITY_COLUMNS)
    row_count = math.ceil(len(chart.series) / column_count)
    figure.set_size_inches(max(2.5 * column_count, 4), 2.6 * row_count + 0.8)
    figure.supxlabel(chart.x_label, fontsize=10)
    figure.supylabel(chart.y_label, fontsize=10)
    for index, (series, label) in enumerate(zip(chart.series, _wrap_labels(chart), strict=True), 1):
        axes = figure.add_subplot(row_count, column_count, index, xlim=(0, 100), ylim=(0, 100), aspect="equal")
        axes.set_title(f"{label}\n{series.annotation}", fontsize=8)
        axes.plot([0, 100], [0, 100], color="grey", linestyle="--", linewidth=0.8)
        axes.plot(series.x, series.y, marker="o", markersize=4, clip_on=False)


def _draw_overlay(figure: Figure, chart: Chart) -> None:
    figure.set_size_inches(5.2, 3.9)
    axes = figure.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label)
    handles = []
    for series in chart.series:
        style_index, color_index = divmod(series.row_index % MAX_SERIES_COUNT, len(COLORS))
        color = "black" if series.kind == "baseline" else COLORS[color_index]
        line_format = (MARKERS if len(series.x) == 1 else LINE_STYLES)[style_index]
        handles += axes.plot(series.x, series.y, line_format, color=color)
    if chart.kind == "cost":
        _scale_cost_axis(axes, [series.x[0] for series in chart.series])
    figure.legend(handles, _wrap_labels(chart), ncols=math.ceil(len(handles) / 20), **LEGEND_STYLE)


def _scale_cost_axis(axes: Axes, costs: list[float]) -> None:
    if max(costs) > 10 * min(costs):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(costs) < 1000 * min(costs) else (1,)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))  # The default formatter needs `text.parse_math`.
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:  # Start at zero, so that a difference of one percent does not span the plot.
        axes.set_xlim(0, 1.1 * max(costs))


def _draw_panels(figure: Figure, chart: Chart) -> None:
    column_count = 2 if len(chart.panels) == 4 else min(len(chart.panels), MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(chart.panels) / column_count)
    figure.set_size_inches(PANEL_WIDTH_INCHES * column_count, PANEL_HEIGHT_INCHES * row_count)
    labels = dict.fromkeys(series.label for series in chart.series if series.kind != "diagnostic")
    colors = dict(zip(labels, itertools.cycle(COLORS)))
    handles: dict[str, Artist] = {}
    for index, (title, panel) in enumerate(chart.panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set(title=title, xlabel=chart.x_label, ylabel=chart.y_label)
        handles |= _draw_panel(axes, panel, colors, is_sweep=chart.kind == "sweep")
    figure.legend(handles.values(), handles, **LEGEND_STYLE)


def _draw_panel(axes: Axes, panel: list[Series], colors: dict[str, str], is_sweep: bool) -> dict[str, Artist]:
    """Draw `panel`, and return the legend handles by label."""
    x_values = list({str(x): x for series in panel for x in series.x}.values())
    is_numeric = all(type(x) in (int, float) for x in x_values)
    positions = {str(x): x if is_numeric else index for index, x in enumerate(x_values)}
    if is_sweep:
        if is_numeric and min(x_values) > 0 and max(x_values) > 8 * min(x_values):
            axes.set_xscale("log")
            axes.minorticks_off()
        rotation_degrees = 25 if sum(map(len, positions)) > MAX_UNROTATED_TICK_CHARACTER_COUNT else 0
        axes.set_xticks(
            list(positions.values()),
            list(positions),
            rotation=rotation_degrees,
            ha="right" if rotation_degrees else "center",
        )
        axes.margins(x=0.05 if is_numeric else 0.2)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    handles: dict[str, Artist] = {}
    color = ""
    for series in panel:
        is_diagnostic = series.kind == "diagnostic"
        if not is_diagnostic:  # A diagnostic series uses the preceding series' color.
            color = colors[series.label]
        if series.kind == "reference":
            handles[series.label] = axes.axhline(series.y[0], color=color, linestyle="--", linewidth=1.2)
            continue
        x = [positions[str(value)] for value in series.x]
        style = (":" if is_diagnostic else "-") if is_numeric else "none"
        marker = ("x" if is_diagnostic else "o") if len(x) <= MAX_MARKERS_PER_LINE else "none"
        (handles[series.label],) = axes.plot(x, series.y, color=color, linestyle=style, marker=marker, markersize=5)
        if series.y_std and any(series.y_std):
            axes.errorbar(x, series.y, series.y_std, fmt="none", ecolor=color, capsize=3)
    return handles
