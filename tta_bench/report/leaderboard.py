"""The `leaderboard` command: rendering stored results in any output format."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from ..errors import UsageError, format_unknown_name
from ..files import expand_user_path
from .filters import Names, apply_filters
from .formats.html import render_html
from .formats.latex import render_latex
from .formats.markdown import render_markdown
from .formats.records import render_csv, render_json
from .formats.terminal import render_table
from .gains import Gains, compute_gains
from .layout import Table
from .outputs import append_checksum, check_output_paths, has_table_structure, write_outputs
from .ranking import Ranking, rank_results
from .reported import Paper, build_reported_tables, load_reported_papers
from .sources import Sources, collect_results, flatten_sources
from .tables import build_tables

FORMATS = {".txt": "terminal", ".md": "markdown", ".csv": "csv", ".json": "json", ".tex": "latex", ".html": "html"}
TABLE_WRITERS: dict[str, Callable[[Sequence[Table]], str]] = {
    "terminal": lambda tables: "\n".join(map(render_table, tables)),
    "markdown": lambda tables: "\n".join(map(render_markdown, tables)),
    "latex": render_latex,
}


def leaderboard(
    *sources: Sources,
    format: str | None = None,
    output: str | Path | Sequence[str | Path] | None = None,
    reported: bool = False,
    baseline: str | None = None,
    methods: Names = None,
    datasets: Names = None,
    latest: bool = False,
    force: bool = False,
) -> str:
    """Return the leaderboard of `sources`, which are directories or the results that `evaluate` returned.

    `format` is "terminal", "markdown", "csv", "json", "latex" or "html". By default it follows the suffix of `output`,
    the file to write. With several files, the first one's text is returned. `reported` adds separate tables of the
    results that papers report. Gains are relative to the method `baseline`, by default zero-shot. `methods` and
    `datasets` filter the rows, and `latest` keeps only the newest version of each method's code. `force` replaces an
    `output` that is not an unedited output of this function.
    """
    if format is not None and format not in FORMATS.values():
        raise UsageError(format_unknown_name("format", format, FORMATS.values()))
    paths = [expand_user_path(path) for path in ([output] if isinstance(output, str | PathLike) else output or [])]
    formats = [format or _infer_format(path) for path in paths] or [format or "terminal"]
    if "csv" in formats and reported:
        raise UsageError(
            "--reported cannot be used with CSV, whose single table holds only measured results. Use markdown."
        )
    check_output_paths(paths, has_table_structure, "leaderboard", force)
    items = flatten_sources(sources)
    rankings = rank_results(collect_results(items) if items or not reported else [], latest)
    gains, papers = compute_gains(rankings, baseline), load_reported_papers() if reported else []
    rankings, papers = apply_filters(rankings, methods, datasets, papers)
    texts = [
        append_checksum(_render_leaderboard(name, rankings, gains, papers).encode(), name).decode() for name in formats
    ]
    for path, text in zip(paths, texts, strict=False):
        write_outputs(path.parent, {path.name: text.encode()})
    return texts[0]


def _render_leaderboard(format: str, rankings: list[Ranking], gains: Gains, papers: list[Paper]) -> str:
    if format == "csv":
        return render_csv(rankings, gains)
    if format == "json":
        return render_json(rankings, gains, papers)
    tables = build_tables(rankings, gains) + build_reported_tables(papers)
    return render_html(tables, gains) if format == "html" else TABLE_WRITERS[format](tables)


def _infer_format(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise UsageError(
            f"Cannot infer the format of {path}. Pass --format, or use a suffix among {', '.join(FORMATS)}."
        )
    return FORMATS[path.suffix.lower()]
