"""The commands that read stored results: `leaderboard`, `compare` and `plot`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import tta_bench

from ..errors import UsageError, format_unknown_name
from . import options
from .options import create_option

DEFAULT_RESULTS_DIRECTORY = Path("results")
Baseline = Annotated[
    str | None, create_option(help="The method against which gains are computed. Default: zeroshot.", metavar="METHOD")
]
MethodFilter = Annotated[
    list[str] | None,
    create_option(
        "-m", "--method", help="Keep only this method, by its label in the tables. Repeatable.", metavar="NAME"
    ),
]
DatasetFilter = Annotated[
    list[str] | None, create_option("-d", "--dataset", help="Keep only this dataset. Repeatable.", metavar="NAME")
]
Latest = Annotated[bool, create_option("--latest", help="Keep only the code version of each method's newest result.")]
Force = Annotated[
    bool, create_option("--force", help="Overwrite files that tta-bench did not write or that were edited.")
]


def write_leaderboard(
    directories: options.ResultDirectories = None,
    format: Annotated[
        str | None,
        create_option(help="terminal, markdown, csv, json, latex or html. Default: from the suffix of --output."),
    ] = None,
    output: Annotated[
        list[Path] | None, create_option(help="Write this file instead of printing. Repeatable.", metavar="FILE")
    ] = None,
    reported: Annotated[bool, create_option("--reported", help="Add separate tables of published figures.")] = False,
    baseline: Baseline = None,
    methods: MethodFilter = None,
    datasets: DatasetFilter = None,
    latest: Latest = False,
    verify: Annotated[
        bool,
        create_option("--verify", help="Recompute all metrics. If a result fails, omit it and exit with status 1."),
    ] = False,
    force: Force = False,
) -> None:
    """Create tables, or an HTML page with plots, from stored results."""
    sources = directories or (
        [] if reported and not verify and not DEFAULT_RESULTS_DIRECTORY.is_dir() else [DEFAULT_RESULTS_DIRECTORY]
    )
    verification = tta_bench.verify(sources) if verify else None
    if verification:
        result_count = len(verification.passed) + len(verification.problems)
        lines = [
            *(f"Failed: {problem}" for problem in verification.problems),
            f"Verified {len(verification.passed)} of {result_count} results.",
        ]
        typer.echo("\n".join(lines), err=True)
    if not verification or verification.passed:
        valid_sources = verification.passed if verification else sources
        text = tta_bench.leaderboard(
            valid_sources,
            format=format,
            output=output,
            reported=reported,
            baseline=baseline,
            methods=methods,
            datasets=datasets,
            latest=latest,
            force=force,
        )
        if output:
            typer.echo(f"Wrote {', '.join(map(str, output))}", err=True)
        else:
            typer.echo(text, nl=False)
    if verification and verification.problems:
        raise typer.Exit(1)


def compare_methods(
    a: Annotated[str, Argument(help="The baseline: a method's label, or a directory of its results.", metavar="A")],
    b: Annotated[str, Argument(help="The method to test against A, in the same form.", metavar="B")],
    results: Annotated[
        list[Path] | None,
        create_option(help="A directory in which to look up A and B. Repeatable. Default: results.", metavar="DIR"),
    ] = None,
    classes: Annotated[
        int, create_option(help="Number of improved and degraded classes to list. Default: 10.", metavar="N")
    ] = 10,
    format: Annotated[str, create_option(help="terminal, markdown or latex. Default: terminal.")] = "terminal",
    latest: Latest = False,
) -> None:
    """Test whether B differs significantly from A, and list the classes that changed most."""
    from ..report.leaderboard import TABLE_WRITERS

    if format not in TABLE_WRITERS:
        raise UsageError(format_unknown_name("format", format, TABLE_WRITERS))
    if classes < 0:
        raise UsageError(f"--classes must be 0 or more, not {classes}.")
    comparisons = tta_bench.compare(a, b, results or DEFAULT_RESULTS_DIRECTORY, latest=latest)
    tables = [table for comparison in comparisons for table in comparison.create_tables(classes)]
    typer.echo(TABLE_WRITERS[format](tables), nl=False)


def plot_results(
    directories: options.ResultDirectories = None,
    format: Annotated[str, create_option(help="png, pdf or svg. Default: png.")] = "png",
    output: Annotated[Path, create_option(help="The output directory. Default: plots.", metavar="DIR")] = Path("plots"),
    kind: Annotated[
        list[str] | None, create_option(help="gains, cost, reliability, stream or sweeps. Repeatable. Default: all.")
    ] = None,
    baseline: Baseline = None,
    methods: MethodFilter = None,
    datasets: DatasetFilter = None,
    latest: Latest = False,
    force: Force = False,
) -> None:
    """Plot gains, costs, reliability, streams and sweeps from stored results."""
    paths = tta_bench.plot(
        directories or DEFAULT_RESULTS_DIRECTORY,
        output=output,
        format=format,
        kinds=kind,
        baseline=baseline,
        methods=methods,
        datasets=datasets,
        latest=latest,
        force=force,
    )
    if not paths:
        raise UsageError(
            "Nothing to plot: no option that varies, no curves, and no methods to compare. "
            "Run a second method or `run --sweep`, or pass --kind reliability or --kind stream."
        )
    typer.echo("\n".join(map(str, paths)))
