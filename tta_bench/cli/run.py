"""The commands that use the model: `run`, `embed`, `generate` and `train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import tta_bench

from ..errors import RunsFailed, UsageError
from . import options
from .options import create_option


def run_methods(
    methods: options.Methods = None,
    datasets: options.Datasets = None,
    data_root: options.DataRoot = None,
    backbone: options.Backbone = None,
    architecture: options.Architecture = None,
    template: options.Template = None,
    prompts: options.Prompts = None,
    class_position: options.ClassPosition = None,
    seeds: Annotated[
        list[int] | None,
        create_option("--seed", help="Seed of the order, views and method. Repeatable. Default: 0.", metavar="N"),
    ] = None,
    subset: options.Subset = None,
    skip_trained: Annotated[
        bool, create_option("--skip-trained", help="Exclude the training images of all checkpoints.")
    ] = False,
    few_classes: Annotated[int | None, create_option(help="Keep only the images of N classes.", metavar="N")] = None,
    long_tail: Annotated[
        float | None,
        create_option(help="Subsample the classes geometrically, from 1 down to 1/RATIO.", metavar="RATIO"),
    ] = None,
    limit: options.Limit = None,
    subset_seed: options.SubsetSeed = None,
    order: Annotated[str | None, create_option(help="shuffled, class-sorted or dirichlet. Default: shuffled.")] = None,
    concentration: Annotated[
        float | None,
        create_option(help="For dirichlet: a lower value gives longer single-class bursts. Default: 0.1.", metavar="X"),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        create_option(help="Run and plot each value of an option. Repeatable.", metavar="NAME=A,B,..."),
    ] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    server: options.Server = None,
    server_wait: options.ServerWait = None,
    max_queries: options.MaxQueries = None,
    workers: options.Workers = None,
    executor: Annotated[
        str | None, create_option(help="serial, or ray to use every GPU of a machine or cluster.")
    ] = None,
    shard: Annotated[str | None, create_option(help="Execute shard I of N, as in a job array.", metavar="I/N")] = None,
    no_cache: options.NoCache = False,
    force: Annotated[bool, create_option("--force", help="Repeat runs that are already stored.")] = False,
    dry_run: Annotated[
        bool, create_option("--dry-run", help="List the runs and their query counts without executing them.")
    ] = False,
    config: options.Config = None,
    out: Annotated[Path | None, create_option(help="The results directory. Default: results.", metavar="DIR")] = None,
) -> None:
    """Evaluate methods on datasets, store the results and print their table."""
    overrides = {
        "methods": methods or None,
        "datasets": datasets or None,
        "data_root": data_root,
        "backbone": backbone,
        "architecture": architecture,
        "template": template,
        "prompts": prompts,
        "class_position": class_position,
        "seeds": seeds or None,
        "subset": subset,
        "skip_trained": skip_trained or None,
        "few_classes": few_classes,
        "long_tail": long_tail,
        "limit": limit,
        "subset_seed": subset_seed,
        "order": order,
        "concentration": concentration,
        "sweep": options.parse_sweeps(sweep),
        "device": device,
        "precision": precision,
        "server": server,
        "server_wait": server_wait,
        "max_queries": max_queries,
        "workers": workers,
        "executor": executor,
        "shard": shard,
        "cache": False if no_cache else None,
        "force": force or None,
        "out": out,
    }
    if dry_run:
        _print_plan(config, overrides)
    else:
        _run_and_report(config, overrides)


def _run_and_report(config: Path | None, overrides: dict[str, Any]) -> None:
    from ..config.loading import load_settings

    settings_groups = load_settings(config, overrides)
    # Imported after validation, so that invalid settings are reported without waiting for torch.
    from ..runs.command import execute_all_runs

    try:
        results = execute_all_runs(settings_groups)
    except KeyboardInterrupt:
        typer.echo("\nInterrupted. Run the same command to resume.", err=True)
        raise
    except RunsFailed as error:
        typer.echo(tta_bench.leaderboard(error.results) if error.results else "", nl=False)
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if all(isinstance(cause, UsageError) for _, cause in error.failures) else 1) from None
    typer.echo(tta_bench.leaderboard(results.values()) if results else "This shard has no runs.\n", nl=False)
    settings = settings_groups[0]
    if settings.plots and not settings.shard:
        lines = [f"Plotted {path}" for path in tta_bench.plot(results, output=settings.out / "plots", kinds="sweeps")]
        typer.echo("\n".join(lines) or "No plot: runs on different images are not plotted together.", err=True)


def _print_plan(config: Path | None, overrides: dict[str, Any]) -> None:
    from ..report.formats.terminal import render_table
    from ..report.layout import Table

    plan = tta_bench.dry_run(config=config, **overrides)
    header = ["Method", "Prompts", "Backbone", "Dataset", "Seed", "Images", "Queries"]
    rows = []
    for run in plan.runs:
        dataset = f"{run.dataset} ({run.settings})" if run.settings else run.dataset
        rows.append(
            [run.method, run.prompts, run.backbone, dataset, *map(_format_count, [run.seed, run.images, run.queries])]
        )
    query_counts = [run.queries for run in plan.runs]
    title = (
        f"Runs: {len(rows)}. Queries: {'at least ' if None in query_counts else ''}{sum(filter(None, query_counts)):,}."
    )
    typer.echo(render_table(Table(title, header, rows, range(4), "\n".join(plan.notes))), nl=False)


def _format_count(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def embed_dataset(
    dataset: Annotated[str, create_option("-d", "--dataset", help="A name or a path.", metavar="NAME|PATH")],
    output: Annotated[Path, create_option(help="The file to write.", metavar="FILE.npz")],
    data_root: options.DataRoot = None,
    backbone: options.Backbone = None,
    architecture: options.Architecture = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    subset_seed: options.SubsetSeed = None,
    device: options.Device = None,
    precision: options.Precision = None,
    server: options.Server = None,
    server_wait: options.ServerWait = None,
    workers: options.Workers = None,
    no_cache: options.NoCache = False,
    force: Annotated[bool, create_option("--force", help="Overwrite an existing file.")] = False,
) -> None:
    """Write a dataset's image embeddings to a file, which `run -d` accepts."""
    tta_bench.embed(
        dataset,
        output,
        data_root=data_root,
        backbone=backbone,
        architecture=architecture,
        subset=subset,
        limit=limit,
        subset_seed=subset_seed,
        device=device,
        precision=precision,
        server=server,
        server_wait=server_wait,
        workers=workers,
        cache=not no_cache,
        force=force,
    )


