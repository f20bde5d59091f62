"""Options shared by several commands. An omitted option is None, so that a configuration file can supply its value."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import UsageError


def create_option(*flags: str, help: str, metavar: str | None = None) -> Any:
    return Option(*flags, help=help, metavar=metavar, show_default=False)


Methods = Annotated[
    list[str] | None,
    create_option(
        "-m", "--method", help="NAME or FILE.py:CLASS, then any :option=value,... Repeatable.", metavar="METHOD"
    ),
]
Datasets = Annotated[
    list[str] | None,
    create_option(
        "-d",
        "--dataset",
        help="A name, a suite, a directory of class directories, a CSV file, a .npz of embeddings or a card. "
        "Repeatable. Default: digits.",
        metavar="NAME|PATH",
    ),
]
DataRoot = Annotated[
    Path | None,
    create_option(
        help="The directory that contains the benchmarks. Default: $TTA_BENCH_DATA, else ./data.", metavar="DIR"
    ),
]
Backbone = Annotated[
    str | None,
    create_option(
        help="A name, hf-hub:OWNER/NAME, a model directory or a weights file. Default: ViT-B/16.", metavar="NAME|PATH"
    ),
]
Architecture = Annotated[
    str | None,
    create_option(
        help="For a weights file: the backbone that it was fine-tuned from, or an open_clip model name.", metavar="NAME"
    ),
]
Template = Annotated[
    str | None,
    create_option(help="single, ensemble, dataset, or text with {} for the class name. Default: set by the dataset."),
]
Prompts = Annotated[
    Path | None,
    create_option(help="Class descriptions in JSON or YAML, a saved prompt or a CoOp checkpoint.", metavar="FILE"),
]
ClassPosition = Annotated[
    str | None,
    create_option(
        help="end, middle or front: the class name's position in a CoOp checkpoint. Default: from its path or log."
    ),
]
Subset = Annotated[
    Path | None, create_option(help="Score only the images listed in this file, one per line.", metavar="FILE")
]
Limit = Annotated[int | None, create_option(help="Score a random subset of this many images.", metavar="N")]
SubsetSeed = Annotated[
    int | None, create_option(help="Seed for --limit, --few-classes and --long-tail. Default: 0.", metavar="N")
]
Device = Annotated[
    str | None, create_option(help="cpu, cuda, cuda:N or mps. Default: CUDA if available, then MPS, then the CPU.")
]
Precision = Annotated[
    str | None, create_option(help="fp32, fp16, bf16, or int8 for a ViT on a CPU. Default: fp16 on CUDA, else fp32.")
]
Workers = Annotated[
    int | None,
    create_option(help="Maximum image-loading processes. Default: by core count on a GPU, else 0.", metavar="N"),
]
NoCache = Annotated[bool, create_option("--no-cache", help="Neither read nor write cached embeddings.")]
Server = Annotated[
    str | None,
    create_option(
        help="Query this server instead of loading weights. The token is read from $TTA_BENCH_TOKEN.", metavar="URL"
    ),
]
ServerWait = Annotated[
    float | None, create_option(help="Timeout for retrying an unreachable server. Default: 120.", metavar="SECONDS")
]
MaxQueries = Annotated[
    int | None, create_option(help="Stop a run before it exceeds N queries. A higher limit resumes it.", metavar="N")
]
Config = Annotated[
    Path | None,
    create_option(help="A built-in experiment or a YAML file of settings. Options override it.", metavar="NAME|FILE"),
]
ResultDirectories = Annotated[
    list[Path] | None, Argument(help="Result directories. Default: results.", metavar="DIR...", show_default=False)
]


def parse_sweeps(entries: list[str] | None) -> dict[str, list[str]] | None:
    sweep: dict[str, list[str]] = {}
    for entry in entries or []:
        name, _, values = entry.partition("=")
        if not (name and values):
            raise UsageError(f"Invalid --sweep {entry!r}. Write it as name=value,value.")
        sweep.setdefault(name, []).extend(value.strip() for value in values.split(","))
    return sweep or None
