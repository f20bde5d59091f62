"""Rendering the leaderboard as one self-contained HTML file."""

from collections.abc import Sequence
from typing import Any

from ..chart_model import Chart
from ..gains import Gains
from ..layout import Table, make_printable, to_cell
from ..ranking import Ranking
from ..ranking_charts import build_ranking_charts, format_entry_labels


def render_html(tables: Sequence[Table], gains: Gains) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Slow to import, and only this format needs it.

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=lambda value: make_printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["to_cell"] = to_cell
    rankings = [table.rankings[0] for table in tables if table.kind == "ranking"]
    entries = [entry for ranking in rankings for entry in ranking.entries]
    return environment.get_template("page.html").render(
        ranked_tables=[table for table in tables if table.kind != "unranked"],
        unranked_tables=[table for table in tables if table.kind == "unranked"],
        run_count=sum(len(entry.runs) for entry in entries),
        filter_choices={
            "dataset": sorted({ranking.dataset_name for ranking in rankings}),
            "access": sorted({entry.first_run.access for entry in entries}),
            "protocol": sorted({entry.first_run.protocol for entry in entries}),
            "supervision": sorted({entry.first_run.supervision or "none" for entry in entries}),
            "prompts": sorted({entry.first_run.prompts for entry in entries}),
        },
        plots=[_serialize_ranking(ranking, gains) for ranking in rankings],
    )


def _serialize_ranking(ranking: Ranking, gains: Gains) -> dict[str, Any]:
    return {
        "labels": format_entry_labels(ranking),
        "baselines": [index for index, entry in enumerate(ranking.entries) if entry in gains.baselines],
        "charts": list(map(_serialize_chart, build_ranking_charts(ranking, gains))),
    }


def _serialize_chart(chart: Chart) -> dict[str, Any]:
    """Return the JSON that charts.js draws, in which a gain's `x` is followed by the bounds of its interval."""
    series = [{"row": item.row_index, "x": [*item.x, *item.x_interval], "y": item.y} for item in chart.series]
    return {name: getattr(chart, name) for name in ("kind", "name", "title", "x_label", "y_label")} | {"series": series}