def generate_views(
    methods: options.Methods = None,
    datasets: options.Datasets = None,
    data_root: options.DataRoot = None,
    backbone: options.Backbone = None,
    architecture: options.Architecture = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    subset_seed: options.SubsetSeed = None,
    device: options.Device = None,
    config: options.Config = None,
) -> None:
    """Precompute a method's generated views. Run it again to resume."""
    tta_bench.generate(
        methods or None,
        datasets or None,
        config=config,
        data_root=data_root,
        backbone=backbone,
        architecture=architecture,
        subset=subset,
        limit=limit,
        subset_seed=subset_seed,
        device=device,
    )


def train_method(
    method: Annotated[
        str, create_option("-m", "--method", help="NAME or FILE.py:CLASS, then any :option=value,...", metavar="METHOD")
    ],
    dataset: Annotated[str, create_option("-d", "--dataset", help="A name or a path.", metavar="NAME|PATH")],
    output: Annotated[Path, create_option(help="The checkpoint to write.", metavar="FILE.safetensors")],
    shots: Annotated[int | None, create_option(help="Labelled images per class. Default: 16.", metavar="N")] = None,
    seed: Annotated[
        int | None, create_option(help="Seed of the shots, their order and crops. Default: 0.", metavar="N")
    ] = None,
    data_root: options.DataRoot = None,
    backbone: options.Backbone = None,
    architecture: options.Architecture = None,
    device: options.Device = None,
    precision: options.Precision = None,
    force: Annotated[bool, create_option("--force", help="Overwrite an existing checkpoint.")] = False,
) -> None:
    """Train a supervised method, such as coop, on a few labelled images per class."""
    tta_bench.train(
        method,
        dataset,
        output,
        shots=shots,
        seed=seed,
        data_root=data_root,
        backbone=backbone,
        architecture=architecture,
        device=device,
        precision=precision,
        force=force,
    )
