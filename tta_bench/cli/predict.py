"""The `predict` command."""

from pathlib import Path
from typing import Annotated

import typer

import tta_bench

from . import options
from .options import create_option


def predict_classes(
    directory: Annotated[
        Path, typer.Argument(help="A directory, searched recursively.", metavar="DIR", show_default=False)
    ],
    classes: Annotated[Path, create_option(help="A text file with one class name per line.", metavar="FILE")],
    method: Annotated[
        str,
        create_option(
            "-m",
            "--method",
            help="NAME or FILE.py:CLASS, then any :option=value,... Default: zeroshot.",
            metavar="METHOD",
        ),
    ] = "zeroshot",
    output: Annotated[
        Path | None, create_option(help="Write this file instead of printing.", metavar="FILE.csv")
    ] = None,
    save_prompt: Annotated[
        Path | None, create_option(help="Export the tuned prompt, for --prompts.", metavar="FILE.safetensors")
    ] = None,
    template: options.Template = None,
    prompts: options.Prompts = None,
    class_position: options.ClassPosition = None,
    backbone: options.Backbone = None,
    architecture: options.Architecture = None,
    seed: Annotated[int | None, create_option(help="Seed of the image order. Default: 0.", metavar="N")] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    server: options.Server = None,
    server_wait: options.ServerWait = None,
    max_queries: options.MaxQueries = None,
    workers: options.Workers = None,
    no_cache: options.NoCache = False,
    force: Annotated[bool, create_option("--force", help="Overwrite existing output files.")] = False,
) -> None:
    """Classify a directory of unlabelled images."""
    from ..runs.prediction import format_predictions_csv

    predictions = tta_bench.predict(
        directory,
        classes,
        method,
        output=output,
        save_prompt=save_prompt,
        template=template,
        prompts=prompts,
        class_position=class_position,
        backbone=backbone,
        architecture=architecture,
        seed=seed,
        device=device,
        precision=precision,
        server=server,
        server_wait=server_wait,
        max_queries=max_queries,
        workers=workers,
        cache=not no_cache,
        force=force,
    )
    if output is None:
        typer.echo(format_predictions_csv(predictions), nl=False)
    else:
        typer.echo(f"Classified {len(predictions):,} images: {output}", err=True)
