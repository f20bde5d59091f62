"""The `plot` command: writing the charts of stored results to files."""

import itertools
import logging
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import get_args

from ..errors import UsageError, format_unknown_name
from ..files import expand_user_path, reject_file_name
from ..results.predictions import read_curves
from ..results.schema import Curves
from .chart_model import Chart, RankingChartKind
from .chart_renderer import MAX_SERIES_COUNT, render_chart
from .filters import Names, apply_filters
from .gains import compute_gains
from .method_charts import build_method_charts
from .outputs import append_checksum, check_output_paths, has_plot_structure, write_outputs
from .ranking import Ranking, rank_results
from .ranking_charts import build_ranking_charts
from .sources import Sources, collect_results

FORMATS = ("png", "pdf", "svg")
KINDS = (*get_args(RankingChartKind), "sweeps")

log = logging.getLogger(__name__)


def plot(
    *sources: Sources,
    output: str | Path = "plots",
    format: str = "png",
    kinds: str | Iterable[str] | None = None,
    baseline: str | None = None,
    methods: Names = None,
    datasets: Names = None,
    latest: bool = False,
    force: bool = False,
) -> list[Path]:
    """Plot `sources`, which are directories or results, and return the files written in the directory `output`.

    `kinds` are "gains", "cost", "reliability", "stream" and "sweeps". By default all are drawn, the first four
    for each ranking of several methods. `baseline`, `methods`, `datasets`, `latest` and `force` are as for
    `leaderboard`.
    """
    if format not in FORMATS:
        raise UsageError(format_unknown_name("format", format, FORMATS))
    selected_kinds = [kinds] if isinstance(kinds, str) else list(kinds or KINDS)
    for kind in selected_kinds:
        if kind not in KINDS:
            raise UsageError(format_unknown_name("kind", kind, KINDS))
    output_directory = expand_user_path(output)
    reject_file_name(output_directory, "--output", "Set the file type with --format.")
    rankings = rank_results(collect_results(sources), latest)
    gains = compute_gains(rankings, baseline)
    rankings, _ = apply_filters(rankings, methods, datasets)
    charts = build_method_charts(rankings, dict(_read_all_curves(rankings))) if "sweeps" in selected_kinds else []
    for ranking in rankings:
        if kinds or len({entry.first_run.method for entry in ranking.all_entries}) > 1:
            ranking_charts = build_ranking_charts(ranking, gains, MAX_SERIES_COUNT)
            charts += [chart for chart in ranking_charts if chart.kind in selected_kinds]
    contents: dict[str, bytes] = {}
    for chart in charts:
        contents[_create_filename(chart, format, contents)] = append_checksum(render_chart(chart, format), format)
    paths = [output_directory / filename for filename in contents]
    check_output_paths(paths, has_plot_structure, "plot", force)
    if contents:
        write_outputs(output_directory, contents)
    return paths


def _read_all_curves(rankings: list[Ranking]) -> Iterator[tuple[str, Curves]]:
    for run in (run for ranking in rankings for entry in ranking.entries for run in entry.runs):
        try:
            if curves := read_curves(run.folder):
                yield run.identity.run_id, curves
        except UsageError as error:
            log.warning("Skipped: %s", error)


def _create_filename(chart: Chart, format: str, used_filenames: Container[str]) -> str:
    """Return a portable file name for `chart`, with a numeric suffix if it is in `used_filenames`."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", f"{chart.name}-{chart.subtitle.replace(',', '')}").strip("-")[:120]
    filenames = (f"{stem}{f'-{number}' if number > 1 else ''}.{format}" for number in itertools.count(1))
    return next(filename for filename in filenames if filename not in used_filenames)
