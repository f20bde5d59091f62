"""The `tta-bench` command. Commands import their dependencies when they run, so `--help` starts quickly."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import tta_bench

from ..errors import UsageError
from . import cache, data, listing, new, options, predict, report, run, serve
from .options import create_option

app = typer.Typer(
    help="Compare test-time adaptation methods for vision-language models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"tta-bench {tta_bench.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


@app.command("demo")
def run_demo_command(
    backbone: Annotated[str | None, create_option(help="As for `run`. Default: ViT-B/32.", metavar="NAME|PATH")] = None,
    device: options.Device = None,
    out: Annotated[Path | None, create_option(help="Directory in which to keep the results.", metavar="DIR")] = None,
) -> None:
    """Compare four methods on 10 digit images. Takes about a minute and downloads no dataset."""
    from .demo import run_demo

    run_demo(backbone, device, out)


app.command("run")(run.run_methods)
app.command("predict")(predict.predict_classes)
app.command("embed")(run.embed_dataset)
app.command("train")(run.train_method)
app.command("generate")(run.generate_views)
app.command("serve")(serve.serve_backbone)
app.command("leaderboard")(report.write_leaderboard)
app.command("compare")(report.compare_methods)
app.command("plot")(report.plot_results)
app.command("list")(listing.list_names)
app.add_typer(new.app, name="new")
app.add_typer(data.app, name="data")
app.add_typer(cache.app, name="cache")


def _configure_output_encoding() -> None:
    """Write UTF-8 to files and pipes. A terminal keeps its encoding, and unencodable characters are escaped."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    _configure_output_encoding()
    logger = logging.getLogger("tta_bench")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    try:
        app()
    except UsageError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
